//! A capture of a real client's TLS, on a secured cluster that another test has started.

use std::process::Command;

use serde_json::Value;

use crate::harness::cluster::{Cluster, Listener};
use crate::harness::driver::{Client, Library, Pace};
use crate::harness::tcpdump::Tcpdump;
use crate::java;
use crate::support::process::run;
use crate::support::proxy::{BINARY, Proxy};
use crate::support::{free_ports, sleep_ms};

fn report(command: &mut Command) -> Value {
    serde_json::from_str(&run(command.args(["--format", "json"]))).unwrap()
}

/// The proxy that ends the client's TLS sees the same run in the clear.
pub fn assert_a_key_log_shows_what_the_proxy_sees(cluster: &mut Cluster, identity: &str) {
    cluster.operator.create("logged", &[&[1, 2, 3]]);
    let (listen, keys, brokers) =
        (free_ports(8), cluster.folder().join("keys.log"), cluster.bootstrap(Listener::Direct));
    let mut proxy = Proxy::start(&format!("--bootstrap {brokers} --listen {listen} --client-tls-cert {identity}"));
    let (mut tcpdump, front) = (Tcpdump::start(listen..listen + 8), format!("127.0.0.1:{listen}"));
    let settings =
        [format!("ssl.ca.location={}", cluster.authority.file.display()), format!("driver.key.log={}", keys.display())];
    let (library, settings) = (Library::FranzGo, &settings.each_ref().map(String::as_str));
    let mut driver =
        Client { library, settings, ..java(cluster, "logger", &front, "logged") }.produce(Pace::steady(1, 20));
    for leader in [2, 3] {
        driver.wait_for_progress(1);
        cluster.operator.move_leader("logged", 0, leader);
    }
    driver.wait_for_progress(1);
    sleep_ms(1000);
    driver.finish();
    tcpdump.stop();
    proxy.stop();
    let shut = report(Command::new(BINARY).args(["report", "--kafka-ports", &listen.to_string()]).arg(tcpdump.file()));
    assert_eq!(shut["clients"]["items"][0]["encrypted"], true, "{shut:#}");

    let clear = report(Command::new(BINARY).arg("report").arg(proxy.events_file()));
    let opened = report(Command::new(BINARY).args(["report", "--key-log"]).args([keys, tcpdump.file()]));
    let figures =
        |report: &Value| ["client_id", "errors", "pauses"].map(|key| report["clients"]["items"][0][key].clone());
    assert_eq!(figures(&opened), figures(&clear));
    assert!(clear["clients"]["items"][0]["not_leader"].as_u64() >= Some(2), "{clear:#}");
}
