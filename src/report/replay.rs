//! Feeds many logs to one diagnosis, merged by time, in memory that does not grow with them.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashSet};
use std::io::{IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, SyncSender, channel, sync_channel};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};

use super::log_reader::LogReader;
use crate::diagnose::Diagnosis;
use crate::event::{Event, Origin};

const EVENTS_PER_BATCH: usize = 512;
const BATCHES_AHEAD: usize = 8;
const PROGRESS_EVERY: Duration = Duration::from_millis(250);

type Batch = Vec<(Origin, Event)>;

pub struct Replayed {
    /// One for each thing that was left out.
    pub warnings: Vec<String>,
    /// Whether whole lines were unreadable. A line that a kill cut short does not count.
    pub skipped_lines: bool,
}

pub fn replay(files: &[PathBuf], diagnosis: &mut Diagnosis) -> Result<Replayed> {
    // Overlapping patterns name a file twice, which would double its figures.
    let mut seen = HashSet::new();
    let mut files: Vec<&PathBuf> =
        files.iter().filter(|file| seen.insert(file.canonicalize().unwrap_or_else(|_| file.to_path_buf()))).collect();
    files.sort_by_key(|file| Reverse(rotation(file).1));
    let older: Vec<Vec<usize>> = files.iter().map(|file| older_parts(file, &files)).collect();
    let bytes_read = Arc::new(AtomicU64::new(0));
    let readers = files.iter().map(|file| LogReader::open(file, &bytes_read)).collect::<Result<Vec<_>>>()?;
    let mut progress = Progress {
        total: files.iter().filter_map(|file| file.metadata().ok()).map(|file| file.len()).sum(),
        next: Instant::now() + PROGRESS_EVERY,
        shown: false,
    };

    // Parsing costs about as much as diagnosing, so it gets a thread of its own.
    let (batches, parsed) = sync_channel(BATCHES_AHEAD);
    let (used, to_reuse) = channel();
    let parser = std::thread::spawn(move || merge(readers, &older, &batches, &to_reuse));
    for batch in parsed {
        batch.iter().for_each(|(origin, event)| diagnosis.feed(origin, event));
        // Freed by the thread that allocated it; otherwise the two fight over the allocator's lock.
        let _parser_has_finished = used.send(batch);
        progress.show(bytes_read.load(Relaxed));
    }
    diagnosis.conclude();
    parser.join().map_err(|_| anyhow!("reading the logs failed, which is a bug in leaderlens"))?
}

/// The log that a file was rotated out of, and how many rotations ago: 2 for `LOG.2` or `LOG.2.gz`.
fn rotation(file: &Path) -> (PathBuf, u32) {
    let file =
        if file.extension().is_some_and(|extension| extension == "gz") { file.with_extension("") } else { file.into() };
    match file.extension().and_then(|extension| extension.to_str()?.parse().ok()) {
        Some(age) => (file.with_extension(""), age),
        None => (file, 0),
    }
}

/// Which of `files` were rotated out of the same log before `file`.
fn older_parts(file: &Path, files: &[&PathBuf]) -> Vec<usize> {
    let (log, age) = rotation(file);
    let is_older = |other: (PathBuf, u32)| other.1 > age && other.0 == log;
    (0..files.len()).filter(|index| is_older(rotation(files[*index]))).collect()
}

/// Each run keeps its own order, which is the order in which the live diagnosis saw it. That holds
/// across its rotated files too, even if its clock was set back.
fn merge(
    mut readers: Vec<LogReader>,
    older: &[Vec<usize>],
    batches: &SyncSender<Batch>,
    to_reuse: &Receiver<Batch>,
) -> Result<Replayed> {
    let mut heads = readers.iter_mut().map(LogReader::next_event).collect::<Result<Vec<_>>>()?;
    // A file beside its own gzipped copy would double its figures.
    let mut warnings = Vec::new();
    for index in 1..heads.len() {
        if let Some(original) = heads[..index].iter().position(|head| head.is_some() && *head == heads[index]) {
            warnings.push(format!(
                "{}: skipped, as it begins with the same event as {}",
                readers[index].name, readers[original].name
            ));
            heads[index] = None;
        }
    }
    let mut order: BinaryHeap<_> =
        heads.iter().enumerate().filter_map(|(index, head)| Some(Reverse((head.as_ref()?.1.time, index)))).collect();
    let (mut batch, mut waiting) = (Vec::new(), vec![Vec::new(); heads.len()]);
    while let Some(Reverse((time, index))) = order.pop() {
        let run_of = |index: usize| heads[index].as_ref().map(|(origin, _)| origin);
        if let Some(earlier) = older[index].iter().find(|earlier| run_of(**earlier) == run_of(index)) {
            waiting[*earlier].push(Reverse((time, index)));
            continue;
        }
        let next = readers[index].next_event()?;
        order.extend(next.as_ref().map(|(_, event)| Reverse((event.time, index))));
        order.extend(waiting[index].drain(..));
        batch.extend(std::mem::replace(&mut heads[index], next));
        if batch.len() == EVENTS_PER_BATCH || order.is_empty() {
            batches.send(std::mem::replace(&mut batch, to_reuse.try_recv().unwrap_or_default()))?;
            batch.clear();
        }
    }
    warnings.extend(readers.iter().flat_map(LogReader::warnings));
    Ok(Replayed { warnings, skipped_lines: readers.iter().any(|reader| reader.skipped > 0) })
}

struct Progress {
    /// Zero for a pipe.
    total: u64,
    next: Instant,
    shown: bool,
}

impl Progress {
    fn show(&mut self, read: u64) {
        if Instant::now() >= self.next && std::io::stderr().is_terminal() {
            (self.next, self.shown) = (Instant::now() + PROGRESS_EVERY, true);
            let done = (read * 100)
                .checked_div(self.total)
                .map_or_else(|| format!("{} MB", read / 1_000_000), |percent| format!("{}%", percent.min(100)));
            let _only_progress = write!(std::io::stderr(), "\rReading events: {done}");
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.shown {
            let _only_progress = write!(std::io::stderr(), "\r\x1b[K");
        }
    }
}
