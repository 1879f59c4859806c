//! `report` and `run --capture` over capture files and pipes.

use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};

use serde_json::Value;

use crate::support::packets::{BROKER, BROKERS, CLIENT, DataLink, Packet, Tap, Tcp, a_move, pcap, pcapng};
use crate::support::proxy::{BINARY, Proxy};
use crate::support::{frames, wait_until};

/// Returns the exit code, stdout and stderr.
fn leaderlens(folder: &Path, arguments: &str, stdin: &[u8]) -> (i32, String, String) {
    let mut command = Command::new(BINARY);
    command.current_dir(folder).args(arguments.split(' '));
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let _may_not_be_read = child.stdin.take().unwrap().write_all(stdin);
    let output = child.wait_with_output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    (output.status.code().unwrap(), stdout, stderr)
}

fn folder_with(files: &[(&str, Vec<u8>)]) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    files.iter().for_each(|(name, bytes)| std::fs::write(folder.path().join(name), bytes).unwrap());
    folder
}

fn raw(packets: &[Packet]) -> Vec<u8> {
    pcap(DataLink::RAW, packets)
}

fn gzipped(bytes: &[u8]) -> Vec<u8> {
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(bytes).unwrap();
    gzip.finish().unwrap()
}

fn pauses(json: &str) -> Vec<f64> {
    let report: Value = serde_json::from_str(json).unwrap();
    report["pauses"]["items"].as_array().unwrap().iter().map(|pause| pause["duration_ms"].as_f64().unwrap()).collect()
}

#[test]
fn a_file_a_pipe_a_ring_and_the_saved_events_give_one_report() {
    let packets = a_move();
    let within_the_stall = packets.iter().position(|packet| packet.ms() > 3100).unwrap();
    let folder = folder_with(&[
        ("one.pcap", raw(&packets)),
        ("copy.pcap", raw(&packets)),
        ("one.pcapng.gz", gzipped(&pcapng(DataLink::RAW, &packets))),
        ("ring1", raw(&packets[..101])),
        ("ring2", raw(&packets[101..within_the_stall])),
        ("ring0", raw(&packets[within_the_stall..])),
        ("ring3", raw(&[])),
    ]);
    let saving = "one.pcap --events e.jsonl";
    for files in
        [saving, saving, "e.jsonl", "one.pcapng.gz", "-", "ring0 ring1 ring2 ring3", "one.pcap --kafka-ports 9092"]
    {
        let (code, json, warnings) =
            leaderlens(folder.path(), &format!("report --format json {files}"), &gzipped(&raw(&packets)));
        assert_eq!((code, &*warnings, pauses(&json)), (0, "", vec![600.0]), "{files}");
    }
    let (_, json, warning) = leaderlens(folder.path(), "report --format json one.pcap copy.pcap", b"");
    assert!(pauses(&json) == [600.0] && warning.contains("copy.pcap: skipped"), "{warning}");
    let gate = |limit: &str| leaderlens(folder.path(), &format!("report one.pcap --max-stall {limit}"), b"").0;
    assert_eq!([gate("1s"), gate("500ms"), gate("1s --max-pause 1s"), gate("1s --max-pause 500ms")], [0, 1, 0, 1]);
}

#[test]
fn captures_of_two_hosts_are_merged() {
    let others = [1, 2].map(|id| Tcp::between(&format!("10.0.1.8:{id}"), &format!("10.0.0.{id}:9092")));
    let folder = folder_with(&[("a", raw(&a_move())), ("b", raw(&Tap::of_a_move(others, &BROKERS).packets))]);
    let (_, json, _) = leaderlens(folder.path(), "report --format json a b", b"");
    let report: Value = serde_json::from_str(&json).unwrap();
    assert_eq!((pauses(&json), &report["faults"]["total"]), (vec![600.0; 2], &1.into()));
}

#[test]
fn a_gate_does_not_pass_over_a_gap_and_a_cut_is_a_warning() {
    let packets = a_move();
    let (whole, lost) = (raw(&packets), packets.iter().position(|packet| packet.ms() == 5000).unwrap());
    let folder = folder_with(&[
        ("first", raw(&packets[..lost])),
        ("third", raw(&packets[lost + 60..])),
        ("cut", whole[..whole.len() - 50].into()),
        ("cut.gz", gzipped(&whole)[..gzipped(&whole).len() - 300].into()),
    ]);
    let (code, screen, error) = leaderlens(folder.path(), "report first third --max-stall 1s", b"");
    assert!(
        code == 2 && error.contains("the capture lacks packets") && screen.contains("tcpdump -B"),
        "{error}{screen}"
    );
    for file in ["cut", "cut.gz"] {
        let (code, json, warning) = leaderlens(folder.path(), &format!("report --format json {file}"), b"");
        assert!(code == 0 && pauses(&json) == [600.0] && warning.contains("cut short after"), "{warning}");
    }
}

#[test]
fn a_capture_with_no_kafka_says_what_it_held_and_what_to_do() {
    let talk = |server: &str, bytes: &[u8]| {
        let mut tap = Tap::default();
        tap.send(&mut Tcp::between("10.0.1.7:40000", server), CLIENT, bytes);
        raw(&tap.packets)
    };
    let responses: Vec<_> = a_move().into_iter().filter(|packet| packet.side == BROKER).collect();
    for (file, flags, expected) in [
        (
            talk("10.0.0.1:80", b"GET / HTTP/1.1\r\n\r\n"),
            "",
            "2 packets: TCP on port 80 (2). Capture the brokers' port",
        ),
        (talk("10.0.0.1:9093", &[0x16, 3, 1, 0, 20].repeat(5)), "", "is TLS"),
        (raw(&a_move().iter().map(|packet| packet.snapped_at(50)).collect::<Vec<_>>()), "", "tcpdump -s 0"),
        (raw(&responses), "", "only one direction"),
        (raw(&a_move()), " --kafka-ports 1234", "Only the --kafka-ports were read"),
        (pcap(DataLink::PPP, &a_move()), "", "link type 9"),
        (raw(&[]), "", "no packet"),
    ] {
        for command in ["report -", "run --admin 0 --capture -"] {
            let (code, _, error) = leaderlens(Path::new("."), &format!("{command}{flags}"), &file);
            assert!(code == 2 && error.contains(expected), "{command}: {expected}: {error}");
        }
    }
}

#[test]
fn saving_events_replaces_nothing_else_and_keeps_no_payload() {
    let mut tap = Tap::default();
    let mut tcp = tap.dial(Tcp::to_broker(1));
    tap.send(&mut tcp, CLIENT, &frames::raw_request(17, 0, 1, Some(b"payments"), b"\0\x05PLAIN"));
    tap.send(&mut tcp, CLIENT, &frames::framed(b"\0user\0rrrrrrrr"));
    let folder = folder_with(&[("a", raw(&[tap.packets, a_move()[7..].into()].concat())), ("b", raw(&a_move()))]);
    for (arguments, expected) in
        [("a --events a", "one of the files to read"), ("a --events b", "holds something else")]
    {
        let (code, _, error) = leaderlens(folder.path(), &format!("report {arguments}"), b"");
        assert!(code == 2 && error.contains(expected), "{error}");
    }
    assert_eq!(std::fs::read(folder.path().join("b")).unwrap(), raw(&a_move()));
    let (code, page, warnings) = leaderlens(folder.path(), "report a --format html --events e", b"");
    let all = page + &warnings + &std::fs::read_to_string(folder.path().join("e")).unwrap();
    assert!(code == 0 && all.contains("payments") && !all.contains("rrrr"));
}

#[test]
fn a_live_capture_serves_metrics_and_goes_on_ticking_while_no_packet_comes() {
    let mut proxy = Proxy::start("--capture -");
    let (mut tap, mut pipe) = (Tap::of_a_move([1, 2].map(Tcp::to_broker), &BROKERS), proxy.process.take_stdin());
    let mut hung = tap.dial(Tcp::to_broker(3));
    tap.produce(&mut hung, tap.batch());
    pipe.write_all(&raw(&tap.packets)).unwrap();
    proxy.wait_for_metric("client_errors_total", &[("error", "NOT_LEADER_OR_FOLLOWER")], 1.0);
    wait_until("the silence to be a stall", || proxy.metric("oldest_stall_seconds", &[]) > 1.0);
    assert_eq!(proxy.wait_for_event("stall", |_| true)["duration_ms"], 600.0);
    drop(pipe);
    assert!(proxy.process.wait().success() && proxy.process.stdout().contains("payments"));
    assert_eq!(proxy.events("run_stopped").len(), 1);

    let (code, _, error) = leaderlens(Path::new("."), "run --capture - --forward 1=a:1", b"");
    assert!(code == 2 && error.contains("goes with no route"), "{error}");
}

#[test]
fn files_that_overlap_or_are_piped_in_one_after_another_give_the_same_report() {
    let packets = a_move();
    let at = |ms: u64| packets.iter().position(|packet| packet.ms() >= ms).unwrap();
    let (early, late) = (&packets[..at(5000)], &packets[at(1000)..]);
    let folder = folder_with(&[("early", raw(early)), ("late", raw(late))]);
    let parts = [&packets[..at(1000)], &packets[at(1000)..at(3200)], &packets[at(3200)..]];
    let as_pcapng = |packets: &[Packet]| pcapng(DataLink::RAW, packets);
    for (files, piped) in [
        ("late early", Vec::new()),
        ("-", [raw(early), raw(late)].concat()),
        ("-", parts.map(raw).concat()),
        ("-", parts.map(as_pcapng).concat()),
    ] {
        let (code, json, warnings) = leaderlens(folder.path(), &format!("report --format json {files}"), &piped);
        let summary = &serde_json::from_str::<Value>(&json).unwrap()["summary"];
        assert_eq!((code, &*warnings, pauses(&json)), (0, "", vec![600.0]), "{files}");
        assert_eq!((&summary["errors"]["NOT_LEADER_OR_FOLLOWER"], &summary["clients"]), (&1.into(), &1.into()));
    }
    // A ring that has wrapped round is piped in out of order.
    let (_, json, _) = leaderlens(
        folder.path(),
        "report --format json -",
        &[raw(&packets[at(4000)..]), raw(&packets[..at(4000)])].concat(),
    );
    assert_eq!(pauses(&json), [600.0]);
}

#[test]
fn a_capture_from_mid_connection_counts_each_move_and_calls_each_partition_by_its_name() {
    let mut tap = Tap::default();
    let mut links = [1, 2].map(Tcp::to_broker);
    let write = |tap: &mut Tap, tcp: &mut Tcp, batch, successor: Option<(i32, i32)>| {
        tcp.correlation += 1;
        let request = frames::request(13, tcp.correlation, "payments", &frames::produce("orders", -1, &[(0, batch)]));
        tap.send(tcp, CLIENT, &request);
        tap.wait(50);
        let answer = frames::produced("orders", &[(0, if successor.is_some() { 6 } else { 0 })]);
        let answer = successor.map_or(answer.clone(), |(leader, epoch)| frames::with_hint(answer, leader, epoch, None));
        let answer = frames::response(13, tcp.correlation, &answer);
        tap.send(tcp, BROKER, &answer);
    };
    for turn in 0..6 {
        for successor in [None, None, Some((2 - turn as i32 % 2, turn as i32 + 2))] {
            tap.wait(500);
            let batch = tap.batch();
            write(&mut tap, &mut links[turn % 2], batch, successor);
            successor.into_iter().for_each(|_| write(&mut tap, &mut links[1 - turn % 2], batch, None));
        }
    }
    tap.wait(1000);
    tap.metadata(&mut links[0], &frames::metadata(&BROKERS, "orders", &[(1, 7)]));
    let (_, json, _) = leaderlens(Path::new("."), "report --format json -", &raw(&tap.packets));
    let report: Value = serde_json::from_str(&json).unwrap();
    let partitions = Vec::from_iter(
        report["partitions"]["items"].as_array().unwrap().iter().map(|it| (&it["topic"], &it["stalls"])),
    );
    assert_eq!((&report["summary"]["leader_changes"], partitions), (&6.into(), vec![(&"orders".into(), &6.into())]));
}
