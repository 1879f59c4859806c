//! Whatever the rewriter lets through must hold no real address and every other fact unchanged.

use super::framed;
use crate::wire::{AddressBook, Advertised, Api, HostPort, Progress, ResponseScanner, Rewriter};

const CORRELATION: [u8; 4] = [0, 0, 0, 1];

/// Gives each broker this host, and its id as the port.
pub(crate) struct FixedBook {
    pub host: String,
    pub room: usize,
}

impl AddressBook for FixedBook {
    fn local_addresses(&mut self, _: Option<&str>, brokers: &[Advertised], _: bool) -> Result<Vec<HostPort>, String> {
        Ok(brokers.iter().map(|broker| HostPort { host: self.host.clone(), port: broker.id.0 as u16 }).collect())
    }

    fn room_for_hints(&self) -> usize {
        self.room
    }
}

/// The input is an API key, a version, the size of the reads, the length of the proxy's host name,
/// and the response. That is tried as a payload, and as a stream that may be anything.
pub fn patcher(input: &[u8]) {
    let Some((&[api, version, size, host], body)) = input.split_first_chunk() else { return };
    let (host, frame) = ("p".repeat(usize::from(host).max(1)), framed(&[&CORRELATION, body].concat()));
    // No client id and no tags; then, if it is a Produce, no transactional id and acks other than 0.
    let request = framed(&[&[0, api, 0, version][..], &CORRELATION, &[0, 0, 0, 0, 1, 1, 1, 1, 1, 1]].concat());
    let patch = |stream: &[u8], size: usize, room: usize| {
        let (mut rewriter, mut sent) = (Rewriter::new(1 << 20), Vec::new());
        rewriter.client_sent(0, &request.repeat(2)).ok()?;
        for read in stream.chunks(size) {
            let (skipped, read) = read.split_at(rewriter.broker_skippable().min(read.len()));
            let patched =
                rewriter.broker_sent(skipped.len(), read, &mut FixedBook { host: host.clone(), room }).ok()?;
            sent.extend([skipped, &patched].concat());
        }
        Some(sent)
    };
    let (api, version, size) = (Api(api.into()), version.into(), usize::from(size) + 1);
    patch(body, size, 0);
    let (before, ample) = (scan(api, version, &frame), frame.len() * (host.len() + 2));
    let was = before.0.response();
    let is_refused = patch(&frame, usize::MAX, 0).is_none();
    for (size, room) in [(usize::MAX, 0), (size, 0), (size, size - 1), (size, ample)] {
        let Some(patched) = patch(&frame, size, room) else { continue };
        assert!(!is_refused);
        assert_eq!(framed(&patched[4..]), patched);
        let after = scan(api, version, &patched);
        let is = after.0.response();
        assert!(
            is.brokers.iter().all(|broker| broker.address == HostPort { host: host.clone(), port: broker.id.0 as u16 })
        );
        assert!(is.brokers.iter().zip(&was.brokers).all(|(is, was)| is.id == was.id));
        assert!(is.brokers.len() == was.brokers.len() || (size < usize::MAX && room < ample));
        assert!(was.topics.iter().eq(is.topics.iter()));
        assert_eq!((before.1, &was.answers, &was.cluster_id), (after.1, &is.answers, &is.cluster_id));
        assert!(!was.brokers.is_empty() || room > 0 || api == Api::API_VERSIONS || patched.len() == frame.len());
    }
}

fn scan(api: Api, version: i16, mut frame: &[u8]) -> (ResponseScanner, Progress) {
    let mut scanner = ResponseScanner::default();
    scanner.feed(&mut frame);
    scanner.expect(api, version);
    let ending = scanner.feed(&mut frame);
    (scanner, ending)
}
