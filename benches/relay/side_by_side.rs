//! CPU per request and round trips, for several proxies in interleaved rounds.

use std::time::Duration;

use crate::contender::{Contender, HAPROXY_COPYING, HAPROXY_SPLICING};
use crate::load::Load;
use crate::statistics::{Samples, at_most};
use crate::support::certificates::Authority;
use crate::support::free_ports;
use crate::workload::{Workload, listing};

/// A shared machine's speed drifts over seconds, so many short rounds compare better than few long.
const SHORT_ROUNDS: usize = 10;
const SHORT_ROUND: Duration = Duration::from_millis(100);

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
        let peak = contender.process().map_or(String::new(), |_| format!("{:.1}", contender.megabytes("VmHWM")));
        println!("| {} | {} | {peak} |", contender.name, cells.join(" | "));
    }
    rows
}

/// Compares each cell with the rival that has the best median in its column.
fn print_ratios(name: &str, workloads: &[Workload], ours: &Row, rivals: &[Row]) {
    let cells = ours.iter().enumerate().map(|(column, cell)| {
        let best = rivals.iter().map(|rival| &rival[column]).min_by(|a, b| a.median().total_cmp(&b.median())).unwrap();
        let is_wide = workloads.get(column).is_some_and(|workload| workload.name == "wide");
        cell.over(best).against(if is_wide { 1.1 } else { 1.0 })
    });
    println!("| {name} | {} | |", cells.collect::<Vec<_>>().join(" | "));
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
    let workloads = Workload::chosen();
    let rows = compare(&load, &mut contenders, &workloads, rounds * SHORT_ROUNDS, SHORT_ROUND);
    print_ratios("leaderlens ÷ better HAProxy", &workloads, &rows[4], &rows[1..3]);
    print_ratios("rewriting ÷ better HAProxy", &workloads, &rows[5], &rows[1..3]);
    print_peak(&contenders[5]);
}

pub fn tls(rounds: usize) {
    let folder = tempfile::tempdir().unwrap();
    let authority = Authority::new(folder.path(), "ca");
    let (load, ca) = (Load::start(Some(&authority.issue("sink", &["127.0.0.1"]))), authority.file.display());
    let server = format!("127.0.0.1:{} ssl verify required ca-file {ca}", load.sink_port);
    let flags = format!("--broker-tls-ca {ca}");
    let mut contenders = vec![
        Contender::haproxy("HAProxy", HAPROXY_COPYING, &[(free_ports(1), server)]),
        Contender::forwarding(&load, &flags),
    ];
    contenders.extend(
        crate::option("--beside").map(|binary| Contender::forwarding_with("other build", &binary, &load, &flags)),
    );
    let workloads = Workload::chosen();
    let rows = compare(&load, &mut contenders, &workloads, rounds * SHORT_ROUNDS, SHORT_ROUND);
    print_ratios("leaderlens ÷ HAProxy", &workloads, &rows[1], &rows[..1]);
    if rows.len() > 2 {
        print_ratios("leaderlens ÷ other build", &workloads, &rows[1], &rows[2..]);
    }
    print_peak(&contenders[1]);
}

fn print_peak(contender: &Contender) {
    let (peak, code) = (contender.megabytes("VmHWM"), contender.megabytes("RssFile"));
    println!("\nPeak MB: {}, of which {code:.1} are pages of the program and its libraries", at_most(peak, 16.0));
}

/// Both know 5,000 partitions. One is asked for the overview as often as an open page asks.
pub fn open_page(rounds: usize) {
    let load = Load::start(None);
    let mut contenders = ["no page", "page open"].map(|name| {
        let mut contender = Contender::forwarding(&load, "");
        contender.name = name.to_owned();
        contender.round_of(&load, &Workload::new("metadata", 1, 1, vec![listing(5000)]), Duration::from_millis(10));
        contender
    });
    let refresh = Duration::from_secs(2);
    contenders[1].poll("/api/v1/overview?limit=500", refresh);
    compare(&load, &mut contenders, &[Workload::ping(), Workload::typical()], rounds, refresh);
}
