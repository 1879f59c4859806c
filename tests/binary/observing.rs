//! What the proxy counts and writes.

use kafka_protocol::messages::{ApiVersionsRequest, SaslHandshakeRequest, SaslHandshakeResponse};

use crate::support::frames::{Records, framed, metadata, produce, produced, raw_request, request, response, text};
use crate::support::free_ports;
use crate::support::peer::Broker;
use crate::support::proxy::{Proxy, Scrape, http_get};
use crate::{Forwarded, REFUSALS, produce_request, produce_response, refuse};

#[test]
fn unacknowledged_writes_are_never_paired() {
    let setup = Forwarded::start("--max-pending-requests 10");
    let mut link = setup.link();
    let writes: Vec<u8> = (0..10_000)
        .flat_map(|correlation| request(9, correlation, "c", &produce("t", 0, &[(0, Records::default())])))
        .collect();
    link.exchange(&writes, &produce_response(6));
    link.metadata("c", &metadata(&[], "t", &[(-1, 1)]));
    let scrape = setup.proxy.scrape();
    assert_eq!(
        (scrape.sum("partition_errors_total", &[]), scrape.sum("partition_errors_total", &[("api", "Metadata")])),
        (1.0, 1.0)
    );
    assert_eq!(
        ["acks_0", "unpaired"].map(|reason| scrape.sum("unobserved_frames_total", &[("reason", reason)])),
        [10_000.0, 1.0]
    );
}

#[test]
fn pipelined_frames_of_thousands_of_stalls_pass_unchanged_and_are_all_counted() {
    let setup = Forwarded::start("");
    let mut link = setup.link();
    for (first, error) in [(0, 6), (3, 0)] {
        let partitions = |frame: i32| frame * 1000..frame * 1000 + 1000;
        let (requests, responses): (Vec<_>, Vec<_>) = (0..3)
            .map(|frame| {
                let batches = Vec::from_iter(partitions(frame).map(|partition| (partition, Records::default())));
                let answers = Vec::from_iter(partitions(frame).map(|partition| (partition, error)));
                (
                    request(12, first + frame, "c", &produce("t", -1, &batches)),
                    response(12, first + frame, &produced("t", &answers)),
                )
            })
            .unzip();
        link.exchange(&requests.concat(), &responses.concat());
    }
    // A response is passed on only after its last turn.
    let scrape = setup.proxy.scrape();
    let figures = ["stalls_total", "open_stalls", "partition_errors_total"].map(|name| scrape.sum(name, &[]));
    assert_eq!(figures, [3000.0, 0.0, 3000.0]);
}

#[test]
fn observing_goes_on_after_whatever_it_cannot_read() {
    let setup = Forwarded::start("");
    let (mut link, reply) =
        (setup.link(), |correlation: i32, body: &[u8]| framed(&[&correlation.to_be_bytes(), body].concat()));
    let too_new = raw_request(18, 99, 2, Some(b"c"), b"?");
    link.exchange(&too_new, &reply(2, b"\x00\x23\x00\x00\x00\x01\x00\x12\x00\x00\x00\x04"));
    link.exchange(
        &request(
            3,
            3,
            "c",
            &ApiVersionsRequest::default()
                .with_client_software_name(text("lib"))
                .with_client_software_version(text("1.0")),
        ),
        &reply(3, b"\x00\x00\xff"),
    );
    link.exchange(&raw_request(999, 0, 4, Some(b"c"), b"?"), &reply(4, b"?"));
    link.exchange(&raw_request(0, 99, 5, Some(b"c"), b"?"), &reply(5, b"?"));
    link.exchange(
        &raw_request(3, 4, 6, Some(b"c"), b"\xff\xff\xff\xff\x00"),
        &reply(6, b"\x00\x00\x00\x00\x7f\xff\xff\xff"),
    );
    refuse(&mut link, "c");
    let scrape = setup.proxy.scrape();
    assert_eq!((scrape.sum("partition_errors_total", REFUSALS), scrape.sum("client_errors_total", &[])), (1.0, 1.0));
    assert_eq!(
        ["unknown_api", "unknown_version", "corrupt"]
            .map(|reason| scrape.sum("unobserved_frames_total", &[("reason", reason)])),
        [1.0, 2.0, 1.0]
    );
    assert_eq!(scrape.sum("client_info", &[("software_name", "lib"), ("software_version", "1.0")]), 1.0);
    setup.proxy.wait_for_log("API key 999 is unknown");
}

#[test]
fn passwords_and_record_values_appear_nowhere() {
    let mut setup = Forwarded::start("--log-level trace");
    let mut link = setup.link();
    link.exchange(
        &request(0, 9, "c", &SaslHandshakeRequest::default().with_mechanism(text("PLAIN"))),
        &response(0, 9, &SaslHandshakeResponse::default()),
    );
    link.exchange(&framed(b"\0user\0MARKER-password"), &framed(b""));
    let mut frame = produce_request("c", 200);
    let at = frame.len() - 100;
    frame[at..at + 6].copy_from_slice(b"MARKER");
    link.exchange(&frame, &produce_response(6));
    assert_eq!(
        (setup.proxy.metric("partition_errors_total", REFUSALS), setup.proxy.metric("unobserved_frames_total", &[])),
        (1.0, 0.0)
    );

    setup.proxy.wait_for_event("errors", |_| true);
    let pages = ["/metrics", "/", "/api/v1/overview"].map(|path| setup.proxy.get(path).1).concat();
    let everything =
        [pages, setup.proxy.stop(), setup.proxy.log(), std::fs::read_to_string(setup.proxy.events_file()).unwrap()]
            .concat();
    assert!(everything.contains("orders") && !everything.contains("MARKER"));
}

#[test]
fn a_hundred_thousand_client_ids_of_any_spelling_keep_the_totals_true() {
    let mut setup = Forwarded::start("--log-format json");
    let mut link = setup.link();
    let body = request(3, 1, "", &produce("orders", -1, &[(0, Records::default())])).split_off(14);
    let odd: [Option<&[u8]>; 5] = [None, Some(b"a\"b\\c\nd"), Some(b"\xff\xfe"), Some(b"\xfe\xff"), Some(b"\x1b[2J")];
    let ids: Vec<Option<Vec<u8>>> = odd
        .into_iter()
        .map(|id| id.map(Vec::from))
        .chain((5..100_000).map(|number| Some(format!("client-{number}").into_bytes())))
        .collect();
    let refusal = response(3, 1, &crate::support::frames::produced("orders", &[(0, 6)]));
    for ids in ids.chunks(1000) {
        link.exchange(
            &ids.iter().flat_map(|id| raw_request(0, 3, 1, id.as_deref(), &body)).collect::<Vec<u8>>(),
            &refusal.repeat(1000),
        );
    }
    let scrape = setup.proxy.scrape();
    assert_eq!(
        (scrape.sum("partition_errors_total", &[]), scrape.sum("client_errors_total", &[])),
        (100_000.0, 100_000.0)
    );
    assert_eq!(scrape.series("partition_errors_total", &[]).len(), 1001);
    assert_eq!(
        ["", "a\"b\\c\nd", "\u{fffd}\u{fffd}"].map(|id| scrape.sum("partition_errors_total", &[("client_id", id)])),
        [1.0, 1.0, 2.0]
    );

    drop(link);
    assert!(!setup.proxy.stop().contains('\x1b'));
    assert_eq!(setup.proxy.events("errors").iter().map(|event| event["count"].as_u64().unwrap()).sum::<u64>(), 100_000);
    let log = setup.proxy.log();
    assert!(
        log.lines().all(|line| serde_json::from_str::<serde_json::Value>(line).is_ok()) && log.lines().count() < 500
    );
}

#[test]
fn the_series_that_alerts_use_exist_at_zero_from_the_first_request() {
    let setup = Forwarded::start("");
    setup.link().metadata("new", &metadata(&[], "t", &[]));
    let scrape = setup.proxy.scrape();
    for (name, label) in [
        ("client_errors_total", ("error", "NOT_LEADER_OR_FOLLOWER")),
        ("client_stalled_seconds_total", ("role", "produce")),
        ("open_stalls", ("state", "confirmed")),
        ("oldest_stall_seconds", ("state", "suspected")),
    ] {
        let series = scrape.series(name, &[("client_id", "new"), ("client_host", "127.0.0.1"), label]);
        assert!(!series.is_empty() && series.iter().all(|(_, value)| *value == 0.0), "{name}");
    }
}

#[test]
fn a_broker_that_advertises_its_own_address_is_reported_as_a_bypass() {
    let port = free_ports(2);
    let broker = Broker::start_at(("127.0.0.1", port + 1));
    let proxy = Proxy::start(&format!("--forward {port}={}", broker.address));
    broker.link(port).metadata("c", &metadata(&[(1, "localhost", port), (2, "127.0.0.1", port + 2)], "t", &[]));
    assert!(proxy.wait_for_log("bypass: broker 2").contains("advertised.listeners"));
    assert_eq!(["1", "2"].map(|broker| proxy.metric("broker_bypassed", &[("broker", broker)])), [0.0, 1.0]);
    assert_eq!(proxy.metric("requests_total", &[("broker", "1")]), 1.0);
}

#[test]
fn a_scraper_gets_the_format_that_it_prefers_with_the_same_series() {
    let setup = Forwarded::start("");
    let mut link = setup.link();
    link.exchange(&produce_request("a\"b\\c\nd", 100), &produce_response(0));
    let series = |text: &str| {
        Scrape::parse(text)
            .0
            .into_iter()
            .map(|(name, mut labels, _)| {
                (labels.remove("le").map(|bound| bound.parse::<f64>().unwrap().to_bits()), name, labels)
            })
            .collect::<std::collections::BTreeSet<_>>()
    };
    let usual = series(&setup.proxy.get("/metrics").1);
    for (accept, content_type, counter) in [
        ("*/*", "application/openmetrics-text", "requests"),
        (
            "application/openmetrics-text;version=1.0.0;q=0.5,text/plain;version=0.0.4;q=0.4",
            "application/openmetrics-text",
            "requests",
        ),
        (
            "application/vnd.google.protobuf;q=0.7, text/plain;version=0.0.4;q=0.3",
            "text/plain; version=0.0.4",
            "requests_total",
        ),
    ] {
        let (_, head, body) = http_get(&setup.proxy.admin, "/metrics", &format!("Accept: {accept}"));
        assert!(head.contains(&format!("content-type: {content_type}")), "{head}");
        assert!(body.contains(&format!("# TYPE leaderlens_{counter} counter\n")));
        assert_eq!(series(&body).symmetric_difference(&usual).next(), None);
    }
}
