//! Feeds many logs to one diagnosis, merged by time, in memory that does not grow with them.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, HashMap};
use std::io::Seek;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{channel, sync_channel};

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::captures::Logs;
use super::input::{Stream, name_of};
use super::log_reader::LogReader;
use super::log_writer::LogWriter;
use super::progress::Progress;
use super::survey::Onsets;
use crate::diagnose::Diagnosis;
use crate::diagnose::view::ClockSkew;
use crate::event::{Event, Name, Origin};

const EVENTS_PER_BATCH: usize = 512;
const BATCHES_AHEAD: usize = 8;
/// More files are merged in groups of this many, through temporary files.
const MAX_OPEN_FILES: usize = 64;

#[derive(Default)]
pub struct Merging {
    /// Files of any other cluster are left out.
    pub cluster: Option<String>,
    pub trust_clocks: bool,
}

#[derive(Default)]
pub struct Replayed {
    /// One for each thing that was left out.
    pub warnings: Vec<String>,
    /// Whether whole lines were unreadable. A line that a kill cut short does not count.
    pub skipped_lines: bool,
}

/// A log that is to be read: one of the user's, or several of them merged.
enum Source {
    File(PathBuf),
    Merged(std::fs::File),
}

/// Each event is also written to `copy`.
pub fn replay(
    logs: &mut Logs,
    merging: &Merging,
    diagnosis: &mut Diagnosis,
    mut copy: Option<&mut LogWriter>,
) -> Result<Replayed> {
    let mut replayed = Replayed::default();
    let (files, skews) = choose(&logs.files, merging, &mut replayed.warnings)?;
    let (bytes_read, mut progress) = (
        Arc::default(),
        Progress::of("events", files.iter().filter_map(|file| file.metadata().ok()).map(|file| file.len()).sum()),
    );
    let ahead_ms = skews.iter().map(|skew| (skew.instance.clone(), skew.ahead_ms)).collect();
    let mut merger = Merger {
        ahead_ms,
        topic_names: std::mem::take(&mut logs.topic_names),
        opened: std::mem::take(&mut logs.opened),
        bytes_read: Arc::clone(&bytes_read),
        replayed,
    };
    diagnosis.clock_skews = skews;

    // Parsing costs about as much as diagnosing, so it gets a thread of its own.
    let (batches, parsed) = sync_channel::<Vec<(Origin, Event)>>(BATCHES_AHEAD);
    let (used, to_reuse) = channel();
    let parser = std::thread::spawn(move || {
        let mut batch = Vec::new();
        let sources = merger.reduce(files.into_iter().map(Source::File).collect())?;
        merger.merge(sources, |event| {
            batch.push(event);
            if batch.len() == EVENTS_PER_BATCH {
                batches.send(std::mem::replace(&mut batch, to_reuse.try_recv().unwrap_or_default()))?;
                batch.clear();
            }
            Ok(())
        })?;
        batches.send(batch)?;
        Ok(merger.replayed)
    });
    for batch in parsed {
        for (origin, event) in &batch {
            diagnosis.feed(origin, event);
            copy.iter_mut().for_each(|copy| copy.add(origin, event));
        }
        // Freed by the thread that allocated it; otherwise the two fight over the allocator's lock.
        let _parser_has_finished = used.send(batch);
        progress.show(bytes_read.load(Relaxed));
    }
    diagnosis.conclude();
    parser.join().map_err(|_| anyhow!("reading the logs failed, which is a bug in leaderlens"))?
}

/// Leaves out copies and other clusters' logs, and puts the parts of one log side by side, oldest first.
fn choose(files: &[PathBuf], merging: &Merging, warnings: &mut Vec<String>) -> Result<(Vec<PathBuf>, Vec<ClockSkew>)> {
    let mut files = files.to_vec();
    files.sort_by_cached_key(|file| (rotation(file).0, Reverse(rotation(file).1)));
    if files.len() == 1 && merging.cluster.is_none() {
        return Ok((files, Vec::new()));
    }
    let (mut onsets, mut originals, mut chosen) = (Onsets::default(), HashMap::new(), Vec::new());
    // One log may outlive a cluster, so it is the cluster of each log's newest part that must agree.
    let mut clusters = BTreeMap::<PathBuf, Name>::new();
    for file in files {
        // A pipe can be read only once.
        if !file.is_file() {
            chosen.push(file);
            continue;
        }
        let surveyed = onsets.survey(&file)?;
        if let Some(original) = surveyed.fingerprint.and_then(|print| originals.get(&print)) {
            warnings.push(format!("{}: skipped, as it begins with the same event as {original}", file.display()));
            continue;
        }
        originals.extend(surveyed.fingerprint.map(|print| (print, file.display().to_string())));
        clusters.extend(surveyed.cluster_id.map(|id| (rotation(&file).0, id)));
        chosen.push(file);
    }
    let examples: BTreeMap<&Name, &PathBuf> = clusters.iter().map(|(log, id)| (id, log)).collect();
    let found =
        examples.iter().take(3).map(|(id, log)| format!("{id} in {}", log.display())).collect::<Vec<_>>().join(", ");
    match merging.cluster.as_deref() {
        Some(wanted) => {
            ensure!(
                examples.keys().any(|id| ***id == *wanted),
                "no log is of the cluster '{wanted}'; they are of: {found}"
            );
            chosen.retain(|file| clusters.get(&rotation(file).0).is_none_or(|id| **id == *wanted));
        }
        None if examples.len() > 1 => {
            bail!("these logs are of {} clusters ({found}); choose one with --cluster", examples.len())
        }
        None => {}
    }
    Ok((chosen, if merging.trust_clocks { Vec::new() } else { onsets.skews() }))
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

struct Merger {
    ahead_ms: HashMap<Name, i64>,
    topic_names: HashMap<Name, Name>,
    opened: HashMap<PathBuf, Stream>,
    bytes_read: Arc<AtomicU64>,
    replayed: Replayed,
}

impl Merger {
    fn reduce(&mut self, mut sources: Vec<Source>) -> Result<Vec<Source>> {
        while sources.len() > MAX_OPEN_FILES {
            let (mut rest, mut merged) = (sources.into_iter().peekable(), Vec::new());
            while rest.peek().is_some() {
                let group = rest.by_ref().take(MAX_OPEN_FILES).collect();
                merged.push(self.merge_to_file(group)?);
            }
            sources = merged;
        }
        Ok(sources)
    }

    fn merge_to_file(&mut self, group: Vec<Source>) -> Result<Source> {
        let no_room =
            "cannot write a temporary file, which merging so many logs needs; set TMPDIR to a folder with room";
        let mut file = tempfile::tempfile().context(no_room)?;
        let mut out = LogWriter::new(file.try_clone()?);
        self.merge(group, |(origin, event)| {
            out.add(&origin, &event);
            Ok(())
        })?;
        out.flush().context(no_room)?;
        file.rewind()?;
        Ok(Source::Merged(file))
    }

    /// Each run keeps its own order, which is the order in which the live diagnosis saw it. That holds
    /// across its rotated files too, even if its clock was set back.
    fn merge(&mut self, sources: Vec<Source>, mut take: impl FnMut((Origin, Event)) -> Result<()>) -> Result<()> {
        let rotations: Vec<_> = sources
            .iter()
            .map(|source| if let Source::File(file) = source { Some(rotation(file)) } else { None })
            .collect();
        let is_older_part = |part: usize, of: usize| {
            rotations[part]
                .as_ref()
                .zip(rotations[of].as_ref())
                .is_some_and(|(part, of)| part.0 == of.0 && part.1 > of.1)
        };
        let older: Vec<Vec<usize>> =
            (0..sources.len()).map(|of| (0..sources.len()).filter(|part| is_older_part(*part, of)).collect()).collect();
        let open = |source| match source {
            Source::File(file) => match self.opened.remove(&file) {
                Some(pipe) => Ok(LogReader::of_plain(name_of(&file), pipe)),
                None => LogReader::open(&file, &self.bytes_read),
            },
            Source::Merged(file) => LogReader::new("a temporary file".to_owned(), file),
        };
        let mut readers = sources.into_iter().map(open).collect::<Result<Vec<_>>>()?;
        let mut next_of = |index: usize| -> Result<Option<(Origin, Event)>> {
            let mut next = readers[index].next_event()?;
            for (origin, event) in next.iter_mut().filter(|_| rotations[index].is_some()) {
                self.ahead_ms.get(&origin.instance).into_iter().for_each(|ahead| event.redate(-ahead));
                for topic in (!self.topic_names.is_empty()).then(|| event.topics_mut()).into_iter().flatten() {
                    self.topic_names.get(topic).into_iter().for_each(|name| topic.clone_from(name));
                }
            }
            Ok(next)
        };
        let mut heads = (0..rotations.len()).map(&mut next_of).collect::<Result<Vec<_>>>()?;
        let mut order: BinaryHeap<_> = heads
            .iter()
            .enumerate()
            .filter_map(|(index, head)| Some(Reverse((head.as_ref()?.1.time, index))))
            .collect();
        let mut waiting = vec![Vec::new(); heads.len()];
        while let Some(Reverse((time, index))) = order.pop() {
            let run_of = |index: usize| heads[index].as_ref().map(|(origin, _)| origin);
            if let Some(earlier) = older[index].iter().find(|earlier| run_of(**earlier) == run_of(index)) {
                waiting[*earlier].push(Reverse((time, index)));
                continue;
            }
            let next = next_of(index)?;
            order.extend(next.as_ref().map(|(_, event)| Reverse((event.time, index))));
            order.extend(waiting[index].drain(..));
            std::mem::replace(&mut heads[index], next).map_or(Ok(()), &mut take)?;
        }
        self.replayed.warnings.extend(readers.iter().flat_map(LogReader::warnings));
        self.replayed.skipped_lines |= readers.iter().any(|reader| reader.skipped > 0);
        Ok(())
    }
}
