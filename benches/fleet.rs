//! How far `leaderlens fleet` falls behind 200 sidecars in a mass move, and in how much memory:
//! `cargo bench --bench fleet`.
#![allow(clippy::unwrap_used, reason = "a benchmark fails by panicking")]

#[path = "../tests/support/mod.rs"]
mod support;

use std::process::ExitCode;
use std::time::Instant;

use support::frames::{Records, large_cluster, metadata, produce, produced, request, response, with_hint};
use support::peer::{Broker, Link};
use support::proxy::{Fleet, Proxy};
use support::{free_ports, sleep_ms, wait_until};

const SIDECARS: usize = 200;
const PARTITIONS: i32 = 100;
const MOVES: i32 = 3;
const MAX_BEHIND_SECONDS: f64 = 2.0;
const MAX_MB: u64 = 128;

/// A real proxy, whose client has a connection to each of two scripted brokers.
struct Pod {
    proxy: Proxy,
    links: [Link; 2],
}

fn write(link: &mut Link, crc: u32, answer: &kafka_protocol::messages::ProduceResponse) {
    let batches: Vec<_> = (0..PARTITIONS).map(|partition| (partition, Records { crc, ..Records::default() })).collect();
    link.exchange(&request(12, 1, "payments", &produce("orders", -1, &batches)), &response(12, 1, answer));
}

/// Each sidecar knows 20,000 partitions by the time that the fleet starts.
fn start_over_a_large_cluster() -> bool {
    let (broker, known) = (Broker::start(), response(12, 1, &large_cluster(20_000, 0, 0)));
    let blocks = Vec::from_iter((0..SIDECARS / 20).map(|_| free_ports(20)));
    let start = |number: usize| {
        let port = blocks[number / 20] + number as u16 % 20;
        let proxy =
            Proxy::start(&format!("--forward {port}={} --instance pod{number} --bypass-check=false", broker.address));
        broker
            .link(port)
            .exchange(&request(12, 1, "payments", &kafka_protocol::messages::MetadataRequest::default()), &known);
        proxy
    };
    let proxies: Vec<Proxy> = (0..SIDECARS).map(start).collect();
    sleep_ms(1000);
    let (began, fleet) =
        (Instant::now(), Fleet::start(&proxies.iter().map(|it| it.admin.as_str()).collect::<Vec<_>>().join(",")));
    wait_until("every sidecar to be followed", || fleet.api("summary")["clients"] == SIDECARS);
    let seconds = began.elapsed().as_secs_f64();
    sleep_ms(2000);
    assert_eq!(fleet.api("partitions")["total"], 20_000);
    let peak = fleet.process.memory_kib("VmHWM") * 1024 / 1_000_000;
    println!(
        "Starting over {SIDECARS} sidecars that each know 20,000 partitions: {seconds:.1} s, {peak} MB (target {MAX_MB})\n"
    );
    peak <= MAX_MB
}

fn main() -> ExitCode {
    let mut met = start_over_a_large_cluster();
    let brokers = [Broker::start(), Broker::start()];
    let listed = [(1, "127.0.0.1", brokers[0].port()), (2, "127.0.0.1", brokers[1].port())];
    let answer =
        |error: i16| produced("orders", &(0..PARTITIONS).map(|partition| (partition, error)).collect::<Vec<_>>());
    let start = |number: usize| {
        let (port, [first, second]) = (free_ports(2), brokers.each_ref().map(|broker| broker.address));
        let proxy =
            Proxy::start(&format!("--forward {port}={first} --forward {}={second} --instance pod{number}", port + 1));
        let mut links = [brokers[0].link(port), brokers[1].link(port + 1)];
        links[0].metadata("payments", &metadata(&listed, "orders", &[(1, 1); PARTITIONS as usize]));
        write(&mut links[0], 0, &answer(0));
        Pod { proxy, links }
    };
    let mut pods: Vec<Pod> = (0..SIDECARS).map(start).collect();
    let fleet = Fleet::start(&pods.iter().map(|pod| pod.proxy.admin.as_str()).collect::<Vec<_>>().join(","));
    wait_until("every sidecar to be followed", || fleet.api("summary")["clients"] == SIDECARS);

    println!(
        "| Move | Stalls so far | Faults | Seconds behind (target {MAX_BEHIND_SECONDS}) | Peak MB (target {MAX_MB}) |\n|--:|--:|--:|--:|--:|"
    );
    for round in 1..=MOVES {
        sleep_ms(12_000);
        // A move is a fault only if the old leader was seen to serve shortly before.
        pods.iter_mut().for_each(|pod| write(&mut pod.links[0], 0, &answer(0)));
        let refusal = with_hint(answer(6), 1 + round % 2, round + 1, None);
        pods.iter_mut().for_each(|pod| write(&mut pod.links[0], round.cast_unsigned(), &refusal));
        for pod in &mut pods {
            pod.links.reverse();
            write(&mut pod.links[0], round.cast_unsigned(), &answer(0));
        }
        let (recovered, stalls) = (Instant::now(), SIDECARS as i32 * PARTITIONS * round);
        wait_until("every stall to be counted", || fleet.api("summary")["stalls"] == stalls);
        let behind = recovered.elapsed().as_secs_f64();
        let (faults, peak) = (
            fleet.api("overview?limit=500")["faults"]["total"].clone(),
            fleet.process.memory_kib("VmHWM") * 1024 / 1_000_000,
        );
        println!("| {round} | {stalls} | {faults} | {behind:.1} | {peak} |");
        met &= behind < MAX_BEHIND_SECONDS && peak <= MAX_MB && faults == round;
    }
    if met { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
