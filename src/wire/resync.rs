//! Finds where a frame begins in a stream that is joined in the middle. Records can hold anything, Kafka's own
//! frames too, so a header that merely looks right is not enough.

use std::hash::BuildHasher;
use std::ops::RangeInclusive;

use super::{Api, Progress, RequestKind, RequestScanner};

/// The size, the API, its version, the correlation id and the length of the client id.
pub const REQUEST_HEAD_BYTES: usize = 14;
/// Above the 100 MiB that a broker takes by default.
const MAX_REQUEST_BYTES: usize = 256 << 20;
const MAX_RESPONSE_BYTES: usize = 1 << 30;
const MAX_VERSION: i16 = 31;
const MAX_TRAILS: usize = 8;

#[derive(Debug, Clone, Copy)]
pub struct RequestHead<'a> {
    pub api: Api,
    pub client_id: &'a [u8],
    correlation: i32,
    /// With the size prefix.
    bytes: usize,
}

impl<'a> RequestHead<'a> {
    /// `None` unless `bytes` begin as a request does.
    #[inline]
    pub fn at(bytes: &'a [u8]) -> Option<Self> {
        let (&[s0, s1, s2, s3, 0, api, 0, version, c0, c1, c2, c3, l0, l1], rest) =
            bytes.split_first_chunk::<REQUEST_HEAD_BYTES>()?
        else {
            return None;
        };
        let size = (u32::from_be_bytes([s0, s1, s2, s3]) as usize).saturating_add(4);
        let (api, correlation) = (Api(api.into()), i32::from_be_bytes([c0, c1, c2, c3]));
        let id_length = match i16::from_be_bytes([l0, l1]) {
            -1 => 0,
            length => usize::try_from(length).ok()?,
        };
        let fits = (REQUEST_HEAD_BYTES + id_length..=MAX_REQUEST_BYTES).contains(&size);
        (fits && i16::from(version) <= MAX_VERSION && api.is_known()).then_some(())?;
        Some(Self { api, client_id: rest.get(..id_length)?, correlation, bytes: size })
    }

    fn is_named(&self) -> bool {
        str::from_utf8(self.client_id).is_ok_and(|id| !id.is_empty() && !id.contains(char::is_control))
    }

    fn client(&self) -> u64 {
        foldhash::fast::FixedState::default().hash_one(self.client_id)
    }
}

/// Headers that follow one another, each where the size of the last one leads.
#[derive(Debug)]
struct Trail {
    client: u64,
    correlations: RangeInclusive<i32>,
    bytes_to_next: usize,
    is_answered: bool,
}

/// Takes one direction's segments in order, until it finds a request.
#[derive(Debug, Default)]
pub struct RequestSearch {
    trails: Vec<Trail>,
}

impl RequestSearch {
    /// Where a request begins in the segment. It is either the segment's own beginning, or a place on a trail that
    /// the other end has answered. `is_client` if the sender is known to be the client, and `thorough` if the
    /// inside of the segment is worth searching.
    pub fn find(&mut self, segment: &[u8], is_client: bool, thorough: bool) -> Option<usize> {
        if holds_only_requests(segment, is_client) {
            return Some(0);
        }
        let mut found = None;
        self.trails.retain_mut(|trail| trail.follow(segment, &mut found));
        let starts = 0..if thorough && found.is_none() { segment.len() } else { 1 };
        for (start, head) in starts.filter_map(|start| Some((start, RequestHead::at(segment.get(start..)?)?))) {
            let client = head.client();
            if (start > 0 && !head.is_named()) || self.trails.iter().any(|trail| trail.client == client) {
                continue;
            }
            let correlations = head.correlation..=head.correlation;
            let mut trail = Trail { client, correlations, bytes_to_next: start + head.bytes, is_answered: false };
            if trail.follow(segment, &mut None) {
                self.trails.drain(..(self.trails.len() + 1).saturating_sub(MAX_TRAILS));
                self.trails.push(trail);
            }
        }
        found
    }

    /// Bytes went by that were not captured.
    pub fn skip(&mut self, count: usize) {
        self.trails.retain_mut(|trail| {
            trail.bytes_to_next.checked_sub(count).map(|left| trail.bytes_to_next = left).is_some()
        });
    }

    /// Takes a segment of the other direction.
    pub fn note_answer(&mut self, segment: &[u8]) {
        if let Some((_, correlation)) = response_head(segment) {
            self.trails.iter_mut().for_each(|trail| trail.is_answered |= trail.correlations.contains(&correlation));
        }
    }
}

impl Trail {
    /// Returns whether it goes on past the segment.
    fn follow(&mut self, segment: &[u8], found: &mut Option<usize>) -> bool {
        while let Some(rest) = segment.get(self.bytes_to_next..).filter(|rest| !rest.is_empty()) {
            let next = RequestHead::at(rest)
                .filter(|head| head.client() == self.client && head.correlation > *self.correlations.end());
            let Some(head) = next else { return false };
            if self.is_answered {
                found.get_or_insert(self.bytes_to_next);
                return false;
            }
            self.correlations = *self.correlations.start()..=head.correlation;
            self.bytes_to_next += head.bytes;
        }
        self.bytes_to_next -= segment.len();
        true
    }
}

/// A response or a run of zeros can look like a request with no client id, so that needs more.
fn holds_only_requests(mut segment: &[u8], is_client: bool) -> bool {
    let Some(first) = RequestHead::at(segment) else { return false };
    if !(first.is_named() || (is_client && first.bytes <= segment.len())) {
        return false;
    }
    let mut scanner = RequestScanner::default();
    loop {
        match scanner.feed(&mut segment) {
            Progress::Frame(Ok(())) if matches!(scanner.kind(), RequestKind::Known | RequestKind::UnknownVersion) => {}
            Progress::NeedMore => return !matches!(scanner.verdict(), Some(Err(_))),
            _ => return false,
        }
        let is_cut = segment.len() < REQUEST_HEAD_BYTES + first.client_id.len();
        if is_cut || RequestHead::at(segment).is_none() {
            return is_cut;
        }
    }
}

/// What a segment of the broker's holds, if it begins with a response.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Responses {
    /// One that is awaited begins there.
    Awaited(usize),
    /// Whole ones, to requests that were not seen.
    Others,
    Unknown,
}

pub fn find_response(segment: &[u8], is_awaited: impl Fn(i32) -> bool) -> Responses {
    let mut start = 0;
    while start != segment.len() {
        match segment.get(start..).and_then(response_head) {
            Some((_, correlation)) if is_awaited(correlation) => return Responses::Awaited(start),
            Some((size, _)) => start += 4 + size,
            None => return Responses::Unknown,
        }
    }
    Responses::Others
}

fn response_head(bytes: &[u8]) -> Option<(usize, i32)> {
    let (size, rest) = bytes.split_first_chunk()?;
    let size = u32::from_be_bytes(*size) as usize;
    (4..=MAX_RESPONSE_BYTES).contains(&size).then_some((size, i32::from_be_bytes(*rest.first_chunk()?)))
}

/// Whether a segment begins with a TLS record.
pub fn is_tls(segment: &[u8]) -> bool {
    matches!(segment, [0x14..=0x17, 3, 1..=4, ..=0x48, _, ..])
}
