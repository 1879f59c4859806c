//! The event log's writer. It has a thread of its own, so a slow or full disk only loses events.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use anyhow::{Result, bail};
use parking_lot::Mutex;

use crate::disk;
use crate::event::{Event, Line, Origin};
use crate::pipeline::{Loss, Sink};
use crate::track::Time;

/// Room for every event of 10,000 partitions moving at once.
const MAX_QUEUED_BYTES: usize = 32 << 20;
/// Lines are handed over in batches of about this size.
const BATCH_BYTES: usize = 16 << 10;
const CLOSE_PATIENCE: Duration = Duration::from_secs(3);

#[derive(Debug, Clone)]
pub struct EventLogSettings {
    pub path: PathBuf,
    pub max_file_bytes: u64,
    /// Older files, named `PATH.1` (the newest) to `PATH.N`.
    pub keep: u32,
}

/// Whole lines, and how many.
type Batch = (Vec<u8>, u64);

#[derive(Default)]
struct Shared {
    queued_bytes: AtomicUsize,
    lost: Mutex<Option<Loss>>,
}

impl Shared {
    fn lose(&self, count: u64, reason: String) {
        let mut lost = self.lost.lock();
        *lost = Some(Loss { count: count + lost.as_ref().map_or(0, |earlier| earlier.count), reason });
    }
}

pub struct EventLog {
    path: PathBuf,
    batches: Sender<Batch>,
    shared: Arc<Shared>,
    /// Disconnects when the writer has finished.
    done: Receiver<()>,
}

impl EventLog {
    pub fn open(settings: &EventLogSettings) -> Result<Self> {
        let path = settings.path.clone();
        // Opening a pipe waits for its reader, so that is left to the writer's thread.
        let is_pipe = fs::metadata(&path).is_ok_and(|metadata| metadata.file_type().is_fifo());
        let file = match (!is_pipe).then(|| open(&path)) {
            Some(Err(error)) if !disk::is_full(&error) => {
                bail!("cannot write the event log {}: {error}; choose another file with --events", path.display())
            }
            opened => opened.and_then(Result::ok),
        };
        let mut writer = Writer { settings: settings.clone(), file };
        let ((batches, queue), (finished, done)) = (mpsc::channel::<Batch>(), mpsc::channel());
        let shared = Arc::new(Shared::default());
        let writer_shared = Arc::clone(&shared);
        std::thread::Builder::new().name("event-log".into()).spawn(move || {
            for (bytes, count) in queue {
                if let Err(error) = writer.write_lines(&bytes) {
                    writer_shared.lose(
                        count,
                        format!(
                            "cannot write the event log {}: {error}; events are dropped until it works again",
                            writer.settings.path.display()
                        ),
                    );
                }
                writer_shared.queued_bytes.fetch_sub(bytes.len(), Relaxed);
            }
            drop(finished);
        })?;
        Ok(Self { path, batches, shared, done })
    }

    fn queue(&self, batch: Batch) {
        let (size, count) = (batch.0.len(), batch.1);
        if self.shared.queued_bytes.fetch_add(size, Relaxed) > MAX_QUEUED_BYTES || self.batches.send(batch).is_err() {
            self.shared.queued_bytes.fetch_sub(size, Relaxed);
            self.shared.lose(
                count,
                format!(
                    "the event log {} is written too slowly; events are dropped until it catches up",
                    self.path.display()
                ),
            );
        }
    }

    pub fn close(self) {
        drop(self.batches);
        if self.done.recv_timeout(CLOSE_PATIENCE) == Err(mpsc::RecvTimeoutError::Timeout) {
            tracing::warn!("gave up waiting for the event log {}; its last events are lost", self.path.display());
        }
    }
}

impl Sink for EventLog {
    fn write(&mut self, origin: &Origin, events: &[Event], _: Time) -> Option<Loss> {
        let (mut bytes, mut count) = (Vec::new(), 0);
        for (index, event) in events.iter().enumerate() {
            // Events hold only strings and numbers, and a `Vec` takes any write.
            let _ = serde_json::to_writer(&mut bytes, &Line::new(origin, event));
            bytes.push(b'\n');
            count += 1;
            if bytes.len() >= BATCH_BYTES || index + 1 == events.len() {
                self.queue((std::mem::take(&mut bytes), std::mem::take(&mut count)));
            }
        }
        self.shared.lost.lock().take()
    }
}

struct Writer {
    settings: EventLogSettings,
    file: Option<File>,
}

impl Writer {
    /// A small file could not take a whole batch.
    fn write_lines(&mut self, bytes: &[u8]) -> io::Result<()> {
        if bytes.len() as u64 <= self.settings.max_file_bytes {
            return self.write(bytes);
        }
        bytes.split_inclusive(|byte| *byte == b'\n').try_for_each(|line| self.write(line))
    }

    /// A failure leaves no file open, so the next write reopens it and mends a line cut short.
    fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        let path = &self.settings.path;
        let mut file = match self.file.take() {
            Some(file) if is_still_at(&file, path) => file,
            _ => open(path)?,
        };
        let size = file.metadata()?.len();
        let is_plain_file = || fs::symlink_metadata(path).is_ok_and(|metadata| metadata.is_file());
        if size > 0 && size + bytes.len() as u64 > self.settings.max_file_bytes && is_plain_file() {
            self.rotate()?;
            file = open(path)?;
        }
        file.write_all(bytes)?;
        self.file = Some(file);
        Ok(())
    }

    fn rotate(&self) -> io::Result<()> {
        let path = &self.settings.path;
        let numbered = |age: u32| PathBuf::from([path.as_os_str(), format!(".{age}").as_ref()].join("".as_ref()));
        for age in (1..self.settings.keep).rev().filter(|age| numbered(*age).exists()) {
            fs::rename(numbered(age), numbered(age + 1))?;
        }
        if self.settings.keep == 0 { fs::remove_file(path) } else { fs::rename(path, numbered(1)) }
    }
}

/// False once the file has been deleted, or moved away by a log rotator.
fn is_still_at(file: &File, path: &Path) -> bool {
    matches!((file.metadata(), fs::metadata(path)), (Ok(open), Ok(named)) if (open.dev(), open.ino()) == (named.dev(), named.ino()))
}

/// Ends a last line that a kill cut short, so that it does not spoil the next event.
fn open(path: &Path) -> io::Result<File> {
    let mut file = OpenOptions::new().create(true).append(true).open(path)?;
    let (metadata, mut last) = (file.metadata()?, *b"\n");
    if metadata.is_file() && metadata.len() > 0 {
        // A file that may be written but not read is left as it is.
        let _ = File::open(path).and_then(|reader| reader.read_exact_at(&mut last, metadata.len() - 1));
    }
    if last != *b"\n" {
        file.write_all(b"\n")?;
    }
    Ok(file)
}
