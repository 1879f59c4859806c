//! A patched response is the response that a broker at the new address would have sent, and at
//! most a padding field more.

use kafka_protocol::messages::api_versions_response::ApiVersion;
use kafka_protocol::messages::fetch_response::NodeEndpoint;
use kafka_protocol::messages::{ApiVersionsResponse, FetchResponse, ProduceResponse, ShareFetchResponse};
use proptest::prelude::*;

use super::samples::{APIS, sample, versions};
use super::{read_sizes, seeded, split};
use crate::frames::{decode_response, fetched, framed, metadata, produced, raw_request, response, text, with_hint};
use crate::fuzzing::FixedBook;
use crate::wire::rewriter::RewriteError;
use crate::wire::{Api, Rewriter, room_for_hints};

fn awaiting(api: Api, version: i16) -> Result<Rewriter, RewriteError> {
    let mut rewriter = Rewriter::new(10_000);
    // As a Produce body, this is an empty transactional id and acks other than 0.
    rewriter.client_sent(0, &raw_request(api.0, version, 1, None, &[0, 0, 1, 1, 1, 1, 1, 1]))?;
    Ok(rewriter)
}

/// What the rewriter need not see goes round it, as by splice.
fn rewrite_with(
    api: Api,
    version: i16,
    bytes: &[u8],
    sizes: &[usize],
    book: &mut FixedBook,
) -> Result<Vec<u8>, RewriteError> {
    let (mut rewriter, mut sent) = (awaiting(api, version)?, Vec::new());
    for read in split(bytes, sizes) {
        let (skipped, read) = read.split_at(rewriter.broker_skippable().min(read.len()));
        sent.extend_from_slice(skipped);
        sent.extend_from_slice(&rewriter.broker_sent(skipped.len(), read, book)?);
    }
    assert_eq!(rewriter.held_bytes(), 0);
    Ok(sent)
}

fn rewrite(api: Api, version: i16, bytes: &[u8], sizes: &[usize], host: &str) -> Result<Vec<u8>, RewriteError> {
    rewrite_with(api, version, bytes, sizes, &mut FixedBook { host: host.to_owned(), room: 0 })
}

/// A Fetch or ShareFetch response as it would be without the padding.
fn unpadded(api: Api, version: i16, frame: &[u8]) -> Vec<u8> {
    macro_rules! without_tag {
        ($kind:ty) => {{
            let mut body: $kind = decode_response(version, frame);
            body.unknown_tagged_fields.remove(&127);
            response(version, 1, &body)
        }};
    }
    match api {
        Api::FETCH => without_tag!(FetchResponse),
        Api::SHARE_FETCH => without_tag!(ShareFetchResponse),
        _ => without_tag!(ProduceResponse),
    }
}

fn hinting(hosts: &[(&str, Option<&str>)]) -> Vec<u8> {
    let endpoint = |((host, rack), id): (&(&str, Option<&str>), i32)| {
        NodeEndpoint::default().with_node_id(id.into()).with_host(text(host)).with_port(id).with_rack(rack.map(text))
    };
    let endpoints = hosts.iter().zip(1..).map(endpoint).collect();
    response(16, 1, &fetched("t", &[(0, 0), (1, 6)], 50_000).with_node_endpoints(endpoints))
}

proptest! {
    #![proptest_config(seeded(32))]

    #[test]
    fn only_addresses_change(sample in sample(), sizes in read_sizes(), host in "[a-z]{1,200}") {
        let mut moved = sample.clone();
        moved.brokers.iter_mut().for_each(|(id, name, port)| (*name, *port) = (host.clone(), *id as u16));
        let stray = framed(b"a response to something else");
        let room = room_for_hints(&host, sample.brokers.iter().map(|(_, name, _)| name.as_str()));
        let book = &mut FixedBook { host, room };
        for (api, v) in APIS.into_iter().flat_map(|api| versions(api).map(move |v| (api, v))) {
            let between_strays = |frame: Vec<u8>| [&stray[..], &frame, &stray].concat();
            let (real, expected) = (between_strays(sample.response(api, v)), between_strays(moved.response(api, v)));
            assert!(rewrite_with(api, v, &real, &[usize::MAX], book) == Ok(expected.clone()), "{api} v{v} in one read");
            let sent = rewrite_with(api, v, &real, &sizes, book).unwrap();
            if sent != expected {
                assert!(matches!(api, Api::FETCH | Api::SHARE_FETCH) && api.carries_addresses(v), "{api} v{v}");
                let frame = &sent[stray.len()..sent.len() - stray.len()];
                assert!(between_strays(unpadded(api, v, frame)) == expected, "{api} v{v}");
            }
        }
    }
}

#[test]
fn padding_fills_every_amount_of_slack() {
    let (real, moved) = (hinting(&[("real", None)]), hinting(&[("ours", None)]));
    for room in (0..300).chain(16_380..16_395) {
        let sent = rewrite_with(Api::FETCH, 16, &real, &[9000], &mut FixedBook { host: "ours".into(), room }).unwrap();
        assert_eq!(sent.len(), real.len() + room);
        assert!(unpadded(Api::FETCH, 16, &sent) == moved, "{room}");
    }
}

#[test]
fn records_are_never_held_and_a_frame_with_no_hint_does_not_change() {
    let (frame, mut rewriter) = (hinting(&[]), awaiting(Api::FETCH, 16).unwrap());
    let book = &mut FixedBook { host: "ours".into(), room: room_for_hints("ours", ["real", "longer"].into_iter()) };
    for read in frame.chunks(1000) {
        let sent = rewriter.broker_sent(0, read, book).unwrap();
        assert!(matches!(sent, std::borrow::Cow::Borrowed(sent) if sent == read));
    }
}

#[test]
fn metadata_is_held_only_to_the_end_of_its_brokers() {
    let listing = |host| response(12, 1, &metadata(&[(1, host, 1)], "t", &[(1, 1); 5000]));
    assert!(rewrite(Api::METADATA, 12, &listing("real"), &[7], "a.longer.one") == Ok(listing("a.longer.one")));
}

#[test]
fn a_large_produce_response_is_streamed_too() {
    let answers: Vec<_> = (0..3000).map(|partition| (partition, 6)).collect();
    let refusal = |host| response(12, 1, &with_hint(produced("t", &answers), 2, 5, Some((host, 2))));
    let sent = rewrite(Api::PRODUCE, 12, &refusal("a.longer.one"), &[1000], "ours").unwrap();
    assert!(unpadded(Api::PRODUCE, 12, &sent) == refusal("ours"));
}

#[test]
fn a_new_broker_with_a_short_name_costs_racks_and_then_its_endpoint_but_never_leaks() {
    for (real, expected) in [
        (&[("a.longer.one", Some("r")), ("b", None)][..], &[("ours", Some("r")), ("ours", None)][..]),
        (&[("real", None), ("b", Some("rack"))], &[("ours", None), ("ours", None)]),
        (&[("real", None), ("b", None)], &[("ours", None)]),
        (&[("b", None)], &[]),
    ] {
        let sent = rewrite(Api::FETCH, 16, &hinting(real), &[1000], "ours").unwrap();
        assert!(unpadded(Api::FETCH, 16, &sent) == hinting(expected), "{real:?}");
    }
}

#[test]
fn only_versions_that_could_leak_an_address_are_capped() {
    let offer = |newest: [i16; 5]| {
        ApiVersionsResponse::default().with_api_keys(
            [0, 1, 2, 3, 11]
                .into_iter()
                .zip(newest)
                .map(|(key, max)| ApiVersion::default().with_api_key(key).with_max_version(max))
                .collect(),
        )
    };
    for v in versions(Api::API_VERSIONS) {
        assert_eq!(
            rewrite(Api::API_VERSIONS, v, &response(v, 1, &offer([12, 99, 99, 99, 99])), &[3], "h"),
            Ok(response(v, 1, &offer([12, 18, 99, 13, 99])))
        );
    }
}

#[test]
fn what_cannot_be_patched_is_not_sent() {
    assert_eq!(rewrite(Api::METADATA, 14, &[], &[1], "h"), Err(RewriteError::UnknownVersion(Api::METADATA, 14)));
    assert_eq!(
        rewrite(Api::METADATA, 4, &framed(&[0, 0, 0, 1, 9]), &[1], "h"),
        Err(RewriteError::Corrupt(Api::METADATA, 4))
    );
    let crowd: Vec<_> = (1..1000).map(|id| (id, "broker", 1)).collect();
    assert_eq!(
        rewrite(Api::METADATA, 12, &response(12, 1, &metadata(&crowd, "t", &[])), &[100], "h"),
        Err(RewriteError::TooLarge { api: Api::METADATA, limit: 10_000 })
    );
    let whole = hinting(&[("real", None)]);
    let cut = framed(&whole[4..whole.len() - 1]);
    assert_eq!(rewrite(Api::FETCH, 16, &cut, &[1000], "h"), Err(RewriteError::Corrupt(Api::FETCH, 16)));
}
