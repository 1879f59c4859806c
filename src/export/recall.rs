//! Reads the end of the event log at the start, so that the page still shows what came before a restart.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read};
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use tokio::sync::oneshot;

use super::log_file::EventLogSettings;
use crate::diagnose::{Diagnosis, Filter, Thresholds};
use crate::event::{Origin, Timestamp};
use crate::memory::Memory;
use crate::report::{MAX_LINE_BYTES, parse_line};

/// About 15,000 stalls, which is more than the history holds, and a fifth of a second of CPU.
const TAIL_BYTES: u64 = 16 << 20;
/// Nothing is diagnosed meanwhile, so a disk that is slower than this is not waited for.
const PATIENCE: Duration = Duration::from_secs(3);
/// Before the tail, only the lines that say who is who are parsed.
const INTRODUCTIONS: [&str; 5] = ["run_started\"", "broker\"", "partitions\"", "topics_forgotten\"", "client\""];

/// It reads on a thread of its own, while the proxy relays. `None` if that took too long.
pub async fn earlier_runs(
    log: &EventLogSettings,
    thresholds: Thresholds,
    memory: std::sync::Arc<Memory>,
) -> Option<Diagnosis> {
    let ((done, read), files) = (oneshot::channel(), [log.rotated(1), log.path.clone()]);
    let work = move || {
        let mut diagnosis = Diagnosis::new(thresholds, Filter::default());
        read_tail(files, &mut diagnosis, &memory, || !done.is_closed());
        drop(done.send(diagnosis));
    };
    std::thread::Builder::new().name("recall".into()).spawn(work).ok()?;
    let recalled = tokio::time::timeout(PATIENCE, read).await.ok().and_then(Result::ok);
    if recalled.is_none() {
        tracing::warn!(
            "gave up reading the end of {}, so earlier pauses show only in `leaderlens report`",
            log.path.display()
        );
    }
    recalled
}

/// The older file comes first. A line that cannot be read is passed over, and `report` says why.
fn read_tail(files: [PathBuf; 2], diagnosis: &mut Diagnosis, memory: &Memory, is_wanted: impl Fn() -> bool) {
    let [older, newer] = files
        .each_ref()
        .map(|file| fs::symlink_metadata(file).ok().filter(fs::Metadata::is_file).map_or(0, |it| it.len()));
    let sizes = [if newer < TAIL_BYTES { older } else { 0 }, newer];
    let (mut left, now, mut origin, mut line) =
        (sizes[0] + sizes[1], Timestamp::from(SystemTime::now()), Origin::default(), Vec::new());
    let tail = TAIL_BYTES.min(memory.limit() as u64 / 16);
    for file in files.iter().zip(sizes).filter(|(_, size)| *size > 0).filter_map(|(file, _)| File::open(file).ok()) {
        let mut lines = BufReader::with_capacity(64 << 10, file);
        while is_wanted()
            && lines.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut line).is_ok_and(|count| count > 0)
        {
            left = left.saturating_sub(line.len() as u64);
            let kind = line.strip_prefix(br#"{"v":1,"type":""#).unwrap_or_default();
            let text = (left < tail || INTRODUCTIONS.iter().any(|it| kind.starts_with(it.as_bytes())))
                .then(|| str::from_utf8(&line).ok());
            // One from the future, by a clock that has since been set back, would stop the diagnosis's clock.
            match text.flatten().and_then(|text| parse_line(text, &mut origin).ok()?).filter(|event| event.time <= now)
            {
                Some(event) if left < tail => diagnosis.feed(&origin, &event),
                Some(event) => diagnosis.learn_from(&origin, &event),
                None => {}
            }
            line.clear();
        }
    }
    if !origin.run_id.is_empty() {
        diagnosis.close_earlier_runs();
    }
}
