//! Drives the pipeline from captured packets, by their own clock, as the relay does from its sockets.

mod conversation;
mod copies;
mod doubt;
mod layer;
mod listener;
mod own_traffic;
mod tls;

#[cfg(test)]
mod tests;

use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Result, bail};

use self::doubt::Doubt;
use self::listener::Listener;
use crate::capture::{Census, Connections, Other, Packet, Segment, decode};
use crate::event::{BlindReason, CAPTURE_ROUTE, Name, Run};
use crate::pipeline::{Pipeline, Sink};
use crate::security::KeyLog;
use crate::track::Time;

const TICK: Duration = Duration::from_millis(100);
/// In a long silence each tick comes after this part of it, so that days take no longer than minutes.
const TICKS_PER_SILENCE: u32 = 16;
/// With no packet for this long, requests begin to look overdue.
const SILENCE: Duration = Duration::from_millis(500);
/// A packet that is this much older than the last is not out of order: the clock was set.
const REORDERED_WITHIN: Duration = Duration::from_secs(1);
/// The packets of several interfaces or cores are written this far out of order.
const OUT_OF_ORDER_WITHIN: Duration = Duration::from_millis(10);
/// A live capture whose first packet is further from our own clock has another.
const SAME_CLOCK_WITHIN: Duration = Duration::from_secs(5);
/// Later than any real timestamp, and early enough to count in nanoseconds.
const LATEST: Duration = Duration::from_secs(1 << 32);

pub struct Sniffer<S> {
    pipeline: Pipeline,
    run: Run,
    sink: S,
    connections: Connections<Listener>,
    census: Census,
    /// Since the run began. It never goes back.
    now: Duration,
    /// What the capture's clock reads at `now`, since the Unix epoch.
    wall: Duration,
    last_packet: Duration,
    next_tick: Duration,
    doubt: Option<Doubt>,
}

impl<S: Sink> Sniffer<S> {
    /// `wall` is the time with which the pipeline's tracker was made. With no `ports`, Kafka is looked for on all.
    pub fn start(pipeline: Pipeline, wall: Duration, name: &str, ports: Vec<u16>, mut sink: S) -> Self {
        let run = Run::of_this_release(vec![format!("{CAPTURE_ROUTE}{name}")]);
        pipeline.start(run.clone(), Time::ZERO, &mut [&mut sink]);
        Self {
            connections: Connections::new(Listener::new(pipeline.tracker.clone(), ports)),
            pipeline,
            run,
            sink,
            census: Census::default(),
            now: Duration::ZERO,
            wall: wall.min(LATEST),
            last_packet: Duration::ZERO,
            next_tick: TICK,
            doubt: None,
        }
    }

    pub fn with_keys(mut self, keys: Option<KeyLog>) -> Self {
        self.connections.observer.keys = keys;
        self
    }

    pub fn take(&mut self, packet: &Packet<'_>) {
        let (decoded, time) = (decode(packet), packet.time.min(LATEST));
        let early = decoded.ok().and_then(|segment| Some((segment, self.sent_long_before(&segment, time)?)));
        if let Some(doubt) = &mut self.doubt {
            let is_settled = decoded.is_ok_and(|segment| doubt.is_settled_by(&segment));
            if !is_settled && doubt.can_wait_until(time) {
                return doubt.hold(packet);
            } else if is_settled && early.is_some() {
                // By both ends' clocks, the capture's was set forward.
                self.wall = doubt.time - doubt.passed;
                self.tick();
            }
            self.end_doubt();
            return self.take(packet);
        }
        match early {
            Some((segment, passed)) => self.doubt.insert(Doubt::about(&segment, time, passed)).hold(packet),
            None => self.follow(decoded, time),
        }
    }

    /// If its sender's clock says that it is much earlier than `time`: how long after `now` it was sent.
    fn sent_long_before(&self, segment: &Segment<'_>, time: Duration) -> Option<Duration> {
        let sent = (self.wall + SILENCE <= time).then(|| self.connections.time_of(segment))??;
        Some(sent.saturating_sub(self.now)).filter(|passed| self.wall + *passed + SILENCE <= time)
    }

    fn end_doubt(&mut self) {
        let Some(doubt) = self.doubt.take() else { return };
        doubt.packets().for_each(|packet| self.follow(decode(&packet), packet.time.min(LATEST)));
    }

    fn follow(&mut self, decoded: Result<Segment<'_>, Other>, time: Duration) {
        let has_other_clock = self.census.packets == 0 && time.abs_diff(self.wall) > SAME_CLOCK_WITHIN;
        self.census.count(&decoded);
        let segment = decoded.ok().filter(|segment| self.connections.observer.listens_to(segment));
        if has_other_clock || time + REORDERED_WITHIN < self.wall {
            // Or it was held up on its way here, while time went on without it.
            self.connections.lose_track(self.now);
            self.wall = time;
            self.tick();
        }
        let ahead = time.saturating_sub(self.wall);
        if ahead >= SILENCE && segment.is_some_and(|segment| self.connections.are_overtaken_by(&segment)) {
            // It was the capture that fell silent, and not the brokers.
            self.connections.lose_track(self.now);
        }
        let behind = self.wall.saturating_sub(time);
        self.pass(ahead);
        self.last_packet = self.now;
        segment.into_iter().for_each(|segment| self.connections.take(&segment, self.now.saturating_sub(behind)));
    }

    /// Says that no packet has come for so long.
    pub fn wait(&mut self, silence: Duration) {
        if self.doubt.as_ref().is_some_and(|doubt| doubt.can_wait_until(doubt.time + silence)) {
            return;
        }
        self.end_doubt();
        self.pass((self.last_packet + silence).saturating_sub(self.now));
    }

    /// Whether a file that begins with this packet goes on where the last one ended.
    pub fn continuity(&self, packet: &Packet<'_>) -> Continuity {
        let is_within =
            packet.time + OUT_OF_ORDER_WITHIN < self.wall && self.wall < packet.time + self.now + REORDERED_WITHIN;
        match decode(packet) {
            Ok(segment) if is_within && self.connections.ever_knew(&segment) => Continuity::Overlap(self.wall),
            _ if packet.time + REORDERED_WITHIN < self.wall => Continuity::None,
            Ok(segment) if self.connections.knows(&segment) => Continuity::SameConnection,
            _ if packet.time < self.wall + REORDERED_WITHIN => Continuity::NextInTime,
            _ => Continuity::None,
        }
    }

    /// Whether it has data of a connection that is of interest, and that no packet has been taken of.
    pub fn is_new(&self, packet: &Packet<'_>) -> bool {
        decode(packet).is_ok_and(|segment| {
            !segment.payload.is_empty()
                && self.connections.observer.listens_to(&segment)
                && !self.connections.ever_knew(&segment)
        })
    }

    /// For each topic that a frame called by its id alone: the text that stood in for its name, and that name.
    pub fn topic_names(&self) -> Vec<(Name, Name)> {
        self.pipeline.tracker.topic_names_by_id()
    }

    /// Ends the run. It is an error if the capture held no Kafka.
    pub fn finish(&mut self) -> Result<()> {
        self.end_doubt();
        self.connections.flush();
        self.connections.observer.capture_ended = true;
        self.connections.end_all(self.now);
        self.tick();
        self.pipeline.finish(self.run.clone(), Time::ZERO + self.now, &mut [&mut self.sink]);
        if let Some(reason) = self.connections.observer.why_nothing_was_found(&self.census) {
            bail!("it holds no request of a Kafka client. It has {}. {reason}", self.census.describe());
        }
        Ok(())
    }

    pub fn sink(&mut self) -> &mut S {
        &mut self.sink
    }

    fn pass(&mut self, time: Duration) {
        let until = self.now + time;
        while self.next_tick <= until {
            self.set_now(self.next_tick);
            self.tick();
            self.next_tick += TICK.max((self.now - self.last_packet) / TICKS_PER_SILENCE);
        }
        self.set_now(until);
        self.next_tick = self.next_tick.min(until + TICK);
    }

    fn set_now(&mut self, now: Duration) {
        self.wall = (self.wall + (now - self.now)).min(LATEST);
        self.now = now;
    }

    fn tick(&mut self) {
        let now = Time::ZERO + self.now;
        self.connections.tick(self.now);
        if std::mem::take(&mut self.connections.turned_away) > 0 {
            self.pipeline.tracker.blind(BlindReason::LostPackets, now, || {
                "the capture has more connections at once than can be followed".to_owned()
            });
        }
        self.connections.observer.tick(now);
        self.pipeline.tick(now, UNIX_EPOCH + self.wall, &mut [&mut self.sink]);
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Continuity {
    None,
    NextInTime,
    SameConnection,
    /// It repeats what has been taken until then.
    Overlap(Duration),
}
