//! One direction of a TCP connection: how far it has been delivered, and what is held beyond that.

use std::collections::BTreeMap;
use std::time::Duration;

use super::segment::Mark;

/// What a held piece takes beside its bytes.
const PIECE_OVERHEAD: usize = 128;

/// A segment's place in its stream. Positions are sequence numbers that do not wrap.
#[derive(Debug, Clone, Copy)]
pub struct Piece {
    pub start: i64,
    pub snapped: usize,
    pub ends_stream: bool,
    /// How much of the other direction its sender had seen.
    pub after: Option<i64>,
    pub mark: Mark,
    pub at: Duration,
}

impl Piece {
    pub fn end(&self, captured: usize) -> i64 {
        self.start + (captured + self.snapped) as i64 + i64::from(self.ends_stream)
    }
}

#[derive(Debug, Default)]
pub struct Stream {
    /// The position of the next byte to deliver, once anything has shown that.
    pub next: Option<i64>,
    pub held: BTreeMap<i64, (Piece, Box<[u8]>)>,
    pub held_bytes: usize,
    /// How far the other end has acknowledged it.
    pub acknowledged: Option<i64>,
    /// An acknowledgement of bytes that were not captured, and when it came.
    pub overtaken: Option<(i64, Duration)>,
    /// When it last got further.
    pub advanced_at: Duration,
    pub is_closed: bool,
}

impl Stream {
    /// The position nearest to what has been delivered that has this sequence number.
    pub fn position(&self, seq: u32) -> i64 {
        self.next.map_or(seq.into(), |next| next + i64::from(seq.wrapping_sub(next as u32).cast_signed()))
    }

    /// How far `seq` lies ahead of what has been delivered.
    pub fn lead(&self, seq: u32) -> i64 {
        self.next.map_or(0, |next| self.position(seq) - next)
    }

    pub fn has_reached(&self, position: Option<i64>) -> bool {
        position <= self.next
    }

    pub fn acknowledge(&mut self, seq: u32, at: Duration) -> i64 {
        let position = self.position(seq);
        self.next.get_or_insert(position);
        self.acknowledged = self.acknowledged.max(Some(position));
        self.note_overtaking(at);
        position
    }

    pub fn advance(&mut self, to: i64, now: Duration) {
        (self.next, self.advanced_at) = (Some(to), now);
        self.note_overtaking(now);
    }

    fn note_overtaking(&mut self, now: Duration) {
        let is_ahead = |position: i64| !self.has_reached(Some(position));
        let newest = self.acknowledged.filter(|position| is_ahead(*position)).map(|position| (position, now));
        self.overtaken = self.overtaken.filter(|(position, _)| is_ahead(*position)).or(newest);
    }

    /// Of two pieces that begin alike, the one that shows more is kept.
    pub fn hold(&mut self, piece: Piece, bytes: &[u8]) {
        let shows = |piece: &Piece, bytes: &[u8]| (bytes.len(), piece.end(bytes.len()));
        if self.held.get(&piece.start).is_none_or(|(other, kept)| shows(other, kept) < shows(&piece, bytes)) {
            let replaced = self.held.insert(piece.start, (piece, bytes.into()));
            self.held_bytes += bytes.len() + PIECE_OVERHEAD;
            self.held_bytes -= replaced.map_or(0, |(_, bytes)| bytes.len() + PIECE_OVERHEAD);
        }
    }

    pub fn first_held(&self) -> Option<&Piece> {
        self.held.first_key_value().map(|(_, (piece, _))| piece)
    }

    pub fn release_first(&mut self) -> Option<(Piece, Box<[u8]>)> {
        let (_, (piece, bytes)) = self.held.pop_first()?;
        self.held_bytes -= bytes.len() + PIECE_OVERHEAD;
        Some((piece, bytes))
    }

    pub fn is_waiting(&self) -> bool {
        !self.held.is_empty() || self.overtaken.is_some()
    }
}
