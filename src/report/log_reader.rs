//! Reads the events of one log: plain or gzipped, from a file or standard input, however it was saved.

use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use anyhow::{Context, Result, bail};

use super::input::{self, Stream};
use super::log_line::{Unreadable, parse_line};
use crate::event::{Event, Origin};
use crate::text::{self, counted};

/// Some forty times the longest line that the proxy writes.
pub const MAX_LINE_BYTES: u64 = 4 << 20;
const READ_BYTES: usize = 64 << 10;

pub struct LogReader {
    pub name: String,
    lines: Box<dyn BufRead + Send>,
    line: Vec<u8>,
    number: u64,
    origin: Origin,
    understood: u64,
    pub skipped: u64,
    first_skipped: Option<String>,
    cut_short: bool,
}

impl LogReader {
    /// `-` is standard input.
    pub fn open(path: &Path, bytes_read: &Arc<AtomicU64>) -> Result<Self> {
        Ok(Self::of_plain(input::name_of(path), input::open(path, bytes_read)?))
    }

    pub fn new(name: String, source: impl Read + Send + 'static) -> Result<Self> {
        let plain = input::unpacked(&name, source)?;
        Ok(Self::of_plain(name, plain))
    }

    pub fn of_plain(name: String, plain: Stream) -> Self {
        let origin = Origin { instance: "".into(), run_id: "".into() };
        Self {
            name,
            lines: Box::new(BufReader::with_capacity(READ_BYTES, text::decode(plain))),
            line: Vec::new(),
            number: 0,
            origin,
            understood: 0,
            skipped: 0,
            first_skipped: None,
            cut_short: false,
        }
    }

    pub fn next_event(&mut self) -> Result<Option<(Origin, Event)>> {
        while self.read_line()? {
            let line = str::from_utf8(&self.line).map_or_else(|_| String::from_utf8_lossy(&self.line), Into::into);
            // Files that were joined with `cat` keep their byte order marks, and a crash can leave NULs.
            let text = line
                .trim_matches(|letter: char| letter.is_whitespace() || matches!(letter, '\u{feff}' | '\0' | '\u{1a}'));
            if text.is_empty() {
                continue;
            }
            match parse_line(text, &mut self.origin) {
                Ok(Some(event)) => {
                    self.understood += 1;
                    return Ok(Some((self.origin.clone(), event)));
                }
                Ok(None) => self.understood += 1,
                // At the end of the file, or before the next run's first event.
                Err(Unreadable::CutShort) if text.starts_with('{') && (self.understood > 0 || text.len() > 1) => {
                    self.cut_short = true
                }
                Err(unreadable) => {
                    let cause = match unreadable {
                        _ if text.contains('\r') => "its lines end in CR alone; save it with LF or CRLF".to_owned(),
                        Unreadable::CutShort => "it ends in the middle of a value".to_owned(),
                        Unreadable::Damaged(cause) => cause,
                    };
                    self.skipped += 1;
                    self.first_skipped.get_or_insert_with(|| format!("line {}: {cause}", self.number));
                }
            }
        }
        match &self.first_skipped {
            Some(first) if self.understood == 0 => bail!(
                "{} is not an event log ({first}); give a file that `leaderlens run --events` wrote, one JSON event a line, or one that `tcpdump -w` wrote",
                self.name
            ),
            _ => Ok(None),
        }
    }

    /// What was left out, if anything.
    pub fn warnings(&self) -> impl Iterator<Item = String> {
        let skipped = self.first_skipped.iter().map(|first| {
            format!("{}: skipped {}; the first is {first}", self.name, counted(self.skipped, "unreadable line"))
        });
        skipped.chain(
            self.cut_short.then(|| {
                format!("{}: a line or its end is cut short, as a kill leaves it; the rest was read", self.name)
            }),
        )
    }

    fn read_line(&mut self) -> Result<bool> {
        self.line.clear();
        self.number += 1;
        let read = self.lines.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut self.line).and_then(|count| {
            if count as u64 == MAX_LINE_BYTES && !self.line.ends_with(b"\n") {
                self.lines.skip_until(b'\n')?;
                self.line.push(b'\n');
            }
            Ok(count)
        });
        match read {
            // A gzip stream that was still being written.
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => self.cut_short = true,
            read => return Ok(read.with_context(|| format!("cannot read {} at line {}", self.name, self.number))? > 0),
        }
        Ok(false)
    }
}
