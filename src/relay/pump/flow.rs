//! One direction of a connection.

use super::leg::{Reader, Writer};
use super::{Side, Tap};
use crate::relay::rewrite::Holder;

/// Shorter runs of records cost more to splice than to copy.
#[cfg(target_os = "linux")]
const SPLICE_THRESHOLD: usize = 64 * 1024;
/// After a spliced run comes a header, or a frame's end and then a header, and most likely another
/// run, which a full read would copy.
const SMALL_READS_AFTER_SPLICE: u8 = 2;
const SMALL_READ: usize = 1024;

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
        let (mut skippable, mut small_reads) = (0, 0_u8);
        loop {
            small_reads = if self.splice_run(skippable).await? {
                SMALL_READS_AFTER_SPLICE
            } else {
                small_reads.saturating_sub(1)
            };
            if self.holder.is_some() {
                self.hold_once().await?;
            } else {
                skippable = self.copy_once(if small_reads > 0 { SMALL_READ } else { usize::MAX }).await?;
            }
        }
    }

    /// Returns how many of the next bytes need not be seen.
    async fn copy_once(&mut self, limit: usize) -> Result<usize, End> {
        let chunk = self.reader.read(limit).await.map_err(|error| self.tap.read_failed(self.side, &error))?;
        let (_busy, skippable) = self.tap.see_copied(self.side, &chunk)?;
        // A read that stopped at its limit has more right behind it, so a header need not travel alone.
        let queued = if chunk.len() == limit && skippable > 0 { self.writer.queue(&chunk) } else { Ok(0) };
        let rest = chunk.get(queued.map_err(|_| End::WriteFailed)?..).unwrap_or_default();
        self.writer.write_all(rest).await.map_err(|_| End::WriteFailed)?;
        Ok(skippable)
    }

    async fn hold_once(&mut self) -> Result<(), End> {
        let Self { side, reader, writer, tap, holder: Some(holder) } = self else { return Ok(()) };
        let read = match holder.room() {
            Some(room) => reader.read_into(room).await,
            None => reader.read(usize::MAX).await.map(|chunk| holder.append(&chunk)),
        };
        let _busy = tap.see_copied(*side, holder.newest(read.map_err(|error| tap.read_failed(*side, &error))?))?;
        let ready = holder.patch(tap).await.map_err(|reason| tap.unpatchable(reason))?;
        writer.write_all(ready).await.map_err(|_| End::WriteFailed)?;
        holder.advance(tap).await.map_err(|reason| tap.unpatchable(reason))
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
