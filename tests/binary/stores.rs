//! Properties files, key stores and the certificates that people have, with rustls playing the broker.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;
use tokio_rustls::rustls::SupportedProtocolVersion;
use tokio_rustls::rustls::pki_types::CertificateDer;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::version::{TLS12, TLS13};

use crate::command_line::assert_fails;
use crate::support::certificates::{Authority, lenient_server};
use crate::support::peer::Peer;
use crate::support::process::run;
use crate::support::proxy::{BINARY, Proxy};
use crate::support::{free_ports, wait_until};

const TRUST: &str = "security.protocol=SSL\nssl.ca.location=ca.crt\n";
const JKS: &str = "ssl.keystore.location=app.jks\nssl.keystore.password=store-secret\nssl.key.password=key-secret\n";

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/stores").join(name)
}

fn text_of(name: &str) -> String {
    std::fs::read_to_string(fixture(name)).unwrap()
}

/// Accepts for as long as the tests run, and closes on whoever it has let in, once that one sends a byte.
fn broker(identity: &Path, client: Option<&str>, version: &'static SupportedProtocolVersion) -> u16 {
    // rustls signs with no weak key. The certificate is refused before any signature is looked at.
    let key = if identity.ends_with("weak.pem") { fixture("broker.pem") } else { identity.to_owned() };
    let secure = lenient_server(identity, &key, client.map(fixture).as_deref(), version);
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for socket in listener.incoming().flatten() {
            let mut stream = secure(socket);
            std::thread::spawn(move || stream.read(&mut [0]).is_ok());
        }
    });
    port
}

fn mutual_broker() -> u16 {
    broker(&fixture("broker.pem"), Some("app.crt"), &TLS13)
}

/// A properties file whose relative paths lead to the fixtures.
struct Setup(TempDir);

impl Setup {
    fn new(port: u16, properties: &str) -> Self {
        let setup = Self(tempfile::tempdir().unwrap());
        std::fs::write(setup.file(), format!("bootstrap.servers=localhost:{port}\nacks=all\n{properties}")).unwrap();
        setup
    }

    fn file(&self) -> PathBuf {
        self.0.path().join("client.properties")
    }

    fn check(&self, flags: &str) -> Command {
        let mut command = Command::new(BINARY);
        command.current_dir(fixture("")).env("XDG_STATE_HOME", self.0.path());
        command.args(["run", "--check", "--command-config"]).arg(self.file()).args(flags.split_whitespace());
        command
    }

    #[track_caller]
    fn assert_shakes_hands(&self, flags: &str) -> String {
        let printed = run(self.check(flags).arg("--handshake"));
        assert!(printed.contains("completed a TLS handshake") && !printed.contains("-secret"), "{printed}");
        printed
    }
}

#[test]
fn every_kind_of_store_gets_through_mutual_tls_with_version_1_certificates() {
    for name in ["broker.pem", "app.crt"] {
        let der = CertificateDer::from_pem_file(fixture(name)).unwrap();
        assert_eq!(x509_parser::parse_x509_certificate(&der).unwrap().1.version().0, 0);
    }
    let (port, password) = (mutual_broker(), "ssl.keystore.password=store-secret");
    let pem_pair = |key: &str| {
        format!("{TRUST}ssl.certificate.location=app.crt\nssl.key.location={key}\nssl.key.password=key-secret")
    };
    let continued = |name: &str| text_of(name).trim().replace('\n', " \\\n    ");
    let escaped = |name: &str| text_of(name).replace('\n', "\\n");
    let files = [
        format!("security.protocol=SSL\nssl.truststore.location=trust.jks\n{JKS}"),
        format!(
            "SECURITY.PROTOCOL : ssl \r\n# C:\\users\r\nssl.truststore.location=trust.p12\r\nssl.truststore.password=store-secret \r\n{JKS}"
        ),
        format!("security.protocol=SSL\nssl.ca.location=ca.der\nssl.keystore.location=app.p12\n{password}"),
        format!("security.protocol=SSL\nssl.ca.location=.\nssl.keystore.location=app-rc2.p12\n{password}"),
        format!("{TRUST}ssl.keystore.type=JKS\nssl.keystore.location=app-pkcs12.jks\n{password}"),
        pem_pair("app.key"),
        pem_pair("app-aes.key"),
        pem_pair("app-3des.key"),
        pem_pair("app-md5-des.key"),
        pem_pair("app-sha1-des.key"),
        pem_pair("app-scrypt.key"),
        pem_pair("app-traditional.key"),
        format!(
            "security.protocol=SSL\nssl.truststore.certificates={}\nssl.keystore.certificate.chain={}\nssl.keystore.key={}\nssl.key.password=key-secret",
            continued("ca.crt"),
            continued("app.crt"),
            continued("app-aes.key")
        ),
        format!(
            "security.protocol=ssl\nssl.ca.pem={}\nssl.certificate.pem={}\nssl.key.pem={}",
            escaped("ca.crt"),
            escaped("app.crt"),
            escaped("app.key")
        ),
    ];
    std::thread::scope(|scope| {
        for properties in &files {
            scope.spawn(|| Setup::new(port, properties).assert_shakes_hands(""));
        }
    });
}

#[test]
fn flags_win_over_the_file_and_take_passwords_from_a_file_or_a_variable() {
    let setup =
        Setup::new(mutual_broker(), "ssl.ca.location=missing\nssl.keystore.location=missing\nssl.keystore.password=no");
    let password = setup.0.path().join("password");
    std::fs::write(&password, "\u{feff}store-secret\r\n").unwrap();
    let flags = format!(
        "--handshake --broker-tls-ca trust.p12 --broker-tls-cert app.p12 --broker-tls-password-file {}",
        password.display()
    );
    assert_fails(&mut setup.check(&flags), "needs a password; set LEADERLENS_BROKER_TLS_CA_PASSWORD");
    assert!(
        run(setup.check(&flags).env("LEADERLENS_BROKER_TLS_CA_PASSWORD", "store-secret")).contains("completed a TLS")
    );
    let plain = Setup::new(mutual_broker(), "security.protocol=SSL\nssl.ca.location=missing");
    assert!(run(&mut plain.check("--handshake --broker-tls=false")).contains("no TLS is set"));
}

#[test]
fn kafkas_own_config_providers_are_followed() {
    let providers = "config.providers=file,env\n\
        config.providers.file.class=org.apache.kafka.common.config.provider.FileConfigProvider\n\
        config.providers.env.class=org.apache.kafka.common.config.provider.EnvVarConfigProvider\n";
    let secrets = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&secrets, "store=store-secret").unwrap();
    let keys = JKS.replace("store-secret", &format!("${{file:{}:store}}", secrets.path().display()));
    let setup = Setup::new(1, &format!("{providers}{TRUST}{}", keys.replace("key-secret", "${env:APP_KEY}")));
    run(setup.check("").env("APP_KEY", "key-secret"));
    assert_fails(&mut setup.check(""), "line 10: the variable APP_KEY is not set");
}

#[test]
fn a_self_signed_authority_serves_as_its_own_anchor_on_both_sides() {
    for version in [&TLS12, &TLS13] {
        let port = broker(&fixture("self-signed.pem"), Some("self-signed.pem"), version);
        let own =
            "security.protocol=SSL\nssl.truststore.location=self-signed.pem\nssl.keystore.location=self-signed.pem";
        Setup::new(port, own).assert_shakes_hands("");
    }
}

#[test]
fn a_wildcard_may_be_part_of_the_first_label() {
    let folder = tempfile::tempdir().unwrap();
    let authority = Authority::new(folder.path(), "ca");
    let port = broker(&authority.issue("brokers", &["kafka-*.corp.example"]), None, &TLS13);
    let trust = format!("security.protocol=SSL\nssl.truststore.location={}\n", authority.file.display());
    let (setup, flags) =
        (Setup::new(port, &trust), format!("--bootstrap 127.0.0.1:{port} --listen 19092 --broker-tls-name"));
    setup.assert_shakes_hands(&format!("{flags} kafka-12.corp.example"));
    for other in ["zookeeper-1.corp.example", "kafka-1.evil.corp.example"] {
        assert_fails(&mut setup.check(&format!("{flags} {other} --handshake")), "another host name");
    }
}

#[test]
fn each_bad_certificate_has_its_own_message_and_an_empty_algorithm_excuses_only_the_name() {
    let folder = tempfile::tempdir().unwrap();
    let authority = Authority::new(folder.path(), "ca");
    let trust = format!("security.protocol=SSL\nssl.truststore.location={}\n", authority.file.display());
    let (misnamed, expired) =
        (authority.issue("localhost", &["other.example"]), authority.issue_until("old", &["localhost"], 2001));
    for (identity, trust, cause) in [
        (&fixture("broker.pem"), &*trust, "unknown authority"),
        (&fixture("self-signed.pem"), TRUST, "unknown authority"),
        (&expired, &trust, "its certificate has expired"),
        (&fixture("weak.pem"), TRUST, "too weak"),
        (&misnamed, &trust, "another host name (other.example)"),
    ] {
        let port = broker(identity, None, &TLS12);
        assert_fails(&mut Setup::new(port, trust).check("--handshake"), cause);
        let unchecked = Setup::new(port, &format!("{trust}ssl.endpoint.identification.algorithm="))
            .check("--handshake")
            .output()
            .unwrap();
        let stderr = String::from_utf8(unchecked.stderr).unwrap();
        assert!(stderr.contains("turns the check of the brokers' names off"), "{stderr}");
        assert_eq!(
            (unchecked.status.success(), stderr.contains(cause)),
            (*identity == misnamed, *identity != misnamed)
        );
    }
    assert_fails(
        &mut Setup::new(mutual_broker(), TRUST).check("--handshake"),
        "did not accept our certificate, or wanted one",
    );
    assert_fails(&mut Setup::new(free_ports(1), TRUST).check("--handshake"), "no broker can be reached");
}

#[test]
fn a_store_that_cannot_be_used_is_named_with_the_cause_and_the_fix() {
    let key_store =
        |file: &str, password: &str| format!("{TRUST}ssl.keystore.location={file}\nssl.keystore.password={password}");
    for (properties, expected) in [
        (
            key_store("app.jks", "hunter2"),
            ["app.jks", "password of this store is wrong", "correct ssl.keystore.password in"],
        ),
        (
            key_store("app.jks", "store-secret"),
            ["app.jks", "password of its key 'app' is wrong", "or ssl.key.password"],
        ),
        (key_store("app-rc2.p12", "hunter2"), ["app-rc2.p12", "is wrong", "client.properties, line 6"]),
        (key_store("app.p12", ""), ["app.p12", "needs a password", "ssl.keystore.password"]),
        (key_store("app-aes.key", "hunter2"), ["app-aes.key", "password of its key is wrong", "correct"]),
        (key_store("nowhere.jks", "hunter2"), ["nowhere.jks", "No such file", "check the path"]),
        (key_store("trust.jks", "store-secret"), ["trust.jks", "holds no private key", "name the key store"]),
        (key_store("two-keys.p12", "store-secret"), ["two-keys.p12", "holds 2 keys (app, other)", "-srcalias"]),
        (key_store("make", "hunter2"), ["make", "it is not PEM, DER, JKS or PKCS#12", "convert it"]),
        (key_store("/dev/null", "hunter2"), ["/dev/null", "it is empty", "copy it again"]),
        (key_store("-----BEGIN hunter2", ""), ["line 5", "takes the name of a file", "ssl.keystore.certificate.chain"]),
        (
            format!("{TRUST}ssl.certificate.location=ca.crt\nssl.key.location=app.key"),
            ["ca.crt", "does not belong", "the pair"],
        ),
        (format!("{TRUST}ssl.truststore.location=empty.jks"), ["empty.jks", "holds no certificate", "import"]),
        (format!("{TRUST}ssl.keystore.type=PKCS11"), ["ssl.keystore.type", "only JKS, PKCS12 and PEM", "keytool"]),
        ("security.protocol=hunter2".into(), ["security.protocol", "line 3", "SASL_SSL"]),
        ("ssl.key.password=\\uhunter2".into(), ["client.properties, line 3", "four hex digits", "write a backslash"]),
    ] {
        let output = Setup::new(1, &properties).check("").output().unwrap();
        let stderr = String::from_utf8(output.stderr).unwrap();
        assert!(output.status.code() == Some(2) && expected.iter().all(|part| stderr.contains(part)), "{stderr}");
        assert!(!stderr.contains("hunter2") && !stderr.contains("-secret"), "{stderr}");
    }
}

#[test]
fn the_check_prints_what_the_app_must_change_and_nothing_of_its_file() {
    let sasl = "security.protocol=SASL_SSL\nssl.ca.location=ca.crt\nsasl.jaas.config=Module required password=\"sasl-secret\";";
    let setup = Setup::new(broker(&fixture("broker.pem"), None, &TLS13), sasl);
    let printed = setup.assert_shakes_hands("");
    assert!(printed.ends_with(":\nbootstrap.servers=127.0.0.1:19092\nsecurity.protocol=SASL_PLAINTEXT\n"), "{printed}");
    let printed = run(&mut setup.check("--transparent 15001"));
    assert!(printed.ends_with("the rest:\nsecurity.protocol=SASL_PLAINTEXT\n"), "{printed}");
    assert_fails(&mut Setup::new(1, &format!("{TRUST}{JKS}")).check("--listen 0.0.0.0:1000"), "--lend-identity");
}

#[test]
fn a_store_is_renewed_with_its_password_and_a_damaged_one_is_not_used() {
    let (port, listen) = (mutual_broker(), free_ports(2));
    let store = tempfile::NamedTempFile::new().unwrap();
    std::fs::copy(fixture("self-signed.pem"), &store).unwrap();
    let properties = format!(
        "security.protocol=SSL\nssl.ca.location={}\nssl.keystore.location={}\n",
        fixture("ca.crt").display(),
        store.path().display()
    );
    let setup = Setup::new(port, &properties);
    let proxy =
        Proxy::start(&format!("--command-config {} --listen {listen} --log-level trace", setup.file().display()));
    // The proxy's reset can overtake any of the client's steps.
    let is_let_in = || {
        TcpStream::connect(("127.0.0.1", listen))
            .map(Peer::new)
            .is_ok_and(|mut client| client.0.write_all(b"\0").is_ok() && client.ending().is_ok())
    };
    assert!(!is_let_in());
    std::fs::write(&store, &std::fs::read(fixture("app.jks")).unwrap()[..900]).unwrap();
    proxy.wait_for_log("keeping the certificates in use");
    std::fs::copy(fixture("app.jks"), &store).unwrap();
    std::fs::write(setup.file(), properties + "ssl.key.password=key-secret").unwrap();
    wait_until("the renewed store to be presented", is_let_in);
    assert!(!proxy.log().contains("-secret"));
}
