//! A producer that sends steadily and times its own messages, knowing nothing of the proxy.

use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use anyhow::Result;
use parking_lot::Mutex;
use rdkafka::producer::{BaseRecord, DeliveryResult, ProducerContext, ThreadedProducer};
use rdkafka::{ClientConfig, ClientContext};

use super::script::{PARTITIONS, TOPIC};

const SEND_EVERY: Duration = Duration::from_millis(10);

struct Stopwatch(Arc<Mutex<Duration>>);

impl ClientContext for Stopwatch {}

impl ProducerContext for Stopwatch {
    type DeliveryOpaque = Box<Instant>;

    fn delivery(&self, _: &DeliveryResult<'_>, sent: Box<Instant>) {
        let mut longest = self.0.lock();
        *longest = sent.elapsed().max(*longest);
    }
}

/// Stops when dropped.
pub struct App {
    longest_wait: Arc<Mutex<Duration>>,
    _running: Sender<()>,
}

impl App {
    pub fn start(bootstrap: &str, client_id: &str, backoff_ms: u32) -> Result<Self> {
        let longest_wait = Arc::default();
        let producer: ThreadedProducer<Stopwatch> = ClientConfig::new()
            .set("bootstrap.servers", bootstrap)
            .set("client.id", client_id)
            // The mock does not replicate, so acks=all would seem to prove a dead follower alive.
            .set("acks", "1")
            .set("retry.backoff.ms", backoff_ms.to_string())
            .set("retry.backoff.max.ms", backoff_ms.max(1000).to_string())
            .create_with_context(Stopwatch(Arc::clone(&longest_wait)))?;
        let (running, stopped) = mpsc::channel();
        std::thread::spawn(move || {
            while stopped.recv_timeout(SEND_EVERY) == Err(RecvTimeoutError::Timeout) {
                for partition in 0..PARTITIONS {
                    // Only a full queue can refuse it, and the queue holds minutes of this traffic.
                    let _ = producer.send(
                        BaseRecord::<(), _, _>::with_opaque_to(TOPIC, Box::new(Instant::now()))
                            .partition(partition)
                            .payload("an order"),
                    );
                }
            }
        });
        Ok(Self { longest_wait, _running: running })
    }

    /// The longest wait for an acknowledgement since the last call.
    pub fn take_longest_wait(&self) -> Duration {
        std::mem::take(&mut self.longest_wait.lock())
    }
}
