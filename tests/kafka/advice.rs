//! One case of `benches/advice`, and the gate on lost records, against a crash.

use crate::harness::advice::{App, Fault, Felt, SLOW_JAVA, Trial};
use crate::harness::driver::Library::{Java, Librdkafka};
use crate::harness::node::has_zookeeper;
use crate::turn;

fn clusters_ms(felt: &Felt) -> f64 {
    let charges = felt.reported["charges"].as_array().unwrap();
    charges.iter().filter(|charge| charge["party"] == "cluster").map(|charge| charge["ms"].as_f64().unwrap()).sum()
}

#[test]
fn advice_keeps_its_promise_and_its_records_and_the_gate_passes_no_loss() {
    let _turn = turn();
    // With frequent heartbeats, both crashes take equally long to be noticed.
    let mut trial = Trial::start("broker.heartbeat.interval.ms=250\n");
    let apps = [App::new("slow", Java, SLOW_JAVA), App::new("expiring", Librdkafka, "message.timeout.ms=3000")];
    let [kept, expired] = &trial.run(&apps, &[Fault::Crash])[..] else { unreachable!() };
    assert!(expired.damage.lost > 0 && expired.gate == 1, "{:?} {}", expired.damage, expired.delivery);
    assert_eq!((kept.damage, kept.gate), (Default::default(), 0), "{}", kept.delivery);

    let (before, settings) = (&kept.felt[0], kept.felt[0].advised_settings());
    assert!(settings.contains(&"retry.backoff.max.ms=100".to_owned()), "{before:#?}");
    let after = trial.run(&[apps[0].advised("advised".into(), &settings)], &[Fault::Crash]).remove(0);
    // ZooKeeper's heartbeats cannot be set, so it notices a crash after anything from 6 to 9 s.
    let noticed_later_ms = if has_zookeeper() { clusters_ms(&after.felt[0]) - clusters_ms(before) } else { 0.0 };
    assert!(before.promise_is_kept_by(after.felt[0].pause_ms - noticed_later_ms), "{before:#?} {:#?}", after.felt[0]);
    assert_eq!(after.damage, Default::default());
}
