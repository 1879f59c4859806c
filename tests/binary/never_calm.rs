//! Trouble that the proxy or its log could hide: it shows in the verdict, and passes no gate.

use std::path::Path;
use std::process::{Command, Output};

use kafka_protocol::messages::MetadataRequest;

use crate::command_line::assert_fails;
use crate::support::certificates::Authority;
use crate::support::frames::{fetch, fetched, metadata, request, response};
use crate::support::peer::Peer;
use crate::support::proxy::{BINARY, Proxy};
use crate::support::{free_ports, sleep_ms, wait_for, wait_until};
use crate::{Forwarded, produce_request, produce_response, refuse};

fn report(file: &Path, flags: &str) -> Output {
    Command::new(BINARY).arg("report").arg(file).args(flags.split_whitespace()).output().unwrap()
}

fn trouble(proxy: &Proxy) -> String {
    wait_for("trouble", || Some(proxy.api("summary")).filter(|summary| summary["health"] == "trouble"))["verdict"]
        .to_string()
}

#[test]
fn tls_that_fails_or_hangs_toward_a_broker_is_the_verdict() {
    let folder = tempfile::tempdir().unwrap();
    let authority = Authority::new(folder.path(), "authority");
    for (answer, cause) in [(&b"not TLS at all"[..], "failed"), (b"", "hangs")] {
        let setup = Forwarded::start(&format!("--broker-tls --broker-tls-ca {}", authority.file.display()));
        let mut link = setup.link();
        link.broker.send(answer);
        let verdict = trouble(&setup.proxy);
        assert!(verdict.contains(&format!("TLS with broker {} {cause}", setup.broker.address)), "{verdict}");
    }
}

#[test]
fn a_proxy_that_turns_clients_away_says_so_and_passes_no_gate() {
    let mut setup = Forwarded::start("--max-connections 1");
    let mut link = setup.link();
    link.exchange(&produce_request("app", 100), &produce_response(0));
    let _turned_away = std::net::TcpStream::connect(("127.0.0.1", setup.port)).map(Peer::new);
    assert!(trouble(&setup.proxy).contains("raise --max-connections"));
    setup.proxy.stop();
    assert_eq!(report(&setup.proxy.events_file(), "--max-stall 2s").status.code(), Some(2));
}

#[test]
fn a_log_that_says_events_were_dropped_passes_no_gate_over_that_time() {
    let folder = tempfile::tempdir().unwrap();
    let line = |time: &str, rest: &str| {
        format!(
            r#"{{"v":1,"time":"2026-01-05T10:{time}Z","instance":"a","run_id":"1","client_id":"c","client_host":"h",{rest}}}"#
        )
    };
    let (client, dropped) = (
        r#""type":"client""#,
        r#""type":"sign","sign":"blind","reason":"dropped_events","detail":"the disk is full","count":1"#,
    );
    let file = folder.path().join("log");
    std::fs::write(
        &file,
        [line("00:00", client), line("01:00", client), line("05:00", dropped), line("09:00", client)].join("\n"),
    )
    .unwrap();
    for (span, code) in
        [("", 2), ("--since 2026-01-05T10:02:00Z --until 2026-01-05T10:03:00Z", 2), ("--since 2026-01-05T10:06:00Z", 0)]
    {
        assert_eq!(report(&file, &format!("--max-stall 2s {span}")).status.code(), Some(code), "{span}");
    }
}

#[test]
fn each_rotated_file_tells_of_the_outage_and_all_together_tell_of_it_once() {
    let mut setup = Forwarded::start("--events-max-size 64KiB --events-keep 100 --bypass-check=false");
    let (mut link, mut noise) = (setup.link(), setup.link());
    refuse(&mut link, "stalled");
    setup.proxy.wait_for_event("stall_opened", |_| true);
    sleep_ms(1100);
    let numbered = |age: u32| setup.proxy.events_file().with_extension(format!("jsonl.{age}"));
    let (newer, oldest, mut epoch) = (numbered(1), numbered(3), 0);
    wait_until("three rotations", || {
        epoch += 1;
        let answer = metadata(&[(1, "b", 1)], "other", &[(1, epoch); 100]);
        noise.exchange(&request(12, 1, "noisy", &MetadataRequest::default()), &response(12, 1, &answer));
        oldest.exists()
    });
    setup.proxy.stop();
    assert!(std::fs::read_to_string(&newer).unwrap().lines().next().unwrap().contains(r#""recap":true"#));
    let alone = report(&newer, "--max-stall 2s");
    assert!(
        alone.status.code() == Some(1) && String::from_utf8_lossy(&alone.stdout).starts_with("STALLED"),
        "{alone:?}"
    );

    let files = std::fs::read_dir(setup.proxy.folder.path()).unwrap().map(|file| file.unwrap().path());
    let files: Vec<_> = files.filter(|file| file.to_str().unwrap().contains("events.jsonl")).collect();
    assert!(files.iter().all(|file| file.metadata().unwrap().len() <= 64 << 10));
    let together = Command::new(BINARY).args(["report", "--format", "json"]).args(files).output().unwrap();
    let summary = &serde_json::from_slice::<serde_json::Value>(&together.stdout).unwrap()["summary"];
    assert_eq!((&summary["stalls"], &summary["incidents"]), (&1.into(), &1.into()));
}

#[test]
fn a_second_proxy_is_refused_the_first_ones_event_log() {
    let setup = Forwarded::start("");
    let mut second = Command::new(BINARY);
    second.args([
        "run",
        "--admin",
        "0",
        "--forward",
        &format!("{}={}", free_ports(1), setup.broker.address),
        "--events",
    ]);
    assert_fails(second.arg(setup.proxy.events_file()), "another process is writing to it");
}

#[test]
fn a_large_response_that_the_client_leaves_unread_is_its_own_time() {
    let setup = Forwarded::start("");
    let (mut link, large) = (setup.link(), response(12, 1, &fetched("orders", &[(0, 0)], 60 << 20)));
    link.client.pass(&request(12, 1, "reader", &fetch("orders", 0, &[(0, 0)], &[])), &mut link.broker);
    std::thread::scope(|scope| {
        scope.spawn(|| link.broker.send(&large));
        sleep_ms(2500);
        link.client.frame();
    });
    let stall = setup.proxy.wait_for_event("stall", |_| true);
    assert_eq!((&stall["blame_ms"]["cluster"], &stall["blame_ms"]["client"]), (&0.0.into(), &stall["duration_ms"]));
}
