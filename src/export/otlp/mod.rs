//! Traces for an OpenTelemetry collector, as OTLP over HTTP. One that is dead or slow costs only spans.

mod sender;
mod settings;
mod spans;

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use anyhow::Result;
use prometheus_client::encoding::DescriptorEncoder;
use prometheus_client::metrics::MetricType;
use prost::Message;
pub use settings::Settings;

use self::sender::Batch;
use super::series::metric;
use crate::event::labels;
use crate::memory::Pressure;
use crate::pipeline::Pipeline;
use crate::stats::Counter;
use crate::system::logging::warn_limited;
use crate::track::Time;

const TAKE_EVERY: Duration = Duration::from_secs(1);
/// As OpenTelemetry's own libraries send.
const BATCH_SPANS: usize = 512;
/// Room for about 20,000 spans.
const MAX_QUEUED_BYTES: usize = 8 << 20;
/// An app behind the proxy waits for as long as a restart takes, so a collector may add little to that.
const WAIT_AT_EXIT: Duration = Duration::from_millis(250);

labels!(SpanOutcome {
    Sent = "sent",
    Rejected = "rejected",
    /// The collector gave no answer, or asked to be tried again, three times.
    Failed = "failed",
    /// There was no room for it to wait.
    Dropped = "dropped",
});

#[derive(Debug, Default)]
pub struct SpanCounts {
    /// Indexed by outcome.
    spans: [Counter; SpanOutcome::ALL.len()],
    queued_bytes: Counter,
}

impl SpanCounts {
    fn add(&self, outcome: SpanOutcome, spans: usize) {
        self.spans[outcome as usize].add(spans);
    }

    pub(super) fn encode(&self, out: &mut DescriptorEncoder<'_>) -> fmt::Result {
        metric(out, MetricType::Counter, "spans", "Spans for --otlp, by what became of them.", |series| {
            let mut counts = SpanOutcome::ALL.iter().zip(&self.spans);
            counts.try_for_each(|(outcome, count)| series.count(&[("outcome", outcome.label())], count.get()))
        })
    }
}

pub struct Traces {
    resource: BTreeMap<String, String>,
    queue: Sender<Batch>,
    /// It closes when the sender has ended.
    sending: Receiver<()>,
    counts: Arc<SpanCounts>,
    due: Time,
}

impl Traces {
    pub fn start(settings: Settings) -> Result<Self> {
        let ((queue, batches), (while_sending, sending)) = (mpsc::channel(), mpsc::channel());
        let traces =
            Self { resource: settings.resource.clone(), queue, sending, counts: Arc::default(), due: Time::ZERO };
        let counts = traces.counts();
        std::thread::Builder::new().name("otlp".into()).spawn(move || {
            sender::send_all(&settings, batches, &counts);
            drop(while_sending);
        })?;
        Ok(traces)
    }

    pub(super) fn counts(&self) -> Arc<SpanCounts> {
        Arc::clone(&self.counts)
    }

    pub(super) fn tick(&mut self, pipeline: &Pipeline, now: Time) {
        if now >= self.due && pipeline.diagnosis.lock().is_live() {
            self.due = now + TAKE_EVERY;
            self.queue_finished(pipeline);
        }
    }

    /// Call it once the diagnosis has concluded.
    pub(super) fn close(self, pipeline: &Pipeline) {
        self.queue_finished(pipeline);
        drop(self.queue);
        if self.sending.recv_timeout(WAIT_AT_EXIT) == Err(mpsc::RecvTimeoutError::Timeout) {
            tracing::warn!("the collector has not taken the last spans, and is not waited for");
        }
    }

    fn queue_finished(&self, Pipeline { origin, diagnosis, tracker }: &Pipeline) {
        let finished = diagnosis.lock().take_finished();
        self.counts.add(SpanOutcome::Dropped, finished.overflow);
        let faults = finished.faults.iter().map(|fault| spans::of_fault(origin, fault, finished.now));
        let mut all = faults.chain(finished.pauses.iter().flat_map(|pause| spans::of_pause(origin, pause))).peekable();
        while all.peek().is_some() {
            let some = Vec::from_iter(all.by_ref().take(BATCH_SPANS));
            let (spans, body) = (some.len(), spans::request(origin, &self.resource, some).encode_to_vec());
            let has_room = self.counts.queued_bytes.get() as usize + body.len() <= MAX_QUEUED_BYTES
                && tracker.memory().taking(body.len()) < Pressure::OnDetail;
            if has_room {
                self.counts.queued_bytes.add(body.len());
            }
            if !has_room || self.queue.send(Batch { body, spans }).is_err() {
                self.counts.add(SpanOutcome::Dropped, spans);
                warn_limited("spans", "spans are dropped, as there is no room for them to wait for the collector");
            }
        }
    }
}
