//! The scanners agree with kafka-protocol at every version that it knows, however bytes are split.

use kafka_protocol::messages::ApiVersionsRequest;
use proptest::prelude::*;

use super::samples::{APIS, Sample, sample, versions};
use super::{read_sizes, scan_requests, scan_responses, seeded};
use crate::frames::{fetch, produce, request, text, topic_id};
use crate::wire::{Api, Batch, BrokerId, Leader, Payload, RequestScanner, Response, ResponseScanner, Topics};

fn assert_topics<'a>(topics: &Topics, names: impl Iterator<Item = &'a String>, by_name: bool, by_id: bool) {
    let expected: Vec<_> = names
        .map(|name| (if by_name { name.as_bytes() } else { &[] }, by_id.then(|| topic_id(name).into_bytes())))
        .collect();
    assert_eq!(topics.iter().map(|topic| (topic.name, topic.id)).collect::<Vec<_>>(), expected);
}

fn assert_response(sample: &Sample, api: Api, v: i16, response: &Response) {
    let (first_throttled, first_by_id) = match api {
        Api::PRODUCE | Api::FETCH => (1, 13),
        Api::METADATA => (3, 10),
        Api::LIST_OFFSETS | Api::OFFSET_FOR_LEADER_EPOCH => (2, i16::MAX),
        Api::FIND_COORDINATOR => (1, 0),
        _ => (0, 0),
    };
    assert_eq!(response.throttle_ms, if v >= first_throttled { sample.throttle } else { 0 });
    let listed = if api == Api::FIND_COORDINATOR && v < 4 {
        1
    } else {
        sample.brokers.len() * usize::from(api.carries_addresses(v))
    };
    assert_eq!(
        response
            .brokers
            .iter()
            .map(|broker| (broker.id.0, broker.address.host.clone(), broker.address.port))
            .collect::<Vec<_>>(),
        sample.brokers[..listed]
    );
    if matches!(api, Api::FIND_COORDINATOR | Api::DESCRIBE_CLUSTER) {
        return;
    }
    assert_topics(
        &response.topics,
        sample.topics.iter().map(|(name, _)| name),
        v < first_by_id || api == Api::METADATA,
        v >= first_by_id,
    );
    let entries: Vec<_> = sample
        .topics
        .iter()
        .zip(0..)
        .flat_map(|((_, entries), topic)| entries.iter().map(move |entry| (topic, entry)))
        .collect();
    assert_eq!(response.answers.len(), entries.len());
    for (index, (answer, (topic, entry))) in response.answers.iter().zip(entries).enumerate() {
        assert_eq!((answer.topic, answer.partition, answer.error.0), (topic, entry.partition, entry.error));
        assert_eq!(answer.base_offset, if matches!(api, Api::PRODUCE | Api::FETCH) { entry.offset } else { -1 });
        assert_eq!(answer.read_replica, BrokerId::from_wire(entry.leader.0).filter(|_| api == Api::FETCH && v >= 11));
        let names_leader = match api {
            Api::PRODUCE => v >= 10,
            Api::FETCH => v >= 12,
            Api::SHARE_FETCH | Api::SHARE_ACKNOWLEDGE => matches!(entry.error, 6 | 74),
            _ => api == Api::METADATA,
        };
        assert_eq!(
            answer.leader,
            names_leader.then(|| Leader::from_wire(
                entry.leader.0,
                if api == Api::METADATA && v < 7 { -1 } else { entry.leader.1 }
            ))
        );
        if api == Api::METADATA {
            let ids: Vec<_> = entry.list.iter().copied().map(BrokerId).collect();
            let (first, rest) = ids.split_at(ids.len().min(1));
            assert_eq!(response.replicas(index), [&ids[..], rest, if v >= 5 { first } else { &[] }]);
            assert_eq!(response.cluster_id.as_deref(), (v >= 2).then_some("main"));
        }
    }
}

proptest! {
    #![proptest_config(seeded(48))]

    #[test]
    fn responses(sample in sample(), sizes in read_sizes()) {
        let mut scanner = ResponseScanner::default();
        for (api, v) in APIS.into_iter().flat_map(|api| versions(api).map(move |v| (api, v))) {
            assert_eq!(scan_responses(&mut scanner, api, v, &sample.response(api, v), &sizes), [Ok(())], "{api} v{v}");
            assert_response(&sample, api, v, scanner.response());
        }
    }

    #[test]
    fn produce_requests(sample in sample(), sizes in read_sizes(), acks in -1..2i16, client in "\\PC{0,40}") {
        let mut body = produce("", acks, &[]).with_transactional_id(sample.unknown_tags.then(|| text("transfer").into()));
        body.topic_data = sample.topics.iter().flat_map(|(name, entries)| produce(name, acks, &entries.iter().map(|entry| (entry.partition, entry.records)).collect::<Vec<_>>()).topic_data).collect();
        body.topic_data.iter_mut().flat_map(|topic| &mut topic.partition_data).for_each(|partition| partition.unknown_tagged_fields = sample.tags());
        let expected: Vec<_> = sample.topics.iter().zip(0..).flat_map(|((_, entries), topic)| entries.iter().map(move |entry| {
            let records = entry.records;
            let batch = Batch { crc: records.crc, base_timestamp: records.timestamp, span_ms: 1, producer_id: records.producer, producer_epoch: records.epoch, base_sequence: records.sequence, records: records.count };
            (topic, entry.partition, Payload::Batch(batch))
        })).collect();
        let mut scanner = RequestScanner::default();
        for v in versions(Api::PRODUCE) {
            assert_eq!(scan_requests(&mut scanner, &request(v, -7, &client, &body), &sizes), [Ok(())]);
            let scanned = scanner.request();
            assert_eq!((scanned.api, scanned.version, scanned.correlation, &scanned.client_id[..], scanned.expects_response()), (Api::PRODUCE, v, -7, client.as_bytes(), acks != 0));
            assert_topics(&scanned.topics, sample.topics.iter().map(|(name, _)| name), v < 13, v >= 13);
            assert_eq!(scanned.parts.iter().map(|part| (part.topic, part.partition, part.payload)).collect::<Vec<_>>(), expected);
        }
    }

    #[test]
    fn fetch_requests(offsets in prop::collection::vec(any::<(i32, i64)>(), 0..5), forgotten in prop::collection::vec(any::<i32>(), 0..3), epoch in -1..3, sizes in read_sizes()) {
        let mut scanner = RequestScanner::default();
        for v in versions(Api::FETCH) {
            let (forgotten, epoch) = if v >= 7 { (&forgotten[..], epoch) } else { (&[][..], -1) };
            assert_eq!(scan_requests(&mut scanner, &request(v, 1, "c", &fetch("t", epoch, &offsets, forgotten)), &sizes), [Ok(())]);
            let scanned = scanner.request();
            let expected = offsets.iter().map(|(partition, offset)| (*partition, Payload::FetchFrom(*offset))).chain(forgotten.iter().map(|partition| (*partition, Payload::Forgotten)));
            assert!(scanned.parts.iter().map(|part| (part.partition, part.payload)).eq(expected));
            assert_eq!((scanned.max_wait_ms, scanned.incremental), (500, epoch > 0));
        }
    }

    #[test]
    fn api_versions_requests(sizes in read_sizes()) {
        let body = ApiVersionsRequest::default().with_client_software_name(text("kgo")).with_client_software_version(text("1.2"));
        let mut scanner = RequestScanner::default();
        for v in versions(Api::API_VERSIONS) {
            assert_eq!(scan_requests(&mut scanner, &request(v, 1, "c", &body), &sizes), [Ok(())]);
            assert_eq!(scanner.request().software, (v >= 3).then(|| ("kgo".to_owned(), "1.2".to_owned())));
        }
    }

    #[test]
    fn a_damaged_response_costs_only_its_own_frame(sample in sample(), sizes in read_sizes(), damage in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 1..6)) {
        let mut scanner = ResponseScanner::default();
        for (api, v) in APIS.into_iter().flat_map(|api| versions(api).map(move |v| (api, v))) {
            let whole = sample.response(api, v);
            let mut damaged = whole.clone();
            damage.iter().for_each(|(index, byte)| damaged[4 + index.index(whole.len() - 4)] = *byte);
            assert_eq!(scan_responses(&mut scanner, api, v, &[damaged, whole].concat(), &sizes)[1..], [Ok(())]);
            assert_response(&sample, api, v, scanner.response());
        }
    }
}
