//! Opens a file or standard input, gzipped or not.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use anyhow::{Context, Result, bail};
use flate2::bufread::MultiGzDecoder;

pub type Stream = Box<dyn Read + Send>;

/// Adds what it reads to a count, for the progress bar.
struct Counting(Stream, Arc<AtomicU64>);

impl Read for Counting {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|count| _ = self.1.fetch_add(*count as u64, Relaxed))
    }
}

pub fn name_of(path: &Path) -> String {
    if path == Path::new("-") { "standard input".to_owned() } else { path.display().to_string() }
}

/// `-` is standard input.
pub fn open(path: &Path, bytes_read: &Arc<AtomicU64>) -> Result<Stream> {
    let source: Stream = if path == Path::new("-") {
        Box::new(io::stdin())
    } else {
        Box::new(File::open(path).with_context(|| format!("cannot read {}", path.display()))?)
    };
    unpacked(&name_of(path), Counting(source, Arc::clone(bytes_read)))
}

pub fn unpacked(name: &str, source: impl Read + Send + 'static) -> Result<Stream> {
    let mut raw = BufReader::new(source);
    Ok(match raw.fill_buf().with_context(|| format!("cannot read {name}"))? {
        [0x1f, 0x8b, ..] => Box::new(MultiGzDecoder::new(raw)),
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0xfd, b'7', b'z', ..] | [b'B', b'Z', b'h', ..] | [b'P', b'K', 3, 4, ..] => {
            bail!("{name} is compressed, but not with gzip; unpack it first, or pipe it in as -")
        }
        [b'{', 0, ..] | [0, b'{', ..] => bail!("{name} is UTF-16 without a byte order mark; save it as UTF-8"),
        _ => Box::new(raw),
    })
}
