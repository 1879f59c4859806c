//! One diagnosis over many sidecars, whose events it follows through their admin ports. It stores nothing.

mod allowance;
mod discovery;
mod follower;
mod merge;
pub mod sidecar;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::sync::mpsc::sync_channel;
use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;
use parking_lot::Mutex;

use self::discovery::Discovery;
use self::merge::Merge;
use crate::diagnose::{Diagnosis, Filter, Thresholds};
use crate::wire::HostPort;

/// Past this many, the sidecars keep their events until we have caught up.
const QUEUED_NEWS: usize = 64;
const TICK: Duration = Duration::from_millis(100);

pub struct Settings {
    /// A name stands for all its addresses.
    pub sidecars: Vec<HostPort>,
    pub token: Option<String>,
    /// Sidecars of any other are left out. `None` for the first that is seen.
    pub cluster: Option<String>,
    pub thresholds: Thresholds,
}

/// Follows them on threads of its own, for as long as the process lives.
pub fn start(Settings { sidecars, token, cluster, thresholds }: Settings) -> Result<Arc<Mutex<Diagnosis>>> {
    let (diagnosis, (news, heard)) =
        (Arc::new(Mutex::new(Diagnosis::new(thresholds, Filter::default()))), sync_channel(QUEUED_NEWS));
    let discovery = Discovery::new(sidecars, token, news);
    std::thread::Builder::new().name("discovery".into()).spawn(move || discovery.run())?;
    let (shared, mut merge) = (Arc::clone(&diagnosis), Merge::new(cluster, SystemTime::now().into()));
    std::thread::Builder::new().name("merge".into()).spawn(move || {
        loop {
            let due = Instant::now() + TICK;
            while let Some((news, _share)) =
                due.checked_duration_since(Instant::now()).and_then(|left| heard.recv_timeout(left).ok())
            {
                merge.hear(news, SystemTime::now().into());
                if merge.is_full() {
                    break;
                }
            }
            merge.tick(&mut shared.lock(), SystemTime::now().into());
        }
    })?;
    Ok(diagnosis)
}
