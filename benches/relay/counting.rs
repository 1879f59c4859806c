//! System calls, allocations and copied bytes per request, counted on the real binary.

use std::process::Command;
use std::time::Duration;

use crate::contender::{Contender, pinned};
use crate::load::Load;
use crate::support::free_ports;
use crate::support::process::{Process, Signal, run};
use crate::support::proxy::BINARY;
use crate::workload::Workload;

pub fn system_calls_and_allocations(_: usize) {
    let load = Load::start(None);
    println!("| Per request | System calls | Of them splice | Allocations | Bytes spliced |\n|---|--:|--:|--:|--:|");
    for workload in Workload::all() {
        let mut contender = Contender::forwarding(&load, "");
        let (calls, splices) = system_calls(&load, &mut contender, &workload);
        let [spliced, copied] =
            ["spliced_bytes_total", "copied_bytes_total"].map(|name| contender.proxy().metric(name, &[]));
        println!(
            "| {} | {calls:.1} | {splices:.1} | {:.3} | {:.1}% |",
            workload.name,
            allocations(&load, &workload),
            100.0 * spliced / (spliced + copied)
        );
    }
}

/// strace slows the proxy, so more requests share a wake-up than do at full speed.
fn system_calls(load: &Load, contender: &mut Contender, workload: &Workload) -> (f64, f64) {
    let folder = tempfile::tempdir().unwrap();
    let mut strace = Process::spawn(
        Command::new("strace").args(["-c", "-p", &contender.process().unwrap().id().to_string()]),
        &folder.path().join("strace"),
    );
    crate::support::wait_until("strace to attach", || strace.stderr().contains("attached"));
    let requests = contender.round(load, workload).round_trips.0.len() as f64;
    strace.signal(Signal::INT);
    strace.wait();
    let count = |call: &str| {
        strace
            .stderr()
            .lines()
            .find(|line| line.ends_with(call))
            .map_or(0.0, |line| line.split_whitespace().nth(3).unwrap().parse().unwrap())
    };
    (count("total") / requests, count("splice") / requests)
}

/// Valgrind counts every allocation of two runs that take equally long and differ only in how many
/// requests they relay.
fn allocations(load: &Load, workload: &Workload) -> f64 {
    run(Command::new("valgrind").arg("--version"));
    let total = |busy: bool| {
        let (port, mut valgrind) = (free_ports(1), pinned("valgrind"));
        valgrind.args(["--undef-value-errors=no", "--fair-sched=yes", BINARY]);
        let mut contender =
            Contender::leaderlens("", port, valgrind, &format!("--forward {port}=127.0.0.1:{}", load.sink_port));
        contender.stop_polling();
        contender.round_of(load, workload, Duration::from_secs(1));
        let (began, time) = (std::time::Instant::now(), Duration::from_secs(4));
        let requests =
            contender.round_of(load, workload, if busy { time } else { time / 20 }).round_trips.0.len() as f64;
        std::thread::sleep(time.saturating_sub(began.elapsed()));
        contender.proxy().stop();
        let log = contender.proxy().log();
        (
            log.split_once("total heap usage: ")
                .unwrap()
                .1
                .split(' ')
                .next()
                .unwrap()
                .replace(',', "")
                .parse::<f64>()
                .unwrap(),
            requests,
        )
    };
    let ((few, few_requests), (many, many_requests)) = (total(false), total(true));
    (many - few) / (many_requests - few_requests)
}
