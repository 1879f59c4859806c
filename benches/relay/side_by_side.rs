//! CPU per request and round trips, for several proxies in interleaved rounds.

use std::time::Duration;

use crate::contender::{Contender, HAPROXY_COPYING, HAPROXY_SPLICING};
use crate::load::Load;
use crate::support::certificates::Authority;
use crate::support::frames::{metadata, request, response};
use crate::support::free_ports;
use crate::workload::Workload;
use crate::{Samples, against};

/// A shared machine's speed drifts over seconds, so many short rounds compare better than few long.
const SHORT_ROUNDS: usize = 4;
const SHORT_ROUND: Duration = Duration::from_millis(250);

/// CPU for each workload, then the first workload's p50 and p99 round trip.
type Row = Vec<Samples>;

fn compare(
    load: &Load,
    contenders: &mut [Contender],
    workloads: &[Workload],
    rounds: usize,
    time: Duration,
) -> Vec<Row> {
    let mut rows = vec![vec![Samples::default(); workloads.len() + 2]; contenders.len()];
    for (round, (column, workload)) in
        (0..rounds).flat_map(|round| workloads.iter().enumerate().map(move |workload| (round, workload)))
    {
        // Each goes first in its turn.
        for index in (0..contenders.len()).cycle().skip(round).take(contenders.len()) {
            let (result, row) = (contenders[index].round_of(load, workload, time), &mut rows[index]);
            row[column].0.push(result.cpu_per_request);
            for (cell, quantile) in row[workloads.len()..].iter_mut().zip([0.5, 0.99]).filter(|_| column == 0) {
                cell.0.push(result.round_trips.quantile(quantile));
            }
        }
    }
    let (names, first) =
        (workloads.iter().map(|workload| workload.name).collect::<Vec<_>>().join(" | "), workloads[0].name);
    println!("| µs | {names} | {first} p50 | {first} p99 | Peak MB |\n|---|{}", "--:|".repeat(workloads.len() + 3));
    for (contender, row) in contenders.iter_mut().zip(&rows) {
        contender.assert_observed_everything();
        let cells: Vec<String> =
            row.iter().map(|cell| if cell.median() > 0.0 { cell.to_string() } else { String::new() }).collect();
        let peak = contender
            .process()
            .map_or(String::new(), |process| format!("{:.1}", process.memory_kib("VmHWM") as f64 * 1024.0 / 1e6));
        println!("| {} | {} | {peak} |", contender.name, cells.join(" | "));
    }
    rows
}

/// Compares each cell with the rival that has the best median in its column, round by round: the
/// machine's speed drifts, and two figures of one round share the drift.
fn print_ratios(name: &str, ours: &Row, rivals: &[Row], targets: &[f64]) {
    let ratio = |column: usize| {
        let best = rivals.iter().map(|rival| &rival[column]).min_by(|a, b| a.median().total_cmp(&b.median())).unwrap();
        Samples(ours[column].0.iter().zip(&best.0).map(|(ours, theirs)| ours / theirs).collect()).median()
    };
    let cells: Vec<String> =
        targets.iter().enumerate().map(|(column, target)| against(ratio(column), *target)).collect();
    println!("| {name} (target) | {} | |", cells.join(" | "));
}

pub fn plaintext(rounds: usize) {
    let load = Load::start(None);
    let route = || [(free_ports(1), format!("127.0.0.1:{}", load.sink_port))];
    let mut contenders = vec![
        Contender::direct(&load),
        Contender::haproxy("HAProxy, 64 KiB buffers", HAPROXY_COPYING, &route()),
        Contender::haproxy("HAProxy, splice", HAPROXY_SPLICING, &route()),
        Contender::nginx(&load),
        Contender::forwarding(&load, ""),
        Contender::rewriting(&load),
    ];
    let rows = compare(&load, &mut contenders, &Workload::all(), rounds * SHORT_ROUNDS, SHORT_ROUND);
    print_ratios("leaderlens ÷ better HAProxy", &rows[4], &rows[1..3], &[1.1, 1.05, 1.15, 1.05, 1.05, 1.1, 1.1]);
    print_ratios("rewriting ÷ better HAProxy", &rows[5], &rows[1..3], &[1.1, 1.05, 1.15, 1.05, 1.1, 1.1, 1.1]);
}

pub fn tls(rounds: usize) {
    let folder = tempfile::tempdir().unwrap();
    let authority = Authority::new(folder.path(), "ca");
    let (load, ca) = (Load::start(Some(&authority.issue("sink", &["127.0.0.1"]))), authority.file.display());
    let server = format!("127.0.0.1:{} ssl verify required ca-file {ca}", load.sink_port);
    let mut contenders = [
        Contender::haproxy("HAProxy", HAPROXY_COPYING, &[(free_ports(1), server)]),
        Contender::forwarding(&load, &format!("--broker-tls-ca {ca}")),
    ];
    let rows = compare(&load, &mut contenders, &Workload::all(), rounds * SHORT_ROUNDS, SHORT_ROUND);
    print_ratios("leaderlens ÷ HAProxy", &rows[1], &rows[..1], &[1.1; 7]);
}

/// Both know 5,000 partitions. One is asked for the overview as often as an open page asks.
pub fn open_page(rounds: usize) {
    let load = Load::start(None);
    let listing = (
        request(12, 0, "bench", &kafka_protocol::messages::MetadataRequest::default()),
        response(12, 0, &metadata(&[], "bench", &[(1, 1); 5000])),
    );
    let mut contenders = ["no page", "page open"].map(|name| {
        let mut contender = Contender::forwarding(&load, "");
        contender.name = name.to_owned();
        contender.round_of(&load, &Workload::new("metadata", 1, 1, vec![listing.clone()]), Duration::from_millis(10));
        contender
    });
    let refresh = Duration::from_secs(2);
    contenders[1].poll("/api/v1/overview?limit=500", refresh);
    compare(&load, &mut contenders, &[Workload::ping(), Workload::typical()], rounds, refresh);
}
