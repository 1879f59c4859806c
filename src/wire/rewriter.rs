//! The rewriting route's view of a connection: which responses to hold, and their patching.
//!
//! It pairs requests and responses by itself. Observing may lose a frame, or stop altogether,
//! without an address getting through.

use std::collections::VecDeque;
use std::fmt;

use super::framer::frame_size;
use super::patch::{AddressBook, address_edits, edited_length, version_edits};
use super::{Api, Foreign, Progress, RequestKind, RequestScanner, ResponseScanner};

/// Unanswered requests per connection whose responses will need a look.
const MAX_AWAITED: usize = 1 << 20;

#[derive(Debug, PartialEq, Eq)]
pub enum RewriteError {
    NotKafka(Foreign),
    UnknownVersion(Api, i16),
    Corrupt(Api, i16),
    TooLarge { api: Api, bytes: usize, limit: usize },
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
            Self::TooLarge { api, bytes, limit } => write!(f, "a {api} response of {bytes} bytes must be held to be patched, over the limit of {limit}; raise --max-held-frame or lower the client's fetch.max.bytes"),
            Self::TooManyRequests => write!(f, "over {MAX_AWAITED} requests are unanswered; lower the client's in-flight limit"),
            Self::NoPort(reason) => f.write_str(reason),
        }
    }
}

#[derive(Debug, Default, Clone, Copy)]
enum Position {
    #[default]
    BetweenFrames,
    /// This many more bytes pass as they are.
    Passing(usize),
    Holding {
        api: Api,
        version: i16,
        bytes: usize,
    },
}

#[derive(Debug)]
pub struct Rewriter {
    requests: RequestScanner,
    responses: ResponseScanner,
    awaited: VecDeque<(i32, Api, i16)>,
    position: Position,
    seen_a_response: bool,
    max_frame_bytes: usize,
    cluster: Option<String>,
}

impl Rewriter {
    pub fn new(max_frame_bytes: usize, cluster: Option<String>) -> Self {
        Self {
            requests: RequestScanner::headers_only(),
            responses: ResponseScanner::addresses_only(),
            awaited: VecDeque::new(),
            position: Position::default(),
            seen_a_response: false,
            max_frame_bytes,
            cluster,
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
                if request.expects_response && (api.carries_addresses(version) || api == Api::API_VERSIONS) =>
            {
                self.awaited.push_back((request.correlation, api, version));
                Ok(())
            }
            _ => Ok(()),
        }
    }

    /// The full size of the frame that is being held until its end arrives.
    pub fn holding(&self) -> Option<usize> {
        if let Position::Holding { bytes, .. } = self.position { Some(bytes) } else { None }
    }

    /// Patches the broker's bytes in place, and returns how many at the front may be sent on.
    /// The caller removes those, appends what arrives next, and calls again.
    pub fn patch(&mut self, buffer: &mut Vec<u8>, book: &mut impl AddressBook) -> Result<usize, RewriteError> {
        let mut ready = 0;
        loop {
            let rest = buffer.get(ready..).unwrap_or_default();
            match self.position {
                Position::BetweenFrames => match self.begin_frame(rest)? {
                    Some(position) => self.position = position,
                    None => return Ok(ready),
                },
                Position::Passing(left) if left > rest.len() => {
                    self.position = Position::Passing(left - rest.len());
                    return Ok(buffer.len());
                }
                Position::Passing(left) => {
                    ready += left;
                    self.position = Position::BetweenFrames;
                }
                Position::Holding { bytes, .. } if bytes > rest.len() => return Ok(ready),
                Position::Holding { api, version, bytes } => {
                    ready += self.patch_frame(api, version, buffer, ready..ready + bytes, book)?;
                    self.position = Position::BetweenFrames;
                }
            }
        }
    }

    fn begin_frame(&mut self, bytes: &[u8]) -> Result<Option<Position>, RewriteError> {
        let Some((prefix, rest)) = bytes.split_first_chunk() else { return Ok(None) };
        let bytes = 4 + frame_size(*prefix, !self.seen_a_response).map_err(RewriteError::NotKafka)?;
        if bytes < 8 {
            return Ok(Some(Position::Passing(bytes))); // a SASL token
        }
        let Some(correlation) = rest.first_chunk().copied().map(i32::from_be_bytes) else { return Ok(None) };
        self.seen_a_response = true;
        let index = self.awaited.iter().position(|(id, ..)| *id == correlation);
        match index.and_then(|index| self.awaited.remove(index)) {
            None => Ok(Some(Position::Passing(bytes))),
            Some((_, api, _)) if bytes > self.max_frame_bytes => {
                Err(RewriteError::TooLarge { api, bytes, limit: self.max_frame_bytes })
            }
            Some((_, api, version)) => Ok(Some(Position::Holding { api, version, bytes })),
        }
    }

    /// Returns the frame's new size.
    fn patch_frame(
        &mut self,
        api: Api,
        version: i16,
        buffer: &mut Vec<u8>,
        frame: std::ops::Range<usize>,
        book: &mut impl AddressBook,
    ) -> Result<usize, RewriteError> {
        let whole = buffer.get(frame.clone()).unwrap_or_default();
        let readable = self.scan(api, version, whole);
        let response = self.responses.response();
        let edits = if api == Api::API_VERSIONS {
            // An unreadable offer holds no address, and a request that is too new is stopped anyway.
            if readable { version_edits(response, whole.get(4..).unwrap_or_default()) } else { Vec::new() }
        } else if readable {
            if response.cluster_id.is_some() {
                self.cluster.clone_from(&response.cluster_id);
            }
            address_edits(response, api.is_flexible(version), self.cluster.as_deref(), book)
                .map_err(RewriteError::NoPort)?
        } else {
            return Err(RewriteError::Corrupt(api, version));
        };
        if matches!(api, Api::METADATA | Api::API_VERSIONS) {
            self.responses.release();
        }
        let (Some(first), Some(last)) = (edits.first(), edits.last()) else { return Ok(frame.len()) };

        // The edited stretch is rebuilt apart, so that the rest of the buffer moves only once.
        let body = frame.start + 4;
        let (mut stretch, mut copied) = (Vec::new(), body + first.range.start);
        for edit in &edits {
            stretch.extend_from_slice(buffer.get(copied..body + edit.range.start).unwrap_or_default());
            stretch.extend_from_slice(&edit.bytes);
            copied = body + edit.range.end;
        }
        let size = edited_length(frame.len() - 4, &edits);
        buffer.splice(body + first.range.start..body + last.range.end, stretch);
        buffer.splice(frame.start..body, (size as u32).to_be_bytes());
        Ok(size + 4)
    }

    fn scan(&mut self, api: Api, version: i16, mut frame: &[u8]) -> bool {
        loop {
            match self.responses.feed(&mut frame) {
                Progress::Correlation(_) => self.responses.expect(api, version),
                progress => return progress == Progress::Frame(Ok(())),
            }
        }
    }
}
