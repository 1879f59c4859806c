//! Puts the sidecars' events in order of time, and knows which sidecars are missing. It has no socket or clock.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::Duration;

use crate::diagnose::Diagnosis;
use crate::diagnose::view::{ClockSkew, FleetView};
use crate::event::{Body, Event, Name, Origin, PartitionState, Run, Timestamp};
use crate::fleet::sidecar::Page;
use crate::memory::Pressure;
use crate::text::{counted, span};

/// Events wait this long for earlier ones from the other sidecars.
const HELD_FOR: Duration = Duration::from_millis(700);
/// Past about this many bytes, events no longer wait.
const MAX_HELD_BYTES: usize = 24 << 20;
const MISSING_AFTER: Duration = Duration::from_secs(3);
const LOSS_SHOWN_FOR: Duration = Duration::from_secs(30);
/// A clock that is off by less is left alone.
const MIN_SKEW_MS: i64 = 250;
const PROBLEMS_LISTED: usize = 20;

pub enum News {
    Found(SocketAddr),
    Asked(SocketAddr, Result<Page, String>),
    /// No name leads there any more.
    Left(SocketAddr),
    /// With a sentence for each name that failed.
    LookedUp(Vec<String>),
}

enum Step {
    Feed(Event),
    /// The run's open stalls may have ended unseen.
    SetAside,
    /// What was set aside is open again.
    Resume,
    /// What was set aside will never be heard of again.
    Discard,
}

impl Step {
    /// Roughly.
    fn bytes(&self) -> usize {
        let Self::Feed(Event { body, .. }) = self else { return 0 };
        match if let Body::Recap(body) = body { body } else { body } {
            Body::Partitions(listed) => 300 + listed.partitions.capacity() * size_of::<PartitionState>(),
            Body::LeaderChange(_) => 300,
            _ => 1000,
        }
    }
}

#[derive(Default)]
struct Followed {
    run: Option<Origin>,
    answered: Timestamp,
    failure: Option<String>,
    is_set_aside: bool,
    /// Its events are not ours to count, for this reason.
    left_out: Option<String>,
    /// What was lost, and when.
    loss: Option<(&'static str, Timestamp)>,
    /// How many events its run has written, as far as we have asked.
    position: u64,
    ahead_ms: i64,
    /// Keeps its events in their own order.
    latest: Timestamp,
}

pub struct Merge {
    sidecars: BTreeMap<SocketAddr, Followed>,
    cluster: Option<Name>,
    lookups: Vec<String>,
    held: BTreeMap<(Timestamp, u64), (Origin, Step)>,
    held_bytes: usize,
    queued: u64,
    missed_events: u64,
    started: Timestamp,
}

impl Merge {
    pub fn new(cluster: Option<String>, now: Timestamp) -> Self {
        let (sidecars, held) = Default::default();
        Self {
            sidecars,
            cluster: cluster.map(Name::from),
            lookups: Vec::new(),
            held,
            held_bytes: 0,
            queued: 0,
            missed_events: 0,
            started: now,
        }
    }

    pub fn hear(&mut self, news: News, now: Timestamp) {
        match news {
            News::Found(admin) => {
                self.sidecars.entry(admin).or_insert(Followed { answered: now, ..Followed::default() });
            }
            News::LookedUp(problems) => self.lookups = problems,
            News::Left(admin) => self.sidecars.remove(&admin).into_iter().for_each(|mut gone| self.end_run(&mut gone)),
            News::Asked(admin, answer) => {
                let mut sidecar = self.sidecars.remove(&admin).unwrap_or_default();
                match answer {
                    Ok(page) => self.take(&mut sidecar, page, now),
                    Err(failure) => sidecar.failure = Some(failure),
                }
                self.sidecars.insert(admin, sidecar);
            }
        }
    }

    pub fn is_full(&self) -> bool {
        self.held_bytes > MAX_HELD_BYTES
    }

    pub fn tick(&mut self, diagnosis: &mut Diagnosis, now: Timestamp) {
        let mut sidecars = std::mem::take(&mut self.sidecars);
        for sidecar in sidecars.values_mut().filter(|sidecar| now.since(sidecar.answered) >= MISSING_AFTER) {
            if !std::mem::replace(&mut sidecar.is_set_aside, true) {
                self.queue(sidecar, Step::SetAside);
            }
        }
        self.sidecars = sidecars;
        diagnosis.fleet.get_or_insert_default();
        // At first each sidecar sends what it has kept, which may go back minutes.
        if now.since(self.started) >= HELD_FOR || self.is_full() {
            self.release(diagnosis, now - HELD_FOR);
        }
        self.tell_of_sidecars(diagnosis, now);
        diagnosis.take_finding_events();
        diagnosis.age(Pressure::None);
    }

    fn take(&mut self, sidecar: &mut Followed, page: Page, now: Timestamp) {
        (sidecar.answered, sidecar.failure) = (now, None);
        let is_same_run = sidecar.run.as_ref().is_some_and(|run| *run.run_id == *page.run_id());
        if !is_same_run {
            let was_running = sidecar.run.is_some();
            self.end_run(sidecar);
            sidecar.position = 0;
            (sidecar.loss, sidecar.left_out) =
                (was_running.then_some(("restarted, so its last events may be missing", now)), None);
            // One sidecar under two addresses is counted once.
            if self.sidecars.values().any(|other| other.run.as_ref().is_some_and(|run| *run.run_id == *page.run_id())) {
                return;
            }
            sidecar.run = page.events.first().map(|(origin, _)| origin.clone());
        } else if page.missed {
            sidecar.loss = Some(("fell so far behind that events are missing", now));
        }
        if std::mem::take(&mut sidecar.is_set_aside) || page.missed {
            self.queue(sidecar, if page.missed { Step::Discard } else { Step::Resume });
        }
        if (page.least_ahead_ms - sidecar.ahead_ms).abs() >= MIN_SKEW_MS {
            sidecar.ahead_ms = page.least_ahead_ms;
        }
        if let Some(id) = page.events.iter().find_map(|(_, event)| event.cluster_id()) {
            let ours = self.cluster.get_or_insert_with(|| id.clone());
            sidecar.left_out =
                (ours != id).then(|| format!("is of the cluster {id}, and not of {ours}; choose one with --cluster"));
        }
        let before = std::mem::replace(&mut sidecar.position, page.position());
        if sidecar.left_out.is_some() {
            return;
        }
        self.missed_events += if page.missed { sidecar.position.saturating_sub(before) } else { 0 };
        for (_, mut event) in page.events {
            event.redate(-sidecar.ahead_ms);
            match event.body {
                // Its clock is corrected by ours.
                Body::ClockStep(_) => {}
                // A recap is passed over for a run that is known, and after a loss this one is not.
                Body::Recap(body) if is_same_run && !matches!(*body, Body::Finding(_)) => {
                    self.queue(sidecar, Step::Feed(Event { time: event.time, body: *body }))
                }
                _ => self.queue(sidecar, Step::Feed(event)),
            }
        }
    }

    /// What it had open is timed to its last event.
    fn end_run(&mut self, sidecar: &mut Followed) {
        self.queue(sidecar, Step::Feed(Event { time: sidecar.latest, body: Body::RunStopped(Run::default()) }));
        sidecar.run = None;
    }

    fn queue(&mut self, sidecar: &mut Followed, step: Step) {
        let Some(origin) = sidecar.run.clone() else { return };
        if let Step::Feed(event) = &step {
            sidecar.latest = sidecar.latest.max(event.time.min(sidecar.answered));
        }
        (self.queued, self.held_bytes) = (self.queued + 1, self.held_bytes + step.bytes());
        self.held.insert((sidecar.latest, self.queued), (origin, step));
    }

    fn release(&mut self, diagnosis: &mut Diagnosis, until: Timestamp) {
        while self.held.first_key_value().is_some_and(|((time, _), _)| *time <= until || self.is_full())
            && let Some((_, (origin, step))) = self.held.pop_first()
        {
            self.held_bytes -= step.bytes();
            match step {
                Step::Feed(event) => diagnosis.feed(&origin, &event),
                Step::SetAside => diagnosis.set_aside(&origin),
                Step::Resume => diagnosis.resume(&origin),
                Step::Discard => diagnosis.discard_open(&origin),
            }
        }
        diagnosis.advance(until);
    }

    fn tell_of_sidecars(&self, diagnosis: &mut Diagnosis, now: Timestamp) {
        let problem = |(admin, sidecar): (&SocketAddr, &Followed)| {
            let silence = now.since(sidecar.answered);
            let missing = (silence >= MISSING_AFTER).then(|| {
                let cause = sidecar
                    .failure
                    .as_deref()
                    .map_or(String::new(), |failure| format!(" ({})", failure.split(';').next().unwrap_or(failure)));
                format!("has sent nothing for {}{cause}", span(silence.as_millis() as f64))
            });
            let loss = sidecar.loss.filter(|(_, at)| now.since(*at) < LOSS_SHOWN_FOR).map(|(what, _)| what.to_owned());
            let name = sidecar.run.as_ref().map_or(admin.to_string(), |run| run.instance.to_string());
            Some(format!("{name} {}", missing.or(sidecar.left_out.clone()).or(loss)?))
        };
        let mut problems: Vec<String> = self.sidecars.iter().filter_map(problem).collect();
        let (sidecars, following) = (self.sidecars.len(), self.sidecars.len() - problems.len());
        problems.extend(self.lookups.iter().cloned());
        if let Some(first) = problems.first() {
            let others = if problems.len() > 1 {
                format!("; the API lists {}", counted(problems.len() - 1, "more problem"))
            } else {
                String::new()
            };
            diagnosis
                .blind_to_sidecar(format!("Not every sidecar is followed: {first}{others}."), Duration::from_secs(1));
        }
        problems.truncate(PROBLEMS_LISTED);
        diagnosis.fleet = Some(FleetView { sidecars, following, problems, missed_events: self.missed_events });
        let skewed = self.sidecars.values().filter(|sidecar| sidecar.ahead_ms.abs() >= MIN_SKEW_MS);
        diagnosis.clock_skews = skewed
            .filter_map(|sidecar| {
                Some(ClockSkew { instance: sidecar.run.as_ref()?.instance.clone(), ahead_ms: sidecar.ahead_ms })
            })
            .collect();
    }
}
