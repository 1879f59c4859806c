//! MIT Kerberos's key server, for a test in a namespace.

use std::path::{Path, PathBuf};
use std::process::Command;

use super::namespace;
use crate::support::process::{Process, run};
use crate::support::{free_ports, wait_until};

const REALM: &str = "LEADERLENS.TEST";

pub struct Kdc {
    server: Process,
    keytab: PathBuf,
    _config: tempfile::NamedTempFile,
}

impl Kdc {
    pub fn start(folder: &Path, principals: &[&str]) -> Self {
        let (port, keytab, at) = (free_ports(1), folder.join("keytab"), folder.display());
        let config = namespace::replace_file(
            "/etc/krb5.conf",
            &format!(
                "[libdefaults]\ndefault_realm = {REALM}\nudp_preference_limit = 1\ndns_lookup_kdc = false\n\
                 [realms]\n{REALM} = {{\nkdc = 127.0.0.1:{port}\nkdc_listen = \"\"\nkdc_tcp_listen = 127.0.0.1:{port}\n\
                 database_name = {at}/principals\nkey_stash_file = {at}/stash\n}}\n[logging]\nkdc = STDERR\n"
            ),
        );
        let tool = |name: &str| {
            let mut command = Command::new(name);
            command.env("KRB5_KDC_PROFILE", config.path());
            command
        };
        run(tool("kdb5_util").args(["create", "-s", "-P", "throwaway"]));
        for principal in principals {
            run(tool("kadmin.local").args(["addprinc", "-randkey", principal]));
            run(tool("kadmin.local").args(["ktadd", "-k"]).arg(&keytab).arg(principal));
        }
        let server = Process::spawn(tool("krb5kdc").arg("-n"), &folder.join("kdc"));
        wait_until("the key server to listen", || std::net::TcpStream::connect(("127.0.0.1", port)).is_ok());
        Self { server, keytab, _config: config }
    }

    /// A value for `sasl.jaas.config`.
    pub fn login(&self, principal: &str) -> String {
        format!(
            "com.sun.security.auth.module.Krb5LoginModule required useKeyTab=true storeKey=true keyTab=\"{}\" principal=\"{principal}@{REALM}\";",
            self.keytab.display()
        )
    }

    pub fn log(&self) -> String {
        self.server.stderr()
    }
}
