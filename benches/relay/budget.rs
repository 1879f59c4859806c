//! Peak memory with default flags, under the loads that are meant to break it.

use std::net::Shutdown;

use kafka_protocol::messages::MetadataRequest;

use crate::contender::Contender;
use crate::statistics::at_most;
use crate::support::frames::{large_cluster, request, response};
use crate::support::peer::{Broker, Link};
use crate::support::proxy::BINARY;
use crate::support::{free_ports, sleep_ms, wait_until};
use crate::workload::producing;

/// The default of `--max-memory`.
const BUDGET_MB: f64 = 268.4;

fn start(broker: &Broker) -> Contender {
    let port = free_ports(1);
    let flags = format!("--forward {port}={} --bypass-check=false", broker.address);
    let mut contender = Contender::leaderlens("leaderlens", port, crate::contender::pinned(BINARY), &flags);
    contender.poll("/api/v1/overview?limit=500", std::time::Duration::from_secs(2));
    contender
}

pub fn peaks(_: usize) {
    println!("| Load | MB |\n|---|---|");
    rolling_restarts(100_000, 10, 48.0);
    rolling_restarts(200_000, 5, 80.0);
    refusals();
    unanswered_writes();
}

/// An idle client asks for all Metadata while each of three brokers is away, and once it leads again.
fn rolling_restarts(partitions: usize, restarts: i32, target: f64) {
    let broker = Broker::start();
    let mut contender = start(&broker);
    let (mut link, mut peaks) = (broker.link(contender.port), Vec::new());
    let ask = request(12, 0, "idle", &MetadataRequest::default().with_topics(None));
    let mut tell = |away: i32, epoch: i32| {
        link.exchange(&ask, &response(12, 0, &large_cluster(partitions, away, epoch)));
        sleep_ms(partitions as u64 / 250);
    };
    tell(0, 0);
    for restart in 0..restarts {
        for id in 1..=3 {
            let epoch = (restart * 3 + id) * 2;
            tell(id, epoch - 1);
            tell(0, epoch);
        }
        peaks.push(contender.megabytes("VmHWM"));
    }
    contender.stop_polling();
    let (half, peak) = (peaks[peaks.len() / 2 - 1], at_most(peaks[peaks.len() - 1], target));
    println!(
        "| Metadata of {partitions} partitions, after {restarts} rolling restarts | {peak}; {half:.1} after half of them |"
    );
}

fn refusals() {
    let broker = Broker::start();
    let mut contender = start(&broker);
    let refuse = |index| {
        let (mut link, (write, refusal)) =
            (broker.link(contender.port), producing(0, &format!("client-{index}"), 0..2000, 100, 6));
        link.exchange(&write, &refusal);
        link
    };
    let _links: Vec<Link> = (0..1000).map(refuse).collect();
    sleep_ms(12_000);
    let proxy = contender.proxy();
    let counted = || proxy.api("summary")["errors"]["NOT_LEADER_OR_FOLLOWER"].as_f64();
    wait_until("the page to have every error", || counted() == Some(2e6));
    assert_eq!(proxy.metric("client_errors_total", &[]), 2e6);
    contender.stop_polling();
    println!(
        "| 1,000 clients × 2,000 partitions, all refused | {} |",
        at_most(contender.megabytes("VmHWM"), BUDGET_MB)
    );
}

/// In the end each is refused, to show how many errors are still counted.
fn unanswered_writes() {
    let broker = Broker::start();
    let mut contender = start(&broker);
    let (write, refusal) = producing(0, "bench", 0..1, 100, 6);
    let mut links: Vec<Link> = (0..100).map(|_| broker.link(contender.port)).collect();
    let (writes, refusals) = (write.repeat(16_000), refusal.repeat(16_000));
    links.iter_mut().for_each(|link| link.client.pass(&writes, &mut link.broker));
    sleep_ms(3000);
    links.iter_mut().for_each(|link| link.broker.pass(&refusals, &mut link.client));
    links.iter().for_each(|link| link.client.0.shutdown(Shutdown::Both).unwrap());
    contender.stop_polling();
    let (counted, peak) = (contender.proxy().metric("client_errors_total", &[]), contender.megabytes("VmHWM"));
    println!(
        "| 100 connections × 16,000 unanswered writes | {}; {counted} of 1600000 errors counted |",
        at_most(peak, BUDGET_MB)
    );
}
