//! Cuts a byte stream into frames and feeds each to a grammar, without holding the frame.

use super::reader::{Parse, Reader, Stop};

/// The most that is kept across reads for one unit (a string, a list of ids, a struct's tags).
const MAX_UNIT_BYTES: usize = 1 << 20;
/// A carry buffer that grew past this is given back once its frame ends.
const KEPT_CARRY_BYTES: usize = 256;

/// Why a frame's facts are missing or incomplete.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Flaw {
    Corrupt,
    TooLarge,
}

/// What a stream turned out to be instead of Kafka frames.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Foreign {
    Tls,
    Http,
    /// A negative frame size: there is no next frame to resume at.
    Unframed,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Progress {
    /// The input is used up.
    NeedMore,
    /// A response's correlation id has been read; say what it answers before feeding on.
    Correlation(i32),
    /// A frame has ended and the scanner holds its facts.
    Frame(Result<(), Flaw>),
    Foreign(Foreign),
}

pub(super) enum Pause {
    Correlation(i32),
    /// The rest of the frame is of no interest.
    Done,
}

pub(super) trait Grammar {
    fn begin(&mut self, size: usize);
    fn parse(&mut self, reader: &mut Reader<'_>) -> Parse<Pause>;
}

#[derive(Debug, Default, Clone, Copy)]
enum State {
    #[default]
    Size,
    Parsing,
    Finishing(Result<(), Flaw>),
    Foreign(Foreign),
}

#[derive(Debug, Default)]
pub(super) struct Framer {
    state: State,
    prefix: [u8; 4],
    prefix_len: usize,
    seen_a_frame: bool,
    size: usize,
    /// Bytes of the frame that are still to come.
    left: usize,
    skip: usize,
    /// The start of a unit that was split across reads, and how much more it needs at least.
    carry: Vec<u8>,
    need: usize,
}

impl Framer {
    /// How many of the next bytes need not be seen.
    pub fn skippable(&self) -> usize {
        self.skip
    }

    /// Accounts for bytes that went by unseen. Feed an empty slice next: the frame may have ended.
    pub fn skipped(&mut self, count: usize) {
        let count = count.min(self.skip);
        self.skip -= count;
        self.left -= count;
    }

    pub fn between_frames(&self) -> bool {
        matches!(self.state, State::Size) && self.prefix_len == 0
    }

    /// How the frame will end, once the rest of it is only being passed over.
    pub fn verdict(&self) -> Option<Result<(), Flaw>> {
        if let State::Finishing(result) = self.state { Some(result) } else { None }
    }

    pub fn feed(&mut self, input: &mut &[u8], grammar: &mut impl Grammar) -> Progress {
        loop {
            self.skipped(take(input, self.skip).len());
            if self.skip > 0 {
                return Progress::NeedMore;
            }
            let progress = match self.state {
                State::Size => self.read_size(input, grammar),
                State::Parsing => self.parse(input, grammar),
                State::Finishing(result) => {
                    self.state = State::Size;
                    Some(Progress::Frame(result))
                }
                State::Foreign(protocol) => Some(Progress::Foreign(protocol)),
            };
            if let Some(progress) = progress {
                return progress;
            }
        }
    }

    fn read_size(&mut self, input: &mut &[u8], grammar: &mut impl Grammar) -> Option<Progress> {
        let bytes = take(input, 4 - self.prefix_len);
        for (slot, byte) in self.prefix.iter_mut().skip(self.prefix_len).zip(bytes) {
            *slot = *byte;
        }
        self.prefix_len += bytes.len();
        if self.prefix_len < 4 {
            return Some(Progress::NeedMore);
        }
        self.prefix_len = 0;
        match frame_size(self.prefix, !self.seen_a_frame) {
            Ok(size) => {
                (self.size, self.left, self.seen_a_frame) = (size, size, true);
                self.state = State::Parsing;
                grammar.begin(size);
            }
            Err(protocol) => self.state = State::Foreign(protocol),
        }
        None
    }

    fn parse(&mut self, input: &mut &[u8], grammar: &mut impl Grammar) -> Option<Progress> {
        let outcome =
            if self.carry.is_empty() { self.parse_input(input, grammar) } else { self.parse_carry(input, grammar) };
        match outcome {
            Ok(Pause::Correlation(id)) => return Some(Progress::Correlation(id)),
            Ok(Pause::Done) => self.finish(Ok(())),
            Err(Stop::Skip(count) | Stop::Short(count)) if count > self.left => self.finish(Err(Flaw::Corrupt)),
            Err(Stop::Corrupt) => self.finish(Err(Flaw::Corrupt)),
            Err(Stop::TooLarge) => self.finish(Err(Flaw::TooLarge)),
            Err(Stop::Skip(count)) => self.skip = count,
            Err(Stop::Short(count)) if self.carry.len() + count > MAX_UNIT_BYTES => self.finish(Err(Flaw::TooLarge)),
            Err(Stop::Short(count)) => {
                self.need = count;
                return input.is_empty().then_some(Progress::NeedMore);
            }
        }
        None
    }

    fn parse_input(&mut self, input: &mut &[u8], grammar: &mut impl Grammar) -> Parse<Pause> {
        let window = input.get(..self.left).unwrap_or(input);
        let mut reader = Reader::new(window, self.size - self.left);
        let outcome = grammar.parse(&mut reader);
        self.left -= take(input, window.len() - reader.uncommitted()).len();
        if let Err(Stop::Short(_)) = outcome {
            self.carry.extend_from_slice(take(input, reader.uncommitted()));
            self.left -= reader.uncommitted();
        }
        outcome
    }

    /// Takes only what the unit asked for, so that record bytes never enter the carry.
    fn parse_carry(&mut self, input: &mut &[u8], grammar: &mut impl Grammar) -> Parse<Pause> {
        let more = take(input, self.need);
        self.carry.extend_from_slice(more);
        self.left -= more.len();
        if more.len() < self.need {
            return Err(Stop::Short(self.need - more.len()));
        }
        let mut reader = Reader::new(&self.carry, self.size - self.left - self.carry.len());
        let outcome = grammar.parse(&mut reader);
        let used = self.carry.len() - reader.uncommitted();
        self.carry.drain(..used);
        outcome
    }

    fn finish(&mut self, result: Result<(), Flaw>) {
        self.state = State::Finishing(result);
        self.skip = self.left;
        self.carry.clear();
        self.carry.shrink_to(KEPT_CARRY_BYTES);
    }
}

/// Other protocols are recognised only at the start of a stream: later, the same four bytes are
/// the size of a very large frame.
pub(super) fn frame_size(prefix: [u8; 4], first: bool) -> Result<usize, Foreign> {
    match &prefix {
        [0x15 | 0x16, 0x03, ..] if first => Err(Foreign::Tls),
        b"GET " | b"HEAD" | b"POST" | b"PUT " | b"DELE" | b"CONN" | b"OPTI" | b"PATC" | b"PRI " | b"HTTP" if first => {
            Err(Foreign::Http)
        }
        _ => usize::try_from(i32::from_be_bytes(prefix)).map_err(|_| Foreign::Unframed),
    }
}

/// Takes up to `count` bytes off the front.
fn take<'a>(input: &mut &'a [u8], count: usize) -> &'a [u8] {
    let (head, rest) = input.split_at(count.min(input.len()));
    *input = rest;
    head
}
