//! Keeps the port map's file up to date, from a thread of its own, since a disk can hang.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use tokio::sync::watch;

use super::PortMap;
use crate::system::logging::warn_limited;

/// How long a response that names a new port waits for it to reach the disk.
const SAVE_PATIENCE: Duration = Duration::from_secs(1);
const SAVE_AGAIN_AFTER: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq)]
enum Disk {
    /// It has every port that was given out.
    Current,
    Behind,
    /// Writes fail or take too long, so no response waits for them.
    Failing,
}

pub struct MapFile {
    unsaved: Mutex<Option<PortMap>>,
    changed: Condvar,
    disk: watch::Sender<Disk>,
}

impl MapFile {
    pub fn start(path: PathBuf) -> std::io::Result<Arc<Self>> {
        let file = Arc::new(Self {
            unsaved: Mutex::new(None),
            changed: Condvar::new(),
            disk: watch::Sender::new(Disk::Current),
        });
        let writer = Arc::clone(&file);
        std::thread::Builder::new().name("port-map".into()).spawn(move || {
            loop {
                if let Err(error) = writer.write_next(&path) {
                    warn_limited(
                        "port map",
                        format_args!(
                            "cannot write the port map {}: {error}; relaying goes on, but a restart would forget new \
                             brokers' ports; free the folder, or choose a writable one with --state-dir",
                            path.display()
                        ),
                    );
                    std::thread::sleep(SAVE_AGAIN_AFTER);
                }
            }
        })?;
        Ok(file)
    }

    /// With `new_ports`, [`until_saved`](Self::until_saved) waits for this write.
    pub fn save(&self, map: &PortMap, new_ports: bool) {
        let mut unsaved = self.unsaved.lock();
        *unsaved = Some(map.clone());
        if new_ports {
            self.change(Disk::Current, Disk::Behind);
        }
        self.changed.notify_one();
    }

    /// A client must not learn a port that a restart would forget. A slow disk is not waited for.
    pub async fn until_saved(&self) {
        let mut disk = self.disk.subscribe();
        if tokio::time::timeout(SAVE_PATIENCE, disk.wait_for(|disk| *disk != Disk::Behind)).await.is_err() {
            self.change(Disk::Behind, Disk::Failing);
        }
    }

    fn change(&self, from: Disk, to: Disk) {
        self.disk.send_modify(|disk| *disk = if *disk == from { to } else { *disk });
    }

    fn write_next(&self, path: &std::path::Path) -> std::io::Result<()> {
        let mut unsaved = self.unsaved.lock();
        self.changed.wait_while(&mut unsaved, |unsaved| unsaved.is_none());
        let map = unsaved.take().unwrap_or_default();
        let saved = parking_lot::MutexGuard::unlocked(&mut unsaved, || map.save(path));
        if saved.is_err() {
            unsaved.get_or_insert(map);
            self.disk.send_replace(Disk::Failing);
        } else if unsaved.is_none() {
            self.disk.send_replace(Disk::Current);
        }
        saved
    }
}
