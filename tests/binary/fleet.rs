//! `fleet` over real proxies.

use std::process::Command;

use crate::support::process::{Signal, run};
use crate::support::proxy::{BINARY, Fleet, http_get};
use crate::support::{free_ports, wait_until};
use crate::{Forwarded, produce_request, produce_response};

fn stall(pod: &Forwarded, client: &str) {
    let mut link = pod.link();
    [6, 0].into_iter().for_each(|error| link.exchange(&produce_request(client, 100), &produce_response(error)));
    pod.proxy.wait_for_event("stall", |stall| stall["client_id"] == client);
}

#[test]
fn it_follows_sidecars_through_a_freeze_and_a_restart_and_counts_each_stall_once() {
    let port = free_ports(2);
    let mut pods =
        [0, 1].map(|pod| Forwarded::start(&format!("--admin {} --admin-token s3cret --instance pod{pod}", port + pod)));
    stall(&pods[0], "pay-1");
    let fleet = Fleet::start(&format!("localhost:{port} 127.0.0.1:{port},127.0.0.1:{} --admin-token s3cret", port + 1));
    let status = || run(Command::new(BINARY).args(["status", "--admin", &fleet.admin, "--admin-token", "s3cret"]));
    let shows = |stalls: u64, problem: &str| {
        wait_until(&format!("{stalls} stalls and {problem:?}"), || {
            let summary = fleet.api("summary");
            summary["stalls"] == stalls && summary["fleet"]["problems"].to_string().contains(problem)
        });
    };
    stall(&pods[1], "pay-2");
    shows(2, "[]");
    assert!(status().contains("2 of 2 sidecars up to date") && status().contains("pay (worst of 2)"), "{}", status());
    assert_eq!(http_get(&fleet.admin, "/api/v1/summary", &format!("Host: {}", fleet.admin)).0, 401);

    let get = |path| http_get(&fleet.admin, path, &format!("Host: {}\r\nAuthorization: Bearer s3cret", fleet.admin));
    let ((ready, ..), (.., scrape)) = (get("/readyz"), get("/metrics"));
    let has = |line: &str| scrape.lines().any(|other| other == format!("leaderlens_fleet_{line}"));
    assert!(
        ready == 200 && has("sidecars_followed 2") && has("stalls_total 2") && has("missed_events_total 0"),
        "{scrape}"
    );

    pods[1].proxy.process.signal(Signal::STOP);
    shows(2, "pod1 has sent nothing for");
    assert_eq!(fleet.api("summary")["blind_spots"], 1);
    pods[1].proxy.process.signal(Signal::CONT);
    stall(&pods[1], "pay-3");
    shows(3, "[]");

    pods[0].proxy.restart();
    stall(&pods[0], "pay-4");
    shows(4, "pod0 restarted");
}

#[test]
fn a_wrong_token_is_never_calm() {
    let pod = Forwarded::start("--admin-token other");
    let fleet = Fleet::start(&format!("{} --admin-token s3cret", pod.proxy.admin));
    wait_until("the blind spot", || fleet.api("summary")["health"] == "blind");
    assert!(fleet.api("summary")["verdict"].as_str().unwrap().contains("needs its token"));
}
