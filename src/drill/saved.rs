//! The file that lets `--restore` undo a drill that was killed.

use std::fs::{self, File, TryLockError};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::plan::Move;
use crate::system::disk;
use crate::text;

const FORMAT_VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Contents {
    v: u32,
    moves: Vec<Move>,
}

/// While it lives, no other drill on this machine touches the cluster.
pub struct Saved {
    pub path: PathBuf,
    _lock: File,
}

impl Saved {
    pub fn path(folder: &Path, cluster_id: &str) -> PathBuf {
        folder.join(format!(
            "drill-{}.json",
            cluster_id.replace(|letter: char| !letter.is_ascii_alphanumeric() && letter != '-', "_")
        ))
    }

    pub fn lock(path: PathBuf) -> Result<Self> {
        let lock_file = path.with_extension("lock");
        let unwritable = || format!("cannot write {}; choose a writable folder with --state-dir", lock_file.display());
        path.parent().map_or(Ok(()), fs::create_dir_all).with_context(unwritable)?;
        let lock = File::create(&lock_file).with_context(unwritable)?;
        match lock.try_lock() {
            Ok(()) => Ok(Self { path, _lock: lock }),
            Err(TryLockError::WouldBlock) => bail!("another drill on this cluster is running; wait for it to end"),
            Err(TryLockError::Error(error)) => Err(error).with_context(unwritable),
        }
    }

    pub fn write(&self, moves: &[Move]) -> Result<()> {
        disk::save_json(&self.path, &Contents { v: FORMAT_VERSION, moves: moves.to_vec() }).with_context(|| {
            format!(
                "cannot save {}, so nothing was changed; choose another folder with --state-dir",
                self.path.display()
            )
        })
    }

    /// `None` if no drill was left unfinished.
    pub fn read(&self) -> Result<Option<Vec<Move>>> {
        match fs::read(&self.path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            bytes => bytes.map_err(Into::into).and_then(|bytes| parse(&bytes)).map(Some).with_context(|| {
                format!(
                    "cannot use {}; mend it, or restore the replica order that it lists by hand and delete it",
                    self.path.display()
                )
            }),
        }
    }

    pub fn remove(&self) -> Result<()> {
        fs::remove_file(&self.path)
            .with_context(|| format!("all is restored, but {} cannot be deleted", self.path.display()))
    }
}

fn parse(bytes: &[u8]) -> Result<Vec<Move>> {
    let Contents { v, mut moves } = serde_json::from_str(&text::decode_all(bytes)?)?;
    ensure!(v == FORMAT_VERSION, "it has format version {v}, and this release reads {FORMAT_VERSION}");
    if let Some(odd) =
        moves.iter().find(|saved| ![saved.leader, saved.stand_in].iter().all(|broker| saved.replicas.contains(broker)))
    {
        bail!("{}/{} has a leader that is none of its replicas", odd.topic, odd.partition);
    }
    moves.sort_by_key(Move::place);
    moves.dedup_by_key(|saved| saved.place());
    Ok(moves)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_format_opens_and_is_written_the_same() {
        let fixture = include_str!("../../tests/fixtures/drill-v1.json");
        let moves = parse(format!("\u{feff}{}", fixture.replace('\n', "\r\n")).as_bytes()).unwrap();
        let folder = tempfile::tempdir().unwrap();
        let saved = Saved::lock(Saved::path(folder.path(), "../a")).unwrap();
        saved.write(&moves).unwrap();
        assert_eq!(fs::read_to_string(folder.path().join("drill-___a.json")).unwrap(), fixture);
        assert!(Saved::lock(saved.path.clone()).err().unwrap().to_string().contains("another drill"));
    }
}
