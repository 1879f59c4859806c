//! Shows on a terminal how much of the logs has been read.

use std::io::{IsTerminal, Write};
use std::time::{Duration, Instant};

const PROGRESS_EVERY: Duration = Duration::from_millis(250);

pub struct Progress {
    /// Zero for a pipe.
    total: u64,
    next: Instant,
    shown: bool,
}

impl Progress {
    pub fn of(total: u64) -> Self {
        Self { total, next: Instant::now() + PROGRESS_EVERY, shown: false }
    }

    pub fn show(&mut self, read: u64) {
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
