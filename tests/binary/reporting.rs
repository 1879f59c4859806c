//! `status`, `report` and the admin port.

use std::io::Write;
use std::path::Path;
use std::process::Command;

use serde_json::Value;

use crate::command_line::assert_fails;
use crate::support::process::{Process, run};
use crate::support::proxy::{BINARY, http_get};
use crate::support::{free_ports, wait_until};
use crate::{Forwarded, produce_request, produce_response};

/// Written by the demo, in format version 1.
const LOG: &str = include_str!("../fixtures/events-v1.jsonl");

fn report(folder: &Path, files: &[&[u8]], flags: &str) -> Command {
    let mut command = Command::new(BINARY);
    command.arg("report").args(flags.split_whitespace()).current_dir(folder);
    for (index, bytes) in files.iter().enumerate() {
        std::fs::write(folder.join(format!("log{index}")), bytes).unwrap();
        command.arg(format!("log{index}"));
    }
    command
}

fn json(files: &[&[u8]], flags: &str) -> Value {
    serde_json::from_str(&run(report(tempfile::tempdir().unwrap().path(), files, flags).args(["--format", "json"])))
        .unwrap()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

/// Gives a client one refusal, and a stall that ends.
fn stall(setup: &Forwarded, client: &str) {
    let mut link = setup.link();
    [6, 0].into_iter().for_each(|error| link.exchange(&produce_request(client, 100), &produce_response(error)));
    setup.proxy.wait_for_event("stall", |stall| stall["client_id"] == client);
    setup.proxy.wait_for_event("errors", |errors| errors["client_id"] == client);
}

#[test]
fn format_version_1_opens_whole() {
    let folder = tempfile::tempdir().unwrap();
    let output = report(folder.path(), &[LOG.as_bytes()], "--format json --incident-gap 2500ms").output().unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stderr), "");
    let (overview, lines) = (serde_json::from_slice::<Value>(&output.stdout).unwrap(), |kind: &str| {
        LOG.matches(&format!("\"type\":\"{kind}\"")).count()
    });
    assert_eq!(
        (&overview["summary"]["stalls"], &overview["summary"]["leader_changes"]),
        (&lines("stall").into(), &lines("leader_change").into())
    );
    let kinds: Vec<_> = overview["incidents"]["items"]
        .as_array()
        .unwrap()
        .iter()
        .rev()
        .map(|incident| incident["kind"].as_str())
        .collect();
    assert_eq!(kinds, [Some("transient_election"), Some("broker_loss"), Some("slow_retry")]);
}

#[test]
fn a_log_reads_the_same_however_it_was_kept() {
    let (older, newer) = LOG.split_at(LOG[..LOG.len() / 2].rfind('\n').unwrap() + 1);
    let windows = format!("\u{feff}{}", LOG.replace('\n', "\r\n\r\n"));
    let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let future = LOG.replace("\"run_id\"", "\"new_field\":[1],\"run_id\"")
        + r#"{"v":1,"type":"not_invented_yet","time":"2026-01-05T10:00:00Z"}"#;
    let cut_short = format!("{LOG}{{\"v\":1,\"type\":\"sta");
    let spaced = LOG.replace("\"type\":", "\"type\": ");
    assert_eq!(json(&[spaced.as_bytes()], ""), json(&[LOG.as_bytes()], ""));
    let clean = json(&[LOG.as_bytes()], "");
    for files in [
        &[newer.as_bytes(), &gzip(older.as_bytes())][..],
        &[LOG.as_bytes(), &gzip(LOG.as_bytes())],
        &[windows.as_bytes()],
        &[&utf16],
        &[future.as_bytes()],
        &[cut_short.as_bytes()],
    ] {
        let read = json(files, "");
        assert_eq!((&read["clients"], &read["partitions"]), (&clean["clients"], &clean["partitions"]));
    }

    let folder = tempfile::tempdir().unwrap();
    let mut piped = Process::spawn(&mut report(folder.path(), &[], "- --format json"), &folder.path().join("piped"));
    piped.take_stdin().write_all(&gzip(LOG.as_bytes())).unwrap();
    assert!(piped.wait().success());
    assert_eq!(serde_json::from_str::<Value>(&piped.stdout()).unwrap(), clean);
}

#[test]
fn what_cannot_be_read_is_named() {
    let folder = tempfile::tempdir().unwrap();
    assert_fails(&mut report(folder.path(), &[], "missing"), "cannot read missing");
    assert_fails(
        &mut report(folder.path(), &[b"INFO started\n"], ""),
        "log0 is not an event log (line 1: expected value",
    );
    assert_fails(&mut report(folder.path(), &[LOG.replace("\"v\":1", "\"v\":2").as_bytes()], ""), "format version 2");
    assert_fails(&mut report(folder.path(), &[b""], "--max-stall 1s"), "the thresholds prove nothing");
    for filter in ["--topic ordres", "--since 2100-01-01T00:00:00Z"] {
        assert_fails(
            &mut report(folder.path(), &[LOG.as_bytes()], &format!("--max-stall 1ms {filter}")),
            "the thresholds prove nothing",
        );
    }
    let newer_stalls = LOG.replace("{\"v\":1,\"type\":\"stall", "{\"v\":2,\"type\":\"stall");
    assert_eq!(
        report(folder.path(), &[newer_stalls.as_bytes()], "--max-stall 1ms").output().unwrap().status.code(),
        Some(2)
    );
    let output = report(folder.path(), &[LOG.replacen('\n', "\nnot JSON\n", 1).as_bytes()], "").output().unwrap();
    assert!(
        output.status.success()
            && String::from_utf8_lossy(&output.stderr).contains("skipped 1 unreadable line; the first is line 2")
    );
}

#[test]
fn filters_narrow_the_figures_and_take_old_error_names() {
    let stalls_with = |text: &str| {
        Value::from(LOG.lines().filter(|line| line.contains("\"type\":\"stall\"") && line.contains(text)).count())
    };
    for (flags, expected) in [
        ("--client audit", stalls_with("\"audit\"")),
        ("--error NotLeaderForPartitionException", stalls_with("NOT_LEADER")),
        ("--topic other", 0.into()),
        ("--until 2020-01-01T01:00:00+01:00", 0.into()),
    ] {
        assert_eq!(json(&[LOG.as_bytes()], flags)["summary"]["stalls"], expected, "{flags}");
    }
}

#[test]
fn thresholds_gate_a_pipeline() {
    let folder = tempfile::tempdir().unwrap();
    for (flag, strict, lax) in [
        ("--max-stall", "1s", "1m"),
        ("--max-p99-overhead", "100ms", "1m"),
        ("--max-stalled-time", "1s", "1m"),
        ("--max-errors", "0", "1000"),
        ("--fail-on", "broker_loss", "offline_partition"),
    ] {
        let [failed, passed] = [strict, lax]
            .map(|value| report(folder.path(), &[LOG.as_bytes()], &format!("{flag} {value}")).output().unwrap());
        assert_eq!((failed.status.code(), passed.status.code()), (Some(1), Some(0)), "{flag}");
        assert!(String::from_utf8_lossy(&failed.stderr).contains(flag));
    }
}

#[test]
fn status_explains_an_empty_result_and_fits_80_columns() {
    let setup = Forwarded::start("");
    let status = |flags: &[&str]| run(Command::new(BINARY).args(["status", "--admin", &setup.proxy.admin]).args(flags));
    wait_until("the routes to be known", || status(&[]).contains(&setup.port.to_string()));
    assert!(status(&[]).starts_with("WAITING: No Kafka client has been seen yet."));

    stall(&setup, &format!("\x1b[31m{}", "支払い".repeat(50)));
    stall(&setup, "payments & co");
    let screen = status(&[]);
    assert!(
        screen.lines().all(|line| unicode_width::UnicodeWidthStr::width(line) <= 80)
            && !screen.contains('\x1b')
            && screen.contains("orders/0"),
        "{screen}"
    );
    assert_eq!(
        serde_json::from_str::<Value>(&status(&["--format", "json", "--client", "payments & co"])).unwrap()["summary"]
            ["stalls"],
        1
    );

    let mut watch = Process::spawn(
        Command::new(BINARY).args(["status", "--watch", "--admin", &setup.proxy.admin]),
        &setup.proxy.folder.path().join("watch"),
    );
    wait_until("a refresh", || watch.stdout().matches("PARTITION").count() > 1);
    watch.kill();
    assert_fails(
        Command::new(BINARY).args(["status", "--admin", &free_ports(1).to_string()]),
        "no answer from a proxy",
    );
}

#[test]
fn the_api_is_filtered_and_bounded_and_the_log_agrees_with_it() {
    let mut setup = Forwarded::start("");
    ["a", "b", "c"].into_iter().for_each(|client| stall(&setup, client));
    let page = |path: &str| {
        (setup.proxy.api(path)["total"].as_u64().unwrap(), setup.proxy.api(path)["items"].as_array().unwrap().len())
    };
    assert_eq!(
        [
            "stalls?limit=2",
            "stalls?client=b",
            "clients?topic=orders",
            "partitions?topic=other",
            "stalls?until=1h",
            "incidents?since=1h"
        ]
        .map(page),
        [(3, 2), (1, 1), (3, 3), (0, 0), (0, 0), (1, 1)]
    );
    assert_eq!(
        ["/api/v1/stalls?clinet=a", "/api/v1/stalls?since=soon", "/api/v1/nothing"].map(|path| setup.proxy.get(path).0),
        [400, 400, 404]
    );

    let live = setup.proxy.api("overview");
    setup.proxy.stop();
    let replayed = json(&[&std::fs::read(setup.proxy.events_file()).unwrap()], "");
    ["clients", "partitions", "stalls"].into_iter().for_each(|list| assert_eq!(replayed[list], live[list]));
}

#[test]
fn on_loopback_a_foreign_host_is_refused_and_the_page_has_a_strict_policy() {
    let setup = Forwarded::start("");
    let status = |host: &str| http_get(&setup.proxy.admin, "/api/v1/summary", &format!("Host: {host}")).0;
    assert_eq!(
        ["localhost:9892", "[::1]:1", "evil.example", "localhost.evil.example:9892"].map(status),
        [200, 200, 403, 403]
    );
    let (_, head, _) = http_get(&setup.proxy.admin, "/", "Host: localhost");
    assert!(
        head.contains("default-src 'none'; script-src 'sha256-")
            && head.contains("frame-ancestors 'none'")
            && !head.contains("unsafe"),
        "{head}"
    );
}

#[test]
fn a_token_guards_the_data() {
    let setup = Forwarded::start("--admin-token s3cret");
    let status =
        |path: &str, token: &str| http_get(&setup.proxy.admin, path, &format!("Authorization: Bearer {token}")).0;
    assert_eq!(
        ["/metrics", "/api/v1/summary", "/healthz", "/"].map(|path| [status(path, "wrong"), status(path, "s3cret")]),
        [[401, 200], [401, 200], [200, 200], [200, 200]]
    );
    assert_fails(Command::new(BINARY).args(["status", "--admin", &setup.proxy.admin]), "needs its token");
    assert!(!setup.proxy.log().contains("WARN"));
}

#[test]
fn rotated_files_are_read_in_their_order_though_the_clock_was_set_back() {
    let folder = tempfile::tempdir().unwrap();
    let line =
        |time: &str, rest: &str| format!("{{\"v\":1,\"time\":\"2026-01-05T{time}Z\",\"run_id\":\"r\",{rest}}}\n");
    let stall = r#""stall_id":1,"client_id":"c","client_host":"h","role":"produce","topic":"t","partition":0,"cause":"connection""#;
    let opened = format!(r#""type":"stall_opened",{stall},"start":"2026-01-05T10:00:00Z","state":"confirmed""#);
    let ended = format!(
        r#""type":"stall",{stall},"start":"2026-01-05T09:00:00Z","duration_ms":3000,"outcome":"recovered","evidence":"retry","bound":"exact""#
    );
    let files = [
        ("log", line("09:00:02", r#""type":"clock_step","by_ms":-3600000"#) + &line("09:00:03", &ended)),
        ("log.1", line("10:00:01", &opened)),
    ];
    let mut report = std::process::Command::new(BINARY);
    report.args(["report", "--format=json"]);
    for (name, text) in files {
        std::fs::write(folder.path().join(name), text).unwrap();
        report.arg(folder.path().join(name));
    }
    let overview: serde_json::Value = serde_json::from_str(&crate::support::process::run(&mut report)).unwrap();
    assert_eq!(
        ["stalls", "open_stalls", "incidents"].map(|figure| overview["summary"][figure].as_u64().unwrap()),
        [1, 0, 1]
    );
}
