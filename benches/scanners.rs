//! What scanning and tracking cost per exchange, with no sockets: `cargo bench --bench scanners`.
#![allow(clippy::unwrap_used, reason = "a benchmark fails by panicking")]

#[path = "../tests/support/frames.rs"]
#[allow(dead_code, reason = "shared with the tests")]
mod frames;

use std::hint::black_box;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use criterion::{Criterion, criterion_group, criterion_main};
use frames::{Records, fetch, fetched, metadata, produce, produced, request, response};
use kafka_protocol::messages::MetadataRequest;
use leaderlens::internals::{
    Api, Connection, HostPort, Progress, RequestScanner, ResponseScanner, Settings, Time, Tracker,
};

/// A name, the API and version, the request and the response.
type Exchange = (String, Api, i16, Vec<u8>, Vec<u8>);

fn exchanges() -> Vec<Exchange> {
    let producing = |partitions: i32, size: usize| {
        let (batches, answers): (Vec<_>, Vec<_>) = (0..partitions)
            .map(|partition| ((partition, Records { size, ..Records::default() }), (partition, 0)))
            .unzip();
        (
            format!("produce {partitions} x {size} B"),
            Api::PRODUCE,
            9,
            request(9, 1, "c", &produce("t", -1, &batches)),
            response(9, 1, &produced("t", &answers)),
        )
    };
    let listing = |partitions: usize| {
        (
            format!("metadata {partitions} partitions"),
            Api::METADATA,
            12,
            request(12, 1, "c", &MetadataRequest::default()),
            response(12, 1, &metadata(&[(1, "b", 1)], "t", &vec![(1, 1); partitions])),
        )
    };
    let (offsets, answers): (Vec<_>, Vec<_>) = (0..8).map(|partition| ((partition, 0), (partition, 0))).unzip();
    let fetching = (
        "fetch 8 x 512 KiB".to_owned(),
        Api::FETCH,
        12,
        request(12, 1, "c", &fetch("t", -1, &offsets, &[])),
        response(12, 1, &fetched("t", &answers, 512 << 10)),
    );
    vec![producing(1, 16 << 10), producing(200, 256), fetching, listing(10_000), listing(100_000)]
}

fn scanning(criterion: &mut Criterion) {
    for (name, api, version, request, response) in exchanges() {
        let (mut requests, mut responses) = (RequestScanner::default(), ResponseScanner::default());
        criterion.bench_function(&format!("scan/{name}"), |bencher| {
            bencher.iter(|| {
                let mut response = black_box(&response[..]);
                assert_eq!(requests.feed(&mut black_box(&request[..])), Progress::Frame(Ok(())));
                responses.feed(&mut response);
                responses.expect(api, version);
                assert_eq!(responses.feed(&mut response), Progress::Frame(Ok(())));
            });
        });
    }
}

fn observing(criterion: &mut Criterion) {
    for (name, _, _, request, response) in exchanges() {
        let tracker = Arc::new(Tracker::new(Settings::default(), SystemTime::now()));
        let endpoint = tracker.endpoint(&HostPort { host: "b".into(), port: 1 }, None);
        let mut connection = Connection::new(tracker, Ipv4Addr::LOCALHOST.into(), endpoint);
        criterion.bench_function(&format!("scan and track/{name}"), |bencher| {
            bencher.iter(|| {
                connection.client_sent(0, black_box(&request), Time::ZERO);
                connection.broker_sent(0, black_box(&response), Time::ZERO);
            });
        });
    }
}

criterion_group! {
    name = benches;
    config = Criterion::default().warm_up_time(Duration::from_millis(300)).measurement_time(Duration::from_secs(1)).sample_size(20);
    targets = scanning, observing
}
criterion_main!(benches);
