//! The demo ends by itself with its figures and verdicts: `cargo test --features demo --test demo`.
#![allow(clippy::unwrap_used, reason = "tests fail by panicking")]

use std::process::Command;

#[test]
fn the_demo_compares_every_client_in_every_event_and_gives_its_verdicts() {
    let output = Command::new(env!("CARGO_BIN_EXE_leaderlens")).args(["demo", "--admin", "0"]).output().unwrap();
    let text = String::from_utf8(output.stdout).unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{}", String::from_utf8_lossy(&output.stderr));
    let rows: Vec<_> = text.lines().filter(|line| line.ends_with(" retry") || line.ends_with(" batch_age")).collect();
    assert_eq!(rows.len(), 12, "{text}");
    for row in rows {
        let millis: Vec<u32> = row.split_whitespace().filter_map(|word| word.parse().ok()).collect();
        assert!(matches!(millis[..], [app, proxy] if proxy < app + 1000), "another event's stall: {row}\n{text}");
    }
    for said in ["broker_crash: Broker 2 dropped", "broker 1 froze or was out of", "slow_retry: Client audit"] {
        assert!(text.split_whitespace().collect::<Vec<_>>().join(" ").contains(said), "{text}");
    }
}
