//! Reassembles one TCP connection. Both directions come out in order, and neither ahead of what it answers.

use std::net::SocketAddr;
use std::time::Duration;

use super::segment::{Control, Mark, Segment};
use super::sender_clock::SenderClock;
use super::stream::{Piece, Stream};

/// Bytes that have been acknowledged are never sent again, so only the capture itself can still bring them.
const REORDERED_WITHIN: Duration = Duration::from_millis(20);
/// Bytes that the network lost are sent again within this time.
const RESENT_WITHIN: Duration = Duration::from_secs(5);
/// A copy that comes sooner is the same packet on another interface.
const RESENT_AFTER: Duration = Duration::from_millis(100);
/// The relay's own default.
const DIAL_TIMEOUT: Duration = Duration::from_secs(5);
/// Further than any window: the ports are in use again, or minutes are missing.
const MAX_LEAD: u64 = 256 << 20;

/// One of a connection's two ends. `First` sent the first packet that was seen.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum End {
    First,
    Second,
}

impl End {
    pub const BOTH: [Self; 2] = [Self::First, Self::Second];

    pub fn other(self) -> Self {
        if self == Self::First { Self::Second } else { Self::First }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Loss {
    /// Whole packets are missing.
    Dropped,
    /// The snap length cut a packet.
    Snapped,
}

/// Something that one end did.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Delivery<'a> {
    /// It began to dial then, and has been accepted, refused or ignored.
    Dialled {
        began: Duration,
        accepted: bool,
    },
    Sent(&'a [u8], Mark),
    /// It sent this many bytes that the capture lacks.
    Unseen(usize, Loss),
    /// It sent a packet, which says whether it has room for more.
    Heard {
        has_room: bool,
    },
    /// It has had to send bytes again, or the other end has now acknowledged some.
    Resending(bool),
    Closed,
}

pub trait Observer {
    type Conversation;

    /// `ends` is indexed by `End`.
    fn begin(&mut self, ends: [SocketAddr; 2]) -> Self::Conversation;
    fn deliver(&mut self, conversation: &mut Self::Conversation, from: End, delivery: Delivery<'_>, at: Duration);
    /// How many of that end's next bytes are not worth waiting for.
    fn skippable(&self, conversation: &Self::Conversation, from: End) -> usize;
    /// Whether it should stay when room is short.
    fn is_wanted(&self, conversation: &Self::Conversation) -> bool;
    /// Nothing more will be delivered of it.
    fn end(&mut self, conversation: Self::Conversation, at: Duration);
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Phase {
    /// `First` has been dialling since then.
    Dialling(Duration),
    /// So long that it has been reported as ignored. It may still get through.
    Ignored,
    Open,
    Over,
}

pub struct Flow<O: Observer> {
    pub conversation: O::Conversation,
    pub last_packet: Duration,
    first: SocketAddr,
    /// The sequence number of the SYN, if that was seen.
    syn: Option<u32>,
    phase: Phase,
    streams: [Stream; 2],
    clocks: [SenderClock; 2],
    delivered_at: Duration,
}

impl<O: Observer> Flow<O> {
    pub fn new(segment: &Segment<'_>, observer: &mut O, now: Duration) -> Self {
        let (ends, syn) = match (segment.control, segment.ack) {
            (Control::Syn, Some(ack)) => ([segment.to, segment.from], Some(ack.wrapping_sub(1))),
            (Control::Syn, None) => ([segment.from, segment.to], Some(segment.mark.seq)),
            _ => ([segment.from, segment.to], None),
        };
        Self {
            conversation: observer.begin(ends),
            last_packet: now,
            first: ends[0],
            syn,
            phase: syn.map_or(Phase::Open, |_| Phase::Dialling(now)),
            streams: Default::default(),
            clocks: Default::default(),
            delivered_at: now,
        }
    }

    pub fn is_over(&self) -> bool {
        self.phase == Phase::Over
    }

    /// Whether time alone can make it deliver something.
    pub fn is_waiting(&self) -> bool {
        matches!(self.phase, Phase::Dialling(_)) || self.streams.iter().any(Stream::is_waiting)
    }

    pub fn held_bytes(&self) -> usize {
        self.streams.iter().map(|stream| stream.held_bytes).sum()
    }

    /// Whether the segment is of another connection between the same ports.
    pub fn is_replaced_by(&self, segment: &Segment<'_>) -> bool {
        match (segment.control, segment.ack) {
            (Control::Syn, None) => self.syn != Some(segment.mark.seq),
            (Control::Syn, Some(ack)) => self.syn != Some(ack.wrapping_sub(1)),
            (Control::Reset, _) => false,
            _ => self.leads(segment).any(|lead| lead.unsigned_abs() > MAX_LEAD),
        }
    }

    /// Whether the segment shows that packets before it are missing.
    pub fn is_overtaken_by(&self, segment: &Segment<'_>) -> bool {
        self.phase == Phase::Open && segment.control == Control::None && self.leads(segment).any(|lead| lead > 0)
    }

    /// By its sender's clock.
    pub fn time_of(&self, segment: &Segment<'_>) -> Option<Duration> {
        self.clocks[self.sender(segment) as usize].time_of(segment.ticks?)
    }

    fn leads(&self, segment: &Segment<'_>) -> impl Iterator<Item = i64> {
        let from = self.sender(segment);
        let acknowledged = segment.ack.map(|ack| self.stream(from.other()).lead(ack));
        acknowledged.into_iter().chain([self.stream(from).lead(segment.mark.seq)])
    }

    pub fn take(&mut self, segment: &Segment<'_>, observer: &mut O, now: Duration) {
        let from = self.sender(segment);
        self.last_packet = now;
        segment.ticks.into_iter().for_each(|ticks| self.clocks[from as usize].read(ticks, now));
        if self.is_over() || !self.follow_dial(segment, observer, now) {
            return;
        }
        if segment.control == Control::Reset {
            self.catch_up(observer, Duration::MAX);
            self.phase = Phase::Over;
            return self.deliver(observer, from, Delivery::Closed, now);
        }
        if segment.control != Control::Syn {
            observer.deliver(&mut self.conversation, from, Delivery::Heard { has_room: segment.is_window_open }, now);
        }
        let peer = self.stream_mut(from.other());
        let (before, after) = (peer.acknowledged, segment.ack.map(|ack| peer.acknowledge(ack, now)));
        if after > before {
            observer.deliver(&mut self.conversation, from.other(), Delivery::Resending(false), now);
        }
        let seq = segment.mark.seq.wrapping_add((segment.control == Control::Syn).into());
        let piece = Piece {
            start: self.stream(from).position(seq),
            snapped: segment.snapped,
            ends_stream: segment.control == Control::Fin,
            after,
            mark: segment.mark,
            at: now,
        };
        if segment.control == Control::Syn {
            self.stream_mut(from).next.get_or_insert(piece.start);
        }
        self.place(from, piece, segment.payload, observer);
        if self.is_waiting() {
            self.catch_up(observer, now);
        }
    }

    /// Returns whether the connection stands.
    fn follow_dial(&mut self, segment: &Segment<'_>, observer: &mut O, now: Duration) -> bool {
        let began = match self.phase {
            Phase::Dialling(began) => began,
            Phase::Ignored => now,
            Phase::Open | Phase::Over => return true,
        };
        let accepted = match (segment.control, segment.ack, self.sender(segment)) {
            (Control::Syn, None, _) | (Control::Reset, _, End::First) => return false,
            (Control::Reset, _, End::Second) => false,
            _ => true,
        };
        self.phase = if accepted { Phase::Open } else { Phase::Over };
        self.streams[0].next = self.syn.map(|syn| i64::from(syn) + 1);
        self.deliver(observer, End::First, Delivery::Dialled { began, accepted }, now);
        accepted
    }

    fn place(&mut self, from: End, piece: Piece, bytes: &[u8], observer: &mut O) {
        let (end, is_answerable) = (piece.end(bytes.len()), self.stream(from.other()).has_reached(piece.after));
        let stream = self.stream_mut(from);
        if end == piece.start {
            return;
        }
        let next = *stream.next.get_or_insert(piece.start);
        if end <= next {
            // A keep-alive repeats one byte that has been acknowledged.
            if Some(end) > stream.acknowledged && piece.at.saturating_sub(stream.advanced_at) >= RESENT_AFTER {
                observer.deliver(&mut self.conversation, from, Delivery::Resending(true), piece.at);
            }
        } else if piece.start <= next && is_answerable {
            self.pass_on(from, piece, bytes, observer);
        } else {
            stream.hold(piece, bytes);
        }
    }

    /// Delivers what is new of a piece that begins no later than where its stream has got to.
    fn pass_on(&mut self, from: End, piece: Piece, bytes: &[u8], observer: &mut O) {
        let (end, stream) = (piece.end(bytes.len()), self.stream_mut(from));
        let next = stream.next.unwrap_or(piece.start);
        if end <= next || stream.is_closed {
            return;
        }
        stream.advance(end, piece.at);
        stream.is_closed = piece.ends_stream;
        let old = usize::try_from(next - piece.start).unwrap_or(0);
        if let Some(new) = bytes.get(old..).filter(|new| !new.is_empty()) {
            self.deliver(observer, from, Delivery::Sent(new, piece.mark), piece.at);
        }
        if let unseen @ 1.. = piece.snapped.saturating_sub(old.saturating_sub(bytes.len())) {
            self.deliver(observer, from, Delivery::Unseen(unseen, Loss::Snapped), piece.at);
        }
        if piece.ends_stream {
            self.deliver(observer, from, Delivery::Closed, piece.at);
            self.phase = if self.stream(from.other()).is_closed { Phase::Over } else { self.phase };
        }
    }

    /// Delivers what can be, and gives up on what has been waited for long enough by `now`.
    pub fn catch_up(&mut self, observer: &mut O, now: Duration) {
        if let Phase::Dialling(began) = self.phase
            && now != Duration::MAX
            && now.saturating_sub(began) >= DIAL_TIMEOUT
        {
            self.phase = Phase::Ignored;
            self.deliver(observer, End::First, Delivery::Dialled { began, accepted: false }, now);
        }
        while End::BOTH.into_iter().any(|from| self.release(from, observer, None))
            || End::BOTH.into_iter().any(|from| self.skip_hole(from, observer, now))
            || End::BOTH.into_iter().any(|from| self.release(from, observer, Some(now)))
        {}
    }

    /// With `now`, a piece stops waiting for the other direction, which in a valid capture it never has to.
    fn release(&mut self, from: End, observer: &mut O, now: Option<Duration>) -> bool {
        let is_due = |piece: &Piece| {
            self.stream(from).has_reached(Some(piece.start))
                && (self.stream(from.other()).has_reached(piece.after)
                    || now.is_some_and(|now| now.saturating_sub(piece.at) >= RESENT_WITHIN))
        };
        if !self.stream(from).first_held().is_some_and(is_due) {
            return false;
        }
        let released = self.stream_mut(from).release_first();
        released.into_iter().for_each(|(piece, bytes)| self.pass_on(from, piece, &bytes, observer));
        true
    }

    fn skip_hole(&mut self, from: End, observer: &mut O, now: Duration) -> bool {
        let stream = self.stream(from);
        let (Some(next), held) = (stream.next, stream.first_held()) else { return false };
        let (end, seen_at, patience) = match (stream.overtaken, held) {
            (Some((acknowledged, at)), held) => {
                (held.map_or(acknowledged, |held| held.start.min(acknowledged)), at, REORDERED_WITHIN)
            }
            (None, Some(held)) => (held.start, held.at, RESENT_WITHIN),
            (None, None) => return false,
        };
        let Ok(length @ 1..) = usize::try_from(end - next) else { return false };
        let is_unneeded = stream.overtaken.is_some() && length <= observer.skippable(&self.conversation, from);
        if !is_unneeded && now.saturating_sub(seen_at) < patience {
            return false;
        }
        let at = held.map_or(seen_at, |held| held.at.min(seen_at));
        let last_packet = self.last_packet;
        self.stream_mut(from).advance(end, last_packet);
        self.deliver(observer, from, Delivery::Unseen(length, Loss::Dropped), at);
        true
    }

    /// What was held is dated by its own packet, unless it had to wait for a later one.
    fn deliver(&mut self, observer: &mut O, from: End, delivery: Delivery<'_>, at: Duration) {
        self.delivered_at = self.delivered_at.max(at);
        observer.deliver(&mut self.conversation, from, delivery, self.delivered_at);
    }

    /// Says that both ends may have sent anything meanwhile.
    pub fn lose_track(&mut self, observer: &mut O, now: Duration) {
        self.catch_up(observer, Duration::MAX);
        if self.phase == Phase::Open {
            self.deliver(observer, End::First, Delivery::Unseen(usize::MAX, Loss::Dropped), now);
        }
    }

    fn sender(&self, segment: &Segment<'_>) -> End {
        if segment.from == self.first { End::First } else { End::Second }
    }

    fn stream(&self, from: End) -> &Stream {
        &self.streams[from as usize]
    }

    fn stream_mut(&mut self, from: End) -> &mut Stream {
        &mut self.streams[from as usize]
    }
}
