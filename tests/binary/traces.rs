//! A collector that is dead, stuck or unwilling costs only spans. The real-Kafka suite has one that works.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;

use opentelemetry_proto::tonic::collector::trace::v1::{
    ExportTracePartialSuccess, ExportTraceServiceRequest, ExportTraceServiceResponse,
};
use prost::Message;

use crate::support::peer::Broker;
use crate::support::proxy::{BINARY, Proxy};
use crate::support::{free_ports, wait_for};
use crate::{Forwarded, produce_request, produce_response, refuse};

fn paused_once(collector: &str) -> Forwarded {
    let (port, mut command) = (free_ports(2), Command::new(BINARY));
    let broker = Broker::start_at(("127.0.0.1", port + 1));
    command.env("OTEL_EXPORTER_OTLP_HEADERS", "X-Key=hunter%202");
    let proxy = Proxy::start_with(command, &format!("--forward {port}={} --otlp http://{collector}", broker.address));
    let setup = Forwarded { proxy, broker, port };
    let mut link = setup.link();
    refuse(&mut link, "payments");
    link.exchange(&produce_request("payments", 100), &produce_response(0));
    setup
}

fn collector() -> (TcpListener, String) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let address = listener.local_addr().unwrap().to_string();
    (listener, address)
}

/// Returns the connection, and how many spans came on it.
fn receive(collector: &TcpListener) -> (TcpStream, usize) {
    let (stream, _) = wait_for("spans", || collector.accept().ok());
    let mut reader = BufReader::new(stream);
    let head: Vec<String> = (&mut reader).lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
    assert!(head[0] == "POST /v1/traces HTTP/1.1" && head.contains(&"x-key: hunter 2".to_owned()), "{head:?}");
    let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")).unwrap();
    let mut body = vec![0; length.parse().unwrap()];
    reader.read_exact(&mut body).unwrap();
    let request = ExportTraceServiceRequest::decode(&body[..]).unwrap();
    (reader.into_inner(), request.resource_spans[0].scope_spans[0].spans.len())
}

fn answer(mut stream: TcpStream, status: u16, body: &[u8]) {
    let head = format!("HTTP/1.1 {status} -\r\nconnection: close\r\ncontent-length: {}\r\n\r\n", body.len());
    stream.write_all(&[head.as_bytes(), body].concat()).unwrap();
}

#[test]
fn spans_for_a_dead_collector_are_counted_as_failed() {
    let setup = paused_once(&format!("127.0.0.1:{}", free_ports(1)));
    setup.proxy.wait_for_log("did not take spans");
    let charges = setup.proxy.api("pauses")["items"][0]["charges"].as_array().unwrap().len();
    setup.proxy.wait_for_metric("spans_total", &[("outcome", "failed")], 1.0 + charges as f64);
    assert_eq!(setup.proxy.metric("spans_total", &[("outcome", "sent")]), 0.0);
    assert!(!setup.proxy.log().contains("hunter"));
}

#[test]
fn a_stuck_collector_holds_up_neither_traffic_nor_metrics_nor_the_exit() {
    let (collector, address) = collector();
    let mut setup = paused_once(&address);
    let _never_answered = receive(&collector);
    refuse(&mut setup.link(), "payments");
    setup.proxy.wait_for_metric("client_errors_total", &[], 2.0);
    setup.proxy.stop();
    assert!(setup.proxy.log().contains("is not waited for"), "{}", setup.proxy.log());
}

#[test]
fn a_busy_collector_is_tried_again_and_what_it_rejects_is_counted() {
    let (collector, address) = collector();
    let setup = paused_once(&address);
    let (first, spans) = receive(&collector);
    answer(first, 503, b"");
    let (second, again) = receive(&collector);
    let partial_success = Some(ExportTracePartialSuccess { rejected_spans: 1, error_message: String::new() });
    answer(second, 200, &ExportTraceServiceResponse { partial_success }.encode_to_vec());
    assert_eq!(again, spans);
    setup.proxy.wait_for_metric("spans_total", &[("outcome", "sent")], spans as f64 - 1.0);
    assert_eq!(setup.proxy.metric("spans_total", &[]), spans as f64);
}
