//! Scans the broker's side of a connection.

use super::framer::{Flaw, Framer, Grammar, Pause, Progress};
use super::layouts::{self, Cursor};
use super::reader::{Parse, Reader};
use super::{Api, Response};

/// The lists of a response with more entries than this are freed rather than kept for the next.
const KEPT_ANSWERS: usize = 1024;

/// A response does not say what it answers. On [`Progress::Correlation`], call
/// [`expect`](Self::expect) to have the body scanned; otherwise it is passed over.
#[derive(Debug, Default)]
pub struct ResponseScanner {
    framer: Framer,
    grammar: ResponseGrammar,
}

impl ResponseScanner {
    /// A scanner that stops at the end of Metadata's list of brokers.
    pub(super) fn addresses_only() -> Self {
        Self { grammar: ResponseGrammar { addresses_only: true, ..ResponseGrammar::default() }, ..Self::default() }
    }

    /// Consumes `input` up to a correlation id or the end of a frame at most.
    pub fn feed(&mut self, input: &mut &[u8]) -> Progress {
        self.framer.feed(input, &mut self.grammar)
    }

    pub fn expect(&mut self, api: Api, version: i16) {
        if api.is_scanned(version) {
            self.grammar.state = State::HeaderTags(api, version);
        }
        if api == Api::METADATA {
            self.grammar.response.allow_entries_by_size();
        }
    }

    /// How many of the next bytes need not be seen.
    pub fn skippable(&self) -> usize {
        self.framer.skippable()
    }

    /// Accounts for bytes that went by unseen. Feed an empty slice next: the frame may have ended.
    pub fn skipped(&mut self, count: usize) {
        self.framer.skipped(count);
    }

    pub fn between_frames(&self) -> bool {
        self.framer.between_frames()
    }

    pub fn response(&self) -> &Response {
        &self.grammar.response
    }

    /// Drops the partitions that have been scanned of a Metadata response. It may be called in mid-frame.
    pub fn clear_answers(&mut self) {
        self.grammar.response.clear_answers();
    }

    pub(super) fn verdict(&self) -> Option<Result<(), Flaw>> {
        self.framer.verdict()
    }

    /// Frees the memory of a response that is large or rare. Call it between frames.
    pub fn release_if_large(&mut self, api: Api) -> bool {
        let large = self.response().answers.len() > KEPT_ANSWERS || matches!(api, Api::METADATA | Api::API_VERSIONS);
        if large {
            self.grammar.response = Response::default();
        }
        large
    }
}

#[derive(Debug, Default, Clone, Copy)]
enum State {
    #[default]
    Correlation,
    Unclaimed,
    HeaderTags(Api, i16),
    Body {
        api: Api,
        version: i16,
        flexible: bool,
    },
}

#[derive(Debug, Default)]
struct ResponseGrammar {
    response: Response,
    state: State,
    cursor: Cursor,
    addresses_only: bool,
}

impl Grammar for ResponseGrammar {
    fn begin(&mut self, size: usize) {
        self.response.reset(size);
        self.state = State::Correlation;
        self.cursor = Cursor::default();
    }

    fn parse(&mut self, reader: &mut Reader<'_>) -> Parse<Pause> {
        loop {
            match self.state {
                State::Correlation => {
                    let correlation = reader.i32()?;
                    reader.commit();
                    self.state = State::Unclaimed;
                    return Ok(Pause::Correlation(correlation));
                }
                State::Unclaimed => return Ok(Pause::Done),
                State::HeaderTags(api, version) => {
                    let flexible = api.is_flexible(version);
                    // A client must read ApiVersions before it knows the broker's versions, so
                    // that header never has tags.
                    reader.flexible = flexible && api != Api::API_VERSIONS;
                    reader.skip_tags()?;
                    reader.commit();
                    self.state = State::Body { api, version, flexible };
                }
                State::Body { api, version, flexible } => {
                    reader.flexible = flexible;
                    layouts::response(api, version, reader, &mut self.cursor, &mut self.response, self.addresses_only)?;
                    return Ok(Pause::Done);
                }
            }
        }
    }
}
