//! `fleet` over three pods and a witness.

use std::process::Command;

use serde_json::Value;

use crate::harness::cluster::{Cluster, Listener};
use crate::harness::driver::{Client, Pace, java};
use crate::harness::namespace;
use crate::support::process::{Process, run};
use crate::support::proxy::{BINARY, Fleet, Proxy};
use crate::support::{free_ports, sleep_ms, wait_until};
use crate::turn;

/// Drops the packets of one pod's connections to a broker.
fn cut_off(proxy: &Proxy, port: u16) {
    let sockets = run(Command::new("ss").args(["-HOtnp", "state", "established", "dport", "=", &format!(":{port}")]));
    let own = sockets.lines().filter(|line| line.contains(&format!("pid={},", proxy.process.id())));
    let ports: Vec<&str> = own.filter_map(|line| line.split_once("127.0.0.1:")?.1.split(' ').next()).collect();
    let rules = format!("tcp sport {{ {0} }} drop; tcp dport {{ {0} }} drop;", ports.join(", "));
    namespace::load(
        &["nft", "-f", "-"],
        &format!("table inet holes {{ chain in {{ type filter hook input priority 0; {rules} }}; }}"),
    );
}

#[test]
fn a_move_one_pods_dead_path_and_a_crash_are_each_one_fault() {
    let _turn = turn();
    namespace::inside(|| {
        let mut cluster = Cluster::start();
        cluster.operator.create("orders", &[&[1, 2, 3], &[2, 3, 1], &[3, 1, 2]]);
        let (direct, witness_port) = (cluster.bootstrap(Listener::Direct), free_ports(1));
        let pods = [1, 2, 3].map(|pod| {
            let port = free_ports(8);
            let (proxy, id) = (
                Proxy::start(&format!("--bootstrap {direct} --listen {port} --instance pod{pod}")),
                format!("pay-{pod}"),
            );
            let app = Client {
                settings: &["request.timeout.ms=5000"],
                ..java(&cluster, &id, &format!("127.0.0.1:{port}"), "orders")
            }
            .produce(Pace::steady(3, 100));
            app.wait_for_progress(3);
            (proxy, app)
        });
        let arguments = format!("witness --bootstrap {direct} --topics orders --admin {witness_port}");
        let _witness =
            Process::spawn(Command::new(BINARY).args(arguments.split(' ')), &cluster.folder().join("witness"));
        let fleet = Fleet::start(&format!(
            "127.0.0.1:{witness_port} {}",
            pods.each_ref().map(|(proxy, _)| proxy.admin.as_str()).join(" ")
        ));
        let settle = || {
            pods.iter().for_each(|(_, app)| app.wait_for_progress(3));
            sleep_ms(4000);
            eprintln!("{}", run(Command::new(BINARY).args(["status", "--admin", &fleet.admin])));
        };
        wait_until("the witness to be heard", || !fleet.api("witness").is_null());
        settle();
        let calm = fleet.api("summary")["now"].as_str().unwrap().to_owned();

        cluster.operator.move_all_leaders(&["orders"]);
        settle();
        cut_off(&pods[0].0, cluster.port(1, Listener::Direct));
        settle();
        cluster.kill_node(2);
        settle();

        let overview = fleet.api(&format!("overview?since={calm}"));
        let told = |fault: &Value| format!("{} {}", fault["kind"].as_str().unwrap(), fault["broker"]);
        let faults: Vec<String> = overview["faults"]["items"].as_array().unwrap().iter().rev().map(told).collect();
        assert_eq!(faults, ["leader_move null", "network_path 1", "broker_crash 2"], "{:#}", overview["faults"]);
        assert_eq!(
            (&overview["apps"]["items"][0]["clients"], &overview["summary"]["fleet"]["following"]),
            (&3.into(), &4.into())
        );
    });
}
