//! `--otlp`, from a real crash to a real collector that speaks TLS.

use std::net::TcpStream;
use std::process::Command;

use serde_json::{Value, json};

use crate::harness::cluster::{Cluster, Listener};
use crate::harness::driver::Pace;
use crate::harness::tools;
use crate::support::process::Process;
use crate::support::proxy::{BINARY, Proxy};
use crate::support::{free_ports, wait_for, wait_until};
use crate::{java, turn};

fn attribute<'a>(owner: &'a Value, key: &str) -> &'a str {
    let found = owner["attributes"].as_array().unwrap().iter().find(|it| it["key"] == key).expect(key);
    found["value"].as_object().unwrap().values().next().unwrap().as_str().unwrap()
}

fn millis(span: &Value) -> f64 {
    let nanos = |field: &str| span[field].as_str().unwrap().parse::<i64>().unwrap();
    (nanos("endTimeUnixNano") - nanos("startTimeUnixNano")) as f64 / 1e6
}

#[test]
fn a_collector_gets_the_pause_that_the_page_shows_with_its_charges_and_its_fault() {
    let (_turn, mut collector) = (turn(), tools::collector());
    let (mut cluster, port) = (Cluster::start(), free_ports(9));
    let [identity, config, stored] =
        ["broker.pem", "collector.yaml", "spans.json"].map(|name| cluster.folder().join(name));
    let http = json!({"endpoint": format!("127.0.0.1:{port}"), "tls": {"cert_file": identity, "key_file": identity}});
    let settings = json!({
        "receivers": {"otlp": {"protocols": {"http": http}}},
        "exporters": {"file": {"path": stored}},
        "service": {"pipelines": {"traces": {"receivers": ["otlp"], "exporters": ["file"]}}, "telemetry": {"metrics": {"level": "none"}}},
    });
    std::fs::write(&config, settings.to_string()).unwrap();
    let _collector = Process::spawn(collector.arg("--config").arg(&config), &config);
    wait_until("the collector", || TcpStream::connect(("127.0.0.1", port)).is_ok());

    cluster.operator.create("orders", &[&[1, 2, 3]]);
    let (mut command, brokers) = (Command::new(BINARY), cluster.bootstrap(Listener::Direct));
    command.env("OTEL_EXPORTER_OTLP_CERTIFICATE", &cluster.authority.file);
    command.envs([("OTEL_SERVICE_NAME", "shop"), ("OTEL_RESOURCE_ATTRIBUTES", "team=pay%2Cbill")]);
    let mut proxy = Proxy::start_with(
        command,
        &format!("--bootstrap {brokers} --listen {} --otlp https://localhost:{port}", port + 1),
    );
    let producer =
        java(&cluster, "payments", &format!("127.0.0.1:{}", port + 1), "orders").produce(Pace::steady(1, 20));
    producer.wait_for_progress(1);
    cluster.kill_node(1);
    wait_until("a pause to be sent", || proxy.metric("spans_total", &[("outcome", "sent")]) > 0.0);
    let (shown, fault) = wait_for("the crash's pause to be counted", || {
        let pauses = proxy.api("pauses");
        let is_counted = pauses["total"].as_f64() == Some(proxy.metric("pauses_total", &[]));
        let longest = pauses["items"][0].clone();
        (is_counted && longest["duration_ms"].as_f64()? > 1000.0).then(|| (longest, proxy.api("faults")))
    });
    proxy.stop();

    let id = shown["pause_id"].to_string();
    let (resource, spans) = wait_for("the collector to write the fault", || {
        let text = std::fs::read_to_string(&stored).ok()?;
        let requests: Vec<Value> = text.lines().map(|line| serde_json::from_str(line).ok()).collect::<Option<_>>()?;
        let spans = requests.iter().flat_map(|it| it["resourceSpans"][0]["scopeSpans"][0]["spans"].as_array().unwrap());
        let spans = Vec::from_iter(spans.cloned());
        text.contains("leaderlens.fault.kind").then(|| (requests[0]["resourceSpans"][0]["resource"].clone(), spans))
    });
    assert_eq!(["service.name", "team"].map(|key| attribute(&resource, key)), ["shop", "pay,bill"]);
    let mut pauses = spans.iter().filter(|span| span["name"] == "pause produce");
    let pause = pauses.find(|span| attribute(span, "leaderlens.pause.id") == id).unwrap();
    assert_eq!(Some(millis(pause)), shown["duration_ms"].as_f64());
    let names = ["system", "client.id", "destination.name"];
    assert_eq!(names.map(|name| attribute(pause, &format!("messaging.{name}"))), ["kafka", "payments", "orders"]);

    let children = Vec::from_iter(spans.iter().filter(|span| span["parentSpanId"] == pause["spanId"]));
    let sent = children.iter().map(|span| json!([attribute(span, "leaderlens.charge.reason"), millis(span)]));
    let charged = shown["charges"].as_array().unwrap().iter().map(|charge| json!([charge["reason"], charge["ms"]]));
    assert_eq!(Vec::from_iter(sent), Vec::from_iter(charged));
    let longest = children.iter().max_by(|a, b| millis(a).total_cmp(&millis(b))).unwrap();
    let linked = spans.iter().find(|span| span["spanId"] == longest["links"][0]["spanId"]).unwrap();
    assert_eq!(attribute(linked, "leaderlens.broker.id"), "1", "{linked:#}\n{fault:#}");
}
