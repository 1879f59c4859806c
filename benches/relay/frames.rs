//! How long one frame keeps a worker from its other connections, measured with no sockets.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::{Instant, SystemTime};

use leaderlens::internals::{
    Api, Connection, HostPort, METADATA_TURN_BYTES, Progress, Read, ResponseScanner, Settings, Time, Tracker, Turn,
};

use crate::statistics::{Samples, at_most};
use crate::support::frames::{metadata, response};
use crate::workload::{listing, producing};

const PARTITIONS: usize = 100_000;
/// The relay's read buffer.
const READ_BYTES: usize = 256 << 10;

type Exchange = (Vec<u8>, Vec<u8>);

pub fn longest_turns(rounds: usize) {
    let listed = |leader| (listing(0).0, response(12, 0, &metadata(&[], "bench", &vec![leader; PARTITIONS])));
    let written = |partitions, error| producing(0, "bench", 0..partitions, 100, error);
    let steps = [
        ("Metadata of 100,000 partitions, all new", listed((1, 1))),
        ("The same again", listed((1, 1))),
        ("The same with every leader moved", listed((2, 2))),
        ("Produce to 200 partitions, all refused", written(200, 6)),
        ("Their retry, acknowledged", written(200, 0)),
        ("Produce to 2,000 partitions, all refused", written(2000, 6)),
        ("Their retry, acknowledged", written(2000, 0)),
    ];
    let (mut figures, mut scans) = (vec![[Samples::default(), Samples::default()]; steps.len()], Samples::default());
    for _ in 0..rounds * 4 {
        let tracker = Arc::new(Tracker::new(Settings::default(), SystemTime::now()));
        let endpoint = tracker.endpoint(&HostPort { host: "b".into(), port: 1 }, None);
        let mut connection = Connection::new(Arc::clone(&tracker), Ipv4Addr::LOCALHOST.into(), endpoint);
        for ((_, exchange), [longest, total]) in steps.iter().zip(&mut figures) {
            let turns = turns(&tracker, &mut connection, exchange);
            longest.0.push(turns.quantile(1.0));
            total.0.push(turns.0.iter().sum());
        }
        scans.0.push(scan(&steps[1].1.1));
    }
    println!("| Frame | Longest turn, ms | All turns, ms |\n|---|--:|--:|");
    for ((name, _), [longest, total]) in steps.iter().zip(&figures) {
        println!("| {name} | {} | {total} |", at_most(longest.median(), 2.0));
    }
    println!("\nAn unchanged answer costs {} its scan, which takes {scans} ms.", figures[1][1].over(&scans));
}

/// Milliseconds for each turn, with reads of the sizes that the relay uses.
fn turns(tracker: &Tracker, connection: &mut Connection, (request, response): &Exchange) -> Samples {
    let mut turns = Samples::default();
    let mut time = |connection: &mut Connection, take_turn: fn(&mut Connection, &mut Read<'_>) -> Turn, bytes| {
        let (mut read, mut turn) = (Read { skipped: 0, bytes, at: Time::ZERO }, Turn::MoreToDo);
        while turn == Turn::MoreToDo {
            let began = Instant::now();
            turn = take_turn(connection, &mut read);
            turns.0.push(began.elapsed().as_secs_f64() * 1e3);
        }
        tracker.take_events();
    };
    request.chunks(READ_BYTES).for_each(|bytes| time(connection, Connection::clients_turn, bytes));
    let size = if connection.awaits_metadata() { METADATA_TURN_BYTES } else { READ_BYTES };
    response.chunks(size).for_each(|bytes| time(connection, Connection::brokers_turn, bytes));
    turns
}

fn scan(response: &[u8]) -> f64 {
    let (mut scanner, began) = (ResponseScanner::default(), Instant::now());
    for mut read in response.chunks(METADATA_TURN_BYTES) {
        while let Progress::Correlation(_) = scanner.feed(&mut read) {
            scanner.expect(Api::METADATA, 12);
        }
        scanner.clear_answers();
    }
    assert!(scanner.between_frames());
    began.elapsed().as_secs_f64() * 1e3
}
