//! A disk, a log, a stderr or a scraper that fails costs observations, and never traffic.

use std::io::Write;
use std::net::TcpStream;
use std::process::{Command, Stdio};

use crate::support::frames::metadata;
use crate::support::peer::{Broker, Link, Peer};
use crate::support::process::{Signal, run};
use crate::support::proxy::{BINARY, Proxy, http_get};
use crate::support::{free_ports, wait_for, wait_until};
use crate::{Forwarded, REFUSALS, limited, produce_request, produce_response, refuse};

#[test]
fn the_event_log_survives_deletion_a_cut_line_and_rotation() {
    let mut setup = Forwarded::start("--events-max-size 4KiB --events-keep 2");
    let file = setup.proxy.events_file();
    setup.proxy.wait_for_event("run_started", |_| true);
    std::fs::remove_file(&file).unwrap();
    refuse(&mut setup.link(), "after-deletion");
    wait_until("a new file", || std::fs::read_to_string(&file).is_ok_and(|text| text.contains("after-deletion")));

    setup.proxy.process.kill();
    std::fs::write(&file, "{\"v\":1,\"type\":\"sta").unwrap();
    setup.proxy.restart();
    let second_line = wait_for("the next run's first event", || {
        Some(std::fs::read_to_string(&file).unwrap().lines().nth(1)?.to_owned())
    });
    assert_eq!(serde_json::from_str::<serde_json::Value>(&second_line).unwrap()["type"], "run_started");

    let mut link = setup.link();
    (0..500).for_each(|number| refuse(&mut link, &format!("client-{number}")));
    setup.proxy.stop();
    let sizes = ["", ".1", ".2", ".3"]
        .map(|suffix| std::fs::metadata(format!("{}{suffix}", file.display())).ok().map(|file| file.len() <= 4 * 1024));
    assert_eq!(sizes, [Some(true), Some(true), Some(true), None]);
}

#[test]
#[cfg(target_os = "linux")]
fn a_full_disk_loses_events_and_says_so() {
    let setup = Forwarded::start("--events /dev/full");
    refuse(&mut setup.link(), "c");
    setup.proxy.wait_for_log("cannot write the event log /dev/full");
    assert!(setup.proxy.metric("dropped_events_total", &[]) > 0.0);
    assert_eq!(setup.proxy.metric("partition_errors_total", REFUSALS), 1.0);
}

#[test]
fn stuck_scrapers_hold_up_neither_traffic_nor_health_checks() {
    let setup = Forwarded::start("");
    let stuck: Vec<TcpStream> = (0..100).map(|_| TcpStream::connect(&setup.proxy.admin).unwrap()).collect();
    stuck.iter().for_each(|mut stream| drop(stream.write_all(b"GET /metr")));
    refuse(&mut setup.link(), "c");
    assert_eq!(setup.proxy.get("/healthz"), (200, "ok\n".to_owned()));
}

#[test]
fn a_blocked_stderr_and_a_blocked_event_log_hold_up_nothing() {
    let (port, broker, folder) = (free_ports(2), Broker::start(), tempfile::tempdir().unwrap());
    let fifo = folder.path().join("events");
    run(Command::new("mkfifo").arg(&fifo));
    let _never_read = std::fs::File::options().read(true).write(true).open(&fifo).unwrap();
    let (full, _unread) = crate::support::process::blocked_stream();

    let mut command = Command::new(BINARY);
    command
        .args([
            "run",
            "--forward",
            &format!("{port}={}", broker.address),
            "--admin",
            &(port + 1).to_string(),
            "--events",
        ])
        .arg(&fifo);
    let mut child = command.stdout(Stdio::null()).stderr(full).spawn().unwrap();
    let relayed = std::panic::catch_unwind(|| {
        let mut link = Link {
            client: Peer::new(wait_for("the listener", || TcpStream::connect(("127.0.0.1", port)).ok())),
            broker: broker.accept(),
        };
        for number in 0..900 {
            refuse(&mut link, &format!("client-{number}"));
            link.exchange(&produce_request(&format!("client-{number}"), 100), &produce_response(0));
        }
        let admin = format!("127.0.0.1:{}", port + 1);
        wait_until("the stalls to be reported", || {
            http_get(&admin, "/api/v1/stalls?client=client-899", "Host: localhost").2.contains("recovered")
        });
    });
    rustix::process::kill_process(rustix::process::Pid::from_child(&child), rustix::process::Signal::INT).unwrap();
    let ended = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
        wait_for("the proxy to end", || child.try_wait().unwrap())
    }));
    let _already_gone = (child.kill(), child.wait());
    assert!(relayed.is_ok() && ended.is_ok_and(|status| status.success()));
}

#[test]
#[cfg(target_os = "linux")]
fn the_proxy_starts_on_a_disk_that_is_already_full() {
    let (listen, broker, folder) = (free_ports(2), Broker::start(), tempfile::tempdir().unwrap());
    // A log at the size limit, whose last line is cut; and a port map that cannot be written.
    let events = folder.path().join("events");
    std::fs::write(&events, vec![b'x'; 1 << 20]).unwrap();
    std::os::unix::fs::symlink("/dev/full", folder.path().join(format!("ports-127.0.0.1-{listen}.tmp"))).unwrap();
    let files = format!("--events {} --state-dir {}", events.display(), folder.path().display());
    let proxy =
        Proxy::start_with(limited("-f 100"), &format!("--bootstrap {} --listen {listen} {files}", broker.address));
    let told = broker.link(listen).metadata("c", &metadata(&[(1, "127.0.0.1", broker.port())], "t", &[]));
    refuse(&mut broker.link(told.brokers[0].port as u16), "c");
    proxy.wait_for_log("cannot write the event log");
    proxy.wait_for_log("cannot write the port map");
}

#[test]
fn the_proxy_starts_before_the_reader_of_its_pipe() {
    let folder = tempfile::tempdir().unwrap();
    let fifo = folder.path().join("events");
    run(Command::new("mkfifo").arg(&fifo));
    let setup = Forwarded::start(&format!("--events {}", fifo.display()));
    refuse(&mut setup.link(), "c");
    let mut first_line = String::new();
    std::io::BufRead::read_line(&mut std::io::BufReader::new(std::fs::File::open(fifo).unwrap()), &mut first_line)
        .unwrap();
    assert!(first_line.contains("run_started"));
}

#[test]
fn a_log_rotator_may_move_the_log_and_send_sighup() {
    let setup = Forwarded::start("");
    let file = setup.proxy.events_file();
    setup.proxy.wait_for_event("run_started", |_| true);
    std::fs::rename(&file, file.with_extension("old")).unwrap();
    setup.proxy.process.signal(Signal::HUP);
    refuse(&mut setup.link(), "after-rotation");
    wait_until("a new file", || std::fs::read_to_string(&file).is_ok_and(|text| text.contains("after-rotation")));
}
