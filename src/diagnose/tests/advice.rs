//! What each client is told to change, and that every place says the same.

use super::overview;
use crate::diagnose::NOTHING_TO_CHANGE;
use crate::event::FindingKind;
use crate::frames::{self, Records};
use crate::report::pauses_by_client;
use crate::sim::{BROKERS, Link, Sim, TOPIC};

/// Broker 1 hangs at 0, and is replaced after 9 s. The client gives up on it after `timeout` ms.
pub fn wait_out_a_hang(sim: &Sim, [mut old, mut new]: [Link<'_>; 2], batch: Records, acks: i16, timeout: i64) {
    (old.acks, new.acks) = (acks, acks);
    old.produce(batch);
    let mut other = sim.connect("other", 3);
    other.polls_until(9000, &frames::metadata(&BROKERS, TOPIC, &[(1, 1)]));
    other.metadata(&[(1, 1)]);
    other.metadata_without(1, &[(2, 2)]);
    sim.at(timeout);
    old.client_closes();
    new.metadata_without(1, &[(2, 2)]);
    new.succeed(batch, 0);
}

fn producer<'a>(sim: &'a Sim, software: &str, idempotent: bool) -> ([Link<'a>; 2], Records) {
    let batch = |ms: i64| match idempotent {
        true => Records { producer: 7, epoch: 0, sequence: (ms / 100 + 10) as i32, ..sim.batch_from(ms) },
        false => sim.batch_from(ms),
    };
    let mut links = sim.producer_of("c", batch);
    links[1].introduce(software);
    (links, batch(0))
}

fn after_a_hang(software: &str, idempotent: bool, acks: i16, timeout: i64) -> Option<String> {
    let sim = Sim::new();
    let (links, batch) = producer(&sim, software, idempotent);
    wait_out_a_hang(&sim, links, batch, acks, timeout);
    overview(&sim).pauses.items.remove(0).advice
}

#[test]
fn a_lower_timeout_comes_with_all_that_makes_it_safe_and_nothing_that_is_already_so() {
    for (software, idempotent, acks, set) in [
        ("apache-kafka-java", true, -1, "the Java client, set all of retries=2147483647, request.timeout.ms=5000"),
        (
            "apache-kafka-java",
            false,
            1,
            "the Java client, set all of enable.idempotence=true, max.in.flight.requests.per.connection=5, \
             delivery.timeout.ms>=120000, acks=all, \
             retries=2147483647, request.timeout.ms=5000",
        ),
        (
            "librdkafka 2.3.0",
            false,
            -1,
            "librdkafka, set all of enable.idempotence=true, max.in.flight=5, message.timeout.ms>=300000, \
             retries=2147483647, socket.timeout.ms=5000, retry.backoff.max.ms=100",
        ),
    ] {
        let expected = format!("In {set}. This pause would then have been about 9.5 s, not 30.0 s.");
        assert_eq!(after_a_hang(software, idempotent, acks, 30_000), Some(expected));
    }
    assert_eq!(after_a_hang("apache-kafka-java", true, -1, 13_900), None, "its timeout may be 5 s already");
}

#[test]
fn with_no_safe_set_it_says_why() {
    for (software, why) in [
        ("sarama", "in sarama, it gives up after a few tries"),
        ("kafka-python", "in kafka-python, no set of its settings"),
        ("aiokafka", "in aiokafka, its request timeout is also how long it keeps a record"),
        ("home-made", "its library does not name itself"),
    ] {
        let advice = after_a_hang(software, false, -1, 30_000).unwrap();
        assert!(advice.starts_with(&format!("No safe way is known to shorten its request timeout: {why}")), "{advice}");
    }
}

#[test]
fn slow_retry_the_verdict_and_the_drill_say_what_the_pause_says() {
    for (software, backoff, expected) in [
        (
            "confluent-kafka-python 2.1.0-rdkafka-2.16.0",
            3000,
            "In librdkafka, set all of retries=2147483647, retry.backoff.max.ms=100. This pause would then have been under 500 ms, not 3.0 s.",
        ),
        ("librdkafka 2.0.2", 3000, "No safe way is known to shorten its backoff: that needs librdkafka 2.3 or later."),
        (
            "apache-kafka-java 7.5.0-ccs",
            3000,
            "No safe way is known to shorten its backoff: that needs the Java client 3.7 or later.",
        ),
        ("apache-kafka-java 4.4.0", 400, NOTHING_TO_CHANGE),
    ] {
        let sim = Sim::new();
        let ([mut old, mut new], batch) = producer(&sim, software, true);
        old.produce(batch);
        old.refuse_with_hint(2, 2);
        sim.wait(backoff);
        new.succeed(batch, 0);
        for wait in [7000, 10_000] {
            sim.wait(wait);
            let overview = sim.overview();
            let finding = overview.findings.items.iter().find(|finding| finding.kind == FindingKind::SlowRetry);
            assert_eq!(finding.unwrap().next_step, expected);
            assert_eq!(overview.pauses.items[0].advice.as_deref().unwrap_or(NOTHING_TO_CHANGE), expected);
            assert!(overview.summary.next_step.as_deref().unwrap_or(NOTHING_TO_CHANGE).ends_with(expected));
            let drill = pauses_by_client(&overview, 1).split_whitespace().collect::<Vec<_>>().join(" ");
            assert!(drill.ends_with(&format!("To change: {expected}")), "{drill}");
        }
    }
}
