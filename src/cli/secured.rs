//! The flags that say how brokers are spoken to, which `run`, `witness` and `drill` share.

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, ensure};
use clap::Args;
use clap::builder::BoolishValueParser;

use super::values;
use crate::client;
use crate::security::{self, BrokerTls, Files, Properties, Property, Protocol, TlsFiles};
use crate::wire::HostPort;

#[derive(Args)]
pub struct BrokerFlags {
    /// Take TLS settings, stores, the witness's login and bootstrap.servers from a Java or librdkafka client's properties file
    #[arg(long, value_name = "FILE", value_parser = values::path())]
    pub command_config: Option<PathBuf>,
    /// Speak TLS to the brokers. Implied by the other --broker-tls flags, and by security.protocol
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true",
        value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    pub broker_tls: Option<bool>,
    /// Trust this authority for the brokers: PEM, JKS or PKCS#12 [default: the system's roots]
    #[arg(long, value_name = "FILE", value_parser = values::path())]
    pub broker_tls_ca: Option<PathBuf>,
    /// A file with its password [default: $LEADERLENS_BROKER_TLS_CA_PASSWORD]
    #[arg(long, value_name = "FILE", value_parser = values::path())]
    pub broker_tls_ca_password_file: Option<PathBuf>,
    /// Present this client certificate to the brokers: PEM, JKS or PKCS#12
    #[arg(long, value_name = "FILE", value_parser = values::path())]
    pub broker_tls_cert: Option<PathBuf>,
    /// Its key [default: in the certificate's file]
    #[arg(long, value_name = "FILE", value_parser = values::path())]
    pub broker_tls_key: Option<PathBuf>,
    /// A file with their password [default: $LEADERLENS_BROKER_TLS_PASSWORD]
    #[arg(long, value_name = "FILE", value_parser = values::path())]
    pub broker_tls_password_file: Option<PathBuf>,
    /// The host name to expect of a broker that is known only by its IP address
    #[arg(long, value_name = "HOST", value_parser = values::host)]
    pub broker_tls_name: Option<String>,
}

/// For the commands that speak to a cluster themselves.
#[derive(Args)]
pub struct ClusterFlags {
    /// The brokers' own addresses, not the proxy's [default: bootstrap.servers of --command-config]
    #[arg(long, value_name = "BROKERS", value_parser = values::bootstrap)]
    bootstrap: Option<values::Bootstrap>,
    #[command(flatten)]
    brokers: BrokerFlags,
}

impl ClusterFlags {
    pub fn is_given(&self) -> bool {
        self.bootstrap.is_some() || self.brokers.command_config.is_some()
    }

    pub fn client(&self, warn: impl FnMut(&str)) -> Result<client::Settings> {
        self.brokers.client(self.bootstrap.as_ref(), warn)
    }
}

/// The flags, with what their properties file adds.
pub struct Brokers {
    pub properties: Properties,
    pub protocol: Protocol,
    pub tls: Option<BrokerTls>,
}

impl BrokerFlags {
    pub fn client(
        &self,
        bootstrap: Option<&values::Bootstrap>,
        mut warn: impl FnMut(&str),
    ) -> Result<client::Settings> {
        let brokers = self.resolve()?;
        for line in brokers.warnings() {
            warn(line);
        }
        let bootstrap = match bootstrap {
            Some(given) => given.brokers.clone(),
            None => brokers
                .bootstrap_servers()?
                .context("no broker is named; give --bootstrap, or bootstrap.servers in --command-config")?,
        };
        let (tls, command_config) = (brokers.tls, self.command_config.clone());
        Ok(client::Settings { bootstrap, tls, command_config, ..client::Settings::default() })
    }

    pub fn resolve(&self) -> Result<Brokers> {
        let files = &mut Files::default();
        let properties = Properties::read(self.command_config.as_deref(), files)?;
        ensure!(
            self.broker_tls_key.is_none() || self.broker_tls_cert.is_some() || self.command_config.is_some(),
            "--broker-tls-key needs --broker-tls-cert"
        );
        let flags = TlsFiles {
            ca: self.broker_tls_ca.clone(),
            ca_password_file: self.broker_tls_ca_password_file.clone(),
            certificate: self.broker_tls_cert.clone(),
            key: self.broker_tls_key.clone(),
            password_file: self.broker_tls_password_file.clone(),
        };
        let protocol = properties.protocol(files)?;
        let implied = flags.ca.is_some() || flags.certificate.is_some() || self.broker_tls_name.is_some();
        let tls = (implied || self.broker_tls.unwrap_or(protocol.has_tls())).then(|| BrokerTls {
            flags,
            command_config: self.command_config.clone(),
            fallback_name: self.broker_tls_name.clone(),
        });
        Ok(Brokers { properties, protocol, tls })
    }
}

impl Brokers {
    pub fn bootstrap_servers(&self) -> Result<Option<Vec<HostPort>>> {
        let parse = |Property { value, place }| {
            values::bootstrap(&value).map(|list| list.brokers).map_err(|cause| anyhow!("{place}: {cause}"))
        };
        self.properties.bootstrap_servers(&mut Files::default())?.map(parse).transpose()
    }

    pub fn warnings(&self) -> impl Iterator<Item = &'static str> {
        let (properties, has_tls) = (&self.properties, self.tls.is_some());
        [
            (
                has_tls && security::skips_name_check(properties),
                "ssl.endpoint.identification.algorithm turns the check of the brokers' names off, so any certificate \
                 from a trusted authority passes for a broker's",
            ),
            (
                has_tls && properties.is("enable.ssl.certificate.verification", &["false"]),
                "enable.ssl.certificate.verification=false is not followed; name the brokers' authority with ssl.ca.location",
            ),
            (
                !has_tls && !self.protocol.has_tls() && properties.names_a_store(),
                "--command-config names a store, but its security.protocol has no SSL, so brokers are dialled in \
                 plaintext; if they expect TLS, set --broker-tls",
            ),
        ]
        .into_iter()
        .filter_map(|(applies, warning)| applies.then_some(warning))
    }
}
