//! Real consumers read 50 MiB fetches through the rewriting route while leaders move.

use crate::harness::cluster::{Cluster, Listener};
use crate::harness::driver::{Client, Library, Pace};
use crate::harness::{namespace, tools};
use crate::support::process::Signal;
use crate::support::proxy::Proxy;
use crate::support::{free_ports, wait_until};
use crate::{java, turn};

const PARTITIONS: usize = 3;
/// Of 320 KB each, so that a partition holds over two full fetches.
const RECORDS: usize = 360;
const LARGE: [&str; 2] = ["fetch.max.bytes=52428800", "max.partition.fetch.bytes=52428800"];
/// The brokers advertise 127.0.0.1. In its place, one makes a hint grow, and the other shrink by the
/// one byte that no field can fill.
const HOSTS: [&str; 2] = ["a-much-longer-name.test", "proxy.ll"];

#[test]
fn every_library_reads_50_mib_fetches_and_follows_hints_with_nothing_held() {
    let _turn = turn();
    let _fetched_while_there_is_a_network = (tools::go_driver(), tools::python_driver());
    namespace::inside(|| {
        let hosts = format!("{}\n127.0.0.1 {}\n", std::fs::read_to_string("/etc/hosts").unwrap(), HOSTS.join(" "));
        let (_hosts, mut cluster) = (namespace::replace_file("/etc/hosts", &hosts), Cluster::start());
        let direct = cluster.bootstrap(Listener::Direct);
        cluster.operator.create("large", &[&[1, 2][..]; PARTITIONS]);
        let writer = Client { settings: &["driver.pad.every=1"], ..java(&cluster, "writer", &direct, "large") };
        let mut writer = writer.produce(Pace::steady(PARTITIONS as i32, 30));
        wait_until("the topic to fill", || writer.messages().len() >= RECORDS * PARTITIONS);
        let written = writer.finish().len();
        for (library, host) in Library::CONSUMERS.into_iter().flat_map(|library| HOSTS.map(|host| (library, host))) {
            read_while_a_leader_moves(&mut cluster, library, host, written);
        }
    });
}

fn read_while_a_leader_moves(cluster: &mut Cluster, library: Library, host: &str, written: usize) {
    let (listen, direct, id) = (free_ports(8), cluster.bootstrap(Listener::Direct), library.name());
    let proxy = Proxy::start(&format!("--bootstrap {direct} --listen {listen} --advertise {host}"));
    let bootstrap = format!("{host}:{listen}");
    let reader = Client { library, settings: &LARGE, ..java(cluster, id, &bootstrap, "large") }.consume();
    wait_until("a fetch to be under way", || proxy.metric("spliced_bytes_total", &[]) > 0.0);

    // The next response then has records of two partitions, and a hint for the third.
    reader.process.signal(Signal::STOP);
    let fetched = proxy.metric("response_bytes_total", &[("api", "Fetch")]);
    assert!(fetched < 160e6, "{id} had read too much before the move");
    cluster.operator.move_leader("large", PARTITIONS - 1, 2);
    assert_eq!(proxy.metric("held_bytes", &[]), 0.0);
    reader.process.signal(Signal::CONT);
    wait_until("every record", || reader.messages().len() >= written);

    let (read, scrape) = (reader.messages(), proxy.scrape());
    for partition in 0..PARTITIONS as i32 {
        let numbers = read.iter().filter(|message| message.partition == partition).map(|message| message.number);
        assert!(numbers.eq(0..(written / PARTITIONS) as u64), "{id} misread partition {partition}");
    }
    let (spliced, peak) = (scrape.sum("spliced_bytes_total", &[]), proxy.process.memory_kib("VmHWM"));
    let refusals = scrape.sum("partition_errors_total", &[("api", "Fetch")]);
    eprintln!("{id} at {host}: {spliced} bytes spliced, {refusals} refusals, {peak} KiB at the peak");
    assert!(refusals > 0.0 && spliced > 0.8 * 320_000.0 * written as f64 && peak < 50 * 1024);
    // Only a hint leaves the replicas out.
    proxy.wait_for_event("partitions", |event| event["partitions"][0]["replicas"].is_null());
    assert_eq!(scrape.sum("connections_refused_total", &[]) + scrape.sum("unobserved_frames_total", &[]), 0.0);
    drop(reader);
    cluster.operator.move_leader("large", PARTITIONS - 1, 1);
}
