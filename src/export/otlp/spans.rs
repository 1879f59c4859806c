//! Pauses, their charges and faults as spans, under OpenTelemetry's names for messaging where it has one.

use std::collections::BTreeMap;

use aws_lc_rs::digest::{SHA256, digest};
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::common::v1::any_value::Value;
use opentelemetry_proto::tonic::common::v1::{AnyValue, InstrumentationScope, KeyValue};
use opentelemetry_proto::tonic::resource::v1::Resource;
use opentelemetry_proto::tonic::trace::v1::span::{Link, SpanKind};
use opentelemetry_proto::tonic::trace::v1::status::StatusCode;
use opentelemetry_proto::tonic::trace::v1::{ResourceSpans, ScopeSpans, Span, Status};

use crate::diagnose::FinishedPause;
use crate::diagnose::view::FaultView;
use crate::event::{Charge, Origin, Outcome, Role, Timestamp};
use crate::wire::BrokerId;

const SAMPLED: u32 = 1;

pub fn request(origin: &Origin, given: &BTreeMap<String, String>, spans: Vec<Span>) -> ExportTraceServiceRequest {
    let mut resource = BTreeMap::from([("service.name", "leaderlens"), ("service.instance.id", &*origin.instance)]);
    resource.extend(given.iter().map(|(key, value)| (key.as_str(), value.as_str())));
    let attributes = attributes(resource.into_iter().map(|(key, value)| (key, text(value))));
    let (name, version) = ("leaderlens".to_owned(), env!("CARGO_PKG_VERSION").to_owned());
    let scope = Some(InstrumentationScope { name, version, ..InstrumentationScope::default() });
    let spans = ResourceSpans {
        resource: Some(Resource { attributes, ..Resource::default() }),
        scope_spans: vec![ScopeSpans { scope, spans, ..ScopeSpans::default() }],
        ..ResourceSpans::default()
    };
    ExportTraceServiceRequest { resource_spans: vec![spans] }
}

/// The pause first, and then its charges in time order.
pub fn of_pause(origin: &Origin, pause: &FinishedPause) -> Vec<Span> {
    let (view, client) = (&pause.view, &pause.view.key.name);
    let (trace_id, span_id) = ids(origin, &format!("pause {}", view.pause_id));
    let (start, has_recovered) = (nanos(view.start), matches!(view.outcome, Outcome::Recovered | Outcome::Open));
    let shared = attributes([
        ("messaging.system", text("kafka")),
        ("messaging.client.id", text(&client.client_id)),
        ("messaging.operation.type", text(if view.role == Role::Produce { "send" } else { "receive" })),
        ("messaging.operation.name", text(view.role.label())),
        ("messaging.destination.name", pause.topic.as_deref().and_then(text)),
        ("messaging.destination.partition.id", pause.partition.and_then(|index| text(&index.to_string()))),
        ("messaging.consumer.group.name", pause.group.as_deref().and_then(text)),
    ]);
    let error = pause.error.as_deref().unwrap_or(view.outcome.label());
    let own = attributes([
        ("client.address", text(&client.client_host)),
        ("error.type", text(error).filter(|_| !has_recovered)),
        ("leaderlens.app", text(&view.app)),
        ("leaderlens.pause.id", number(view.pause_id)),
        ("leaderlens.pause.kind", text(view.kind.label())),
        ("leaderlens.pause.outcome", text(view.outcome.label())),
        ("leaderlens.pause.bound", text(view.bound.label())),
        ("leaderlens.pause.error", pause.error.as_deref().and_then(text)),
        ("leaderlens.pause.stalls", number(view.stalls)),
        ("leaderlens.pause.records_delayed", number(view.records_delayed)),
        ("leaderlens.pause.records_unacknowledged", number(view.records_unacknowledged)),
        ("leaderlens.pause.story", text(&view.story)),
        ("leaderlens.pause.advice", view.advice.as_deref().and_then(text)),
    ]);
    let mut spans = vec![Span {
        attributes: [shared.clone(), own].concat(),
        status: (!has_recovered).then(|| failed(&view.story)),
        ..span(
            format!("pause {}", view.role.label()),
            (trace_id.clone(), span_id.clone()),
            start,
            after(start, view.duration_ms),
        )
    }];
    let mut from = start;
    for (index, Charge { ms, party, reason, broker, fault_id }) in view.charges.iter().enumerate() {
        let own = attributes([
            ("leaderlens.charge.party", text(party.label())),
            ("leaderlens.charge.reason", text(reason.label())),
            ("leaderlens.broker.id", broker.and_then(broker_id)),
            ("leaderlens.fault.id", fault_id.and_then(number)),
        ]);
        let link = fault_id.map(|id| fault_ids(origin, id)).map(|(trace_id, span_id)| Link {
            trace_id,
            span_id,
            ..Link::default()
        });
        let (own_id, until) = (ids(origin, &format!("charge {} {index}", view.pause_id)).1, after(from, *ms));
        spans.push(Span {
            parent_span_id: span_id.clone(),
            attributes: [shared.clone(), own].concat(),
            links: link.into_iter().collect(),
            ..span(format!("charge {}", reason.label()), (trace_id.clone(), own_id), from, until)
        });
        from = until;
    }
    spans
}

pub fn of_fault(origin: &Origin, fault: &FaultView, now: Timestamp) -> Span {
    let attributes = attributes([
        ("messaging.system", text("kafka")),
        ("leaderlens.fault.id", number(fault.fault_id)),
        ("leaderlens.fault.kind", text(fault.kind.label())),
        ("leaderlens.broker.id", fault.broker.and_then(broker_id)),
        ("leaderlens.fault.ongoing", Some(Value::BoolValue(fault.end.is_none()))),
        ("leaderlens.fault.cause", text(&fault.cause)),
        ("leaderlens.fault.evidence", text(&fault.evidence)),
        ("leaderlens.fault.next_step", text(&fault.next_step)),
        ("leaderlens.fault.cost_ms", Some(Value::DoubleValue(fault.cost_ms))),
    ]);
    let (start, end) = (nanos(fault.start), nanos(fault.end.unwrap_or(now)));
    Span { attributes, ..span(format!("fault {}", fault.kind.label()), fault_ids(origin, fault.fault_id), start, end) }
}

/// None is a call of the app's, so a collector must not count them among its sends and receives.
fn span(name: String, (trace_id, span_id): (Vec<u8>, Vec<u8>), start: u64, end: u64) -> Span {
    let (kind, flags) = (SpanKind::Internal.into(), SAMPLED);
    Span {
        trace_id,
        span_id,
        name,
        kind,
        flags,
        start_time_unix_nano: start,
        end_time_unix_nano: end,
        ..Span::default()
    }
}

fn failed(message: &str) -> Status {
    Status { code: StatusCode::Error.into(), message: message.to_owned() }
}

/// They are derived, so that a charge can link to a fault whose span comes a minute later.
fn ids(origin: &Origin, subject: &str) -> (Vec<u8>, Vec<u8>) {
    let hash = digest(&SHA256, format!("{} {subject} {}", origin.run_id, origin.instance).as_bytes());
    (hash.as_ref()[..16].to_vec(), hash.as_ref()[16..24].to_vec())
}

fn fault_ids(origin: &Origin, id: u64) -> (Vec<u8>, Vec<u8>) {
    ids(origin, &format!("fault {id}"))
}

fn nanos(time: Timestamp) -> u64 {
    time.nanos().try_into().unwrap_or(0)
}

fn after(nanos: u64, millis: f64) -> u64 {
    nanos.saturating_add((millis * 1e6).round() as u64)
}

fn attributes<'a>(pairs: impl IntoIterator<Item = (&'a str, Option<Value>)>) -> Vec<KeyValue> {
    let known = pairs.into_iter().filter(|(_, value)| value.is_some());
    known
        .map(|(key, value)| KeyValue { key: key.to_owned(), value: Some(AnyValue { value }), ..KeyValue::default() })
        .collect()
}

fn text(value: &str) -> Option<Value> {
    Some(Value::StringValue(value.to_owned()))
}

fn number(value: u64) -> Option<Value> {
    value.try_into().ok().map(Value::IntValue)
}

fn broker_id(broker: BrokerId) -> Option<Value> {
    Some(Value::IntValue(broker.0.into()))
}
