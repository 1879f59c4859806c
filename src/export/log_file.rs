//! The event log's file: locking it, rotating it, and noticing that someone else has.

use std::fs::{self, File, OpenOptions, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

use crate::system::disk;

#[derive(Debug, Clone)]
pub struct EventLogSettings {
    pub path: PathBuf,
    pub max_file_bytes: u64,
    /// Older files, named `PATH.1` (the newest) to `PATH.N`.
    pub keep: u32,
}

impl EventLogSettings {
    pub(super) fn rotated(&self, age: u32) -> PathBuf {
        PathBuf::from([self.path.as_os_str(), format!(".{age}").as_ref()].join("".as_ref()))
    }
}

pub struct LogFile {
    pub settings: EventLogSettings,
    file: Option<File>,
}

/// Where some lines went.
#[derive(PartialEq)]
pub enum Written {
    AsMeant,
    /// To a new file, though no rotation was asked for.
    ToNewFile,
}

impl LogFile {
    pub fn open(settings: &EventLogSettings) -> Result<Self> {
        let path = &settings.path;
        // Opening a pipe waits for its reader, so that is left to the writer's thread.
        let is_pipe = fs::metadata(path).is_ok_and(|metadata| metadata.file_type().is_fifo());
        let file = match (!is_pipe).then(|| open(path)) {
            Some(Err(error)) if !disk::has_failed(&error) => {
                bail!("cannot write the event log {}: {error}; choose another file with --events", path.display())
            }
            opened => opened.and_then(Result::ok),
        };
        Ok(Self { settings: settings.clone(), file })
    }

    /// `None` for what is never rotated.
    pub fn size(&self) -> Option<u64> {
        fs::symlink_metadata(&self.settings.path)
            .map_or(Some(0), |metadata| metadata.is_file().then_some(metadata.len()))
    }

    /// A failure leaves no file open, so the next write reopens it and mends a line cut short.
    pub fn write(&mut self, bytes: &[u8], to_new_file: bool) -> io::Result<Written> {
        let path = &self.settings.path;
        let (mut file, mut is_new) = match self.file.take() {
            Some(file) if is_still_at(&file, path) => (file, false),
            _ => (open(path)?, self.size() == Some(0)),
        };
        let size = file.metadata()?.len();
        let is_full = to_new_file || size + bytes.len() as u64 > self.settings.max_file_bytes;
        if size > 0 && is_full && self.size().is_some() {
            self.rotate()?;
            (file, is_new) = (open(path)?, true);
        }
        file.write_all(bytes)?;
        self.file = Some(file);
        Ok(if is_new && !to_new_file { Written::ToNewFile } else { Written::AsMeant })
    }

    fn rotate(&self) -> io::Result<()> {
        let path = &self.settings.path;
        let numbered = |age: u32| self.settings.rotated(age);
        for age in (1..self.settings.keep).rev().filter(|age| numbered(*age).exists()) {
            fs::rename(numbered(age), numbered(age + 1))?;
        }
        if self.settings.keep == 0 { fs::remove_file(path) } else { fs::rename(path, numbered(1)) }
    }
}

/// False once the file has been deleted, or moved away by a log rotator.
fn is_still_at(file: &File, path: &Path) -> bool {
    matches!((file.metadata(), fs::metadata(path)), (Ok(open), Ok(named)) if (open.dev(), open.ino()) == (named.dev(), named.ino()))
}

/// Ends a last line that a kill cut short, so that it does not spoil the next event.
fn open(path: &Path) -> io::Result<File> {
    let mut file = OpenOptions::new().create(true).append(true).open(path)?;
    let (metadata, mut last) = (file.metadata()?, *b"\n");
    // Two writers would rotate each other's events away. Where there are no locks, it goes without.
    if metadata.is_file() && !path.starts_with("/dev") && matches!(file.try_lock(), Err(TryLockError::WouldBlock)) {
        return Err(io::Error::other("another process is writing to it"));
    }
    if metadata.is_file() && metadata.len() > 0 {
        // A file that may be written but not read is left as it is.
        let _ = File::open(path).and_then(|reader| reader.read_exact_at(&mut last, metadata.len() - 1));
    }
    if last != *b"\n" {
        file.write_all(b"\n")?;
    }
    Ok(file)
}
