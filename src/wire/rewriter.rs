//! The rewriting route's view of a connection: it patches broker addresses as responses stream by.
//!
//! It pairs requests and responses by itself. Observing may lose a frame, or stop altogether,
//! without an address getting through. Records are never held back: only the head of a response
//! that begins with addresses, and the tail of one that ends with them.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::fmt;

use super::framer::frame_size;
use super::patch::{self, AddressBook};
use super::tail::Tail;
use super::{Api, Foreign, HostPort, Progress, RequestKind, RequestScanner, ResponseScanner};

/// Unanswered requests per connection whose responses will need a look.
const MAX_AWAITED: usize = 1 << 20;
/// A response's size and correlation id.
const HEADER_BYTES: usize = 8;
/// An acknowledgement up to this size is patched whole, which needs no padding.
const SMALL_ACKNOWLEDGEMENT: usize = 32 * 1024;

#[derive(Debug, PartialEq, Eq)]
pub enum RewriteError {
    NotKafka(Foreign),
    UnknownVersion(Api, i16),
    Corrupt(Api, i16),
    TooLarge { api: Api, limit: usize },
    TooManyRequests,
    NoPort(String),
}

impl fmt::Display for RewriteError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotKafka(Foreign::Tls) => f.write_str("the connection carries TLS, inside which addresses cannot be rewritten; have the client speak plaintext (or set --client-tls-cert) and set --broker-tls"),
            Self::NotKafka(Foreign::Http) => f.write_str("the connection carries HTTP, not Kafka; check the port"),
            Self::NotKafka(Foreign::Unframed) => f.write_str("the connection does not carry Kafka frames; check the port"),
            Self::UnknownVersion(api, version) => write!(f, "{api} v{version} may hold broker addresses in a layout that this release cannot patch; let the client negotiate versions, or use --forward or --transparent"),
            Self::Corrupt(api, version) => write!(f, "a {api} v{version} response is malformed, so its broker addresses cannot be patched"),
            Self::TooLarge { api, limit } => write!(f, "over {limit} bytes of a {api} response would have to be held to patch its addresses; raise --max-held-frame"),
            Self::TooManyRequests => write!(f, "over {MAX_AWAITED} requests are unanswered; lower the client's in-flight limit"),
            Self::NoPort(reason) => f.write_str(reason),
        }
    }
}

/// A response that may hold addresses.
#[derive(Debug, Clone, Copy)]
struct Frame {
    api: Api,
    version: i16,
    /// With the size prefix, like `seen`.
    size: usize,
    seen: usize,
}

impl Frame {
    fn left(self) -> usize {
        self.size - self.seen
    }

    fn corrupt(self) -> RewriteError {
        RewriteError::Corrupt(self.api, self.version)
    }
}

#[derive(Debug, Default, Clone, Copy)]
enum Position {
    #[default]
    BetweenFrames,
    /// This many more bytes pass as they are.
    Passing(usize),
    /// Nothing of the frame is sent until its last address is in, so that its new size is exact.
    Holding(Frame),
    /// The frame was announced as `room` bytes longer than it is, and passes up to its tail.
    Streaming { frame: Frame, room: usize },
}

#[derive(Debug)]
pub struct Rewriter {
    requests: RequestScanner,
    responses: ResponseScanner,
    awaited: VecDeque<(i32, Api, i16)>,
    position: Position,
    /// Bytes of earlier reads that could not be sent yet.
    held: Vec<u8>,
    seen_a_response: bool,
    max_held_bytes: usize,
}

impl Rewriter {
    pub fn new(max_held_bytes: usize) -> Self {
        Self {
            requests: RequestScanner::headers_only(),
            responses: ResponseScanner::addresses_only(),
            awaited: VecDeque::new(),
            position: Position::default(),
            held: Vec::new(),
            seen_a_response: false,
            max_held_bytes,
        }
    }

    /// Notes the client's bytes: `skipped` that went by unseen, then `bytes`.
    pub fn client_sent(&mut self, skipped: usize, mut bytes: &[u8]) -> Result<(), RewriteError> {
        self.requests.skipped(skipped);
        loop {
            match self.requests.feed(&mut bytes) {
                Progress::Frame(_) => self.await_response()?,
                Progress::Foreign(protocol) => return Err(RewriteError::NotKafka(protocol)),
                Progress::NeedMore | Progress::Correlation(_) => return Ok(()),
            }
        }
    }

    pub fn client_skippable(&self) -> usize {
        self.requests.skippable()
    }

    /// Takes the broker's bytes: `skipped` that went to the client unseen, then `bytes`. Returns
    /// what to send in place of `bytes`, which is not copied unless it changes.
    pub fn broker_sent<'a>(
        &mut self,
        skipped: usize,
        bytes: &'a [u8],
        book: &mut impl AddressBook,
    ) -> Result<Cow<'a, [u8]>, RewriteError> {
        if matches!(self.position, Position::BetweenFrames) && !self.held.is_empty() {
            let joined = [&std::mem::take(&mut self.held), bytes].concat();
            return Ok(self.broker_sent(0, &joined, book)?.into_owned().into());
        }
        let mut output = Output::new(bytes);
        if skipped > 0 {
            self.responses.skipped(skipped);
            match &mut self.position {
                Position::Passing(left) => *left -= skipped.min(*left),
                Position::Streaming { frame, .. } => frame.seen += skipped.min(frame.left()),
                Position::BetweenFrames | Position::Holding(_) => {}
            }
            self.advance(&mut output, book)?;
        }
        while !output.rest.is_empty() {
            self.advance(&mut output, book)?;
        }
        Ok(output.finish())
    }

    /// How many of the broker's next bytes may go to the client unseen.
    pub fn broker_skippable(&self) -> usize {
        match self.position {
            Position::Passing(left) => left,
            Position::Streaming { .. } if self.responses.response().tail_at.is_none() => self.responses.skippable(),
            _ => 0,
        }
    }

    /// The memory that held bytes take.
    pub fn held_bytes(&self) -> usize {
        self.held.capacity()
    }

    fn await_response(&mut self) -> Result<(), RewriteError> {
        let kind = self.requests.kind();
        let request = self.requests.request();
        let (api, version) = (request.api, request.version);
        match kind {
            RequestKind::UnknownVersion if api.carries_addresses(version) => {
                Err(RewriteError::UnknownVersion(api, version))
            }
            _ if self.awaited.len() >= MAX_AWAITED => Err(RewriteError::TooManyRequests),
            RequestKind::Known | RequestKind::UnknownVersion
                if request.expects_response() && (api.carries_addresses(version) || api == Api::API_VERSIONS) =>
            {
                self.awaited.push_back((request.correlation, api, version));
                Ok(())
            }
            _ => Ok(()),
        }
    }

    fn advance(&mut self, output: &mut Output<'_>, book: &mut impl AddressBook) -> Result<(), RewriteError> {
        self.position = match self.position {
            Position::BetweenFrames => self.begin_frame(output, book)?,
            Position::Passing(left) => passing(left - output.pass(left)),
            Position::Holding(frame) => self.hold(frame, output, book)?,
            Position::Streaming { frame, room } => self.stream(frame, room, output, book)?,
        };
        Ok(())
    }

    fn begin_frame(&mut self, output: &mut Output<'_>, book: &impl AddressBook) -> Result<Position, RewriteError> {
        let size = output.rest.first_chunk().map(|prefix| frame_size(*prefix, !self.seen_a_response));
        let size = size.transpose().map_err(RewriteError::NotKafka)?.map_or(usize::MAX, |size| size + 4);
        if size < HEADER_BYTES {
            return Ok(Position::Passing(size)); // a SASL token
        }
        let Some(&[prefix @ .., a, b, c, d]) = output.rest.first_chunk::<HEADER_BYTES>() else {
            self.held = output.withhold(HEADER_BYTES).to_vec();
            return Ok(Position::BetweenFrames);
        };
        self.seen_a_response = true;
        let index = self.awaited.iter().position(|(id, ..)| id.to_be_bytes() == [a, b, c, d]);
        let Some((_, api, version)) = index.and_then(|index| self.awaited.remove(index)) else {
            return Ok(Position::Passing(size));
        };
        let frame = Frame { api, version, size, seen: 0 };
        let streamed = match api {
            Api::FETCH | Api::SHARE_FETCH => size > output.rest.len(),
            Api::PRODUCE | Api::SHARE_ACKNOWLEDGE => size > output.rest.len().max(SMALL_ACKNOWLEDGEMENT),
            _ => false,
        };
        if !streamed {
            return Ok(Position::Holding(frame));
        }
        let room = book.room_for_hints();
        self.scan(frame, &prefix);
        output.replace(prefix.len(), &size_prefix(size + room).ok_or(frame.corrupt())?);
        Ok(Position::Streaming { frame: Frame { seen: prefix.len(), ..frame }, room })
    }

    fn hold(
        &mut self,
        mut frame: Frame,
        output: &mut Output<'_>,
        book: &mut impl AddressBook,
    ) -> Result<Position, RewriteError> {
        let piece = output.peek(frame.left());
        frame.seen += piece.len();
        let Some(readable) = self.scan(frame, piece) else {
            self.keep(frame, output.withhold(piece.len()))?;
            return Ok(Position::Holding(frame));
        };
        let edits = match (frame.api, readable) {
            (Api::API_VERSIONS, true) => patch::version_edits(self.responses.response()),
            // An unreadable offer holds no address, and a request that is too new is stopped anyway.
            (Api::API_VERSIONS, false) => Vec::new(),
            (_, true) => {
                let local = self.local_addresses(frame, book)?;
                patch::address_edits(self.responses.response(), &local, frame.api.is_flexible(frame.version))
            }
            (_, false) => return Err(frame.corrupt()),
        };
        if edits.is_empty() && self.held.is_empty() {
            output.pass(piece.len());
        } else {
            let size = size_prefix(patch::edited_length(frame.size, &edits)).ok_or(frame.corrupt())?;
            let head = [&std::mem::take(&mut self.held), piece].concat();
            output.replace(piece.len(), &patch::apply(size, head.get(4..).unwrap_or_default(), &edits));
        }
        self.end_scan(frame);
        Ok(passing(frame.left()))
    }

    fn stream(
        &mut self,
        mut frame: Frame,
        room: usize,
        output: &mut Output<'_>,
        book: &mut impl AddressBook,
    ) -> Result<Position, RewriteError> {
        let piece = output.peek(frame.left());
        if self.scan(frame, piece) == Some(false) {
            return Err(frame.corrupt());
        }
        let tail_at = self.responses.response().tail_at.map_or(usize::MAX, |offset| offset + 4);
        let passed = output.pass(tail_at.saturating_sub(frame.seen).min(piece.len()));
        let tail_piece = piece.get(passed..).unwrap_or_default();
        frame.seen += piece.len();
        if frame.left() > 0 {
            self.keep(frame, output.withhold(tail_piece.len()))?;
            return Ok(Position::Streaming { frame, room });
        }
        if self.responses.response().brokers.is_empty() && room == 0 && self.held.is_empty() {
            output.pass(tail_piece.len());
        } else {
            let local = self.local_addresses(frame, book)?;
            let tail = [&std::mem::take(&mut self.held), tail_piece].concat();
            let patched = Tail::read(frame.api, &tail, &local).ok().and_then(|read| read.fitted(tail.len() + room));
            output.replace(tail_piece.len(), &patched.ok_or(frame.corrupt())?);
        }
        self.end_scan(frame);
        Ok(Position::BetweenFrames)
    }

    /// Whether the frame is readable, once it has been read as far as it matters.
    fn scan(&mut self, frame: Frame, mut piece: &[u8]) -> Option<bool> {
        loop {
            match self.responses.feed(&mut piece) {
                Progress::Correlation(_) => self.responses.expect(frame.api, frame.version),
                Progress::NeedMore => return self.responses.verdict().map(|verdict| verdict.is_ok()),
                progress => return Some(progress == Progress::Frame(Ok(()))),
            }
        }
    }

    fn end_scan(&mut self, frame: Frame) {
        if frame.left() > 0 {
            self.responses.skipped(frame.left());
            self.responses.feed(&mut &[][..]);
        }
        self.responses.release_if_large(frame.api);
    }

    fn keep(&mut self, frame: Frame, bytes: &[u8]) -> Result<(), RewriteError> {
        if self.held.len() + bytes.len() > self.max_held_bytes {
            return Err(RewriteError::TooLarge { api: frame.api, limit: self.max_held_bytes });
        }
        self.held.extend_from_slice(bytes);
        Ok(())
    }

    fn local_addresses(&self, frame: Frame, book: &mut impl AddressBook) -> Result<Vec<HostPort>, RewriteError> {
        let response = self.responses.response();
        if response.brokers.is_empty() {
            return Ok(Vec::new());
        }
        book.local_addresses(response.cluster_id.as_deref(), &response.brokers, frame.api == Api::METADATA)
            .map_err(RewriteError::NoPort)
    }
}

fn passing(left: usize) -> Position {
    if left == 0 { Position::BetweenFrames } else { Position::Passing(left) }
}

fn size_prefix(frame_bytes: usize) -> Option<[u8; 4]> {
    i32::try_from(frame_bytes - 4).ok().map(i32::to_be_bytes)
}

/// What is sent for one read. It borrows the read for as long as it is a prefix of it.
struct Output<'a> {
    read: &'a [u8],
    rest: &'a [u8],
    sent: Cow<'a, [u8]>,
}

impl<'a> Output<'a> {
    fn new(read: &'a [u8]) -> Self {
        Self { read, rest: read, sent: Cow::Borrowed(&[]) }
    }

    fn peek(&self, most: usize) -> &'a [u8] {
        self.rest.get(..most).unwrap_or(self.rest)
    }

    fn withhold(&mut self, most: usize) -> &'a [u8] {
        let (taken, rest) = self.rest.split_at(most.min(self.rest.len()));
        self.rest = rest;
        taken
    }

    /// Returns how many bytes there were to pass.
    fn pass(&mut self, most: usize) -> usize {
        let (at, taken) = (self.read.len() - self.rest.len(), self.withhold(most));
        match self.sent {
            Cow::Borrowed(sent) if sent.len() == at => self.sent = self.read.split_at(at + taken.len()).0.into(),
            _ => self.sent.to_mut().extend_from_slice(taken),
        }
        taken.len()
    }

    fn replace(&mut self, count: usize, bytes: &[u8]) {
        if self.peek(count) == bytes {
            self.pass(count);
        } else {
            self.withhold(count);
            self.sent.to_mut().extend_from_slice(bytes);
        }
    }

    fn finish(self) -> Cow<'a, [u8]> {
        self.sent
    }
}
