//! Idle connections, floods, and ten times as much of everything.

use std::net::TcpStream;
use std::time::Instant;

use crate::contender::{Contender, HAPROXY_COPYING};
use crate::load::{Load, ROUND};
use crate::statistics::Samples;
use crate::support::free_ports;
use crate::support::peer::Peer;
use crate::workload::{Workload, listing, producing};

pub fn memory(_: usize) {
    let load = Load::start(None);
    let megabytes = Contender::megabytes;
    let mut contender = Contender::forwarding(&load, "");
    contender.round(&load, &Workload::ping());
    let before = megabytes(&contender, "VmRSS");
    let idle = load.connect(&Workload { connections: 5000, ..Workload::ping() }, contender.port);
    println!(
        "An idle connection, of 5,000: {:.1} KB (target 8)",
        (megabytes(&contender, "VmRSS") - before) * 1000.0 / idle.len() as f64
    );
    drop(idle);

    let mut contender = Contender::forwarding(&load, "");
    contender.round(&load, &Workload::bulk());
    let before = megabytes(&contender, "VmHWM");
    contender.round(&load, &Workload::new("huge", 1, 1, vec![producing(0, "bench", 0..1, 100 << 20, 0)]));
    println!("Peak before and after 100 MiB frames: {before:.1} and {:.1} MB", megabytes(&contender, "VmHWM"));

    let mut contender = Contender::rewriting(&load);
    contender.round(&load, &Workload::fetch(8, 512 << 10));
    let before = megabytes(&contender, "VmHWM");
    contender.round(&load, &Workload::fetch(1, 60 << 20));
    println!("Rewriting, before and after 60 MiB fetches: {before:.1} and {:.1} MB", megabytes(&contender, "VmHWM"));

    for (id_bytes, stuck_scrapers) in [(16, 0), (512, 31)] {
        let mut contender = Contender::forwarding(&load, "");
        let exchanges = (0..100_000).map(|index| producing(index, &format!("{index:c>id_bytes$}"), 0..1, 100, 6));
        let refused = Workload::new("refused", 1, 100, exchanges.collect());
        let requests = contender.round_of(&load, &refused, ROUND * 10).round_trips.0.len();
        // The stuck ones would leave the polling no connection.
        contender.stop_polling();
        let stuck = (0..stuck_scrapers).map(|_| {
            let mut scraper = Peer::new(TcpStream::connect(&contender.proxy().admin).unwrap());
            scraper.send(b"GET /metrics HTTP/1.0\r\n\r\n");
            assert_eq!(scraper.receive(12), b"HTTP/1.0 200");
            scraper
        });
        let _stuck: Vec<Peer> = stuck.collect();
        assert!(requests > 100_000, "only {requests} requests fitted the time; the machine is too busy");
        assert_eq!(contender.proxy().metric("partition_errors_total", &[]), requests as f64 + 1.0);
        println!(
            "Peak with 100,000 client ids of {id_bytes} bytes all refused, and {stuck_scrapers} stuck scrapers: {:.1} MB (target 128)",
            megabytes(&contender, "VmHWM")
        );
    }
}

pub fn growth(rounds: usize) {
    let load = Load::start(None);
    let connections = |connections: usize| Workload { connections, in_flight: 1, ..Workload::ping() };
    let clients = |count: usize| Workload {
        pinned: true,
        ..Workload::new(
            "",
            1000,
            1,
            (0..count).map(|index| producing(index, &format!("client-{index}"), 0..1, 1024, 0)).collect(),
        )
    };
    let partitions = |count: usize| {
        Workload::new(
            "",
            8,
            5,
            (0..count / 200)
                .map(|index| producing(index, "bench", index as i32 * 200..index as i32 * 200 + 200, 256, 0))
                .collect(),
        )
    };
    let listed = |count: usize| Workload::new("", 1, 1, vec![listing(count)]);
    type OfSize<'a> = &'a dyn Fn(usize) -> Workload;
    let cases: [(&str, usize, OfSize<'_>); 4] = [
        ("connections", 100, &connections),
        ("clients", 100, &clients),
        ("partitions produced to", 10_000, &partitions),
        ("partitions in Metadata", 10_000, &listed),
    ];

    println!(
        "| Ten times the | From | CPU per request, µs | Then | Ratio | HAProxy's ratio | Scrape, ms | Then |\n|---|--:|--:|--:|--:|--:|--:|--:|"
    );
    let mut haproxy =
        Contender::haproxy("HAProxy", HAPROXY_COPYING, &[(free_ports(1), format!("127.0.0.1:{}", load.sink_port))]);
    for (name, count, workload) in cases {
        let mut sizes = [count, count * 10]
            .map(|count| (workload(count), Contender::forwarding(&load, ""), [(); 3].map(|()| Samples::default())));
        for _ in 0..rounds * 2 {
            for (workload, contender, [cpu, haproxy_cpu, scrape]) in &mut sizes {
                // Scrapes are timed by themselves here, since they too grow.
                contender.stop_polling();
                cpu.0.push(contender.round_of(&load, workload, ROUND / 4).cpu_per_request);
                haproxy_cpu.0.push(haproxy.round_of(&load, workload, ROUND / 4).cpu_per_request);
                let began = Instant::now();
                contender.proxy().get("/metrics");
                scrape.0.push(began.elapsed().as_secs_f64() * 1000.0);
            }
        }
        sizes.iter_mut().for_each(|(_, contender, _)| contender.assert_observed_everything());
        let [(.., before), (.., after)] = &sizes;
        let [ours, theirs] = [0, 1].map(|figure| after[figure].over(&before[figure]));
        let ours = if name.ends_with("Metadata") { ours.against(11.0) } else { ours.to_string() };
        println!(
            "| {name} | {count} | {} | {} | {ours} | {theirs} | {} | {} |",
            before[0], after[0], before[2], after[2]
        );
    }
}
