//! Logs on stderr, through a queue so that a blocked stderr never blocks the relay.

use std::collections::BTreeMap;
use std::io::IsTerminal;
use std::panic::PanicHookInfo;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tracing::level_filters::LevelFilter;
use tracing_appender::non_blocking::{NonBlockingBuilder, WorkerGuard};

use crate::text::printable;

/// Lines that may wait for stderr. Later ones are dropped.
const QUEUED_LINES: usize = 2048;
const REPEAT_AFTER: Duration = Duration::from_secs(30);
const MAX_WARNING_KEYS: usize = 256;

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

/// Queued lines are flushed when the guard is dropped.
pub fn start(format: LogFormat, level: LevelFilter) -> WorkerGuard {
    let (writer, guard) =
        NonBlockingBuilder::default().buffered_lines_limit(QUEUED_LINES).thread_name("log").finish(std::io::stderr());
    let logs = tracing_subscriber::fmt().with_writer(writer).with_max_level(level).with_target(false);
    // Fails only if a program that embeds this library has set a subscriber of its own.
    let _ = match format {
        LogFormat::Text => logs.with_ansi(wants_colour(&std::io::stderr())).try_init(),
        LogFormat::Json => logs.json().flatten_event(true).try_init(),
    };
    // The default hook writes straight to stderr, so a contained panic could still block a worker.
    std::panic::set_hook(Box::new(log_panic));
    guard
}

/// Apart from `warn_limited`, whose lock the panicking thread may hold.
fn log_panic(panic: &PanicHookInfo<'_>) {
    static LAST: Mutex<Option<Instant>> = Mutex::new(None);
    if let Some(mut last) = LAST.try_lock().filter(|last| last.is_none_or(|at| at.elapsed() >= REPEAT_AFTER)) {
        *last = Some(Instant::now());
        tracing::error!("{}; please report this as a bug", printable(&panic.to_string()));
    }
}

pub fn wants_colour(stream: &impl IsTerminal) -> bool {
    stream.is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}

/// Warns at most once in 30 s per key, and says how many repeats it held back.
pub fn warn_limited(key: &str, message: impl std::fmt::Display) {
    static RECENT: Mutex<BTreeMap<String, (Instant, u64)>> = Mutex::new(BTreeMap::new());
    let mut recent = RECENT.lock();
    if let Some((_, held_back)) = recent.get_mut(key).filter(|(at, _)| at.elapsed() < REPEAT_AFTER) {
        *held_back += 1;
        return;
    }
    let held_back = recent.remove(key).map_or(0, |(_, held_back)| held_back);
    if recent.len() >= MAX_WARNING_KEYS {
        recent.retain(|_, (at, _)| at.elapsed() < REPEAT_AFTER);
    }
    if recent.len() < MAX_WARNING_KEYS {
        recent.insert(key.to_owned(), (Instant::now(), 0));
        let repeats =
            if held_back > 0 { format!(" ({held_back} more like it since the last warning)") } else { String::new() };
        tracing::warn!("{}{repeats}", printable(&message.to_string()));
    }
}
