//! A stream must give the same facts however it is cut into reads, and whatever is spliced past.

use super::framed;
use crate::wire::{Api, Progress, RequestScanner, ResponseScanner, admin};

/// The first byte is the size of the reads. If it is odd, the rest is one frame's payload, which is
/// sent twice; otherwise it is a stream.
fn stream(input: &[u8]) -> Option<(usize, Vec<u8>)> {
    let (first, rest) = input.split_first()?;
    Some((usize::from(first / 2) + 1, if first % 2 == 1 { framed(rest).repeat(2) } else { rest.to_vec() }))
}

pub fn requests(input: &[u8]) {
    let Some((size, stream)) = stream(input) else { return };
    let scan = |size: usize| {
        let (mut scanner, mut frames) = (RequestScanner::default(), Vec::new());
        for mut read in stream.chunks(size) {
            scanner.skipped(read.split_off(..scanner.skippable().min(read.len())).map_or(0, <[u8]>::len));
            while let Progress::Frame(result) = scanner.feed(&mut read) {
                frames.push((scanner.kind(), result.map(|()| format!("{:?}", scanner.request()))));
            }
        }
        frames
    };
    assert_eq!(scan(size), scan(usize::MAX));
}

/// The input begins with the API key and the version that every frame answers.
pub fn responses(input: &[u8]) {
    let Some((&[api, version], Some((size, stream)))) =
        input.split_first_chunk().map(|(asked, rest)| (asked, stream(rest)))
    else {
        return;
    };
    let scan = |size: usize| {
        let (mut scanner, mut frames) = (ResponseScanner::default(), Vec::new());
        for mut read in stream.chunks(size) {
            scanner.skipped(read.split_off(..scanner.skippable().min(read.len())).map_or(0, <[u8]>::len));
            loop {
                match scanner.feed(&mut read) {
                    Progress::Correlation(_) => scanner.expect(Api(api.into()), version.into()),
                    Progress::Frame(result) => frames.push(result.map(|()| format!("{:?}", scanner.response()))),
                    Progress::NeedMore | Progress::Foreign(_) => break,
                }
            }
        }
        frames
    };
    assert_eq!(scan(size), scan(usize::MAX));
}

/// The answers that only our own client reads. None makes more entries than it has bytes.
pub fn admin_answers(input: &[u8]) {
    let outcomes = [admin::reassigned, admin::reassigning, admin::elected]
        .map(|read| read(input).map(|read| read.partitions.len()));
    let lists = [
        admin::versions(input).map(|versions| versions.len()),
        admin::mechanisms(input).map(|(_, mechanisms)| mechanisms.len()),
        admin::login_step(input, 1).map(|step| step.bytes.len()),
        admin::quorum(input).map(|quorum| quorum.voters.len()),
        admin::registry(input, 2).map(|registry| registry.fenced.len()),
    ];
    assert!(outcomes.into_iter().chain(lists).flatten().all(|entries| entries < input.len()));
}
