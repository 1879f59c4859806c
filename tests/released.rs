//! The compatibility promise, checked against the released commit's own binary: `cargo test --test released`.
//! `RELEASED` names that binary. Without it, it is built from the repository's history.
#![allow(clippy::unwrap_used, reason = "tests fail by panicking")]

mod support;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use serde_json::Value;
use support::frames::{Records, metadata, produce, produced, request, response};
use support::free_ports;
use support::peer::{Broker, Link};
use support::process::run;
use support::proxy::{BINARY, Proxy};

const COMMIT: &str = "126148e";
const ROUTES: [&str; 8] =
    ["overview", "summary", "clients", "partitions", "brokers", "stalls", "incidents", "findings"];

static RELEASED: LazyLock<PathBuf> = LazyLock::new(|| std::env::var_os("RELEASED").map_or_else(build, PathBuf::from));

fn build() -> PathBuf {
    let (root, folder) = (env!("CARGO_MANIFEST_DIR"), Path::new(env!("CARGO_TARGET_TMPDIR")).join(COMMIT));
    if !folder.exists() {
        run(Command::new("git").args(["clone", "--quiet", root]).arg(&folder));
    }
    run(Command::new("git").args(["checkout", "--quiet", COMMIT]).current_dir(&folder));
    run(Command::new("cargo").args(["build", "--locked", "--target-dir", "target"]).current_dir(&folder));
    folder.join("target/debug/leaderlens")
}

#[track_caller]
fn assert_nothing_is_gone(then: &BTreeSet<String>, now: &BTreeSet<String>, at_least: usize) {
    assert!(then.len() >= at_least, "only {then:?}");
    assert_eq!(then.difference(now).collect::<Vec<_>>(), Vec::<&String>::new());
    println!("{} names are still there", then.len());
}

#[test]
fn every_command_flag_and_variable_is_still_there() {
    let names = |binary: &Path| {
        let of = |command: &str| {
            let help = run(Command::new(binary).args([command, "--help"]));
            let words = help.split(|letter: char| !letter.is_ascii_alphanumeric() && !"-_".contains(letter));
            let names = words.filter(|word| word.starts_with("--") || word.starts_with("LEADERLENS_"));
            names.map(|name| format!("{command} {name}")).collect::<Vec<_>>()
        };
        ["run", "status", "report", "fleet", "drill", "witness", "redirect", "demo", "completions"]
            .into_iter()
            .flat_map(of)
            .collect()
    };
    assert_nothing_is_gone(&names(&RELEASED), &names(BINARY.as_ref()), 80);
}

#[test]
fn its_log_and_port_map_open_and_every_metric_and_field_is_still_there() {
    let (state, brokers, listen) = (tempfile::tempdir().unwrap(), [(); 2].map(|()| Broker::start()), free_ports(8));
    let flags = format!("--bootstrap {} --listen {listen} --state-dir {}", brokers[0].address, state.path().display());
    // Brokers are listed in another order the second time, so only the port map can give them the same ports.
    let [then, now] = [(RELEASED.as_path(), [2, 1]), (BINARY.as_ref(), [1, 2])].map(|(binary, order)| {
        let mut proxy = Proxy::start_with(Command::new(binary), &flags);
        let ports = move_a_leader(&proxy, &brokers, listen, order);
        let mut names = metric_names(&proxy);
        ROUTES.iter().for_each(|route| add_fields(route, &proxy.api(route), &mut names));
        let status = run(Command::new(binary).args(["status", "--format=json", "--admin", &proxy.admin]));
        add_fields("status", &serde_json::from_str(&status).unwrap(), &mut names);
        proxy.stop();
        add_fields("report", &report(binary, &proxy), &mut names);
        for line in std::fs::read_to_string(proxy.events_file()).unwrap().lines() {
            let event: Value = serde_json::from_str(line).unwrap();
            add_fields(&format!("event {}", event["type"]), &event, &mut names);
        }
        (ports, names, proxy)
    });
    assert_eq!((then.0, now.0), ([listen + 2, listen + 1], [listen + 2, listen + 1]));
    assert_nothing_is_gone(&then.1, &now.1, 400);

    let [read_then, read_now] = [&RELEASED, Path::new(BINARY)].map(|binary| report(binary, &then.2));
    assert_eq!(read_now["summary"]["stalls"], 1);
    for figure in ["/summary/errors", "/summary/leader_changes", "/stalls/items/0/duration_ms"] {
        assert_eq!(read_now.pointer(figure).unwrap(), read_then.pointer(figure).unwrap(), "{figure}");
    }
}

/// A write is refused, and retried at the new leader once it is reported as open. Returns the brokers' ports.
fn move_a_leader(proxy: &Proxy, brokers: &[Broker; 2], listen: u16, order: [i32; 2]) -> [u16; 2] {
    let listed = order.map(|id| (id, "127.0.0.1", brokers[id as usize - 1].port()));
    let mut seed = brokers[0].link(listen);
    seed.metadata("app", &metadata(&listed[..1], "orders", &[]));
    let told = seed.metadata("app", &metadata(&listed, "orders", &[(1, 1)])).brokers;
    let ports = [1, 2].map(|id| told.iter().find(|broker| broker.node_id.0 == id).unwrap().port as u16);
    let write = |link: &mut Link, error| {
        link.exchange(
            &request(9, 1, "app", &produce("orders", -1, &[(0, Records::default())])),
            &response(9, 1, &produced("orders", &[(0, error)])),
        );
    };
    let [mut old_leader, mut new_leader] = [0, 1].map(|index| brokers[index].link(ports[index]));
    [0, 6].into_iter().for_each(|error| write(&mut old_leader, error));
    proxy.wait_for_event("stall_opened", |_| true);
    seed.metadata("app", &metadata(&listed, "orders", &[(2, 2)]));
    write(&mut new_leader, 0);
    proxy.wait_for_event("stall", |_| true);
    proxy.wait_for_event("finding", |_| true);
    ["pauses_total", "faults_total"].iter().for_each(|counted_late| proxy.wait_for_metric(counted_late, &[], 1.0));
    ports
}

fn report(binary: &Path, proxy: &Proxy) -> Value {
    // With a threshold, a line that cannot be read is a failure.
    let arguments = ["report", "--format=json", "--max-stall=1m"];
    serde_json::from_str(&run(Command::new(binary).args(arguments).arg(proxy.events_file()))).unwrap()
}

/// Each metric with its type, and each series with the names of its labels.
fn metric_names(proxy: &Proxy) -> BTreeSet<String> {
    let text = proxy.get("/metrics").1;
    let types = text.lines().filter(|line| line.starts_with("# TYPE")).map(str::to_owned);
    types.chain(proxy.scrape().0.iter().map(|(name, labels, _)| format!("{name} {:?}", labels.keys()))).collect()
}

fn add_fields(path: &str, value: &Value, names: &mut BTreeSet<String>) {
    names.insert(path.to_owned());
    match value {
        Value::Object(fields) => {
            fields.iter().for_each(|(key, field)| add_fields(&format!("{path}.{key}"), field, names))
        }
        Value::Array(items) => items.iter().for_each(|item| add_fields(path, item, names)),
        _ => {}
    }
}
