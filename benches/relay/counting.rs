//! System calls, instructions, allocations and copied bytes per request, counted on the real programs.

use std::process::Command;
use std::time::{Duration, Instant};

use crate::contender::{Contender, HAPROXY_COPYING, HAPROXY_SPLICING, pinned};
use crate::load::{Load, ROUND};
use crate::support::process::{Process, Signal};
use crate::support::proxy::BINARY;
use crate::support::{free_ports, wait_until};
use crate::workload::Workload;

const INSTRUCTIONS: Tool = (&["--tool=cachegrind", "--cache-sim=no", "--cachegrind-out-file=/dev/null"], "refs:");
const ALLOCATIONS: Tool = (&["--undef-value-errors=no"], "total heap usage:");

/// Valgrind's arguments, and the words before the total that it prints.
type Tool = (&'static [&'static str], &'static str);
/// Starts a proxy, under valgrind if there are arguments for it.
type Start<'a> = &'a dyn Fn(&[&str]) -> Contender;

pub fn per_request(_: usize) {
    let load = Load::start(None);
    let command = |valgrind: &[&str], program: &str| {
        let mut command = pinned(if valgrind.is_empty() { program } else { "valgrind" });
        command.args(valgrind).args(valgrind.first().map(|_| ["--fair-sched=yes", program]).into_iter().flatten());
        command
    };
    let sink = format!("127.0.0.1:{}", load.sink_port);
    let haproxy = |valgrind: &[&str], tuning| {
        Contender::haproxy_with(command(valgrind, "haproxy"), "HAProxy", tuning, &[(free_ports(1), sink.clone())])
    };
    let leaderlens = |valgrind: &[&str]| {
        let port = free_ports(1);
        let mut contender =
            Contender::leaderlens("", port, command(valgrind, BINARY), &format!("--forward {port}={sink}"));
        contender.stop_polling();
        contender
    };
    let starts: [Start<'_>; 3] =
        [&|valgrind| haproxy(valgrind, HAPROXY_COPYING), &|valgrind| haproxy(valgrind, HAPROXY_SPLICING), &leaderlens];
    println!("| Per request | System calls | Thousands of instructions | Allocations | Bytes spliced |");
    println!("|---|--:|--:|--:|--:|");
    for workload in Workload::chosen() {
        let mut contenders = starts.map(|start| start(&[]));
        let calls = contenders.each_mut().map(|contender| format!("{:.1}", system_calls(&load, contender, &workload)));
        let instructions = starts.map(|start| format!("{:.1}", counted(&load, &workload, start, INSTRUCTIONS) / 1e3));
        let [spliced, copied] =
            ["spliced_bytes_total", "copied_bytes_total"].map(|name| contenders[2].proxy().metric(name, &[]));
        println!(
            "| {} | {} | {} | {:.3} | {:.1}% |",
            workload.name,
            calls.join(" / "),
            instructions.join(" / "),
            counted(&load, &workload, &leaderlens, ALLOCATIONS),
            100.0 * spliced / (spliced + copied)
        );
    }
    println!("\nThree figures are those of HAProxy copying, HAProxy splicing, and leaderlens.");
}

/// The kernel counts them, so the proxy runs at full speed.
fn system_calls(load: &Load, contender: &mut Contender, workload: &Workload) -> f64 {
    let (folder, id) = (tempfile::tempdir().unwrap(), contender.process().unwrap().id().to_string());
    let mut perf = Process::spawn(
        Command::new("perf").args(["stat", "-x,", "-I100", "-e", "raw_syscalls:sys_enter", "-p", &id]),
        &folder.path().join("perf"),
    );
    wait_until("perf to attach", || {
        assert_eq!(perf.exited(), None, "perf needs to be root, or a lower kernel.perf_event_paranoid");
        perf.stderr().contains("sys_enter")
    });
    let requests = contender.round(load, workload).round_trips.0.len() as f64;
    perf.signal(Signal::INT);
    perf.wait();
    perf.stderr().lines().filter_map(|line| line.split(',').nth(1)?.parse::<f64>().ok()).sum::<f64>() / requests
}

/// Valgrind counts all of two runs that take equally long and differ only in how many requests they relay.
fn counted(load: &Load, workload: &Workload, start: Start<'_>, (arguments, label): Tool) -> f64 {
    let [(few, few_requests), (many, many_requests)] = [ROUND / 20, ROUND].map(|busy| {
        let mut contender = start(arguments);
        let began = Instant::now();
        let requests = contender.round_of(load, workload, busy).round_trips.0.len() as f64;
        std::thread::sleep((ROUND + Duration::from_millis(500)).saturating_sub(began.elapsed()));
        let log = contender.stop();
        let total = log.split_once(label).unwrap().1.split_whitespace().next().unwrap();
        (total.replace(',', "").parse::<f64>().unwrap(), requests)
    });
    (many - few) / (many_requests - few_requests)
}
