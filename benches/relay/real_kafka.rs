//! Kafka's own ProducerPerformance against three real brokers, through each of several proxies.

use crate::contender::{Contender, HAPROXY_COPYING, pinned};
use crate::harness::cluster::{Cluster, Listener, NODES};
use crate::harness::tools;
use crate::statistics::Samples;
use crate::support::free_ports;
use crate::support::process::run;
use crate::support::proxy::BINARY;

/// A name, and the arguments that set it apart. Flat out, latency is only the depth of the producer's own queue.
const RUNS: [(&str, &str); 3] = [
    ("Flat out", "--num-records 50000 --throughput -1"),
    ("5,000 a second", "--num-records 15000 --throughput 5000"),
    ("Transactions", "--num-records 15000 --throughput 5000 --transaction-duration-ms 100"),
];
/// Lets the JVMs of the brokers and of Kroxylicious compile their hot paths.
const WARM_UP: &str = "--num-records 200000 --throughput 20000";

pub fn producer_performance(rounds: usize) {
    let mut cluster = Cluster::start();
    cluster.operator.create("bench", &[&[1, 2, 3], &[2, 3, 1], &[3, 1, 2]]);
    let (direct, routes) = (
        cluster.bootstrap(Listener::Direct),
        NODES.map(|node| {
            (cluster.port(node, Listener::Front), format!("127.0.0.1:{}", cluster.port(node, Listener::Fronted)))
        }),
    );
    let rewriting = |name: &str, flags: &str| {
        let port = free_ports(8);
        Contender::leaderlens(name, port, pinned(BINARY), &format!("--listen {port} --bootstrap {direct} {flags}"))
    };
    let contenders = [
        Contender::haproxy("HAProxy", HAPROXY_COPYING, &routes),
        kroxylicious(cluster.port(1, Listener::Direct)),
        rewriting("leaderlens, rewriting", ""),
        rewriting("leaderlens, rewriting, with the witness", "--witness"),
    ];
    produce(&contenders[1], WARM_UP);
    let mut figures = contenders.each_ref().map(|_| RUNS.map(|_| [(); 4].map(|()| Samples::default())));
    // The transactions of a Kafka 4 client fail through Kroxylicious 0.9.0.
    let takes_part =
        |index: usize, run: usize| (contenders[index].name.as_str(), RUNS[run].0) != ("Kroxylicious", "Transactions");
    for (round, run) in (0..rounds).flat_map(|round| (0..RUNS.len()).map(move |run| (round, run))) {
        for index in
            (0..contenders.len()).cycle().skip(round).take(contenders.len()).filter(|index| takes_part(*index, run))
        {
            let measured = produce(&contenders[index], RUNS[run].1);
            figures[index][run].iter_mut().zip(measured).for_each(|(samples, figure)| samples.0.push(figure));
        }
    }
    println!(
        "| Run | Proxy | Records a second | p99, ms | Proxy CPU, ms | CPU ÷ HAProxy's | The relaying thread alone |\n|---|---|--:|--:|--:|--:|--:|"
    );
    for (run, (name, _)) in RUNS.iter().enumerate() {
        for index in (0..contenders.len()).filter(|index| takes_part(*index, run)) {
            let (contender, [rate, p99, cpu, relaying]) = (&contenders[index], &figures[index][run]);
            let over_haproxy = |cpu: &Samples| cpu.over(&figures[0][run][2]).to_string();
            let whole = over_haproxy(cpu);
            let relaying =
                if contender.name.starts_with("leaderlens") { over_haproxy(relaying) } else { String::new() };
            println!("| {name} | {} | {rate} | {p99} | {cpu} | {whole} | {relaying} |", contender.name);
        }
    }
    for contender in &contenders {
        println!("\nPeak MB of {}: {:.1}", contender.name, contender.megabytes("VmHWM"));
    }
}

/// With no filters, and the JVM's defaults.
fn kroxylicious(broker: u16) -> Contender {
    let port = free_ports(8);
    let config = format!(
        "virtualClusters:
  bench:
    targetCluster: {{ bootstrap_servers: '127.0.0.1:{broker}' }}
    clusterNetworkAddressConfigProvider:
      type: PortPerBrokerClusterNetworkAddressConfigProvider
      config: {{ bootstrapAddress: '127.0.0.1:{port}', lowestTargetBrokerId: 1 }}
"
    );
    Contender::other(
        "Kroxylicious",
        port,
        pinned("java").args(["-cp", &tools::kroxylicious(), "Kroxylicious"]),
        &config,
    )
}

/// Returns records a second, and in milliseconds the p99, the proxy's CPU time and its first thread's.
fn produce(proxy: &Contender, arguments: &str) -> [f64; 4] {
    let mut java = tools::java("org.apache.kafka.tools.ProducerPerformance");
    java.args("--topic bench --record-size 1024 --warmup-records 5000".split(' ')).args(arguments.split(' '));
    let cpu_ms = || [proxy.cpu(), proxy.relaying_cpu()].map(|time| time / 1000.0);
    let before = cpu_ms();
    let output = run(java.args(["--bootstrap-server", &format!("127.0.0.1:{}", proxy.port)]));
    let figure = |unit: &str| {
        let (before, _) = output.lines().last().unwrap().split_once(unit).unwrap();
        before.split_whitespace().last().unwrap().parse().unwrap()
    };
    let after = cpu_ms();
    [figure("records/sec"), figure("ms 99th"), after[0] - before[0], after[1] - before[1]]
}
