//! The binary under a wall clock that is set, through libfaketime. No broker is needed.

use std::process::Command;

use crate::support::frames::{Records, produce, produced, request, response};
use crate::support::free_ports;
use crate::support::peer::Broker;
use crate::support::process::run;
use crate::support::proxy::{BINARY, Proxy};

#[test]
fn a_stall_across_a_step_of_a_day_is_not_a_day_long() {
    let (port, broker, offset) = (free_ports(1), Broker::start(), tempfile::NamedTempFile::new().unwrap());
    let set_clock = |days: &str| {
        let draft = offset.path().with_extension("new");
        std::fs::write(&draft, days).and_then(|()| std::fs::rename(draft, offset.path())).unwrap();
    };
    set_clock("+0d");
    let library = run(Command::new("faketime").args(["-m", "-f", "+0d", "printenv", "LD_PRELOAD"]));
    let mut command = Command::new(BINARY);
    command.env("LD_PRELOAD", library.trim()).env("FAKETIME_TIMESTAMP_FILE", offset.path());
    command.envs([("FAKETIME_NO_CACHE", "1"), ("FAKETIME_DONT_FAKE_MONOTONIC", "1")]);
    let proxy = Proxy::start_with(command, &format!("--forward {port}={}", broker.address));
    let (mut link, batch) = (broker.link(port), request(9, 1, "c", &produce("orders", -1, &[(0, Records::default())])));

    let mut stall_id = 0;
    for (days, sign) in [("+1d", 1), ("+0d", -1)] {
        link.exchange(&batch, &response(9, 1, &produced("orders", &[(0, 6)])));
        let opened = proxy.wait_for_event("stall_opened", |opened| opened["stall_id"].as_u64() > Some(stall_id));
        stall_id = opened["stall_id"].as_u64().unwrap();
        set_clock(days);
        proxy.wait_for_event("clock_step", |step| step["by_ms"].as_i64().unwrap() * sign > 86_000_000);
        let age = proxy.api("summary")["oldest_open_stall_ms"].as_f64().unwrap();
        link.exchange(&batch, &response(9, 1, &produced("orders", &[(0, 0)])));
        let stall = proxy.wait_for_event("stall", |stall| stall["stall_id"] == stall_id);
        for millis in [age, stall["duration_ms"].as_f64().unwrap()] {
            assert!((900.0..3_600_000.0).contains(&millis), "{millis} ms after a step to {days}");
        }
    }
    proxy.wait_for_log("the wall clock was set forward by 24.0 h");
}
