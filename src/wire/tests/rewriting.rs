//! A patched response is exactly the response that a broker at the new address would have sent.

use kafka_protocol::messages::ApiVersionsResponse;
use kafka_protocol::messages::api_versions_response::ApiVersion;
use proptest::prelude::*;

use super::samples::{APIS, sample, versions};
use super::{read_sizes, seeded, split};
use crate::frames::{framed, raw_request, response};
use crate::wire::rewriter::RewriteError;
use crate::wire::{AddressBook, Api, BrokerId, HostPort, Rewriter};

struct Book(String);

impl AddressBook for Book {
    fn local_address(
        &mut self,
        _: Option<&str>,
        id: BrokerId,
        _: &HostPort,
        _: &[&HostPort],
    ) -> Result<HostPort, String> {
        Ok(HostPort { host: self.0.clone(), port: id.0 as u16 })
    }
}

fn rewrite(api: Api, version: i16, bytes: &[u8], sizes: &[usize], host: &str) -> Result<Vec<u8>, RewriteError> {
    let mut rewriter = Rewriter::new(10_000, None);
    // As a Produce body, this is an empty transactional id and acks other than 0.
    rewriter.client_sent(0, &raw_request(api.0, version, 1, None, &[0, 0, 1, 1, 1, 1, 1, 1]))?;
    let (mut buffer, mut sent) = (Vec::new(), Vec::new());
    for read in split(bytes, sizes) {
        buffer.extend_from_slice(read);
        let ready = rewriter.patch(&mut buffer, &mut Book(host.to_owned()))?;
        sent.extend(buffer.drain(..ready));
    }
    Ok(sent)
}

proptest! {
    #![proptest_config(seeded(32))]

    #[test]
    fn only_addresses_change(sample in sample(), sizes in read_sizes(), host in "[a-z]{1,200}") {
        let mut moved = sample.clone();
        moved.brokers.iter_mut().for_each(|(id, name, port)| (*name, *port) = (host.clone(), *id as u16));
        let stray = framed(b"a response to something else");
        for (api, v) in APIS.into_iter().flat_map(|api| versions(api).map(move |v| (api, v))) {
            let between_strays = |frame: Vec<u8>| [&stray[..], &frame, &stray].concat();
            assert!(rewrite(api, v, &between_strays(sample.response(api, v)), &sizes, &host) == Ok(between_strays(moved.response(api, v))), "{api} v{v}");
        }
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
    assert_eq!(
        rewrite(Api::FETCH, 16, &[0, 1, 0, 0, 0, 0, 0, 1], &[1], "h"),
        Err(RewriteError::TooLarge { api: Api::FETCH, bytes: 65_540, limit: 10_000 })
    );
}
