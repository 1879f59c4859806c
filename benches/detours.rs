//! What being in the path costs an app when the proxy restarts, or a bootstrap broker is frozen:
//! `cargo bench --bench detours [-- --binary PATH]`. `docs/figures.md` has the method.
#![allow(clippy::unwrap_used, reason = "a benchmark fails by panicking")]

#[path = "../tests/kafka/harness/mod.rs"]
mod harness;
#[path = "../tests/support/mod.rs"]
mod support;

use std::process::{Command, ExitCode};

use harness::cluster::{Cluster, Listener};
use harness::driver::{Client, Driver, Library, Pace, java};
use harness::ledger::Ledger;
use harness::pauses;
use support::process::Signal;
use support::proxy::{BINARY, Proxy};
use support::{free_ports, sleep_ms, unix_micros};

const RESTARTS: usize = 8;
const TARGET_MS: f64 = 500.0;
const STARTS: usize = 3;
const GIVEN_UP_AFTER: i64 = 15_000_000;

fn main() -> ExitCode {
    let binary = std::env::args().skip_while(|argument| argument != "--binary").nth(1).unwrap_or(BINARY.to_owned());
    let mut cluster = Cluster::start();
    let all_met = restarts(&mut cluster, &binary);
    starts_beside_a_frozen_broker(&mut cluster, &binary);
    if all_met { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// Returns it with the app's bootstrap address.
fn proxy(cluster: &Cluster, binary: &str) -> (Proxy, String) {
    let port = free_ports(8);
    let flags = format!("--bootstrap {} --listen {port} --grace-period 1s", cluster.bootstrap(Listener::Direct));
    (Proxy::start_with(Command::new(binary), &flags), format!("127.0.0.1:{port}"))
}

fn restarts(cluster: &mut Cluster, binary: &str) -> bool {
    for topic in Library::ALL.map(Library::name).into_iter().chain(["busy"]) {
        cluster.operator.create(topic, &[&[1, 2, 3], &[2, 3, 1], &[3, 1, 2]]);
    }
    let (mut proxy, bootstrap) = proxy(cluster, binary);
    let start = |library, name, settings, pace_ms| {
        let driver =
            Client { library, settings, ..java(cluster, name, &bootstrap, name) }.produce(Pace::steady(3, pace_ms));
        driver.wait_for_progress(3);
        (name, driver)
    };
    let mut apps = Vec::from(Library::ALL.map(|library| start(library, library.name(), &[], 100)));
    apps.push(start(Library::Librdkafka, "busy", &["linger.ms=0"], 10));
    // The second member's JoinGroup is held for as long as the first is frozen.
    let member = |id| {
        let settings = &["group.id=held", "session.timeout.ms=290000"];
        Client { settings, ..java(cluster, id, &bootstrap, "java") }.consume()
    };
    let first = member("first");
    first.wait_for_progress(3);
    first.process.signal(Signal::STOP);
    let _second = member("second");
    sleep_ms(5000);

    let signals = [Signal::TERM, Signal::KILL].repeat(RESTARTS);
    let restart = |signal: &Signal| {
        let began = unix_micros();
        proxy.restart_after(*signal);
        apps.iter().for_each(|(_, driver)| driver.wait_for_progress(3));
        sleep_ms(3000 + fastrand::u64(..1000));
        began - 500_000..unix_micros() - 500_000
    };
    let spans: Vec<_> = signals.iter().map(restart).collect();
    let (direct, mut all_met) = (cluster.bootstrap(Listener::Direct), true);
    println!(
        "\n| App | After SIGTERM: median | Longest | Lost | Doubled | After `kill -9`: median | Longest | Lost | Doubled |"
    );
    println!("|---|{}", "--:|".repeat(8));
    for (name, driver) in &mut apps {
        let handed = driver.finish();
        let (pauses, ledger) =
            (pauses::of_producer(&handed), Ledger::read_back(&handed, java(cluster, "reader", &direct, name)));
        let cells = [Signal::TERM, Signal::KILL].map(|signal| {
            let spans = || spans.iter().zip(&signals).filter(|(_, sent)| **sent == signal).map(|(span, _)| span);
            let mut lengths: Vec<f64> = spans().map(|span| pauses::longest_ms(&pauses, span)).collect();
            lengths.sort_by(f64::total_cmp);
            let damage = || spans().map(|span| ledger.damage(span));
            let [lost, doubled]: [usize; 2] =
                [damage().map(|each| each.lost).sum(), damage().map(|each| each.doubled).sum()];
            let (median, longest) = (lengths[RESTARTS / 2], lengths[RESTARTS - 1]);
            let met = signal == Signal::KILL || (longest < TARGET_MS && lost == 0);
            all_met &= met;
            format!("{median:.0} ms | {longest:.0} ms{} | {lost} | {doubled}", if met { "" } else { ": **missed**" })
        });
        println!("| {name} | {} |", cells.join(" | "));
    }
    all_met
}

/// Each start has a new proxy, whose first choice is the frozen broker.
fn starts_beside_a_frozen_broker(cluster: &mut Cluster, binary: &str) {
    cluster.operator.create("elsewhere", &[&[2, 3]]);
    cluster.signal_node(1, Signal::STOP);
    sleep_ms(8000);
    println!("\n| App | First record, direct | Through the proxy |\n|---|--:|--:|");
    for library in Library::ALL {
        let proxies = [(); STARTS].map(|()| proxy(cluster, binary));
        let direct = [(); STARTS].map(|()| cluster.bootstrap(Listener::Direct));
        let (began, bootstraps) = (unix_micros(), direct.iter().chain(proxies.iter().map(|(_, bootstrap)| bootstrap)));
        let start = |(index, bootstrap): (usize, &String)| {
            let id = format!("{}-{index}", library.name());
            Client { library, ..java(cluster, &id, bootstrap, "elsewhere") }.produce(Pace::steady(1, 100))
        };
        let drivers: Vec<Driver> = bootstraps.enumerate().map(start).collect();
        let first =
            |driver: &Driver| driver.messages().iter().find(|message| message.ok).map(|message| message.done - began);
        while drivers.iter().any(|driver| first(driver).is_none()) && unix_micros() - began < GIVEN_UP_AFTER {
            sleep_ms(200);
        }
        let shown =
            |driver| first(driver).map_or("over 15 s".to_owned(), |micros| format!("{:.1} s", micros as f64 / 1e6));
        let cells = drivers.chunks(STARTS).map(|drivers| drivers.iter().map(shown).collect::<Vec<_>>().join(", "));
        println!("| {} | {} |", library.name(), cells.collect::<Vec<_>>().join(" | "));
    }
}
