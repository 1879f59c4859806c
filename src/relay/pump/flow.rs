//! One direction of a connection.

use super::leg::{Reader, Writer};
use super::{Side, Tap};
use crate::relay::rewrite::Holder;

/// Shorter runs of records cost more to splice than to copy.
#[cfg(target_os = "linux")]
const SPLICE_THRESHOLD: usize = 64 * 1024;
/// After a spliced run comes a header and most likely another run, which a full read would copy.
const READ_AFTER_SPLICE: usize = 4096;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum End {
    /// The sender closed its side, and that has been passed on.
    Fin,
    ReadFailed,
    WriteFailed,
    Unpatchable,
}

pub struct Flow<'a, 'r> {
    pub side: Side,
    pub reader: Reader<'a>,
    pub writer: Writer<'a>,
    pub tap: &'a Tap<'r>,
    /// Set where responses are held and patched.
    pub holder: Option<Holder<'r>>,
}

impl Flow<'_, '_> {
    pub async fn run(&mut self) -> End {
        let Err(end) = self.relay().await;
        match end {
            End::WriteFailed => self.tap.note_reset(),
            End::Fin | End::ReadFailed => self.tap.closed(self.side),
            End::Unpatchable => {}
        }
        // A failed write consumes the error, after which a reset reads like a FIN.
        if end == End::Fin && (self.tap.saw_reset() || self.writer.shutdown().await.is_err()) {
            End::ReadFailed
        } else {
            end
        }
    }

    async fn relay(&mut self) -> Result<std::convert::Infallible, End> {
        let mut skippable = 0;
        loop {
            let spliced = self.splice_run(skippable).await?;
            skippable = self.copy_once(if spliced { READ_AFTER_SPLICE } else { usize::MAX }).await?;
        }
    }

    /// Returns how many of the next bytes need not be seen.
    async fn copy_once(&mut self, limit: usize) -> Result<usize, End> {
        let chunk = self.reader.read(limit).await.map_err(|error| self.tap.read_failed(self.side, &error))?;
        if chunk.is_empty() {
            return Err(End::Fin);
        }
        let _busy = self.tap.busy();
        self.tap.stats().bytes_copied.add(chunk.len());
        let skippable = self.tap.see(self.side, 0, &chunk)?;
        let Some(holder) = &mut self.holder else {
            self.writer.write_all(&chunk).await.map_err(|_| End::WriteFailed)?;
            return Ok(skippable);
        };
        holder.append(&chunk);
        drop(chunk);
        let ready = holder.patch(self.tap).await.map_err(|reason| self.tap.unpatchable(reason))?;
        self.writer.write_all(ready).await.map_err(|_| End::WriteFailed)?;
        holder.advance(self.tap).await.map_err(|reason| self.tap.unpatchable(reason))?;
        Ok(0)
    }

    /// Moves a run of records from socket to socket. Returns whether it did.
    #[cfg(target_os = "linux")]
    async fn splice_run(&mut self, mut left: usize) -> Result<bool, End> {
        let worthwhile = left >= SPLICE_THRESHOLD && self.tap.may_splice();
        let (true, Some(from), Some(to)) = (worthwhile, self.reader.plain(), self.writer.plain()) else {
            return Ok(false);
        };
        while left > 0 {
            let Some(pipe) = super::splice::fill(from, left).await.map_err(|_| End::ReadFailed)? else {
                return Ok(false);
            };
            if pipe.is_empty() {
                return Err(End::Fin);
            }
            let _busy = self.tap.busy();
            left -= pipe.len();
            self.tap.stats().bytes_spliced.add(pipe.len());
            self.tap.see(self.side, pipe.len(), &[])?;
            pipe.drain_into(to).await.map_err(|_| End::WriteFailed)?;
        }
        Ok(true)
    }

    #[cfg(not(target_os = "linux"))]
    async fn splice_run(&mut self, _: usize) -> Result<bool, End> {
        Ok(false)
    }
}
