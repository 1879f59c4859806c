//! Kafka's own ProducerPerformance against three real brokers, through HAProxy and through leaderlens.

use crate::Samples;
use crate::contender::{Contender, HAPROXY_COPYING, pinned};
use crate::harness::cluster::{Cluster, Listener, NODES};
use crate::harness::tools;
use crate::support::process::run;
use crate::support::proxy::BINARY;

/// Throughput is taken flat out. Latency is taken at a rate that the cluster can bear, since flat
/// out it is only the depth of the producer's own queue.
const RUNS: [[&str; 2]; 2] = [["100000", "-1"], ["25000", "5000"]];

pub fn producer_performance(rounds: usize) {
    let mut cluster = Cluster::start();
    cluster.operator.create("bench", &[&[1, 2, 3], &[2, 3, 1], &[3, 1, 2]]);
    let routes = NODES.map(|node| {
        (cluster.port(node, Listener::Front), format!("127.0.0.1:{}", cluster.port(node, Listener::Fronted)))
    });
    // Brokers advertise one set of ports, so the two take turns on them.
    let start = |ours: bool| {
        if ours {
            Contender::leaderlens("leaderlens", 0, pinned(BINARY), &cluster.forward_flags())
        } else {
            Contender::haproxy("HAProxy", HAPROXY_COPYING, &routes)
        }
    };
    let mut figures = [(); 2].map(|()| [(); 3].map(|()| Samples::default()));
    for round in 0..=rounds {
        for ours in [round % 2 == 0, round % 2 != 0] {
            let contender = start(ours);
            let [flat_out, paced] = RUNS.map(|[records, rate]| {
                let mut java = tools::java("org.apache.kafka.tools.ProducerPerformance");
                java.args([
                    "--topic",
                    "bench",
                    "--record-size",
                    "1024",
                    "--num-records",
                    records,
                    "--throughput",
                    rate,
                    "--warmup-records",
                    "5000",
                ]);
                run(java.args(["--bootstrap-server", &cluster.bootstrap(Listener::Front)]))
                    .lines()
                    .last()
                    .unwrap()
                    .to_owned()
            });
            let before = |line: &str, unit: &str| {
                line.split_once(unit).unwrap().0.split_whitespace().last().unwrap().parse::<f64>().unwrap()
            };
            // The first round warms the brokers up.
            for (samples, figure) in figures[usize::from(ours)]
                .iter_mut()
                .zip([before(&flat_out, "records/sec"), before(&paced, "ms 99th"), contender.cpu() / 1000.0])
                .filter(|_| round > 0)
            {
                samples.0.push(figure);
            }
        }
    }
    println!("| | Records a second, flat out | p99 at 5,000 a second, ms | Proxy CPU, ms |\n|---|--:|--:|--:|");
    ["HAProxy", "leaderlens"]
        .iter()
        .zip(&figures)
        .for_each(|(name, [throughput, p99, cpu])| println!("| {name} | {throughput} | {p99} | {cpu} |"));
}
