pub mod admin;
mod by_hand;
pub mod coordination;
mod oracle;
mod rewriting;
pub mod samples;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::{Api, Flaw, Progress, RequestScanner, ResponseScanner};

fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig { cases, rng_seed: RngSeed::Fixed(951), failure_persistence: None, ..ProptestConfig::default() }
}

/// Lengths of the reads that a stream arrives in, used in a cycle.
fn read_sizes() -> impl Strategy<Value = Vec<usize>> {
    prop::collection::vec(prop_oneof![1..4usize, 1..80usize, Just(100_000)], 1..6)
}

fn split<'a>(mut bytes: &'a [u8], sizes: &[usize]) -> Vec<&'a [u8]> {
    let reads = sizes.iter().cycle().map(|size| bytes.split_off(..bytes.len().min(*size)).unwrap());
    reads.take_while(|read| !read.is_empty()).collect()
}

/// Returns how each frame ended. Whatever the scanner says it need not see is withheld, as by splice.
fn scan_requests(scanner: &mut RequestScanner, bytes: &[u8], sizes: &[usize]) -> Vec<Result<(), Flaw>> {
    let mut frames = Vec::new();
    for mut read in split(bytes, sizes) {
        scanner.skipped(read.split_off(..scanner.skippable().min(read.len())).unwrap().len());
        while let Progress::Frame(result) = scanner.feed(&mut read) {
            frames.push(result);
        }
    }
    frames
}

fn scan_responses(
    scanner: &mut ResponseScanner,
    api: Api,
    version: i16,
    bytes: &[u8],
    sizes: &[usize],
) -> Vec<Result<(), Flaw>> {
    let mut frames = Vec::new();
    for mut read in split(bytes, sizes) {
        loop {
            match scanner.feed(&mut read) {
                Progress::Correlation(_) => scanner.expect(api, version),
                Progress::Frame(result) => frames.push(result),
                Progress::NeedMore | Progress::Foreign(_) => break,
            }
        }
    }
    frames
}
