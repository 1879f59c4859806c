//! What reading a capture costs, beside Debian's `tshark`: `cargo bench --bench capture`.
//! It needs the packages `tshark` and `time`.
#![allow(clippy::unwrap_used, reason = "a benchmark fails by panicking")]

#[path = "../tests/support/mod.rs"]
mod support;

use std::io::{BufWriter, Write};
use std::process::{Command, ExitCode, Stdio};

use pcap_file::pcap::{PcapHeader, PcapPacket, PcapWriter};
use serde_json::Value;
use support::frames::metadata;
use support::packets::{BROKERS, DataLink, Tap, Tcp};
use support::proxy::BINARY;

const FILE_BYTES: usize = 500_000_000;
const STREAM_BYTES: usize = 10_000_000_000;
const CLIENTS: u16 = 50;
const ROUNDS_BETWEEN_STALLS: u64 = 100;

/// Clients take turns to write 4 KB in Ethernet-sized packets. Returns how many writes were refused.
fn write_packets(to: impl Write, bytes: usize) -> u64 {
    let header = PcapHeader { datalink: DataLink::ETHERNET, ..PcapHeader::default() };
    let (mut file, mut tap) =
        (PcapWriter::with_header(BufWriter::with_capacity(1 << 16, to), header).unwrap(), Tap::default());
    let dial = |client| tap.dial(Tcp::between(&format!("10.0.1.{client}:40000"), "10.0.0.1:9092"));
    let mut connections: Vec<Tcp> = (1..=CLIENTS).map(dial).collect();
    connections.iter_mut().for_each(|tcp| tap.metadata(tcp, &metadata(&BROKERS, "orders", &[(1, 1)])));
    let (mut written, mut round) = (0, 0);
    while written < bytes {
        round += 1;
        for (index, tcp) in connections.iter_mut().enumerate() {
            let batch = tap.batch();
            if index == 0 && round % ROUNDS_BETWEEN_STALLS == 0 {
                tap.write(tcp, batch, 6);
            }
            tap.write(tcp, batch, 0);
        }
        for packet in tap.packets.drain(..).map(|packet| packet.in_ethernet()) {
            written += file
                .write_packet(&PcapPacket::new(packet.time, packet.bytes.len() as u32, &packet.bytes).unwrap())
                .unwrap();
        }
    }
    round / ROUNDS_BETWEEN_STALLS
}

struct Cost {
    cpu_seconds: f64,
    peak_mb: f64,
    output: String,
}

fn cost(command: &[&str], feed: impl FnOnce(std::process::ChildStdin)) -> Cost {
    let [usage, output] = [(); 2].map(|()| tempfile::NamedTempFile::new().unwrap());
    let mut time = Command::new("time");
    time.args(["-f", "%U %S %M", "-o"]).arg(usage.path()).args(command);
    let mut child = time.stdin(Stdio::piped()).stdout(output.reopen().unwrap()).spawn().unwrap();
    feed(child.stdin.take().unwrap());
    assert!(child.wait().unwrap().success(), "{command:?} failed");
    let usage: Vec<f64> =
        std::fs::read_to_string(usage).unwrap().split_whitespace().map(|field| field.parse().unwrap()).collect();
    Cost {
        cpu_seconds: usage[0] + usage[1],
        peak_mb: usage[2] * 1024.0 / 1e6,
        output: std::fs::read_to_string(output).unwrap(),
    }
}

fn main() -> ExitCode {
    let file = tempfile::NamedTempFile::new().unwrap();
    let (refused, path, mut refused_in_stream) = (write_packets(&file, FILE_BYTES), file.path().to_str().unwrap(), 0);
    let ours = cost(&[BINARY, "report", "--format", "json", path], drop);
    let tshark = cost(&["tshark", "-n", "-r", path, "-Y", "kafka.error != 0"], drop);
    let stream = cost(&[BINARY, "report", "--format", "json", "-"], |pipe| {
        refused_in_stream = write_packets(pipe, STREAM_BYTES)
    });
    for (cost, refused) in [(&ours, refused), (&stream, refused_in_stream)] {
        assert_eq!(serde_json::from_str::<Value>(&cost.output).unwrap()["summary"]["stalls"], refused);
    }
    println!("| Reader | Input | CPU, s | Peak MB |\n|---|---|--:|--:|");
    for (reader, input, cost) in [
        ("`tshark`", "500 MB file", &tshark),
        ("leaderlens", "500 MB file", &ours),
        ("leaderlens", "10 GB pipe", &stream),
    ] {
        println!("| {reader} | {input} | {:.1} | {:.0} |", cost.cpu_seconds, cost.peak_mb);
    }
    let share = ours.cpu_seconds / tshark.cpu_seconds;
    println!(
        "\nleaderlens takes {share:.3} of tshark's CPU (target 0.1), and {:.0} MB for the pipe (target 64).",
        stream.peak_mb
    );
    if share <= 0.1 && stream.peak_mb < 64.0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
