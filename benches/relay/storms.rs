//! Many partitions refused at once: what a bystander feels, and whether the figures hold.

use std::process::Command;
use std::time::Duration;

use serde_json::Value;

use crate::contender::Contender;
use crate::load::{Load, ROUND, exchange};
use crate::statistics::{Samples, at_most};
use crate::support::process::run;
use crate::support::proxy::BINARY;
use crate::support::{sleep_ms, wait_until};
use crate::workload::{Workload, producing};

/// A second holds one storm: 10,000 partitions refused, and 300 ms later all acknowledged.
pub fn bystander(rounds: usize) {
    let load = Load::start(None);
    let (mut contender, ping) = (Contender::forwarding(&load, ""), Workload::ping());
    let requests = (0..100).map(|index| {
        producing(
            index + 1,
            "stormy",
            index as i32 % 50 * 200..index as i32 % 50 * 200 + 200,
            100,
            if index < 50 { 6 } else { 0 },
        )
    });
    let both = Workload::new("storm", 2, 1, ping.exchanges.iter().cloned().chain(requests).collect());
    let (storms, mut p99) = (rounds * 3, [Samples::default(), Samples::default()]);
    for stormy in [false, true].into_iter().cycle().take(storms * 2) {
        let mut streams = load.connect(&both, contender.port);
        let (mut stream, exchanges) = (streams.remove(1), both.exchanges.clone());
        let storm = load.runtime.spawn(async move {
            for half in exchanges[1..].chunks(50).filter(|_| stormy) {
                for request in half {
                    exchange(&mut stream, request).await;
                }
                tokio::time::sleep(Duration::from_millis(300)).await;
            }
        });
        p99[usize::from(stormy)].0.push(load.drive(&ping, streams, ROUND).quantile(0.99));
        load.runtime.block_on(storm).unwrap();
        sleep_ms(1000);
    }
    assert_eq!(
        contender.proxy().metric("stalls_total", &[("cause", "leadership_error"), ("outcome", "recovered")]),
        10_000.0 * storms as f64
    );
    println!("A bystander's p99, µs: {} in calm, {} in a storm: {}", p99[0], p99[1], p99[1].over(&p99[0]).against(1.3));
}

/// 25 clients have 2,000 partitions each refused, and 3 s later acknowledged, during scrapes and page refreshes.
pub fn figures(_: usize) {
    const CLIENTS: usize = 25;
    let load = Load::start(None);
    let mut contender = Contender::forwarding(&load, "");
    contender.poll("/api/v1/overview?limit=500", Duration::from_millis(500));
    let (idle, mut calm, mut _links) = (contender.megabytes("VmRSS"), 0.0, Vec::new());
    for (round, error) in [0, 6, 0].into_iter().enumerate() {
        let exchanges = (0..CLIENTS).map(|index| producing(index, &format!("client-{index}"), 0..2000, 100, error));
        _links = load
            .connect(&Workload { pinned: true, ..Workload::new("", CLIENTS, 1, exchanges.collect()) }, contender.port);
        sleep_ms(3000);
        calm = if round == 0 { contender.megabytes("VmRSS") } else { calm };
    }
    let figures = |summary: &Value| ["stalls", "open_stalls"].map(|name| summary[name].as_f64().unwrap());
    let proxy = contender.proxy();
    let metrics = || ["stalls_total", "open_stalls"].map(|name| proxy.metric(name, &[]));
    wait_until("the page and the metrics to agree", || {
        [figures(&proxy.api("overview")["summary"]), metrics()] == [[50_000.0, 0.0]; 2]
    });
    let (dropped, peak) = (proxy.metric("dropped_events_total", &[]), contender.megabytes("VmHWM"));
    sleep_ms(60_000);
    let after = contender.megabytes("VmRSS");
    contender.stop_polling();
    contender.proxy().stop();
    let logs = std::fs::read_dir(contender.proxy().folder.path()).unwrap().map(|file| file.unwrap().path());
    let logs = logs.filter(|file| file.to_string_lossy().contains("events"));
    let report: Value =
        serde_json::from_str(&run(Command::new(BINARY).args(["report", "--format=json"]).args(logs))).unwrap();
    assert_eq!(figures(&report["summary"]), [50_000.0, 0.0]);
    println!(
        "The page, the metrics and the report have 50,000 stalls and none open. Events dropped: {dropped}. Peak MB: {}",
        at_most(peak, 96.0)
    );
    println!(
        "MB with no client: {idle:.1}; in calm: {calm:.1}; a minute after: {}",
        at_most(after, (calm * 20.0).round() / 10.0)
    );
}
