//! Writes events as a log. Unlike the proxy's own writer it waits for the disk, and drops nothing.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::log_reader::LogReader;
use crate::event::{Body, Event, Line, Origin};
use crate::pipeline::{Loss, Sink};
use crate::track::Time;

pub struct LogWriter {
    file: BufWriter<File>,
    /// The first failure, after which nothing more is written.
    outcome: io::Result<()>,
}

impl LogWriter {
    pub fn new(file: File) -> Self {
        Self { file: BufWriter::new(file), outcome: Ok(()) }
    }

    /// It replaces only what can be made again: the events of a capture.
    pub fn create(path: &Path) -> Result<Self> {
        let first = || LogReader::open(path, &Default::default()).ok()?.next_event().ok()?;
        let is_replaceable = !path.metadata().is_ok_and(|file| file.is_file() && file.len() > 0)
            || first().is_some_and(|(_, event)| matches!(event.body, Body::RunStarted(run) if run.is_capture()));
        ensure!(
            is_replaceable,
            "--events {} would replace a file that holds something else; choose a new name",
            path.display()
        );
        Ok(Self::new(File::create(path).with_context(|| format!("cannot write --events {}", path.display()))?))
    }

    pub fn add(&mut self, origin: &Origin, event: &Event) {
        if self.outcome.is_ok() {
            let written = serde_json::to_writer(&mut self.file, &Line::new(origin, event));
            self.outcome = written.map_err(io::Error::from).and_then(|()| self.file.write_all(b"\n"));
        }
    }

    pub fn flush(&mut self) -> io::Result<()> {
        std::mem::replace(&mut self.outcome, Ok(())).and_then(|()| self.file.flush())
    }
}

impl Sink for LogWriter {
    fn write(&mut self, origin: &Origin, events: &[Event], _: Time) -> Option<Loss> {
        events.iter().for_each(|event| self.add(origin, event));
        None
    }
}
