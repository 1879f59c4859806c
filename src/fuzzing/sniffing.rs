//! Packets: through the reassembler alone, through the search for frames alone, and all the way to a report.

use std::net::SocketAddr;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use super::{steps, tracking};
use crate::capture::{Connections, Control, Delivery, End, Mark, Observer, Segment, read_packets};
use crate::diagnose::Thresholds;
use crate::event::{Event, Origin};
use crate::pipeline::Pipeline;
use crate::security::KeyLog;
use crate::sniffer::Sniffer;
use crate::track::{Settings, Time, Tracker};
use crate::wire::resync::{RequestHead, RequestSearch, Responses, find_response};

/// The sequence number of each stream's first byte, so that it wraps.
const FIRST_SEQ: u32 = u32::MAX - 300;

pub fn capture(file: &[u8]) {
    let (pipeline, events) = sniff(file);
    tracking::check(&pipeline, &events, Time::NEVER);
}

pub fn sniff(file: &[u8]) -> (Pipeline, Vec<Event>) {
    sniff_with(file, None, |_| {})
}

/// `before` is called with the number of each packet.
pub fn sniff_with(file: &[u8], keys: Option<KeyLog>, mut before: impl FnMut(usize)) -> (Pipeline, Vec<Event>) {
    let mut numbers = 0..;
    let tracker = Arc::new(Tracker::new(Settings::default(), UNIX_EPOCH + tracking::START));
    let pipeline =
        Pipeline::new(tracker, Origin { instance: "pod".into(), run_id: "run".into() }, Thresholds::default());
    let mut sniffer = Sniffer::start(pipeline.clone(), tracking::START, "file", Vec::new(), Vec::new()).with_keys(keys);
    let _may_be_no_capture = read_packets(file, |packet| {
        numbers.next().into_iter().for_each(&mut before);
        sniffer.take(&packet);
        ControlFlow::Continue(())
    });
    let _may_hold_no_kafka = sniffer.finish();
    (pipeline, std::mem::take(sniffer.sink()))
}

pub fn resync(script: &[u8]) {
    let mut search = RequestSearch::default();
    for (action, bytes) in steps(script) {
        match action & 3 {
            0 => search.skip(bytes.len()),
            1 => search.note_answer(bytes),
            _ => {
                let found = search.find(bytes, action & 4 > 0, action & 8 > 0);
                assert!(found.is_none_or(|start| RequestHead::at(&bytes[start..]).is_some()));
            }
        }
        if let Responses::Awaited(start) = find_response(bytes, |correlation| correlation == i32::from(action)) {
            assert_eq!(bytes[start + 4..start + 8], i32::from(action).to_be_bytes());
        }
    }
}

fn byte_at(position: usize, port: u16) -> u8 {
    (position % 251) as u8 ^ port as u8
}

/// Holds that each stream comes out in order, with every byte once, in time that never goes back.
struct Checker {
    skippable: usize,
}

impl Observer for Checker {
    /// For each end its port and where its next byte belongs, and the time of the last bytes.
    type Conversation = ([(u16, usize); 2], Duration);

    fn begin(&mut self, ends: [SocketAddr; 2]) -> Self::Conversation {
        (ends.map(|end| (end.port(), 0)), Duration::ZERO)
    }

    fn deliver(&mut self, (ends, last): &mut Self::Conversation, from: End, delivery: Delivery<'_>, at: Duration) {
        let (port, position) = &mut ends[from as usize];
        match delivery {
            Delivery::Sent(bytes, _) => {
                assert!(bytes.iter().zip(*position..).all(|(byte, position)| *byte == byte_at(position, *port)));
                assert!(std::mem::replace(last, at) <= at);
                *position += bytes.len();
            }
            Delivery::Unseen(count, _) => *position += count,
            _ => {}
        }
    }

    fn skippable(&self, _: &Self::Conversation, _: End) -> usize {
        self.skippable
    }

    fn is_wanted(&self, _: &Self::Conversation) -> bool {
        true
    }

    fn end(&mut self, _: Self::Conversation, _: Duration) {}
}

/// Every five bytes are a segment: its flags, start, length, acknowledgement and the time before it.
pub fn reassembly(script: &[u8]) {
    let ends = [1, 2].map(|port| SocketAddr::from(([10, 0, 0, 1], port)));
    let seq = |position: u8| FIRST_SEQ.wrapping_add(u32::from(position) * 3);
    let segment = |side: usize, seq: u32, ack: Option<u32>, control: Control| Segment {
        from: ends[side],
        to: ends[1 - side],
        mark: Mark { seq, hops_left: 64 },
        ack,
        control,
        ticks: None,
        is_window_open: true,
        payload: &[],
        snapped: 0,
    };
    let (mut connections, mut now) = (Connections::new(Checker { skippable: script.len() % 20 }), Duration::ZERO);
    connections.take(&segment(0, FIRST_SEQ - 1, None, Control::Syn), now);
    connections.take(&segment(1, FIRST_SEQ - 1, Some(FIRST_SEQ), Control::Syn), now);
    for [flags, start, length, ack, wait] in script.as_chunks().0.iter().copied() {
        // It stays one connection, since a closed one is forgotten after ten seconds.
        now = (now + Duration::from_millis(u64::from(wait).pow(2) / 8)).min(Duration::from_secs(9));
        connections.tick(now);
        let side = usize::from(flags & 1);
        let control = match flags >> 3 {
            30 => Control::Fin,
            31 => Control::Reset,
            _ => Control::None,
        };
        let positions = (usize::from(start) * 3..).take(length.into());
        let payload: Vec<u8> = positions.map(|position| byte_at(position, ends[side].port())).collect();
        let (snapped, ack) = (usize::from(flags & 2) * 5, (flags & 4 > 0).then(|| seq(ack)));
        connections.take(&Segment { payload: &payload, snapped, ..segment(side, seq(start), ack, control) }, now);
    }
    connections.end_all(now);
    assert_eq!(connections.held_bytes(), 0);
}
