//! Whatever the rewriter lets through must hold no real address and every other fact unchanged.

use super::framed;
use crate::wire::{AddressBook, Api, BrokerId, HostPort, Progress, ResponseScanner, Rewriter};

const CORRELATION: [u8; 4] = [0, 0, 0, 1];
const LOCAL_PORT: u16 = 19093;

struct Book(String);

impl AddressBook for Book {
    fn local_address(
        &mut self,
        _: Option<&str>,
        _: BrokerId,
        _: &HostPort,
        _: &[&HostPort],
    ) -> Result<HostPort, String> {
        Ok(HostPort { host: self.0.clone(), port: LOCAL_PORT })
    }
}

/// The input is an API key, a version, the size of the reads, the length of the proxy's host name,
/// and the response. That is tried as a payload, and as a stream that may be anything.
pub fn patcher(input: &[u8]) {
    let Some((&[api, version, size, host], body)) = input.split_first_chunk() else { return };
    let (host, frame) = ("p".repeat(usize::from(host).max(1)), framed(&[&CORRELATION, body].concat()));
    // No client id and no tags; then, if it is a Produce, no transactional id and acks other than 0.
    let request = framed(&[&[0, api, 0, version][..], &CORRELATION, &[0, 0, 0, 0, 1, 1, 1, 1, 1, 1]].concat());
    let patch = |stream: &[u8], size: usize| {
        let (mut rewriter, mut held, mut sent) = (Rewriter::new(1 << 20, None), Vec::new(), Vec::new());
        rewriter.client_sent(0, &request.repeat(2)).ok()?;
        for read in stream.chunks(size) {
            held.extend_from_slice(read);
            let ready = rewriter.patch(&mut held, &mut Book(host.clone())).ok()?;
            sent.extend(held.drain(..ready));
        }
        Some(sent)
    };
    let size = usize::from(size) + 1;
    assert_eq!(patch(body, size), patch(body, usize::MAX));
    let Some(patched) = patch(&frame, usize::MAX) else { return };
    assert_eq!(patch(&frame.repeat(2), size), Some(patched.repeat(2)));
    assert_eq!(framed(&patched[4..]), patched);

    let (api, version) = (Api(api.into()), version.into());
    let [before, after] = [&frame, &patched].map(|frame| scan(api, version, frame));
    let (was, is) = (before.0.response(), after.0.response());
    assert!(is.brokers.iter().all(|broker| broker.address == HostPort { host: host.clone(), port: LOCAL_PORT }));
    assert!(was.brokers.iter().map(|broker| broker.id).eq(is.brokers.iter().map(|broker| broker.id)));
    assert!(was.topics.iter().eq(is.topics.iter()));
    assert_eq!((before.1, &was.answers, &was.cluster_id), (after.1, &is.answers, &is.cluster_id));
    assert!(!was.brokers.is_empty() || api == Api::API_VERSIONS || patched == frame);
}

fn scan(api: Api, version: i16, mut frame: &[u8]) -> (ResponseScanner, Progress) {
    let mut scanner = ResponseScanner::default();
    scanner.feed(&mut frame);
    scanner.expect(api, version);
    let ending = scanner.feed(&mut frame);
    (scanner, ending)
}
