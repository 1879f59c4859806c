//! Reads the files that secure a connection, and remembers them, so that a renewal is noticed.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::text;

/// A JDK's whole `cacerts` is a fiftieth of it.
const MAX_FILE_BYTES: u64 = 8 << 20;

#[derive(Default)]
pub struct Files {
    /// `None` for one that could not be read.
    seen: Vec<(PathBuf, Option<Vec<u8>>)>,
}

impl Files {
    pub fn read(&mut self, path: &Path) -> io::Result<Vec<u8>> {
        let contents = read(path);
        self.seen.push((path.to_owned(), contents.as_ref().ok().cloned()));
        contents
    }

    pub fn read_text(&mut self, path: &Path) -> Result<String> {
        self.read(path)
            .and_then(|bytes| text::decode_all(&bytes))
            .with_context(|| format!("cannot read {}", path.display()))
    }

    pub fn is_empty(&self) -> bool {
        self.seen.is_empty()
    }

    /// Compares contents, because a mounted secret is swapped by symlink and keeps no useful time.
    pub fn have_changed(&self) -> bool {
        self.seen.iter().any(|(path, contents)| read(path).ok() != *contents)
    }
}

fn read(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(io::Error::other(format!("it is larger than {} MiB", MAX_FILE_BYTES >> 20)));
    }
    Ok(bytes)
}
