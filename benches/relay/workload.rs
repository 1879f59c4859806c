//! What is sent and answered.

use std::sync::Arc;

use kafka_protocol::messages::{EndTxnRequest, EndTxnResponse, MetadataRequest, TransactionalId};

use crate::support::frames::{Records, fetch, fetched, metadata, produce, produced, request, response, text};

/// Both have addresses to patch, so the rewriting route scans their responses.
const PRODUCE_VERSION: i16 = 12;
const FETCH_VERSION: i16 = 16;

#[derive(Clone)]
pub struct Workload {
    pub name: &'static str,
    pub connections: usize,
    pub in_flight: usize,
    /// Requests and their responses. A request's correlation id is its index, which tells the sink
    /// what to answer. Each connection goes through them in turn, or keeps to one if it is `pinned`.
    pub exchanges: Arc<Vec<(Vec<u8>, Vec<u8>)>>,
    pub pinned: bool,
    /// Each connection has a thread, which writes each request in one blocking call.
    pub blocking: bool,
}

pub fn producing(
    index: usize,
    client: &str,
    partitions: std::ops::Range<i32>,
    size: usize,
    error: i16,
) -> (Vec<u8>, Vec<u8>) {
    let (batches, answers): (Vec<_>, Vec<_>) =
        partitions.map(|partition| ((partition, Records { size, ..Records::default() }), (partition, error))).unzip();
    (
        request(PRODUCE_VERSION, index as i32, client, &produce("bench", -1, &batches)),
        response(PRODUCE_VERSION, index as i32, &produced("bench", &answers)),
    )
}

impl Workload {
    pub fn new(name: &'static str, connections: usize, in_flight: usize, exchanges: Vec<(Vec<u8>, Vec<u8>)>) -> Self {
        Self { name, connections, in_flight, exchanges: exchanges.into(), pinned: false, blocking: false }
    }

    pub fn ping() -> Self {
        Self::new("ping", 1, 1, vec![producing(0, "bench", 0..1, 1024, 0)])
    }

    pub fn typical() -> Self {
        Self::new("typical", 8, 5, vec![producing(0, "bench", 0..1, 16 << 10, 0)])
    }

    pub fn fetch(partitions: i32, size: usize) -> Self {
        let (offsets, answers): (Vec<_>, Vec<_>) =
            (0..partitions).map(|partition| ((partition, 0), (partition, 0))).unzip();
        let fetching = (
            request(FETCH_VERSION, 0, "bench", &fetch("bench", -1, &offsets, &[])),
            response(FETCH_VERSION, 0, &fetched("bench", &answers, size)),
        );
        Self::new("fetch", 4, 1, vec![fetching])
    }

    pub fn bulk() -> Self {
        Self::new("bulk", 4, 2, vec![producing(0, "bench", 0..1, 1_000_000, 0)])
    }

    /// Each transaction writes once to each of three partitions.
    fn transactional() -> Self {
        let id = || TransactionalId(text("bench"));
        let writes = (0..3).map(|index| {
            let batch = [(index, Records { size: 16 << 10, ..Records::default() })];
            let write = produce("bench", -1, &batch).with_transactional_id(Some(id()));
            (
                request(PRODUCE_VERSION, index, "bench", &write),
                producing(index as usize, "bench", index..index + 1, 100, 0).1,
            )
        });
        let commit = EndTxnRequest::default().with_transactional_id(id()).with_committed(true);
        let commit = (request(5, 3, "bench", &commit), response(5, 3, &EndTxnResponse::default()));
        Self::new("transactional", 8, 1, writes.chain([commit]).collect())
    }

    /// Those that the command line asks for.
    pub fn chosen() -> Vec<Self> {
        let wide = Self::new("wide", 8, 5, vec![producing(0, "bench", 0..200, 256, 0)]);
        let all = [
            Self::ping(),
            Self::typical(),
            wide,
            Self::bulk(),
            Self { name: "blocking", blocking: true, ..Self::bulk() },
            Self::fetch(8, 512 << 10),
            Self::transactional(),
        ];
        all.into_iter()
            .filter(|workload| {
                crate::option("--only").is_none_or(|only| only.split(',').any(|name| name == workload.name))
            })
            .collect()
    }
}

pub fn listing(partitions: usize) -> (Vec<u8>, Vec<u8>) {
    (
        request(12, 0, "bench", &MetadataRequest::default()),
        response(12, 0, &metadata(&[], "bench", &vec![(1, 1); partitions])),
    )
}
