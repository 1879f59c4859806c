//! The versions that kafka-protocol cannot encode, written out from Kafka's schemas, and oddities.

use super::{scan_requests, scan_responses};
use crate::frames::{framed, raw_request};
use crate::wire::*;

/// Pieces in hex, and names in quotes, which get a classic length.
fn bytes(text: &str) -> Vec<u8> {
    let piece = |piece: &str| match piece.strip_prefix('\'') {
        Some(name) => [&(name.len() as u16).to_be_bytes(), name.as_bytes()].concat(),
        None => (0..piece.len()).step_by(2).map(|at| u8::from_str_radix(&piece[at..at + 2], 16).unwrap()).collect(),
    };
    text.split_whitespace().flat_map(piece).collect()
}

const LONG: &str = "0000000000000009";

#[test]
fn old_and_new_responses() {
    let (one_topic, id) = ("00000001 't 00000001", "11".repeat(16));
    for (api, version, body) in [
        (Api::PRODUCE, 0, format!("{one_topic} 00000007 0006 {LONG}")),
        (Api::PRODUCE, 1, format!("{one_topic} 00000007 0006 {LONG} 00000000")),
        (Api::PRODUCE, 2, format!("{one_topic} 00000007 0006 {LONG} {LONG} 00000000")),
        (Api::FETCH, 0, format!("{one_topic} 00000007 0006 {LONG} 00000002 abcd")),
        (Api::FETCH, 1, format!("00000000 {one_topic} 00000007 0006 {LONG} ffffffff")),
        (Api::FETCH, 2, format!("00000000 {one_topic} 00000007 0006 {LONG} 00000000")),
        (Api::FETCH, 3, format!("00000000 {one_topic} 00000007 0006 {LONG} 00000001 ab")),
        (Api::LIST_OFFSETS, 0, format!("{one_topic} 00000007 0006 00000002 {LONG} {LONG}")),
        (Api::LIST_OFFSETS, 11, format!("00 00000000 02 0274 02 00000007 0006 {LONG} {LONG} 00000001 00 00 00")),
        (Api::OFFSET_FOR_LEADER_EPOCH, 0, format!("{one_topic} 0006 00000007 {LONG}")),
        (Api::OFFSET_FOR_LEADER_EPOCH, 1, format!("{one_topic} 0006 00000007 00000001 {LONG}")),
        (
            Api::SHARE_FETCH,
            2,
            format!(
                "00 00000000 0000 00 00007530 02 {id} 02 00000007 0006 00 0000 00 00000002 00000005 00 01 01 00 00 01 00"
            ),
        ),
        (
            Api::SHARE_ACKNOWLEDGE,
            2,
            format!("00 00000000 0000 00 00007530 02 {id} 02 00000007 0006 00 00000002 00000005 00 00 00 01 00"),
        ),
    ] {
        for size in [1, 1000] {
            let mut scanner = ResponseScanner::default();
            assert_eq!(
                scan_responses(&mut scanner, api, version, &framed(&bytes(&format!("00000001 {body}"))), &[size]),
                [Ok(())],
                "{api} v{version}"
            );
            assert!(
                scanner.response().answers.iter().map(|answer| (answer.partition, answer.error.0)).eq([(7, 6)]),
                "{api} v{version}"
            );
        }
    }
}

#[test]
fn old_requests() {
    let old_message = format!("{LONG} 00000016 0badcafe 01 00 00000000000004d2 ffffffff ffffffff");
    let batch = Batch {
        span_ms: 0,
        crc: 0x0bad_cafe,
        base_timestamp: 1234,
        producer_id: -1,
        producer_epoch: -1,
        base_sequence: -1,
        records: 0,
    };
    for version in 0..=3 {
        let (mut scanner, max_bytes) = (RequestScanner::default(), if version == 3 { "00001000" } else { "" });
        let fetch =
            bytes(&format!("ffffffff 000001f4 00000001 {max_bytes} 00000001 't 00000001 00000007 {LONG} 00001000"));
        assert_eq!(scan_requests(&mut scanner, &raw_request(1, version, 1, None, &fetch), &[1]), [Ok(())]);
        assert_eq!(scanner.request().parts, [Part { topic: 0, partition: 7, payload: Payload::FetchFrom(9) }]);

        let produce = bytes(&format!("0001 00000000 00000001 't 00000001 00000007 00000022 {old_message}"));
        assert_eq!(scan_requests(&mut scanner, &raw_request(0, version.min(2), 1, None, &produce), &[1]), [Ok(())]);
        assert_eq!(scanner.request().parts, [Part { topic: 0, partition: 7, payload: Payload::Batch(batch) }]);
    }
}

#[test]
fn a_count_from_the_wire_reserves_nothing() {
    let mut scanner = ResponseScanner::default();
    assert_eq!(
        scan_responses(&mut scanner, Api::METADATA, 4, &framed(&bytes("00000001 00000000 7fffffff")), &[100]),
        [Err(Flaw::Corrupt)]
    );
    assert_eq!(scanner.response().brokers.capacity(), 0);
}

#[test]
fn sasl_tokens_are_never_read_as_requests() {
    let handshake = raw_request(17, 0, 1, Some(b"c"), &bytes("'PLAIN"));
    let tokens =
        [&b"\0\x03\0\x01secret-that-reads-as-metadata"[..], b"\0u\0secret-password", b"", b"n,,n=user,r=secret"];
    let mut scanner = RequestScanner::default();
    scan_requests(&mut scanner, &handshake, &[1]);
    for token in tokens {
        assert_eq!(scan_requests(&mut scanner, &framed(token), &[1]), [Ok(())]);
        assert_eq!((scanner.kind(), scanner.request().client_id.len()), (RequestKind::SaslToken, 0));
    }
    scan_requests(&mut scanner, &raw_request(3, 1, 2, Some(b"c"), &[0; 4]), &[1]);
    assert_eq!(scanner.kind(), RequestKind::Known);

    let mut scanner = RequestScanner::default();
    scan_requests(&mut scanner, &framed(b"\x60\x82\x02\x00 a kerberos ticket"), &[1]);
    assert_eq!(scanner.kind(), RequestKind::SaslToken);
}

#[test]
fn errors_and_apis_have_kafkas_names() {
    assert_eq!(
        [6, 5, 74, -1, 9999].map(|code| ErrorCode(code).to_string()),
        ["NOT_LEADER_OR_FOLLOWER", "LEADER_NOT_AVAILABLE", "FENCED_LEADER_EPOCH", "UNKNOWN_SERVER_ERROR", "ERROR_9999"]
    );
    assert_eq!(
        [0, 23, 88, 999].map(|key| Api(key).to_string()),
        ["Produce", "OffsetForLeaderEpoch", "StreamsGroupHeartbeat", "API key 999"]
    );
}
