//! One run of the lab, from its seed to its saved folder.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::process::Command;

use crate::cluster::Login;
use crate::harness::driver::{Client, Library, Message, Pace};
use crate::harness::ledger::Ledger;
use crate::harness::pauses;
use crate::harness::wide::EAGER;
use crate::lab::{Lab, Shape};
use crate::load::{self, Sleeper};
use crate::network::Host;
use crate::pods::{PARTITIONS, PROBED, Pod, Spec};
use crate::scoring::faults::Fault;
use crate::scoring::saved::{Load, Run};
use crate::scoring::script::Stage;
use crate::scoring::truth::{App, COSTLY, Truth, Usage};
use crate::support::process::{Process, Signal, run};
use crate::support::proxy::BINARY;
use crate::support::{sleep_ms, unix_micros, wait_until};
use crate::{cluster, felt};

const PROBE_MS: u64 = 200;
const WARM_UP_MS: u64 = 15_000;
const CALM_MS: u64 = 15_000;

/// Plays `faults` in the seed's order. Returns false if it had to stop early; what was played by then is saved,
/// but lost records are not counted.
pub fn record(seed: u64, faults: &[Fault], folder: &Path) -> bool {
    let (shape, mut random, scratch) = (Shape::of(seed), fastrand::Rng::with_seed(seed), tempfile::tempdir().unwrap());
    let (mut specs, mut schedule) = (Spec::all(), faults.to_vec());
    specs.retain(|spec| shape.login != Login::Encrypted || spec.can_encrypt());
    random.shuffle(&mut specs);
    specs.truncate(Spec::all().len() / shape.ways.len());
    random.shuffle(&mut schedule);
    // The one can lose acknowledged records, and the other takes away a broker that is in every bootstrap list.
    schedule.sort_by_key(|fault| [Fault::LostLastReplica, Fault::Replacement].iter().position(|last| last == fault));
    let _never_saved = std::fs::remove_dir_all(folder);
    std::fs::create_dir_all(folder).unwrap();

    let (mut lab, peers) = (Lab::start(shape, &specs, scratch.path(), folder), cluster::peers());
    let beside_brokers = |id, topic, settings| Client {
        library: Library::Java,
        id,
        bootstrap: &peers,
        topic,
        settings,
        folder: scratch.path(),
    };
    let eager =
        [&EAGER[..], &["socket.connection.setup.timeout.ms=500", "metadata.max.age.ms=500", "driver.dns.ttl=0"]]
            .concat();
    let probe = lab
        .cluster
        .operators_host
        .run(|| beside_brokers("probe", PROBED, &eager).produce(Pace::steady(PARTITIONS, PROBE_MS)));
    let (witnessed, mut command) = (scratch.path().join("witness.jsonl"), Command::new(BINARY));
    command.args(["witness", "--instance", "witness", "--bootstrap", &peers, "--events"]).arg(&witnessed);
    let mut witness = Host::new("witness", "10.77.3.1".to_owned()).run(|| Process::spawn(&mut command, &witnessed));
    for spec in specs {
        lab.start_app(spec);
        wait_until(spec.name, || lab.pods.iter().all(|pod| pod.has_progressed(0)));
    }
    sleep_ms(WARM_UP_MS);

    let (began, sleeper) = (unix_micros(), Sleeper::start());
    let busy_in_calm = load::busy_share(|| {
        sleep_ms(crate::option("--calm").map_or(CALM_MS, |seconds| seconds.parse::<u64>().unwrap() * 1000))
    });
    let mut ended = unix_micros();
    let played = catch_unwind(AssertUnwindSafe(|| {
        for fault in &schedule {
            let broker = random.i32(1..=3);
            eprintln!("{:4} s  {fault:?} {broker}", (unix_micros() - began) / 1_000_000);
            lab.inject(*fault, broker, |lab, millis| lab.wait(millis));
            lab.clear_up();
            ended = unix_micros();
        }
    }));
    let load = Load { busy_in_calm, late_ms: sleeper.late_ms() };

    witness.end_with(Signal::INT);
    compress(&witnessed, &folder.join("witness.jsonl"));
    let (fed, timed) = (probe.messages(), Vec::from_iter(lab.pods.iter().map(|pod| pod.driver.messages())));
    for pod in &mut lab.pods {
        pod.tcpdump.iter_mut().for_each(|tcpdump| tcpdump.end_with(Signal::INT));
    }
    for Pod { sidecar, witnessed, id, .. } in &mut lab.pods {
        for (process, ending) in [(sidecar, ""), (witnessed, ".witnessed")] {
            let Some(process) = process else { continue };
            process.process.end_with(Signal::INT);
            compress(&process.events_file(), &folder.join(format!("{id}{ending}.jsonl")));
        }
    }
    let (mut apps, mut twins, mut timings) = (Vec::new(), Vec::new(), BTreeMap::new());
    for (pod, messages) in lab.pods.iter().zip(&timed) {
        let timing = match pod.spec.usage {
            Usage::Consumer => felt::of_consumer(messages, &fed, PROBE_MS as i64 * 1000),
            Usage::Steady | Usage::Sparse => felt::of_producer(messages),
        };
        timings.insert(pod.id.clone(), timing);
        let read_back =
            || lab.cluster.operators_host.run(|| Ledger::read_back(messages, beside_brokers("reader", &pod.id, &[])));
        let missing =
            if pod.spec.usage == Usage::Consumer || played.is_err() { Vec::new() } else { read_back().missing() };
        if pod.sidecar.is_some() { &mut apps } else { &mut twins }.push(as_felt(pod.spec, messages, &fed, &missing));
    }
    let unserved = pauses::of_producer(&fed).into_iter().filter(|pause| pause.felt).map(|pause| pause.span).collect();
    lab.injected.retain(|injected| injected.span.start < ended);
    let truth = Truth { span: began..ended, injected: lab.injected.clone(), unserved, apps };
    let saved = Run { truth, twins, timings, round_trip_ms: shape.round_trip_ms, load };
    std::fs::write(folder.join("run.json"), serde_json::to_vec(&saved).unwrap()).unwrap();
    played.is_ok()
}

/// Reads each capture that the folder still has, with today's code.
pub fn read_captures(folder: &Path) {
    let files = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    for capture in files.filter(|file| file.extension().is_some_and(|ending| ending == "pcap")) {
        let scratch = tempfile::tempdir().unwrap();
        let events = scratch.path().join("events.jsonl");
        run(Command::new(BINARY).args(["report", "--events"]).args([&events, &capture]));
        compress(&events, &capture.with_extension("captured.jsonl"));
    }
}

fn compress(log: &Path, copy: &Path) {
    std::fs::copy(log, copy).unwrap();
    run(Command::new("gzip").arg("-9fn").arg(copy));
}

fn as_felt(spec: Spec, messages: &[Message], fed: &[Message], missing: &[Message]) -> App {
    let pauses =
        if spec.usage == Usage::Consumer { pauses::of_consumer(messages, fed) } else { pauses::of_producer(messages) };
    let waits = pauses.into_iter().map(|pause| pause.waiting_since..pause.span.end);
    App {
        name: spec.name.to_owned(),
        usage: spec.usage,
        waits: waits.filter(|wait| wait.end - wait.start > COSTLY).collect(),
        first_failure: messages.iter().filter(|message| !message.ok).map(|message| message.done).min(),
        lost: missing.iter().map(|record| record.sent).collect(),
        lost_acknowledged: missing.iter().filter(|record| record.ok).count(),
    }
}
