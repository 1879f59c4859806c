//! Shows on a terminal how much of the files has been read.

use std::io::{IsTerminal, Write};
use std::time::{Duration, Instant};

const PROGRESS_EVERY: Duration = Duration::from_millis(250);
const BAR_WIDTH: usize = 40;

pub struct Progress {
    what: &'static str,
    /// Zero for a pipe.
    total: u64,
    next: Instant,
    shown: bool,
}

impl Progress {
    pub fn of(what: &'static str, total: u64) -> Self {
        Self { what, total, next: Instant::now() + PROGRESS_EVERY, shown: false }
    }

    pub fn show(&mut self, read: u64) {
        if Instant::now() >= self.next && std::io::stderr().is_terminal() {
            (self.next, self.shown) = (Instant::now() + PROGRESS_EVERY, true);
            let bar =
                |percent: u64| format!("[{:BAR_WIDTH$}] {percent}%", "#".repeat(percent as usize * BAR_WIDTH / 100));
            let percent = (read * 100).checked_div(self.total).map(|percent| percent.min(100));
            let done = percent.map_or_else(|| format!("{} MB", read / 1_000_000), bar);
            let _only_progress = write!(std::io::stderr(), "\rReading {}: {done}", self.what);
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
