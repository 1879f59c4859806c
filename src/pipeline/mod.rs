//! Facts and time in, events out. The proxy, the demo, the simulator and the fuzzers all drive this
//! one piece, which has no socket and no clock.

mod sink;

use std::sync::Arc;
use std::time::SystemTime;

use parking_lot::Mutex;
pub use sink::{Loss, Sink, Sinks};

use crate::diagnose::{Diagnosis, Filter, Thresholds};
use crate::event::{Body, Event, Origin, Run};
use crate::memory;
use crate::track::{Time, Tracker};

#[derive(Clone)]
pub struct Pipeline {
    /// Connections feed it directly.
    pub tracker: Arc<Tracker>,
    pub origin: Origin,
    pub diagnosis: Arc<Mutex<Diagnosis>>,
}

impl Pipeline {
    pub fn new(tracker: Arc<Tracker>, origin: Origin, thresholds: Thresholds) -> Self {
        Self { tracker, origin, diagnosis: Mutex::new(Diagnosis::new(thresholds, Filter::default())).into() }
    }

    pub fn start(&self, run: Run, now: Time, sinks: Sinks<'_, '_>) {
        self.publish(vec![Event { time: self.tracker.timestamp(now), body: Body::RunStarted(run) }], now, sinks);
    }

    /// Call about ten times a second.
    pub fn tick(&self, now: Time, wall: SystemTime, sinks: Sinks<'_, '_>) {
        self.tracker.tick_draining(now, wall, || {
            self.drain(now, sinks);
            self.make_room();
        });
        self.flush(now, sinks);
        self.make_room();
    }

    /// Passes on the events that are waiting, and lets no time pass.
    pub fn drain(&self, now: Time, sinks: Sinks<'_, '_>) {
        self.pass_on(self.tracker.take_events(), now, sinks);
    }

    fn make_room(&self) {
        let memory = self.tracker.memory();
        if self.tracker.contain(|| self.diagnosis.lock().age(memory.pressure())) == Some(true) {
            memory::give_back();
            memory.measure();
        }
    }

    /// Passes on what the tracker has found since the last tick.
    pub fn flush(&self, now: Time, sinks: Sinks<'_, '_>) {
        self.publish(self.tracker.take_events(), now, sinks);
    }

    /// Ends what is still open, and judges once more.
    pub fn finish(&self, run: Run, now: Time, sinks: Sinks<'_, '_>) {
        self.tracker.finish_draining(now, || self.drain(now, sinks));
        self.flush(now, sinks);
        self.publish(vec![Event { time: self.tracker.timestamp(now), body: Body::RunStopped(run) }], now, sinks);
        self.tracker.contain(|| self.diagnosis.lock().conclude());
        self.publish(Vec::new(), now, sinks);
    }

    /// Findings follow the events that led to them, as a replay of the log finds them.
    fn publish(&self, events: Vec<Event>, now: Time, sinks: Sinks<'_, '_>) {
        self.pass_on(events, now, sinks);
        let mut diagnosis = self.diagnosis.lock();
        self.tracker.contain(|| diagnosis.advance(self.tracker.timestamp(now)));
        let findings = diagnosis.take_finding_events();
        drop(diagnosis);
        self.write(&findings, now, sinks);
    }

    /// A panic costs one event or one write, since the caller's thread also answers the health checks.
    fn pass_on(&self, mut events: Vec<Event>, now: Time, sinks: Sinks<'_, '_>) {
        let mut diagnosis = self.diagnosis.lock();
        for event in &mut events {
            self.tracker.contain(|| {
                if let Body::Stall(stall) = &mut event.body {
                    stall.blame_ms = diagnosis.blame_for_next(&self.origin, stall);
                }
                diagnosis.feed(&self.origin, event);
            });
        }
        drop(diagnosis);
        self.write(&events, now, sinks);
    }

    fn write(&self, events: &[Event], now: Time, sinks: Sinks<'_, '_>) {
        for sink in sinks.iter_mut() {
            if let Some(Some(loss)) = self.tracker.contain(|| sink.write(&self.origin, events, now)) {
                self.tracker.events_lost(loss.count, loss.reason, now);
            }
        }
    }
}
