//! Turns the captures among a report's files into event logs, which are then read like any others.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::hash::BuildHasher;
use std::io::{Cursor, Read};
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, Result};
use tempfile::TempDir;

use super::input::{self, Stream, name_of};
use super::log_reader::LogReader;
use super::log_writer::LogWriter;
use super::progress::Progress;
use crate::capture::{Ending, Packet, is_capture, read_files, read_packets};
use crate::diagnose::Thresholds;
use crate::event::{Event, Name, Origin, Timestamp};
use crate::pipeline::Pipeline;
use crate::security::KeyLog;
use crate::sniffer::{Continuity, Sniffer};
use crate::text::counted;
use crate::track::{self, Tracker};

/// Of different hosts or times, that a later file could still continue.
const MAX_OPEN_CAPTURES: usize = 16;
const PACKETS_PER_PROGRESS: u64 = 1024;
const NO_ROOM: &str = "cannot write a temporary file; set TMPDIR to a folder with room";

#[derive(Clone)]
pub struct Sniffing {
    pub ports: Vec<u16>,
    pub keys: Option<KeyLog>,
    pub track: track::Settings,
    pub thresholds: Thresholds,
}

#[derive(Default)]
pub struct Logs {
    pub files: Vec<PathBuf>,
    /// Those that are pipes, and have been opened to see what they hold.
    pub opened: HashMap<PathBuf, Stream>,
    pub warnings: Vec<String>,
    /// Whether any were left out, as the rest of a damaged capture is.
    pub skipped_packets: bool,
    /// A capture may call a topic by its id for long before any Metadata gives its name.
    pub topic_names: HashMap<Name, Name>,
    folder: Option<TempDir>,
}

struct Capture {
    path: PathBuf,
    /// The time and a hash of its first packet. Unknown for a pipe, which is read last.
    first: Option<(Duration, u64)>,
    opened: Option<Stream>,
}

impl Logs {
    pub fn of(files: &[PathBuf], sniffing: &Sniffing) -> Result<Self> {
        let (mut logs, mut captures, mut seen) = (Self::default(), Vec::new(), HashSet::new());
        let bytes_read = Arc::default();
        for path in files.iter().filter(|file| seen.insert(file.canonicalize().unwrap_or_else(|_| file.to_path_buf())))
        {
            let (uncounted, mut magic) = (Arc::default(), Vec::new());
            let mut stream = input::open(path, if path.is_file() { &uncounted } else { &bytes_read })?;
            // What cannot be read this far is left to the log's reader to explain.
            let _unreadable = stream.by_ref().take(4).read_to_end(&mut magic);
            let (is_capture, stream) = (is_capture(&magic), Box::new(Cursor::new(magic).chain(stream)) as Stream);
            match (is_capture, path.is_file()) {
                (true, true) => {
                    captures.push(Capture { path: path.clone(), first: first_packet(stream), opened: None })
                }
                (true, false) => captures.push(Capture { path: path.clone(), first: None, opened: Some(stream) }),
                (false, is_file) => {
                    logs.files.push(path.clone());
                    logs.opened.extend((!is_file).then(|| (path.clone(), stream)));
                }
            }
        }
        if !captures.is_empty() {
            logs.convert(captures, sniffing, bytes_read)?;
        }
        Ok(logs)
    }

    /// The times of the first and the last event. It reads every log, and keeps a copy of each that is a pipe.
    pub fn first_and_last(&mut self) -> Result<Option<(Timestamp, Timestamp)>> {
        let mut ends = None;
        for path in &self.files {
            let mut reader = match self.opened.get_mut(path) {
                Some(pipe) => {
                    let mut copy = tempfile::NamedTempFile::new().context(NO_ROOM)?;
                    std::io::copy(pipe, &mut copy).with_context(|| format!("cannot copy {}", name_of(path)))?;
                    *pipe = Box::new(copy.reopen()?);
                    LogReader::new(name_of(path), copy.reopen()?)?
                }
                None => LogReader::open(path, &Arc::default())?,
            };
            // What is wrong with a log is told when it is read in earnest.
            while let Ok(Some((_, Event { time, .. }))) = reader.next_event() {
                ends = Some(ends.map_or((time, time), |(first, last)| (time.min(first), time.max(last))));
            }
        }
        Ok(ends)
    }

    fn convert(&mut self, mut captures: Vec<Capture>, sniffing: &Sniffing, bytes_read: Arc<AtomicU64>) -> Result<()> {
        captures.sort_by_key(|capture| (capture.first.is_none(), capture.first));
        captures.dedup_by(|copy, original| {
            let is_copy = copy.first.is_some() && copy.first == original.first;
            let (copy, original) = (copy.path.display(), original.path.display());
            self.warnings
                .extend(is_copy.then(|| format!("{copy}: skipped, as it begins with the same packet as {original}")));
            is_copy
        });
        let size = captures.iter().filter_map(|capture| capture.path.metadata().ok()).map(|file| file.len()).sum();
        let folder = self.folder.insert(tempfile::tempdir().context(NO_ROOM)?).path().to_owned();
        let mut runs = Runs {
            sniffing,
            folder,
            open: Vec::new(),
            ended: Vec::new(),
            names: HashSet::new(),
            topic_names: HashMap::new(),
            left_out: 0,
        };
        let mut progress = Progress::of("packets", size);
        for Capture { path, opened, .. } in captures {
            let stream = opened.map_or_else(|| input::open(&path, &bytes_read), Ok)?;
            let (ending, packets) = runs.read(&path, stream, || progress.show(bytes_read.load(Relaxed)))?;
            let (name, packets) = (name_of(&path), counted(packets, "packet"));
            let left_out = std::mem::take(&mut runs.left_out);
            self.skipped_packets |= matches!(ending, Ending::Damaged(_)) || left_out > 0;
            self.warnings.extend((left_out > 0).then(|| {
                let left_out = counted(left_out, "packet");
                format!("{name}: it overlaps another capture, which lacks {left_out} of that time; report it alone to see those")
            }));
            self.warnings.extend(match ending {
                Ending::Whole => None,
                Ending::CutShort => Some(format!("{name}: it is cut short after {packets}; the rest was read")),
                Ending::Damaged(cause) => {
                    Some(format!("{name}: it is damaged after {packets} ({cause}); only those were read"))
                }
            });
        }
        while !runs.open.is_empty() {
            runs.end_oldest()?;
        }
        self.topic_names = runs.topic_names;
        let mut failures = Vec::new();
        for outcome in runs.ended {
            outcome.map(|log| self.files.push(log)).unwrap_or_else(|failure| failures.push(failure));
        }
        if self.files.is_empty() {
            let cause = failures
                .into_iter()
                .next()
                .unwrap_or_else(|| "the capture holds no packet; check tcpdump's interface and filter".to_owned());
            anyhow::bail!([self.warnings.clone(), vec![cause]].concat().join(". "));
        }
        self.warnings.extend(failures);
        Ok(())
    }
}

fn first_packet(stream: Stream) -> Option<(Duration, u64)> {
    let mut first = None;
    let _reported_when_it_is_read = read_packets(stream, |packet| {
        first = Some((packet.time, foldhash::quality::FixedState::default().hash_one(packet.bytes)));
        ControlFlow::Break(())
    });
    first
}

/// One capture, which may be a ring of files.
struct Run {
    name: String,
    log: PathBuf,
    sniffer: Sniffer<LogWriter>,
}

struct Runs<'a> {
    sniffing: &'a Sniffing,
    folder: PathBuf,
    open: Vec<Run>,
    /// Each one's log, or why it has none.
    ended: Vec<Result<PathBuf, String>>,
    names: HashSet<String>,
    topic_names: HashMap<Name, Name>,
    /// Packets of connections that only the later of two overlapping captures has.
    left_out: u64,
}

impl Runs<'_> {
    /// Also returns how many packets it had.
    fn read(&mut self, path: &Path, stream: Stream, mut show_progress: impl FnMut()) -> Result<(Ending, u64)> {
        let (mut chosen, mut failure, mut packets) = (None, None, 0);
        let ending = read_files(stream, |file, packet| {
            if chosen.is_none_or(|(known, _)| known != file) {
                chosen = self.choose(path, &packet).map_err(|error| failure = Some(error)).ok().map(|run| (file, run));
            }
            let Some((_, (index, continuity))) = chosen else { return ControlFlow::Break(()) };
            let sniffer = &mut self.open[index].sniffer;
            match continuity {
                Continuity::Overlap(until) if packet.time < until => {
                    self.left_out += u64::from(sniffer.is_new(&packet))
                }
                _ => sniffer.take(&packet),
            }
            packets += 1;
            if packets % PACKETS_PER_PROGRESS == 0 {
                show_progress();
            }
            ControlFlow::Continue(())
        });
        failure.map_or(Ok(()), Err)?;
        Ok((ending.with_context(|| format!("cannot read the capture {}", name_of(path)))?, packets))
    }

    /// The run that a file continues, or a new one.
    fn choose(&mut self, path: &Path, first: &Packet<'_>) -> Result<(usize, Continuity)> {
        let best = self.open.iter().enumerate().map(|(index, run)| (run.sniffer.continuity(first), index)).max();
        if let Some((continuity, index)) = best.filter(|(continuity, _)| *continuity > Continuity::None) {
            return Ok((index, continuity));
        }
        if self.open.len() >= MAX_OPEN_CAPTURES {
            self.end_oldest()?;
        }
        let (name, Sniffing { ports, keys, track, thresholds }) = (name_of(path), self.sniffing.clone());
        let short = name_of(path.file_name().map_or(path, Path::new));
        let instance = if self.names.insert(short.clone()) { &short } else { &name };
        let origin = Origin {
            instance: instance.as_str().into(),
            run_id: format!("{:08x}", first.time.as_micros() as u32).into(),
        };
        let tracker = Arc::new(Tracker::new(track, UNIX_EPOCH + first.time.min(Duration::from_secs(u32::MAX.into()))));
        let log = self.folder.join(format!("{}-{short}.jsonl", self.open.len() + self.ended.len()));
        let writer = LogWriter::new(File::create(&log).context(NO_ROOM)?);
        let sniffer = Sniffer::start(Pipeline::new(tracker, origin, thresholds), first.time, &short, ports, writer)
            .with_keys(keys);
        self.open.push(Run { name, log, sniffer });
        Ok((self.open.len() - 1, Continuity::None))
    }

    fn end_oldest(&mut self) -> Result<()> {
        let Run { name, log, mut sniffer } = self.open.remove(0);
        self.ended.push(sniffer.finish().map(|()| log).map_err(|nothing| format!("{name}: {nothing}")));
        self.topic_names.extend(sniffer.topic_names().into_iter().filter(|(id, name)| id != name));
        sniffer.sink().flush().context(NO_ROOM)
    }
}
