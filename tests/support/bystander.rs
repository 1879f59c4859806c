//! The property that whatever some connections' peers do, another connection's exchange completes.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use kafka_protocol::messages::MetadataRequest;

use super::frames::{Records, fetch, fetched, metadata, produce, produced, request, response};
use super::peer::Link;
use super::sleep_ms;

#[derive(Debug, Clone, Copy)]
enum Mischief {
    /// The sender stops in mid-frame.
    Freeze,
    /// The receiver does not read.
    Pause,
    SendSlowly,
    ReadSlowly,
    SenderResets,
    ReceiverResets,
}

fn exchanges(size: usize) -> [(Vec<u8>, Vec<u8>); 3] {
    [
        (request(16, 1, "c", &fetch("t", 0, &[(0, 0)], &[])), response(16, 1, &fetched("t", &[(0, 0)], size))),
        (
            request(12, 1, "c", &produce("t", -1, &[(0, Records { size, ..Records::default() })])),
            response(12, 1, &produced("t", &[(0, 0)])),
        ),
        (
            request(12, 1, "c", &MetadataRequest::default()),
            response(12, 1, &metadata(&[], "t", &vec![(1, 1); size / 200])),
        ),
    ]
}

/// Writes as much as the other side takes before it blocks.
fn fill(mut stream: &TcpStream, bytes: &[u8]) {
    stream.set_write_timeout(Some(Duration::from_millis(10))).unwrap();
    let _blocked = stream.write_all(bytes);
}

/// `connect` opens a connection through the proxy. There are more troublemakers than the proxy has
/// pipes or large buffers.
pub fn always_completes(seed: u64, connect: impl Fn() -> Link) {
    use Mischief::*;
    let (mut random, large, ordinary) = (fastrand::Rng::with_seed(seed), exchanges(12 << 20), exchanges(1 << 20));
    let (mut bystander, done) = (connect(), AtomicBool::new(false));
    std::thread::scope(|scope| {
        let mut kept = Vec::new();
        for round in 0..72 {
            let (Link { mut client, mut broker }, (ask, answer)) = (connect(), random.choice(&large).unwrap());
            let (from, to, frame) = if ask.len() > answer.len() {
                (client, broker, ask)
            } else {
                client.pass(ask, &mut broker);
                (broker, client, answer)
            };
            let cut = random.choice([2, 6, 30, 20_000, 300_000, frame.len() - 1]).unwrap();
            let mischief =
                random.choice([Freeze, Pause, Pause, Pause, SendSlowly, ReadSlowly, SenderResets, ReceiverResets]);
            let slowly = |step: Box<dyn FnMut() + Send>| {
                let (done, mut step) = (&done, step);
                scope.spawn(move || {
                    (0..3000).take_while(|_| !done.load(Relaxed)).for_each(|_| (step(), sleep_ms(20)).0)
                });
            };
            fill(
                &from.0,
                if matches!(mischief, Some(Freeze | SendSlowly | SenderResets)) { &frame[..cut] } else { frame },
            );
            match mischief.unwrap() {
                Freeze | Pause => kept.extend([from, to]),
                SendSlowly => {
                    let mut rest = frame[cut..frame.len().min(cut + 3000)].iter().copied();
                    slowly(Box::new(move || fill(&from.0, rest.next().as_slice())));
                    kept.push(to);
                }
                ReadSlowly => {
                    to.0.set_nonblocking(true).unwrap();
                    slowly(Box::new(move || drop((&to.0).read(&mut [0; 100]))));
                    kept.push(from);
                }
                SenderResets => (from.reset(), kept.push(to)).0,
                ReceiverResets => (to.reset(), kept.push(from)).0,
            }
            let (ask, answer) = &ordinary[round % ordinary.len()];
            bystander.exchange(ask, answer);
        }
        ordinary.iter().for_each(|(ask, answer)| connect().exchange(ask, answer));
        done.store(true, Relaxed);
    });
}
