use std::collections::BTreeMap;
use std::sync::mpsc;

use opentelemetry_proto::tonic::common::v1::any_value::Value;
use opentelemetry_proto::tonic::trace::v1::Span;

use super::*;
use crate::sim::{Sim, TOPIC, ZERO_MS};

fn settings(url: &str, variables: &[(&str, &str)]) -> Result<Settings> {
    Settings::new(url, |name| variables.iter().find(|(its, _)| *its == name).map(|(_, value)| (*value).to_owned()))
}

#[test]
fn the_path_is_added_once() {
    for (given, asked) in [
        ("http://c:4318", "http://c:4318/v1/traces"),
        (" http://c:4318/ ", "http://c:4318/v1/traces"),
        ("http://[::1]:4318/v1/traces/", "http://[::1]:4318/v1/traces"),
        ("http://c/otlp?tenant=a", "http://c/otlp/v1/traces?tenant=a"),
    ] {
        assert_eq!(settings(given, &[]).unwrap().url, asked);
    }
}

#[test]
fn the_variables_are_read_as_opentelemetry_says() {
    let variables = [
        ("OTEL_RESOURCE_ATTRIBUTES", " team = a%2Cb ,service.name=loses,"),
        ("OTEL_SERVICE_NAME", "wins"),
        ("OTEL_EXPORTER_OTLP_HEADERS", "loses=1"),
        ("OTEL_EXPORTER_OTLP_TRACES_HEADERS", "Authorization=Basic%20YQ=="),
        ("OTEL_EXPORTER_OTLP_TRACES_TIMEOUT", ""),
        ("OTEL_EXPORTER_OTLP_TIMEOUT", "1500"),
    ];
    let read = settings("http://c", &variables).unwrap();
    assert_eq!(format!("{:?}", read.resource), r#"{"service.name": "wins", "team": "a,b"}"#);
    assert_eq!(format!("{:?}", read.headers), r#"{"authorization": "Basic YQ=="}"#);
    assert_eq!(read.timeout, Duration::from_millis(1500));
}

#[test]
fn a_mistake_is_placed_and_no_secret_is_repeated() {
    for (url, name, value, expected) in [
        ("http://c:99999", "", "", "--otlp is no HTTP address"),
        ("c:4318", "", "", "--otlp is no HTTP address"),
        ("https://user:hunter2@c", "", "", "--otlp has a login in it"),
        (
            "http://c",
            "OTEL_EXPORTER_OTLP_HEADERS",
            "a=1,Bearer hunter2",
            "entry 2 of OTEL_EXPORTER_OTLP_HEADERS is not",
        ),
        ("http://c", "OTEL_EXPORTER_OTLP_HEADERS", "a=hunter2%0Ab", "that a header cannot carry"),
        ("http://c", "OTEL_EXPORTER_OTLP_TIMEOUT", "10s", "not a number of milliseconds"),
        ("https://c", "OTEL_EXPORTER_OTLP_CERTIFICATE", "Cargo.toml", "has no certificate"),
    ] {
        let error = format!("{:#}", settings(url, &[(name, value)]).unwrap_err());
        assert!(error.contains(expected) && !error.contains("hunter2"), "{error}");
    }
}

/// Its queue leads to the test, and to no sender.
fn traces(sim: &Sim) -> (Traces, mpsc::Receiver<Batch>) {
    let ((queue, batches), (_, sending)) = (mpsc::channel(), mpsc::channel());
    let mut traces = Traces { resource: BTreeMap::new(), queue, sending, counts: Arc::default(), due: Time::ZERO };
    traces.tick(&sim.pipeline, sim.now());
    (traces, batches)
}

fn spans_in(batches: &mpsc::Receiver<Batch>) -> Vec<Span> {
    use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
    let requests = batches.try_iter().map(|batch| ExportTraceServiceRequest::decode(&batch.body[..]).unwrap());
    requests.flat_map(|mut request| request.resource_spans.remove(0).scope_spans.remove(0).spans).collect()
}

fn outline(spans: &[Span]) -> Vec<(&str, i64, i64)> {
    let millis = |nanos: u64| nanos as i64 / 1_000_000 - ZERO_MS;
    spans.iter().map(|span| (&*span.name, millis(span.start_time_unix_nano), millis(span.end_time_unix_nano))).collect()
}

fn text<'a>(span: &'a Span, key: &str) -> Option<&'a str> {
    match span.attributes.iter().find(|it| it.key == key)?.value.as_ref()?.value.as_ref()? {
        Value::StringValue(text) => Some(text),
        other => panic!("{other:?}"),
    }
}

/// The partitions move to broker 2, and the client waits 300 ms before it tries there.
fn move_leaders(sim: &Sim, partitions: &[i32]) {
    let [mut old, mut new] = sim.producer("pay\u{1b}ments");
    let batches = Vec::from_iter(partitions.iter().map(|partition| (*partition, sim.batch())));
    old.produce_to(&batches);
    sim.at(10);
    old.answer(6);
    new.metadata(&Vec::from_iter(partitions.iter().map(|_| (2, 2))));
    sim.at(310);
    new.produce_to(&batches);
    sim.at(320);
    new.answer(0);
}

#[test]
fn a_pause_is_sent_once_with_its_charges_and_they_link_to_their_fault() {
    let sim = Sim::new();
    let (mut traces, batches) = traces(&sim);
    move_leaders(&sim, &[0]);
    let mut spans_by = |millis| {
        sim.at(millis);
        traces.tick(&sim.pipeline, sim.now());
        spans_in(&batches)
    };
    assert_eq!(spans_by(5000), []);
    let (pause, calm, fault) = (spans_by(8000), spans_by(20_000), spans_by(60_000));
    assert_eq!(
        outline(&pause),
        [
            ("pause produce", 0, 320),
            ("charge in_flight", 0, 10),
            ("charge backoff", 10, 310),
            ("charge in_flight", 310, 320)
        ]
    );
    assert_eq!((outline(&calm), outline(&fault)), (vec![], vec![("fault leader_move", 10, 10)]));
    assert_eq!(spans_by(400_000), []);

    let names = ["system", "client.id", "operation.type", "destination.name", "destination.partition.id"];
    assert_eq!(
        names.map(|name| text(&pause[0], &format!("messaging.{name}")).unwrap()),
        ["kafka", "pay\u{1b}ments", "send", TOPIC, "0"]
    );
    assert_eq!((&pause[0].status, text(&pause[0], "error.type")), (&None, None));
    for charge in &pause[1..] {
        assert_eq!((&charge.trace_id, &charge.parent_span_id), (&pause[0].trace_id, &pause[0].span_id));
        let [link] = &charge.links[..] else { panic!("{charge:?}") };
        assert_eq!((&link.trace_id, &link.span_id), (&fault[0].trace_id, &fault[0].span_id));
    }
}

#[test]
fn the_end_of_a_run_sends_what_is_left_and_a_pause_of_two_partitions_names_neither() {
    let sim = Sim::new();
    let (traces, batches) = traces(&sim);
    move_leaders(&sim, &[0, 1]);
    sim.pipeline.finish(crate::event::Run::of_this_release(Vec::new()), sim.now(), &mut []);
    traces.close(&sim.pipeline);
    let spans = spans_in(&batches);
    assert_eq!([&spans[0].name, &spans[1].name], ["fault leader_move", "pause produce"]);
    let place = ["name", "partition.id"].map(|name| text(&spans[1], &format!("messaging.destination.{name}")));
    assert_eq!(place, [Some(TOPIC), None]);
}

#[test]
fn what_finds_the_queue_full_is_dropped_and_counted() {
    let sim = Sim::new();
    let (mut traces, batches) = traces(&sim);
    traces.counts.queued_bytes.add(MAX_QUEUED_BYTES);
    move_leaders(&sim, &[0]);
    sim.at(60_000);
    traces.tick(&sim.pipeline, sim.now());
    let charges = sim.overview().pauses.items[0].charges.len() as u64;
    assert_eq!((spans_in(&batches), traces.counts.spans[SpanOutcome::Dropped as usize].get()), (vec![], 2 + charges));
}
