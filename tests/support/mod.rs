//! What the test suites and the benchmarks share.
#![allow(dead_code, clippy::unwrap_used, reason = "each target uses a part of it, and fails by panicking")]

pub mod bystander;
pub mod certificates;
pub mod frames;
pub mod packets;
pub mod peer;
pub mod process;
pub mod proxy;
pub mod spans;

use std::net::{SocketAddr, UdpSocket};
use std::time::{Duration, Instant};

use socket2::{Domain, Socket, Type};

/// Long enough for a loaded machine. Nothing is timed against it; it only ends a test that hangs.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// The first of `count` free ports below the ephemeral range.
pub fn free_ports(count: u16) -> u16 {
    const BLOCK: u16 = 36;
    assert!(count <= BLOCK);
    for first in (20_000..32_000).step_by(BLOCK.into()) {
        // The UDP port of the same number claims the block against other tests, in any process.
        let Ok(claim) = UdpSocket::bind(("127.0.0.1", first)) else { continue };
        std::mem::forget(claim);
        if (first..first + count).all(is_free) {
            return first;
        }
    }
    panic!("no {count} free ports");
}

/// The probe does not listen: a child that another test is starting holds a copy of it until it execs, and a
/// listening copy would keep the port.
fn is_free(port: u16) -> bool {
    let probe = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    probe.set_reuse_address(true).unwrap();
    probe.bind(&SocketAddr::from(([127, 0, 0, 1], port)).into()).is_ok()
}

#[track_caller]
pub fn wait_for<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(value) = attempt() {
            return value;
        }
        assert!(began.elapsed() < PATIENCE, "gave up waiting for {what}");
        std::thread::sleep((began.elapsed() / 10).clamp(Duration::from_millis(5), Duration::from_millis(200)));
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, || condition().then_some(()));
}

pub fn sleep_ms(millis: u64) {
    std::thread::sleep(Duration::from_millis(millis));
}

pub fn unix_micros() -> i64 {
    std::time::UNIX_EPOCH.elapsed().unwrap().as_micros() as i64
}
