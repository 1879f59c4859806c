//! The event log's writer. It has a thread of its own, so a slow or full disk only loses events.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use anyhow::Result;
use parking_lot::{Condvar, Mutex};

use super::log_file::{EventLogSettings, LogFile, Written};
use crate::diagnose::Diagnosis;
use crate::event::{Body, Event, Line, Origin, Timestamp};
use crate::memory::Pressure;
use crate::pipeline::Loss;

/// Room for every event of 10,000 partitions moving at once.
const MAX_QUEUED_BYTES: usize = 32 << 20;
/// Lines are handed over in batches of about this size.
const BATCH_BYTES: usize = 16 << 10;
/// After this many bytes in a row, the writer gets that long to catch up. Where the two share a core, a storm's lines
/// would otherwise all wait in memory, however fast the disk is.
const PAUSE: (usize, Duration) = (512 << 10, Duration::from_millis(10));
/// A recap takes at most this, and at most half of a file.
const MAX_RECAP_BYTES: u64 = 8 << 20;
/// Past this, it leaves out the topics that no client uses.
const MAX_RECAP_BYTES_FOR_UNUSED: usize = 1 << 20;
const CLOSE_PATIENCE: Duration = Duration::from_secs(3);

/// Whole lines.
#[derive(Default)]
struct Batch {
    bytes: Vec<u8>,
    events: u64,
    begins_file: bool,
}

#[derive(Default)]
struct Shared {
    queued_bytes: Mutex<usize>,
    written: Condvar,
    lost: Mutex<Option<Loss>>,
    /// The writer has had to begin a file by itself, as after a log rotator or a failure.
    needs_recap: AtomicBool,
}

impl Shared {
    fn lose(&self, count: u64, reason: String) {
        let mut lost = self.lost.lock();
        *lost = Some(Loss { count: count + lost.as_ref().map_or(0, |earlier| earlier.count), reason });
    }
}

pub struct EventLog {
    pub(super) settings: EventLogSettings,
    max_queued_bytes: usize,
    queued_since_pause: usize,
    batches: Sender<Batch>,
    shared: Arc<Shared>,
    /// Disconnects when the writer has finished.
    done: Receiver<()>,
    /// The file's size once all that is queued is written. `None` if it is never rotated.
    size: Option<u64>,
    /// The next events begin a file, with these lines.
    next_recap: Option<Vec<u8>>,
}

impl EventLog {
    pub fn open(settings: &EventLogSettings) -> Result<Self> {
        let mut file = LogFile::open(settings)?;
        let ((batches, queue), (finished, done)) = (mpsc::channel::<Batch>(), mpsc::channel());
        let (shared, size) = (Arc::new(Shared::default()), file.size());
        let writer = Arc::clone(&shared);
        std::thread::Builder::new().name("event-log".into()).spawn(move || {
            for Batch { bytes, events, begins_file } in queue {
                match file.write(&bytes, begins_file) {
                    Ok(written) => _ = writer.needs_recap.fetch_or(written == Written::ToNewFile, Relaxed),
                    Err(error) => {
                        let path = file.settings.path.display();
                        writer.lose(
                            events,
                            format!(
                                "cannot write the event log {path}: {error}; events are dropped until it works again"
                            ),
                        );
                    }
                }
                *writer.queued_bytes.lock() -= bytes.len();
                writer.written.notify_one();
            }
            drop(finished);
        })?;
        Ok(Self {
            settings: settings.clone(),
            max_queued_bytes: MAX_QUEUED_BYTES,
            queued_since_pause: 0,
            batches,
            shared,
            done,
            size,
            next_recap: None,
        })
    }

    /// The lines that a file begins with, within `room`. Whoever reads a log works its findings out afresh.
    fn recap(&self, diagnosis: &Mutex<Diagnosis>, origin: &Origin, time: Timestamp, room: u64) -> Vec<u8> {
        let (mut bytes, room) = (Vec::new(), room.min(self.settings.max_file_bytes / 2).min(MAX_RECAP_BYTES));
        let recap = diagnosis.lock().recap(origin);
        for body in recap.into_iter().filter(|body| !matches!(body, Body::Finding(_))) {
            if bytes.len() > MAX_RECAP_BYTES_FOR_UNUSED && matches!(&body, Body::Partitions(listed) if listed.unused) {
                continue;
            }
            let line = line(origin, &Event { time, body: Body::Recap(Box::new(body)) });
            if (bytes.len() + line.len()) as u64 > room {
                break;
            }
            bytes.extend(line);
        }
        bytes
    }

    fn queue(&mut self, mut batch: Batch) {
        let (size, count) = (batch.bytes.len(), batch.events);
        if size == 0 {
            return;
        }
        batch.bytes.shrink_to_fit();
        let mut queued = self.shared.queued_bytes.lock();
        if *queued > self.max_queued_bytes || self.batches.send(batch).is_err() {
            let path = self.settings.path.display();
            return self.shared.lose(
                count,
                format!("the event log {path} is written too slowly; events are dropped until it catches up"),
            );
        }
        self.queued_since_pause = if *queued == 0 { size } else { self.queued_since_pause + size };
        *queued += size;
        if self.queued_since_pause >= PAUSE.0 {
            self.queued_since_pause = 0;
            self.shared.written.wait_while_for(&mut queued, |queued| *queued > 0, PAUSE.1);
        }
    }

    pub fn close(self) {
        drop(self.batches);
        if self.done.recv_timeout(CLOSE_PATIENCE) == Err(mpsc::RecvTimeoutError::Timeout) {
            tracing::warn!(
                "gave up waiting for the event log {}; its last events are lost",
                self.settings.path.display()
            );
        }
    }

    /// Returns what has been lost since the last call.
    pub fn write(
        &mut self,
        origin: &Origin,
        events: &[Event],
        diagnosis: &Mutex<Diagnosis>,
        pressure: Pressure,
    ) -> Option<Loss> {
        self.max_queued_bytes = if pressure < Pressure::Critical { MAX_QUEUED_BYTES } else { MAX_QUEUED_BYTES / 16 };
        let (mut batch, limit) = (Batch::default(), self.settings.max_file_bytes);
        // A run's last words are not worth a file of their own.
        let goes_on = || events.iter().any(|event| !matches!(event.body, Body::RunStopped(_) | Body::Finding(_)));
        if let Some(bytes) = self.next_recap.take_if(|_| goes_on()) {
            self.size = Some(bytes.len() as u64);
            batch = Batch { bytes, events: 0, begins_file: true };
        } else if let Some(first) = events.first().filter(|_| self.shared.needs_recap.swap(false, Relaxed)) {
            batch.bytes = self.recap(diagnosis, origin, first.time, limit);
            self.size = self.size.map(|_| (batch.bytes.len() as u64).max(1) + (BATCH_BYTES as u64).min(limit / 4));
        }
        for event in events {
            let line = line(origin, event);
            if self.size.is_some_and(|size| size > 0 && size + line.len() as u64 > limit) {
                let bytes = self.recap(diagnosis, origin, event.time, limit.saturating_sub(line.len() as u64));
                self.size = Some(bytes.len() as u64);
                self.queue(std::mem::replace(&mut batch, Batch { bytes, events: 0, begins_file: true }));
            } else if batch.bytes.len() >= BATCH_BYTES {
                self.queue(std::mem::take(&mut batch));
            }
            self.size = self.size.map(|size| size + line.len() as u64);
            batch.bytes.extend(line);
            batch.events += 1;
        }
        self.queue(batch);
        // The diagnosis has taken in all of these events, so only here does its recap fit the log exactly.
        if let Some(last) = events.last() {
            let is_nearly_full = self.size.is_some_and(|size| size > limit - limit / 8);
            self.next_recap = None; // So that two are never held.
            self.next_recap = is_nearly_full.then(|| self.recap(diagnosis, origin, last.time, limit));
        }
        self.shared.lost.lock().take()
    }
}

pub(super) fn line(origin: &Origin, event: &Event) -> Vec<u8> {
    // Events hold only strings and numbers, so this cannot fail.
    let mut line = serde_json::to_vec(&Line::new(origin, event)).unwrap_or_default();
    line.push(b'\n');
    line
}
