//! Checks the flags of `run` against one another and turns them into settings.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};

use super::run_flags::{RouteFlags, RunFlags, TlsFlags};
use super::secured::Brokers;
use super::values::joined;
use crate::export::otlp;
use crate::memory::Memory;
use crate::relay::{self, DEFAULT_MARK, Rewrite, Transparent};
use crate::security::TlsFiles;
use crate::sidecar::{self, proxy};
use crate::wire::HostPort;
use crate::{client, track, witness};

/// For a proxy whose only route is the `bootstrap.servers` of a properties file.
const DEFAULT_LISTEN: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 19092);

fn track_settings(RunFlags { labels, tuning, limits, .. }: &RunFlags) -> track::Settings {
    track::Settings {
        slow_after: tuning.slow_after,
        stall_expiry: tuning.stall_expiry,
        stale_client_after: tuning.stale_client_after,
        idle_expiry: tuning.idle_expiry,
        memory: Memory::of_this_process(limits.max_memory).into(),
        max_clients: limits.max_clients,
        max_topics: limits.max_topics,
        max_partitions: limits.max_partitions,
        max_series: limits.max_series,
        max_open_stalls: limits.max_open_stalls,
        max_pending_requests: limits.max_pending_requests,
        max_metadata_bytes: limits.max_metadata_size,
        partition_label: labels.partition_label,
        topics: track::TopicFilter { only: joined(&labels.topics), except: joined(&labels.ignore_topics) },
        client_ids: track::IdFolding {
            patterns: joined(&labels.fold_client_ids),
            generated: labels.fold_generated_ids,
        },
    }
}

/// What every way in has. Nothing is bound or written yet.
pub fn sidecar_settings(flags: &RunFlags) -> Result<sidecar::Settings> {
    let RunFlags { output, limits, .. } = flags;
    let variable = |name: &str| std::env::var_os(name).map(|value| value.to_string_lossy().into_owned());
    Ok(sidecar::Settings {
        track: track_settings(flags),
        thresholds: flags.thresholds.thresholds(),
        admin: output.access.settings(output.admin, limits.max_admin_requests)?,
        events: output.logs.event_log(),
        collector: output.otlp.as_deref().map(|url| otlp::Settings::new(url, variable)).transpose()?,
        instance: output.logs.instance(),
    })
}

pub fn settings(flags: &RunFlags, brokers: &Brokers) -> Result<proxy::Settings> {
    ensure!(flags.routes.kafka_ports.is_empty(), "--kafka-ports needs --capture or --sockets");
    let relay = relay_settings(flags, brokers)?;
    let witness = flags.output.witness.then(|| witness_settings(&relay, flags, brokers)).transpose()?;
    Ok(proxy::Settings { relay, witness, sidecar: sidecar_settings(flags)? })
}

/// With no address from the routes or the file, it starts from the brokers that clients are told of.
fn witness_settings(relay: &relay::Settings, flags: &RunFlags, brokers: &Brokers) -> Result<witness::Settings> {
    let forwards: Vec<_> = relay.forwards.iter().map(|forward| (forward.listen, forward.broker.clone())).collect();
    let bootstrap = match &relay.rewrite {
        Some(rewrite) => rewrite.bootstrap.clone(),
        None if forwards.is_empty() => brokers.bootstrap_servers()?.unwrap_or_default(),
        None => forwards.iter().map(|(_, broker)| broker.clone()).collect(),
    };
    let (tls, command_config) = (brokers.tls.clone(), flags.brokers.command_config.clone());
    let client = client::Settings { bootstrap, tls, command_config, forwards, mark: relay.mark };
    Ok(witness::Settings { client, polling: witness::Polling::OnTrouble, topics: None })
}

fn relay_settings(flags: &RunFlags, brokers: &Brokers) -> Result<relay::Settings> {
    let routes = &flags.routes;
    let settings = relay::Settings {
        forwards: joined(&routes.forward),
        transparent: transparent(routes)?,
        rewrite: rewrite(flags, brokers)?,
        broker_tls: brokers.tls.clone(),
        client_tls: client_tls(&flags.tls)?,
        check_bypass: routes.bypass_check,
        dial_timeout: flags.tuning.dial_timeout,
        max_connections: flags.limits.max_connections,
        max_admin_requests: flags.limits.max_admin_requests,
        max_witness_connections: if flags.output.witness { witness::MAX_BROKERS } else { 0 },
        splice: flags.tuning.splice,
        mark: routes.mark.or(routes.redirect_ports.as_ref().map(|_| DEFAULT_MARK)),
    };
    let listeners: Vec<SocketAddr> = settings
        .forwards
        .iter()
        .map(|forward| forward.listen)
        .chain(routes.transparent)
        .chain(settings.rewrite.as_ref().map(|rewrite| rewrite.listen))
        .collect();
    ensure!(
        !listeners.is_empty(),
        "no route is set; the simplest is --bootstrap BROKER:9092 --listen 127.0.0.1:19092, and --help lists the others"
    );
    check_addresses(&settings, &listeners, flags.output.admin)?;

    let lends_identity = brokers.tls.as_ref().map_or(Ok(false), |tls| tls.has_identity(&brokers.properties))?;
    let authenticates = settings.client_tls.as_ref().is_some_and(|tls| tls.ca.is_some());
    if let Some(open) = listeners.iter().find(|listener| !listener.ip().to_canonical().is_loopback()) {
        ensure!(
            !lends_identity || authenticates || flags.tls.lend_identity,
            "anyone who reaches {open} would act as the proxy's client certificate; \
             listen on loopback, require client certificates with --client-tls-ca, or accept this with --lend-identity"
        );
    }
    Ok(settings)
}

fn check_addresses(settings: &relay::Settings, listeners: &[SocketAddr], admin: SocketAddr) -> Result<()> {
    let overlap = |a: &SocketAddr, b: &SocketAddr| {
        a.port() == b.port()
            && a.is_ipv4() == b.is_ipv4()
            && (a.ip() == b.ip() || a.ip().is_unspecified() || b.ip().is_unspecified())
    };
    for (index, listener) in listeners.iter().enumerate().filter(|(_, listener)| listener.port() != 0) {
        ensure!(
            !listeners[..index].iter().chain([&admin]).any(|other| overlap(listener, other)),
            "{listener} is given to two listeners; choose another port for one"
        );
    }
    let is_ours = |broker: &&HostPort| listeners.iter().any(|listener| relay::leads_to(broker, *listener));
    let mut brokers = settings
        .forwards
        .iter()
        .map(|forward| &forward.broker)
        .chain(settings.rewrite.iter().flat_map(|rewrite| &rewrite.bootstrap));
    if let Some(broker) = brokers.find(is_ours) {
        bail!(
            "the broker {broker} is the proxy's own listener, which would loop; name the real brokers, or listen on another port"
        );
    }
    Ok(())
}

fn transparent(routes: &RouteFlags) -> Result<Option<Transparent>> {
    ensure!(
        routes.redirect_ports.is_none() || routes.transparent.is_some(),
        "--redirect-ports needs --transparent, such as --transparent 15001"
    );
    ensure!(
        routes.redirect_bridges.is_none() || routes.redirect_ports.is_some(),
        "--redirect-bridges needs --redirect-ports, such as --redirect-ports 9092"
    );
    let owned_ports = routes.redirect_ports.as_ref().map_or(Vec::new(), |ports| ports.0.clone());
    let owned_bridges = routes.redirect_bridges.as_ref().map_or(Vec::new(), |bridges| bridges.0.clone());
    if let Some(listen) = routes.transparent.filter(|_| !owned_bridges.is_empty()) {
        ensure!(
            listen.ip() == Ipv6Addr::UNSPECIFIED,
            "connections from a bridge arrive at its own addresses, not at {listen}; use --transparent [::]:{}",
            listen.port()
        );
    }
    Ok(routes.transparent.map(|listen| Transparent {
        listen,
        owned_ports,
        owned_bridges,
        mark: routes.mark.unwrap_or(DEFAULT_MARK),
    }))
}

fn rewrite(flags: &RunFlags, brokers: &Brokers) -> Result<Option<Rewrite>> {
    let (routes, limits) = (&flags.routes, &flags.limits);
    let has_other_route = routes.listen.is_none() && (!routes.forward.is_empty() || routes.transparent.is_some());
    let bootstrap = match &routes.bootstrap {
        Some(bootstrap) => Some(bootstrap.brokers.clone()),
        None if has_other_route => None,
        None => brokers.bootstrap_servers()?,
    };
    let (bootstrap, listen) = match (bootstrap, routes.listen) {
        (Some(bootstrap), Some(listen)) => (bootstrap, listen),
        (Some(bootstrap), None) if flags.brokers.command_config.is_some() => (bootstrap, DEFAULT_LISTEN),
        (Some(_), None) => bail!(
            "--bootstrap needs --listen, the address that clients will bootstrap from, such as --listen 127.0.0.1:19092"
        ),
        (None, Some(_)) => bail!("--listen needs --bootstrap, the brokers to relay to, such as --bootstrap kafka:9092"),
        (None, None) => return Ok(None),
    };
    ensure!(listen.port() < u16::MAX, "--listen {listen} leaves no port above it for the brokers; choose a lower one");
    if let Some(host) =
        routes.advertise.as_ref().filter(|host| host.parse::<IpAddr>().is_ok_and(|ip| ip.is_unspecified()))
    {
        bail!("clients cannot dial --advertise {host}; give an address of this machine, or leave it out");
    }
    let file = format!("ports-{}-{}.json", listen.ip().to_string().replace(':', "_"), listen.port());
    let port_map = (listen.port() != 0)
        .then(|| state_dir(routes.state_dir.as_ref()).map(|folder| folder.join(file)))
        .transpose()?;
    Ok(Some(Rewrite {
        listen,
        bootstrap,
        advertise: routes.advertise.clone(),
        broker_ports: routes.broker_ports,
        port_map,
        max_held_frame: limits.max_held_frame,
        max_held_bytes: limits.max_held_bytes,
    }))
}

pub fn state_dir(given: Option<&PathBuf>) -> Result<PathBuf> {
    let folder = |variable: &str| std::env::var_os(variable).map(PathBuf::from).filter(|path| path.is_absolute());
    let default =
        || Some(folder("XDG_STATE_HOME").or_else(|| Some(folder("HOME")?.join(".local/state")))?.join("leaderlens"));
    given.cloned().or_else(default).context(
        "there is no folder for the port map or a drill's record, as neither XDG_STATE_HOME nor HOME is set; name one with --state-dir",
    )
}

fn client_tls(flags: &TlsFlags) -> Result<Option<TlsFiles>> {
    if flags.client_tls_cert.is_none() {
        ensure!(flags.client_tls_key.is_none(), "--client-tls-key needs --client-tls-cert");
        ensure!(
            flags.client_tls_ca.is_none(),
            "--client-tls-ca needs --client-tls-cert, the certificate that the proxy presents to clients"
        );
        return Ok(None);
    }
    Ok(Some(TlsFiles {
        ca: flags.client_tls_ca.clone(),
        ca_password_file: flags.client_tls_ca_password_file.clone(),
        certificate: flags.client_tls_cert.clone(),
        key: flags.client_tls_key.clone(),
        password_file: flags.client_tls_password_file.clone(),
    }))
}
