//! Reads a captured TLS connection with the secrets that its client logged. Nothing that it yields is written out.

mod cipher;

use std::collections::VecDeque;
use std::time::Duration;

use self::cipher::{APPLICATION_DATA, Cipher, HANDSHAKE, HEADER_BYTES, Suite, Version};
use crate::security::{KeyLog, Label};
use crate::track::Time;
use crate::wire::Hello;

const CHANGE_CIPHER_SPEC: u8 = 20;
const KEY_UPDATE: u8 = 24;
const MAX_RECORD_BYTES: usize = (16 << 10) + 2048;
/// An app writes its secrets during the handshake, but may flush them later. Records wait for that, up to these.
const KEYS_COME_WITHIN: Duration = Duration::from_secs(5);
const MAX_HELD_BYTES: usize = 1 << 20;
/// More records than a handshake has. If as many in a row do not open, the secret is wrong or they are lost for good.
const MAX_UNOPENED: u32 = 32;
/// How many records a gap is tried for. No record that Kafka's clients write is shorter than `SHORTEST_RECORD`.
const MAX_RECORDS_MISSED: usize = 4096;
const SHORTEST_RECORD: usize = 22;

pub enum Plain {
    Bytes(Vec<u8>),
    /// About that many, or `usize::MAX` if that is not known.
    Missed(usize),
}

enum Piece {
    Record(Vec<u8>),
    /// One record of that length.
    Damaged(usize),
    /// That many bytes, of any number of records.
    Gap(usize),
}

#[derive(Default)]
struct Direction {
    /// The beginning of a record.
    partial: Vec<u8>,
    /// How many more bytes belong to a record that has a gap.
    passing: usize,
    is_searching: bool,
    cipher: Option<Cipher>,
    /// How many records may have gone by since the last that opened.
    missed: usize,
    unopened: u32,
}

/// It cannot be read, and is followed by its rhythm from here on.
pub struct Unreadable;

#[derive(Default)]
pub struct Session {
    pub hello: Option<Hello>,
    server: Option<(Vec<u8>, Option<Suite>)>,
    /// The client's, and the server's.
    directions: [Direction; 2],
    held: VecDeque<(usize, Piece, Time)>,
    held_bytes: usize,
}

/// The length of the record that has this header.
fn record_bytes(bytes: &[u8]) -> Option<usize> {
    let [CHANGE_CIPHER_SPEC..=APPLICATION_DATA, 3, 1..=4, high, low, ..] = *bytes else { return None };
    Some(HEADER_BYTES + usize::from(u16::from_be_bytes([high, low]))).filter(|length| *length <= MAX_RECORD_BYTES)
}

impl Session {
    /// `side` is 0 for the client and 1 for the server.
    pub fn take(&mut self, side: usize, bytes: &[u8], at: Time) {
        let direction = &mut self.directions[side];
        let passed = direction.passing.min(bytes.len());
        direction.passing -= passed;
        direction.partial.extend(bytes.iter().skip(passed));
        let mut rest = &direction.partial[..];
        while rest.len() >= HEADER_BYTES {
            let is_data = |_: &usize| !direction.is_searching || rest.starts_with(&[APPLICATION_DATA, 3, 3]);
            let Some(length) = record_bytes(rest).filter(is_data) else {
                (rest, direction.is_searching) = (rest.get(1..).unwrap_or_default(), true);
                continue;
            };
            let Some((record, after)) = rest.split_at_checked(length) else { break };
            self.held.push_back((side, Piece::Record(record.to_vec()), at));
            (rest, direction.is_searching, self.held_bytes) = (after, false, self.held_bytes + length);
        }
        direction.partial = rest.to_vec();
    }

    pub fn miss(&mut self, side: usize, count: usize, at: Time) {
        let direction = &mut self.directions[side];
        let length = record_bytes(&direction.partial).filter(|_| !direction.is_searching);
        let left = length.map_or(direction.passing, |length| length.saturating_sub(direction.partial.len()));
        let piece = if count <= left { length.map(Piece::Damaged) } else { Some(Piece::Gap(count)) };
        (direction.passing, direction.is_searching, direction.partial) =
            (left.saturating_sub(count), count > left, Vec::new());
        self.held_bytes += SHORTEST_RECORD;
        self.held.extend(piece.map(|piece| (side, piece, at)));
    }

    /// The next content that can be read by now, with its side and the time of its packet.
    pub fn next(&mut self, keys: &mut KeyLog, now: Time) -> Result<Option<(usize, Plain, Time)>, Unreadable> {
        while let Some((side, piece, at)) = self.held.pop_front() {
            let is_sealed = matches!(&piece, Piece::Record(record) if record.first() == Some(&APPLICATION_DATA));
            if is_sealed && self.directions[side].cipher.is_none() && !self.find_cipher(side, keys)? {
                self.held.push_front((side, piece, at));
                let can_wait = now.since(at) < KEYS_COME_WITHIN && self.held_bytes < MAX_HELD_BYTES;
                return if can_wait { Ok(None) } else { Err(Unreadable) };
            }
            if let Some(plain) = self.read(side, piece)? {
                return Ok(Some((side, plain, at)));
            }
        }
        self.held_bytes = 0;
        Ok(None)
    }

    /// `None` until its first record is whole or lost, and then its hello if that was one.
    pub fn opening(&self) -> Option<Option<Hello>> {
        self.held.front().map(|(_, piece, _)| if let Piece::Record(record) = piece { Hello::at(record) } else { None })
    }

    fn suite(&self) -> Option<Suite> {
        self.server.as_ref()?.1
    }

    fn find_cipher(&mut self, side: usize, keys: &mut KeyLog) -> Result<bool, Unreadable> {
        let (Some(Hello::Client { random, .. }), Some((servers, Some(suite)))) = (&self.hello, &self.server) else {
            return Err(Unreadable);
        };
        let direction = &mut self.directions[side];
        direction.cipher = match suite.version {
            Version::Tls13 => {
                let secret = keys.secret([Label::Client, Label::Server][side], random);
                secret.and_then(|secret| Cipher::of_traffic_secret(*suite, secret))
            }
            Version::Tls12 => {
                let cipher = keys.secret(Label::Master, random);
                // Its first record was the handshake's last.
                cipher.and_then(|master| Cipher::of_master_secret(*suite, &master, [random, servers], side)).map(
                    |mut cipher| {
                        cipher.sequence = 1;
                        cipher
                    },
                )
            }
        };
        Ok(direction.cipher.is_some())
    }

    fn read(&mut self, side: usize, piece: Piece) -> Result<Option<Plain>, Unreadable> {
        let (overhead, direction) = (self.suite().map_or(0, Suite::overhead), &mut self.directions[side]);
        let record = match piece {
            Piece::Record(record) => record,
            Piece::Damaged(length) => {
                direction.missed += 1;
                return Ok(Some(Plain::Missed(length.saturating_sub(overhead))));
            }
            Piece::Gap(count) => {
                direction.missed =
                    (direction.missed + 2).saturating_add(count / SHORTEST_RECORD).min(MAX_RECORDS_MISSED);
                return Ok(Some(Plain::Missed(usize::MAX)));
            }
        };
        let Some(cipher) = &mut direction.cipher else {
            match Hello::at(&record) {
                Some(hello @ Hello::Client { .. }) => _ = self.hello.get_or_insert(hello),
                Some(Hello::Server { random, cipher_suite }) => {
                    self.server = Some((random, Suite::numbered(cipher_suite)))
                }
                None => {}
            }
            return Ok(None);
        };
        let (expected, missed) = (cipher.sequence, direction.missed.min(MAX_RECORDS_MISSED) as u64);
        let opened = (expected..=expected.saturating_add(missed))
            .find_map(|sequence| cipher.open(&record, sequence))
            .or_else(|| {
                // A KeyUpdate may have been among what was missed.
                let mut updated = cipher.updated().filter(|_| missed > 0)?;
                let opened = (0..=missed).find_map(|sequence| updated.open(&record, sequence))?;
                *cipher = updated;
                Some(opened)
            });
        // In TLS 1.3 the handshake's records look like any others, and have secrets of their own.
        let Some((kind, content)) = opened else {
            direction.unopened += 1;
            direction.missed += usize::from(missed > 0);
            return if direction.unopened < MAX_UNOPENED { Ok(None) } else { Err(Unreadable) };
        };
        (direction.missed, direction.unopened) = (0, 0);
        if kind == HANDSHAKE && content.last_chunk().is_some_and(|last| matches!(last, [KEY_UPDATE, 0, 0, 1, _])) {
            direction.cipher = cipher.updated();
        }
        Ok((kind == APPLICATION_DATA).then_some(Plain::Bytes(content)))
    }
}
