//! The real binary between real clients and real Apache Kafka: `cargo test --test kafka`.
#![allow(clippy::unwrap_used, reason = "tests fail by panicking")]

mod harness;
#[path = "../support/mod.rs"]
mod support;

mod advice;
mod alerts;
mod captures;
mod chart;
mod clock;
mod coordinators;
mod dials;
mod drill;
mod fleet;
mod key_log;
mod large_fetches;
mod leader_moves;
mod logins;
mod prometheus;
mod rehearsal;
mod routes;
mod secured_as_it_is;
mod security;
mod soak;
mod systemd;
mod traces;
mod transparent;
mod verdicts;

use std::sync::{Mutex, MutexGuard};

use harness::driver::{Client, Message, java};
use support::wait_until;

/// One cluster at a time: each takes all the cores of a small machine.
fn turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
}

/// Reads the topic back, and checks that it holds every message once and in order.
fn assert_all_arrived(reader: &Client<'_>, sent: &[Message]) {
    assert!(sent.iter().all(|message| message.ok), "a send failed");
    let reader = reader.consume();
    wait_until("every record to be read back", || reader.messages().len() >= sent.len());
    let read = reader.messages();
    for partition in 0..=sent.iter().map(|message| message.partition).max().unwrap() {
        let count = sent.iter().filter(|message| message.partition == partition).count() as u64;
        assert!(
            read.iter().filter(|message| message.partition == partition).map(|message| message.number).eq(0..count),
            "partition {partition} differs"
        );
    }
}
