//! Scans the client's side of a connection.

use super::framer::{Flaw, Framer, Grammar, Pause, Progress};
use super::layouts::{self, Cursor};
use super::reader::{Parse, Reader};
use super::{Api, Request};

/// Longer client ids are cut here.
const MAX_CLIENT_ID_BYTES: usize = 512;
/// No API is near this version, and the text of a SASL token reads as a higher one.
const IMPLAUSIBLE_VERSION: i16 = 32;
/// The first byte of a GSSAPI token, which clients before Kafka 0.10 sent with no handshake.
const GSSAPI_TOKEN: u8 = 0x60;

/// How much of the newest frame was understood.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
pub enum RequestKind {
    /// It has not got past its header.
    #[default]
    Headless,
    /// A bare SASL token. None of it is kept.
    SaslToken,
    /// Only the API, the version and the correlation id are set.
    UnknownApi,
    /// Only the header is set.
    UnknownVersion,
    Known,
}

#[derive(Debug, Default)]
pub struct RequestScanner {
    framer: Framer,
    grammar: RequestGrammar,
}

impl RequestScanner {
    /// A scanner that reads only what decides whether a response will come.
    pub(super) fn headers_only() -> Self {
        Self { grammar: RequestGrammar { headers_only: true, ..RequestGrammar::default() }, ..Self::default() }
    }

    /// Consumes `input` up to the end of a frame at most.
    pub fn feed(&mut self, input: &mut &[u8]) -> Progress {
        self.framer.feed(input, &mut self.grammar)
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

    pub(super) fn verdict(&self) -> Option<Result<(), Flaw>> {
        self.framer.verdict()
    }

    pub fn kind(&self) -> RequestKind {
        self.grammar.kind
    }

    pub fn request(&mut self) -> &mut Request {
        &mut self.grammar.request
    }
}

/// After SaslHandshake v0, frames are bare tokens until the mechanism ends, which nothing marks.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
enum Tokens {
    #[default]
    BeforeFirstFrame,
    None,
    Certain,
    Possible,
}

#[derive(Debug, Default)]
struct RequestGrammar {
    request: Request,
    kind: RequestKind,
    cursor: Cursor,
    flexible: bool,
    tokens: Tokens,
    headers_only: bool,
}

impl RequestGrammar {
    fn header(&mut self, reader: &mut Reader<'_>) -> Parse<RequestKind> {
        let too_short_for_a_header = self.request.bytes < 14;
        if self.tokens == Tokens::Certain || (self.tokens == Tokens::Possible && too_short_for_a_header) {
            return Ok(RequestKind::SaslToken);
        }
        let (api, version) = (Api(reader.i16()?), reader.i16()?);
        let plausible = api.is_known() && (0..IMPLAUSIBLE_VERSION).contains(&version);
        let [first_byte, _] = api.0.to_be_bytes();
        if (self.tokens == Tokens::Possible && !plausible)
            || (self.tokens == Tokens::BeforeFirstFrame && first_byte == GSSAPI_TOKEN)
        {
            return Ok(RequestKind::SaslToken);
        }
        (self.request.api, self.request.version, self.request.correlation) = (api, version, reader.i32()?);
        if !api.is_known() {
            return Ok(RequestKind::UnknownApi);
        }
        let client_id = reader.classic_string()?;
        let known = api.newest_scanned().is_none() || api.is_scanned(version);
        self.flexible = api.is_flexible(version);
        reader.flexible = self.flexible && api.is_scanned(version);
        reader.skip_tags()?;
        self.request.client_id.extend_from_slice(client_id.get(..MAX_CLIENT_ID_BYTES).unwrap_or(client_id));
        Ok(if known { RequestKind::Known } else { RequestKind::UnknownVersion })
    }
}

impl Grammar for RequestGrammar {
    fn begin(&mut self, size: usize) {
        self.request.reset(size);
        self.kind = RequestKind::Headless;
        self.cursor = Cursor::default();
    }

    fn parse(&mut self, reader: &mut Reader<'_>) -> Parse<Pause> {
        if self.kind == RequestKind::Headless {
            self.kind = self.header(reader)?;
            reader.commit();
            self.tokens = match self.kind {
                RequestKind::SaslToken => Tokens::Possible,
                _ if (self.request.api, self.request.version) == (Api::SASL_HANDSHAKE, 0) => Tokens::Certain,
                _ => Tokens::None,
            };
        }
        if self.kind == RequestKind::Known {
            reader.flexible = self.flexible;
            layouts::request(reader, &mut self.cursor, &mut self.request, self.headers_only)?;
        }
        Ok(Pause::Done)
    }
}
