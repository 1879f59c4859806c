//! Posts batches to the collector, on a thread that nothing waits for.

use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::time::Duration;

use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceResponse;
use prost::Message;
use ureq::Agent;

use super::{Settings, SpanCounts, SpanOutcome};
use crate::security;
use crate::system::logging::warn_limited;

/// The waits before the second and third tries, which see a collector through a restart.
const RETRY_AFTER: [Duration; 2] = [Duration::from_secs(2), Duration::from_secs(10)];
/// The statuses after which OTLP allows another try.
const PASSING_STATUSES: [u16; 4] = [429, 502, 503, 504];
const MAX_ANSWER_BYTES: u64 = 64 << 10;
const GRPC_PORT: u16 = 4317;

pub struct Batch {
    pub body: Vec<u8>,
    pub spans: usize,
}

enum Failure {
    Passing(String),
    Lasting(String),
}

pub fn send_all(settings: &Settings, batches: Receiver<Batch>, counts: &Arc<SpanCounts>) {
    let config = Agent::config_builder().tls_config(security::https(&settings.roots)).max_redirects(0);
    let config = config.http_status_as_error(false).input_buffer_size(16 << 10).output_buffer_size(16 << 10);
    // A web proxy would read the key in a plain request's headers.
    let config = config.proxy(ureq::Proxy::try_from_env().filter(|_| settings.url.scheme_str() == Some("https")));
    let agent = config.max_response_header_size(16 << 10).timeout_global(Some(settings.timeout)).build().new_agent();
    for batch in batches {
        let mut waits = RETRY_AFTER.into_iter();
        let (outcome, lost, cause) = loop {
            match (post(&agent, settings, &batch.body), waits.next()) {
                (Ok(rejected), _) => {
                    break (SpanOutcome::Rejected, rejected.min(batch.spans), "it took only some".into());
                }
                (Err(Failure::Lasting(cause)), _) => break (SpanOutcome::Rejected, batch.spans, cause),
                (Err(Failure::Passing(cause)), None) => break (SpanOutcome::Failed, batch.spans, cause),
                (Err(Failure::Passing(_)), Some(wait)) => std::thread::sleep(wait),
            }
        };
        if lost > 0 {
            let hint = if settings.url.port_u16() == Some(GRPC_PORT) { ", and give its HTTP port, 4318" } else { "" };
            warn_limited(
                "otlp",
                format!("the collector at {settings:?} did not take spans: {cause}; check --otlp and its log{hint}"),
            );
        }
        counts.add(outcome, lost);
        counts.add(SpanOutcome::Sent, batch.spans - lost);
        counts.queued_bytes.subtract(batch.body.len());
    }
}

/// Returns how many of the spans it rejected.
fn post(agent: &Agent, settings: &Settings, body: &[u8]) -> Result<usize, Failure> {
    let request =
        settings.headers.iter().fold(agent.post(&settings.url), |request, (name, value)| request.header(name, value));
    let sent = request.content_type("application/x-protobuf").send(body);
    let mut answer = sent.map_err(|error| Failure::Passing(error.to_string()))?;
    let status = answer.status();
    if !status.is_success() {
        let failure = if PASSING_STATUSES.contains(&status.as_u16()) { Failure::Passing } else { Failure::Lasting };
        return Err(failure(format!("it answered HTTP {status}")));
    }
    let body = answer.body_mut().with_config().limit(MAX_ANSWER_BYTES).read_to_vec().ok();
    let answer = body.and_then(|body| ExportTraceServiceResponse::decode(&body[..]).ok());
    let answer = answer.ok_or_else(|| Failure::Lasting("its answer is not OTLP".to_owned()))?;
    Ok(answer.partial_success.map_or(0, |partly| partly.rejected_spans.try_into().unwrap_or(0)))
}
