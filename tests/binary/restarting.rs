//! What came before a restart is still on the page, and in no metric of the new process.

use std::io::Write;

use crate::support::wait_until;
use crate::{Forwarded, produce_request, produce_response, refuse};

fn stall_once(setup: &Forwarded, total: u64) {
    let mut link = setup.link();
    refuse(&mut link, "payments");
    link.exchange(&produce_request("payments", 100), &produce_response(0));
    wait_until("the stall and its error to be written", || {
        setup.proxy.events("stall").len() as u64 == total && setup.proxy.events("errors").len() as u64 == total
    });
}

#[test]
fn the_page_keeps_the_pause_before_a_kill_and_the_metrics_do_not_count_it_again() {
    let mut setup = Forwarded::start("");
    stall_once(&setup, 1);
    let before = setup.proxy.api("pauses")["items"][0].clone();
    let mut log = std::fs::OpenOptions::new().append(true).open(setup.proxy.events_file()).unwrap();
    log.write_all(b"not an event\n{\"v\":1,\"type\":\"sta").unwrap();
    setup.proxy.restart();
    wait_until("the earlier pause to be shown", || setup.proxy.api("pauses")["total"] == 1);
    let after = &setup.proxy.api("pauses")["items"][0];
    assert_eq!([&after["start"], &after["duration_ms"]], [&before["start"], &before["duration_ms"]]);
    assert_eq!(setup.proxy.api("summary")["health"], "waiting");

    let mut link = setup.link();
    link.exchange(&produce_request("payments", 100), &produce_response(0));
    let scrape = setup.proxy.scrape();
    for name in [
        "stalls_total",
        "pauses_total",
        "client_errors_total",
        "client_stalled_seconds_total",
        "client_paused_seconds_total",
    ] {
        assert_eq!(scrape.sum(name, &[]), 0.0, "{name}");
    }
    assert_eq!(scrape.sum("faults_total", &[]), scrape.sum("faults_total", &[("kind", "proxy")]));
}

#[test]
fn a_pause_in_the_file_before_the_newest_is_kept_too() {
    let mut setup = Forwarded::start("");
    stall_once(&setup, 1);
    std::fs::rename(setup.proxy.events_file(), setup.proxy.folder.path().join("events.jsonl.1")).unwrap();
    setup.proxy.restart();
    stall_once(&setup, 1);
    assert_eq!(
        (setup.proxy.api("summary")["stalls"].as_u64(), setup.proxy.metric("stalls_total", &[])),
        (Some(2), 1.0)
    );
}
