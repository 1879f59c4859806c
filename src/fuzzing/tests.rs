//! Runs each target over its seeds, and over every input that once made it fail.

use std::fs;
use std::io::Write;
use std::path::Path;

use kafka_protocol::messages::api_versions_response::ApiVersion;
use kafka_protocol::messages::{
    ApiVersionsRequest, ApiVersionsResponse, FindCoordinatorRequest, JoinGroupRequest, MetadataRequest,
    SaslHandshakeRequest,
};

use super::tracking::{START, play};
use super::*;
use crate::event::Body;
use crate::frames::{Records, fetch, fetched, metadata, produce, produced, request, response, text, with_hint};
use crate::sim::BROKERS;
use crate::support::packets::{BROKER, DataLink, Tap, Tcp, pcap, pcapng};
use crate::wire::Api;
use crate::wire::tests::coordination::exchanges;
use crate::wire::tests::samples::{APIS, Entry, Sample, versions};

type Target = (&'static str, fn(&[u8]), fn() -> Vec<Vec<u8>>);

const TARGETS: [Target; 12] = [
    ("capture", capture, capture_seeds),
    ("reassembly", reassembly, || vec![vec![4, 1, 9, 0, 1, 4, 0, 5, 0, 1, 5, 0, 9, 9, 20, 244, 9, 0, 3, 200]]),
    ("resync", resync, resync_seeds),
    ("requests", requests, request_seeds),
    ("responses", responses, || response_seeds(&[7], 4)),
    ("patcher", patcher, || response_seeds(&[7, 130], 8)),
    ("connection", connection, scripts),
    ("event_log", event_log, log_seeds),
    ("port_map", port_map, || vec![include_bytes!("../../tests/fixtures/port-map-v1.json").into()]),
    ("admin_answers", admin_answers, || crate::wire::tests::admin::samples().into()),
    ("java_store", java_store, || vec![include_bytes!("../../tests/fixtures/stores/app.jks").into()]),
    ("flag_values", flag_values, || {
        let values =
            ["SSL://a:1, [::1]:2", "1h 5ms", "64MiB", "0x4c4c", "a-*,b?", "not_leader", "2026-01-05T10:00:00.5+02:00"];
        values.map(Vec::from).into()
    }),
];

/// `tests/fuzz/run` sets `FUZZ_CORPUS`, to have them saved as the fuzzer's starting point.
#[test]
fn seeds_pass() {
    for (name, target, seeds) in TARGETS {
        for (number, seed) in seeds().iter().enumerate() {
            target(seed);
            if let Some(folder) = std::env::var_os("FUZZ_CORPUS").map(|corpus| Path::new(&corpus).join(name)) {
                fs::create_dir_all(&folder)
                    .and_then(|()| fs::write(folder.join(format!("seed-{number}")), seed))
                    .unwrap();
            }
        }
    }
}

#[test]
fn each_script_gets_as_far_as_a_stall() {
    for script in scripts() {
        assert!(play(&script).iter().any(|event| matches!(event.body, Body::Stall(_))), "{script:?}");
    }
}

#[test]
fn what_the_fuzzer_found_passes() {
    let mut replayed = 0;
    for folder in
        fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fuzz/found")).unwrap().map(Result::unwrap)
    {
        let (_, target, _) = TARGETS.iter().find(|(name, ..)| folder.file_name() == *name).unwrap();
        for file in fs::read_dir(folder.path()).unwrap().map(|file| file.unwrap().path()) {
            println!("{}", file.display());
            target(&fs::read(file).unwrap());
            replayed += 1;
        }
    }
    assert!(replayed > 0);
}

fn batch(at_ms: i64) -> Records {
    Records { timestamp: START.as_millis() as i64 + at_ms, producer: 7, size: 64, ..Records::default() }
}

fn request_seeds() -> Vec<Vec<u8>> {
    let batches = [(0, batch(0)), (1, Records { size: 300, ..batch(0) })];
    let produces = versions(Api::PRODUCE).map(|v| request(v, 1, "c", &produce("t", -1, &batches)));
    let fetches = versions(Api::FETCH)
        .map(|v| request(v, 1, "c", &fetch("t", 0, &[(0, 5)], &[1][..usize::from(v >= 7)]).with_session_epoch(-1)));
    let hello =
        ApiVersionsRequest::default().with_client_software_name(text("lib")).with_client_software_version(text("1"));
    let login =
        [request(0, 1, "c", &SaslHandshakeRequest::default()), framed(b"\0user\0password"), request(3, 2, "c", &hello)];
    produces
        .chain(fetches)
        .chain(exchanges("id", 0).into_iter().map(|(_, _, request, _)| request))
        .chain([request(4, 1, "c", &FindCoordinatorRequest::default().with_coordinator_keys(vec![text("id")]))])
        .chain([request(12, 1, "c", &MetadataRequest::default().with_topics(Some(vec![Default::default()])))])
        .map(|frame| [&[7], &frame[4..]].concat())
        .chain([[&[6][..], &login.concat()].concat()])
        .collect()
}

/// Each is an API key, a version, `options`, and a frame without its first `cut` bytes.
fn response_seeds(options: &[u8], cut: usize) -> Vec<Vec<u8>> {
    let entry = |error| Entry { partition: 0, error, offset: 5, leader: (2, 3), records: batch(0), list: vec![1, 2] };
    let sample = Sample {
        topics: vec![("t".into(), vec![entry(0), entry(6)])],
        brokers: vec![(1, "a".into(), 9092), (2, "b".into(), 9092)],
        throttle: 0,
        unknown_tags: false,
    };
    let offer =
        ApiVersionsResponse::default().with_api_keys(vec![ApiVersion::default().with_api_key(3).with_max_version(99)]);
    let frame = |api, v| if api == Api::API_VERSIONS { response(v, 1, &offer) } else { sample.response(api, v) };
    let all = APIS.into_iter().chain([Api::API_VERSIONS]).flat_map(|api| versions(api).map(move |v| (api, v)));
    let all = all
        .map(|(api, v)| (api, v, frame(api, v)))
        .chain(exchanges("id", 16).into_iter().map(|(api, v, _, frame)| (api, v, frame)));
    all.map(|(api, v, frame)| [&[api.0 as u8, v as u8], options, &frame[cut..]].concat()).collect()
}

fn scripts() -> Vec<Vec<u8>> {
    let step = |action: u8, connection: u8, bytes: &[u8]| [&[action | connection << 3], bytes, SEPARATOR].concat();
    let exchange = |on: u8, request: Vec<u8>, response: Vec<u8>| {
        [step(2, on, &request[4..]), step(7, 0, &[5]), step(3, on, &response[4..])].concat()
    };
    let told = |leader, epoch| {
        exchange(
            2,
            request(12, 1, "c", &MetadataRequest::default()),
            response(12, 1, &metadata(&BROKERS, "t", &[(leader, epoch)])),
        )
    };
    let write = |at_ms| request(13, 1, "c", &produce("t", -1, &[(0, batch(at_ms))]));
    let answer = |error| response(13, 1, &produced("t", &[(0, error)]));
    let hint = response(13, 1, &with_hint(produced("t", &[(0, 6)]), 2, 2, Some(("b2", 9092))));
    let read = |on, epoch, error| {
        exchange(
            on,
            request(17, 1, "c", &fetch("t", epoch, &[(0, 5)], &[])),
            response(17, 1, &fetched("t", &[(0, error)], 0)),
        )
    };
    let calm = (1..7).flat_map(|round| exchange(0, write(round * 25), answer(0))).collect::<Vec<u8>>();
    let (wait, crash) = (step(7, 0, &[40]), [step(5, 0, b""), step(6, 0, b"down")].concat());
    let rejoin = step(2, 3, &request(5, 1, "c", &JoinGroupRequest::default())[4..]);
    let calls = |error| {
        let newest = exchanges("id", error).into_iter().filter(|(api, v, ..)| api.coordinator().is_some() && *v == 3);
        newest.flat_map(|(_, _, request, response)| exchange(1, request, response)).collect::<Vec<u8>>()
    };
    let stories = [
        vec![calls(0), calls(16), wait.clone(), calls(0)],
        vec![exchange(0, write(25), hint), wait.clone(), exchange(1, write(25), answer(0))],
        vec![step(0, 0, &write(25)), wait.clone(), step(1, 0, &answer(0))],
        vec![calm, crash.clone(), told(-1, 2), wait.clone(), told(2, 3), exchange(1, write(200), answer(0))],
        vec![read(0, 0, 0), read(0, 1, 74), rejoin, told(2, 2), wait.clone(), read(1, 0, 0)],
        vec![read(0, 0, 0), crash, wait, step(6, 0, b""), read(0, 2, 0)],
    ];
    let scripts = stories.map(|story| [told(1, 1), story.concat()].concat());
    let with_tiny_limits = scripts.clone().map(|script| [&[script[0] | 0x80], &script[1..]].concat());
    [scripts, with_tiny_limits].concat()
}

fn capture_seeds() -> Vec<Vec<u8>> {
    let mut tap = Tap::default();
    let ([mut old, mut new], batch) = ([1, 2].map(|id| tap.dial(Tcp::to_broker(id))), batch(0));
    tap.metadata(&mut new, &metadata(&BROKERS, "orders", &[(1, 1)]));
    tap.write(&mut old, batch, 6);
    tap.fin(&mut old, BROKER);
    tap.refuse(Tcp::between("10.0.1.7:5", "10.0.0.1:9092"));
    tap.wait(2000);
    tap.write(&mut new, batch, 0);
    let tunnelled: Vec<_> =
        tap.packets.iter().map(|packet| packet.in_ethernet().behind(&[0; 8]).in_udp(4789)).collect();
    let (all, link) = (&tap.packets, DataLink::RAW);
    vec![pcap(link, all), pcapng(link, all), pcap(link, &all[8..]), pcap(link, &tunnelled)]
}

fn resync_seeds() -> Vec<Vec<u8>> {
    let write = |correlation| request(12, correlation, "c", &produce("t", -1, &[(0, batch(0))]));
    let unaligned =
        |correlation| [&[10][..], &write(correlation - 1)[90..], &write(correlation)[..90], SEPARATOR].concat();
    let answer = [&[1][..], &response(12, 1, &produced("t", &[(0, 0)])), SEPARATOR].concat();
    vec![[&[2][..], &write(1)].concat(), [unaligned(1), answer, unaligned(2)].concat()]
}

fn log_seeds() -> Vec<Vec<u8>> {
    let lines: Vec<&str> = include_str!("../../tests/fixtures/events-v1.jsonl").split_inclusive('\n').collect();
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(lines[0].as_bytes()).unwrap();
    let utf16 = ["\u{feff}", lines[0]].concat().encode_utf16().flat_map(u16::to_le_bytes).collect();
    let head = r#"{"v":1,"time":"2026-01-05T10:00:00Z","client_id":"c","client_host":"h","#;
    let huge = "18446744073709551615";
    let others = [
        r#""type":"clock_step","by_ms":-5000}"#.to_owned(),
        r#""type":"sign","sign":"stale_metadata","broker":1,"topic":"t","partition":0,"detail":"<d>","count":1}"#
            .to_owned(),
        format!(r#""type":"errors","topic":"t","partition":0,"api":"Produce","error":"E","code":6,"count":{huge}}}"#),
        format!(r#""type":"activity","interval_ms":0,"requests":{huge},"metadata_requests":{huge},"retries":1}}"#),
    ];
    let others = others.map(|rest| format!("{head}{rest}\n").into_bytes());
    let pieces = lines.chunks(1).chain(lines.chunks(8)).map(|piece| piece.concat().into_bytes());
    pieces.chain(others).chain(extreme_numbers(&lines)).chain([gzip.finish().unwrap(), utf16]).collect()
}

/// The fuzzer changes digits, but seldom writes a number as long as these.
fn extreme_numbers(lines: &[&str]) -> Vec<Vec<u8>> {
    let mut logs = Vec::new();
    for field in ["count", "duration_ms", "overhead_ms", "records_delayed", "cluster", "partition", "epoch"] {
        let key = format!("\"{field}\":");
        for number in ["1e308", "-1e308", "18446744073709551615", "2147483647", "-2147483648"] {
            let with_number = |line: &&str| {
                let (before, after) = line.split_once(&key)?;
                Some([before, &key, number, &after[after.find([',', '}'])?..]].concat())
            };
            logs.push(lines.iter().filter_map(with_number).take(5).collect::<String>().into_bytes());
        }
    }
    logs
}
