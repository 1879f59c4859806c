//! What each fuzz target does with its input, and what must then hold. A failure is a panic.

mod files;
mod patching;
mod scanning;
mod sniffing;
mod tracking;

#[cfg(test)]
mod tests;

pub use files::{event_log, flag_values, java_store, port_map};
#[cfg(test)]
pub(crate) use patching::FixedBook;
pub use patching::patcher;
pub use scanning::{admin_answers, requests, responses};
pub use sniffing::{capture, reassembly, resync};
#[cfg(test)]
pub(crate) use sniffing::{sniff, sniff_with};
pub use tracking::connection;

/// Between the steps of a script. Lengths would not survive the fuzzer's insertions.
const SEPARATOR: &[u8; 3] = b"\xa5\x5a\xc3";

/// A step is one byte that says what to do, and the bytes to do it with.
fn steps(mut script: &[u8]) -> impl Iterator<Item = (u8, &[u8])> {
    std::iter::from_fn(move || {
        let (action, rest) = script.split_first()?;
        let end = rest.windows(SEPARATOR.len()).position(|window| window == SEPARATOR).unwrap_or(rest.len());
        script = rest.get(end + SEPARATOR.len()..).unwrap_or_default();
        Some((*action, &rest[..end]))
    })
}

fn framed(payload: &[u8]) -> Vec<u8> {
    [&(payload.len() as u32).to_be_bytes(), payload].concat()
}
