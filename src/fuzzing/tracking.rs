//! Both directions of four connections, through the pipeline and on into the event log's reader.

use std::collections::HashSet;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use super::{files, framed, steps};
use crate::diagnose::Thresholds;
use crate::event::{Body, Event, Line, Origin, Run};
use crate::pipeline::Pipeline;
use crate::track::{Connection, Settings, Time, Tracker};
use crate::wire::HostPort;

pub const START: Duration = Duration::from_secs(1_767_607_200);

pub fn connection(script: &[u8]) {
    play(script);
}

/// Of each step's byte, the low three bits are the action and the next two the connection. With the
/// top bit set in the first, every limit is tiny.
pub fn play(script: &[u8]) -> Vec<Event> {
    let tracker =
        Arc::new(Tracker::new(settings(script.first().is_some_and(|first| *first >= 0x80)), UNIX_EPOCH + START));
    let origin = Origin { instance: "pod".into(), run_id: "run".into() };
    let (pipeline, mut events) = (Pipeline::new(Arc::clone(&tracker), origin, Thresholds::default()), Vec::new());
    let endpoints =
        [1, 2, 3, 1].map(|broker| tracker.endpoint(&HostPort { host: format!("b{broker}"), port: 9092 }, None));
    let connect = |index: usize| Connection::new(Arc::clone(&tracker), Ipv4Addr::LOCALHOST.into(), endpoints[index]);
    let (mut connections, mut now) = ([0, 1, 2, 3].map(connect), Time::ZERO);
    for (action, bytes) in steps(script) {
        let index = usize::from(action >> 3 & 3);
        let connection = &mut connections[index];
        match action & 7 {
            0 => connection.client_sent(0, bytes, now),
            1 => connection.broker_sent(0, bytes, now),
            2 => connection.client_sent(0, &framed(bytes), now),
            3 => connection.broker_sent(0, &framed(bytes), now),
            4 => std::mem::replace(connection, connect(index)).client_closed(now),
            5 => std::mem::replace(connection, connect(index)).broker_closed(now),
            6 => tracker.dialled(endpoints[index], bytes.is_empty(), now, now),
            _ => bytes.iter().take(8).for_each(|root| {
                now = now + Duration::from_millis(u64::from(*root).pow(2));
                pipeline.tick(now, UNIX_EPOCH + START + now.since(Time::ZERO), &mut [&mut events]);
            }),
        }
    }
    connections.iter_mut().for_each(|connection| connection.client_closed(now));
    pipeline.finish(Run::default(), now, &mut [&mut events]);
    check(&pipeline, &events, now);
    events
}

fn settings(tiny: bool) -> Settings {
    if !tiny {
        return Settings::default();
    }
    Settings {
        idle_expiry: Duration::from_secs(10),
        max_clients: 1,
        max_topics: 1,
        max_partitions: 2,
        max_series: 2,
        max_open_stalls: 1,
        max_pending_requests: 2,
        ..Settings::default()
    }
}

pub fn check(Pipeline { tracker, origin, .. }: &Pipeline, events: &[Event], now: Time) {
    assert_eq!(tracker.cluster_snapshot(now).observer_faults, 0);
    let (mut reported_errors, mut counted_errors) = (0, 0);
    // By the clock as it stood at the event in hand.
    let mut end = tracker.timestamp(now);
    for event in events.iter().rev() {
        match &event.body {
            Body::ClockStep(step) => end.0 -= step.by_ms,
            Body::Errors(errors) => reported_errors += errors.count,
            Body::Stall(stall) => {
                let (phases, blame) = (stall.phases_ms, stall.blame_ms);
                let phases = [phases.detect, phases.no_leader, phases.discover, phases.backoff, phases.retry];
                for parts in [&phases[..], &[blame.cluster, blame.client, blame.unknown]] {
                    assert!(parts.iter().all(|part| *part >= 0.0), "{stall:#?}");
                    assert!((parts.iter().sum::<f64>() - stall.duration_ms).abs() < 0.01, "{stall:#?}");
                }
                assert!(stall.end() <= end, "{stall:#?}");
            }
            _ => {}
        }
    }
    for client in tracker.client_snapshots(now) {
        let mut series = HashSet::new();
        assert!(client.partition_errors.iter().all(|row| series.insert((
            &row.topic,
            &row.partition,
            &row.api,
            &row.error
        ))));
        assert!(client.roles.iter().all(|role| role.open.iter().all(|(count, _)| *count == 0)));
        counted_errors += client.errors.iter().map(|(.., count)| count).sum::<u64>();
    }
    // Only a client that expires takes its counts with it.
    assert!(
        reported_errors == counted_errors
            || (reported_errors > counted_errors && now.since(Time::ZERO).as_secs() >= 10)
    );

    let mut log = Vec::new();
    for event in events {
        serde_json::to_writer(&mut log, &Line::new(origin, event)).expect("an event is JSON");
        log.push(b'\n');
    }
    assert_eq!(files::report(log), Some(events.len()));
}
