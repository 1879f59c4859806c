//! Whether the machine kept up. On one that does not, everything is slow, and a slow broker is no wrong answer.

use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

const NAP: Duration = Duration::from_millis(20);

/// The share of the machine that was busy during `work`.
pub fn busy_share(work: impl FnOnce()) -> f64 {
    let ticks = || {
        let stat = std::fs::read_to_string("/proc/stat").unwrap();
        let fields: Vec<f64> = stat.split_whitespace().skip(1).take(8).map(|field| field.parse().unwrap()).collect();
        let (idle, waiting_for_disk) = (fields[3], fields[4]);
        (idle + waiting_for_disk, fields.iter().sum::<f64>())
    };
    let before = ticks();
    work();
    let after = ticks();
    1.0 - (after.0 - before.0) / (after.1 - before.1)
}

/// A thread that does nothing but note how late it wakes.
pub struct Sleeper(Sender<()>, JoinHandle<Vec<Duration>>);

impl Sleeper {
    pub fn start() -> Self {
        let (stop, stopped) = mpsc::channel();
        let nap = move || {
            let began = Instant::now();
            (stopped.recv_timeout(NAP) == Err(RecvTimeoutError::Timeout)).then(|| began.elapsed() - NAP)
        };
        Self(stop, std::thread::spawn(move || std::iter::from_fn(nap).collect()))
    }

    /// At the 99th percentile.
    pub fn late_ms(self) -> f64 {
        drop(self.0);
        let mut lateness = self.1.join().unwrap();
        lateness.sort_unstable();
        lateness[lateness.len() * 99 / 100].as_secs_f64() * 1000.0
    }
}
