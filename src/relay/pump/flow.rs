//! One direction of a connection.

use std::borrow::Cow;
use std::future::poll_fn;
use std::io;
use std::task::Poll;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::transport::{Reader, Writer};
use super::{HALF_CLOSED_IDLE, SessionState, Side};
use crate::relay::socket::PeerState;
use crate::track::METADATA_TURN_BYTES;

/// Shorter runs of records cost more to splice than to copy.
#[cfg(target_os = "linux")]
const SPLICE_THRESHOLD: usize = 64 * 1024;
/// After a spliced run comes a header, or a frame's end and then a header, and most likely another
/// run, which a full read would copy.
const SMALL_READS_AFTER_SPLICE: u8 = 2;
const SMALL_READ: usize = 1024;
/// After this many bytes a flow lets the worker's other connections go first.
const TURN_BYTES: usize = 2 * 1024 * 1024;
/// How often a client is looked at while its broker takes no more of its bytes.
const CHECK_CLIENT_EVERY: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum End {
    /// The sender closed its side, and that has been passed on.
    Fin,
    ReadFailed,
    WriteFailed,
    Unpatchable,
    /// The client went while the broker was not reading.
    Abandoned,
}

pub struct Flow<'a, 'r> {
    side: Side,
    reader: Reader<'a>,
    writer: Writer<'a>,
    state: &'a SessionState<'r>,
    moved_in_turn: usize,
}

impl<'a, 'r> Flow<'a, 'r> {
    pub fn new(side: Side, reader: Reader<'a>, writer: Writer<'a>, state: &'a SessionState<'r>) -> Self {
        Self { side, reader, writer, state, moved_in_turn: 0 }
    }

    /// It begins by passing on what has been `read_already`.
    pub async fn run(&mut self, read_already: Vec<u8>) -> End {
        let Err(end) = self.relay(read_already).await;
        match end {
            End::WriteFailed => self.state.note_reset(),
            End::Fin | End::ReadFailed | End::Abandoned => self.state.closed(self.side),
            End::Unpatchable => {}
        }
        // A failed write consumes the error, after which a reset reads like a FIN.
        if end == End::Fin && (self.state.saw_reset() || self.writer.shutdown().await.is_err()) {
            End::ReadFailed
        } else {
            end
        }
    }

    async fn relay(&mut self, read_already: Vec<u8>) -> Result<std::convert::Infallible, End> {
        if !read_already.is_empty() {
            let (bytes, _) = self.state.see(self.side, 0, &read_already).await?;
            self.writer.write_all(&bytes).await.map_err(|_| End::WriteFailed)?;
        }
        drop(read_already);
        let mut small_reads = 0_u8;
        loop {
            let skippable = self.copy_once(if small_reads > 0 { SMALL_READ } else { usize::MAX }).await?;
            let spliced = self.splice_run(skippable).await?;
            small_reads = if spliced { SMALL_READS_AFTER_SPLICE } else { small_reads.saturating_sub(1) };
        }
    }

    /// Returns how many of the next bytes need not be seen.
    async fn copy_once(&mut self, limit: usize) -> Result<usize, End> {
        let Self { side, reader, writer, state, .. } = self;
        let mut is_metadata = false;
        let reading = reader.read(state.memory(), || {
            is_metadata = *side == Side::Broker && state.awaits_metadata();
            if is_metadata { METADATA_TURN_BYTES } else { limit }
        });
        let chunk = reading.await.map_err(|error| state.read_failed(*side, &error))?;
        if chunk.is_empty() {
            return Err(End::Fin);
        }
        if *side == Side::Client && state.holds_requests() {
            // An opening that is sent to another broker would lack this chunk.
            state.take_opening();
            Box::pin(state.released()).await;
        }
        state.count_slice();
        state.stats().bytes_copied.add(chunk.len());
        let (bytes, skippable) = state.see(*side, 0, &chunk).await?;
        if let Cow::Owned(_) = bytes {
            state.until_ports_are_saved().await;
        }
        // A read that stopped at its limit has more right behind it, so a header need not travel alone.
        let queued = if chunk.len() == limit && skippable > 0 { writer.queue(&bytes) } else { Ok(0) };
        let rest = bytes.get(queued.map_err(|_| End::WriteFailed)?..).unwrap_or_default();
        watching_client(*side, reader, state, writer.write_all(rest)).await?;
        let moved = if is_metadata && chunk.len() == METADATA_TURN_BYTES { TURN_BYTES } else { chunk.len() };
        drop(bytes);
        drop(chunk);
        count_toward_turn(&mut self.moved_in_turn, moved).await;
        Ok(skippable)
    }

    /// Moves a run of records from socket to socket. Returns whether it did.
    #[cfg(target_os = "linux")]
    async fn splice_run(&mut self, mut left: usize) -> Result<bool, End> {
        let worthwhile = left >= SPLICE_THRESHOLD && self.state.may_splice();
        let (true, Some(from), Some(to)) = (worthwhile, self.reader.plain(), self.writer.plain()) else {
            return Ok(false);
        };
        let mut source = super::splice::Source::new(from);
        while left > 0 {
            let Some(pipe) = source.fill(left).await.map_err(|_| End::ReadFailed)? else {
                return Ok(false);
            };
            if pipe.is_empty() {
                return Err(End::Fin);
            }
            let moved = pipe.len();
            self.state.count_slice();
            left -= moved;
            self.state.stats().bytes_spliced.add(moved);
            self.state.see(self.side, moved, &[]).await?;
            watching_client(self.side, &self.reader, self.state, pipe.drain_into(to)).await?;
            count_toward_turn(&mut self.moved_in_turn, moved).await;
        }
        Ok(true)
    }

    #[cfg(not(target_os = "linux"))]
    async fn splice_run(&mut self, _: usize) -> Result<bool, End> {
        Ok(false)
    }
}

async fn count_toward_turn(moved_in_turn: &mut usize, moved: usize) {
    *moved_in_turn += moved;
    if *moved_in_turn >= TURN_BYTES {
        *moved_in_turn = 0;
        tokio::task::yield_now().await;
    }
}

/// Nothing reads from a client while its broker takes no more, so its leaving has to be looked for.
/// What a broker sent before it left is kept for as long as the client stays to read it.
async fn watching_client(
    side: Side,
    reader: &Reader<'_>,
    state: &SessionState<'_>,
    write: impl Future<Output = io::Result<()>>,
) -> Result<(), End> {
    let mut write = std::pin::pin!(write);
    if let Poll::Ready(written) = poll_fn(|cx| Poll::Ready(write.as_mut().poll(cx))).await {
        return written.map_err(|_| End::WriteFailed);
    }
    state.write_waiting(side, true);
    let client_left = async {
        let blocked_since = Instant::now();
        loop {
            sleep(CHECK_CLIENT_EVERY).await;
            match reader.peer_state() {
                PeerState::Connected => {}
                PeerState::HalfClosed if blocked_since.elapsed() < HALF_CLOSED_IDLE => state.closed(Side::Client),
                PeerState::HalfClosed | PeerState::Reset => return,
            }
        }
    };
    tokio::select! {
        biased;
        written = write => written.map(|()| state.write_waiting(side, false)).map_err(|_| End::WriteFailed),
        () = client_left, if side == Side::Client => Err(End::Abandoned),
    }
}
