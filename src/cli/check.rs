//! `run --check`, which binds and writes nothing, so that it can run beside a live proxy.

use std::path::Path;
use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use futures_util::future::join_all;
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::print;
use super::run_flags::RunFlags;
use super::secured::Brokers;
use crate::client::Dialer;
use crate::relay::{self, PortMap, Tls};
use crate::security::{Connector, Files};
use crate::sidecar::proxy::Settings;
use crate::text::printable;
use crate::wire::HostPort;
use crate::{sidecar, witness};

/// Under TLS 1.3, a broker rejects a client's certificate only after the handshake.
const WAIT_FOR_REJECTION: Duration = Duration::from_secs(1);

pub fn run(flags: &RunFlags, settings: &Settings, brokers: &Brokers) -> Result<()> {
    Tls::load(&settings.relay)?;
    if let Some(path) = settings.relay.rewrite.as_ref().and_then(|rewrite| rewrite.port_map.as_ref()) {
        PortMap::load(path)?;
        let nearest = path.ancestors().skip(1).find(|folder| folder.exists()).unwrap_or(Path::new("."));
        could_append_to(&nearest.join("ports.tmp")).map_err(|error| {
            anyhow!("cannot write the port map {}: {error}; choose a writable folder with --state-dir", path.display())
        })?;
    }
    sidecar(&settings.sidecar, settings.witness.as_ref(), &[])?;
    if flags.handshake {
        try_handshakes(&settings.relay, brokers)?;
    }
    if flags.brokers.command_config.is_some() || flags.handshake {
        print(&changes_for_the_app(&settings.relay, brokers))?;
    }
    Ok(())
}

/// What every way in has.
pub fn sidecar(settings: &sidecar::Settings, witness: Option<&witness::Settings>, warnings: &[String]) -> Result<()> {
    warnings.iter().for_each(|line| super::warn(line));
    if let Some(witness) = witness {
        Dialer::new(witness.client.clone(), witness::CLIENT_ID)?;
    }
    if let Some(events) = &settings.events {
        could_append_to(&events.path).map_err(|error| {
            anyhow!("cannot write the event log {}: {error}; choose another file with --events", events.path.display())
        })?;
    }
    Ok(print("The settings are valid.\n")?)
}

fn could_append_to(file: &Path) -> std::io::Result<()> {
    if file.is_dir() {
        return Err(std::io::ErrorKind::IsADirectory.into());
    }
    let folder = file.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    if !folder.metadata()?.is_dir() {
        return Err(std::io::ErrorKind::NotADirectory.into());
    }
    Ok(rustix::fs::access(if file.exists() { file } else { folder }, rustix::fs::Access::WRITE_OK)?)
}

enum Outcome {
    Reached(&'static str),
    /// A cluster works with a broker down, so this alone fails nothing.
    Unreachable(String),
    Failed(String),
}

fn try_handshakes(settings: &relay::Settings, brokers: &Brokers) -> Result<()> {
    let mut addresses: Vec<HostPort> = settings.forwards.iter().map(|forward| forward.broker.clone()).collect();
    addresses.extend(settings.rewrite.iter().flat_map(|rewrite| rewrite.bootstrap.clone()));
    if addresses.is_empty() {
        addresses = brokers.bootstrap_servers()?.unwrap_or_default();
    }
    ensure!(!addresses.is_empty(), "--handshake knows no broker; set bootstrap.servers in a --command-config file");
    let connector = settings.broker_tls.as_ref().map(|tls| Connector::load(tls, &mut Files::default())).transpose()?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let attempts = addresses.iter().map(|address| try_handshake(address, connector.as_ref(), settings.dial_timeout));
    let outcomes = runtime.block_on(join_all(attempts));
    runtime.shutdown_background();
    for (address, outcome) in addresses.iter().zip(&outcomes) {
        let line = match outcome {
            Outcome::Reached(how) => format!("{address} {how}."),
            Outcome::Unreachable(cause) => format!("{address} cannot be reached: {cause}."),
            Outcome::Failed(cause) => bail!("TLS with broker {address} failed: {cause}"),
        };
        print(&format!("{}\n", printable(&line)))?;
    }
    let reached = outcomes.iter().any(|outcome| matches!(outcome, Outcome::Reached(_)));
    ensure!(reached, "no broker can be reached; check their addresses, and the network from here");
    Ok(())
}

async fn try_handshake(address: &HostPort, connector: Option<&Connector>, limit: Duration) -> Outcome {
    let socket = match timeout(limit, TcpStream::connect((address.host.as_str(), address.port))).await {
        Ok(Ok(socket)) => socket,
        Ok(Err(error)) => return Outcome::Unreachable(error.to_string()),
        Err(_) => return Outcome::Unreachable(format!("no answer within {limit:?}")),
    };
    let Some(connector) = connector else { return Outcome::Reached("accepts connections; no TLS is set") };
    let handshake = async {
        let mut stream = connector.connect(connector.name_for(&address.host), socket).await?;
        timeout(WAIT_FOR_REJECTION, stream.read_u8()).await.map_or(Ok(()), |ended| ended.map(drop))
    };
    let hint = "check that it speaks TLS on this port";
    match timeout(limit + WAIT_FOR_REJECTION, handshake).await {
        Ok(Ok(())) => Outcome::Reached("completed a TLS handshake"),
        Ok(Err(error)) => Outcome::Failed(connector.explain(&error).unwrap_or_else(|| format!("{error}; {hint}"))),
        Err(_) => Outcome::Failed(format!("no handshake within {limit:?}; {hint}")),
    }
}

/// Made of the proxy's own settings, so that nothing of the file's is repeated.
fn changes_for_the_app(settings: &relay::Settings, brokers: &Brokers) -> String {
    let mut lines = Vec::new();
    if let Some(rewrite) = &settings.rewrite {
        let own =
            if rewrite.listen.ip().is_unspecified() { "localhost".into() } else { rewrite.listen.ip().to_string() };
        let host = rewrite.advertise.clone().unwrap_or(own);
        lines.push(format!("bootstrap.servers={}", HostPort { host, port: rewrite.listen.port() }));
    } else if !settings.forwards.is_empty() {
        let listeners: Vec<String> = settings.forwards.iter().map(|forward| forward.listen.to_string()).collect();
        lines.push(format!("bootstrap.servers={}", listeners.join(",")));
    }
    let (wanted, knows_protocol) =
        (brokers.protocol.with_tls(settings.client_tls.is_some()), brokers.properties.has("security.protocol"));
    if knows_protocol && wanted != brokers.protocol {
        lines.push(format!("security.protocol={}", wanted.name()));
    } else if !knows_protocol && (settings.broker_tls.is_some() || wanted.has_tls()) {
        lines.push(format!("# With SASL, write SASL_{0}.\nsecurity.protocol={0}", wanted.name()));
    }
    if settings.client_tls.is_some() {
        lines.push("# Its trust store must hold the authority of --client-tls-cert.".into());
    }
    let names_the_host = |key: &&str| brokers.properties.is(key, &["GSSAPI", "AWS_MSK_IAM"]);
    if settings.rewrite.is_some() && ["sasl.mechanism", "sasl.mechanisms"].iter().any(names_the_host) {
        lines.push(
            "# Its SASL mechanism names the host that it dials, so it fails on this route. Use --transparent.".into(),
        );
    }
    if lines.is_empty() {
        return "The app needs no change.\n".into();
    }
    format!("\nChange these lines in the app's own copy of its settings, and keep the rest:\n{}\n", lines.join("\n"))
}
