//! What is sent and answered.

use std::sync::Arc;

use crate::support::frames::{Records, fetch, fetched, produce, produced, request, response};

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
        Self { name, connections, in_flight, exchanges: exchanges.into(), pinned: false }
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

    pub fn all() -> [Self; 5] {
        [
            Self::ping(),
            Self::typical(),
            Self::new("wide", 8, 5, vec![producing(0, "bench", 0..200, 256, 0)]),
            Self::new("bulk", 4, 2, vec![producing(0, "bench", 0..1, 1_000_000, 0)]),
            Self::fetch(8, 512 << 10),
        ]
    }
}
