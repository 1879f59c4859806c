//! What happens to a client as time passes: announcing, expiring and forgetting.

use std::time::Duration;

use super::Client;
use super::lane::Spares;
use crate::event::{Body, Cause, Outcome, Role, SignKind, StallDismissed, StallOpened};
use crate::track::context::Context;
use crate::track::faults::tripwire;
use crate::track::stall::{Phase, Sent, Stall, Standing, Subject};
use crate::track::{Time, Tracker};

/// A stall still open after this long is written to the log, so that it outlives a kill.
const ANNOUNCE_AFTER: Duration = Duration::from_secs(1);
/// With a usable leader and no request for this long, a client is taken to be idle, not stalled.
const IDLE_AFTER: Duration = Duration::from_secs(5);
const UPKEEP_INTERVAL: Duration = Duration::from_secs(5);

impl Client {
    pub fn tick(&mut self, cx: &mut Context<'_>) {
        self.update_suspicions(cx);
        self.notice_overdue(cx);
        for role in [Role::Produce, Role::Fetch] {
            if !self.side(role).stalls.is_empty() {
                tripwire(&self.name.client_id, "tick");
                self.age_stalls(role, cx);
            }
        }
        if self.side(Role::Produce).stalls.values().flatten().any(|stall| stall.standing != Standing::Dormant) {
            self.last_trouble = cx.now;
        }
        self.decide_candidates(cx);
        self.release_settled(false, cx);
        self.ledger.report(&self.name, &cx.tracker.topics, cx.stamp(), false);
        if cx.now >= self.next_upkeep {
            self.next_upkeep = cx.now + UPKEEP_INTERVAL;
            self.check_for_long_wait(cx);
            self.forget_idle_state(cx);
        }
    }

    pub fn finish(&mut self, cx: &mut Context<'_>) {
        self.tick(cx);
        for role in [Role::Produce, Role::Fetch] {
            for mut stall in self.side(role).take_if(|_| true) {
                if stall.payload.is_some() && stall.standing != Standing::Dormant {
                    let at = if cx.now.since(stall.last_excuse) < IDLE_AFTER { cx.now } else { stall.last_attempt };
                    self.close(role, stall, Outcome::Open, at, None, cx);
                } else {
                    announce(&mut stall, Subject { client: &self.name, role }, cx);
                    cx.tracker.stall_budget.release(1);
                }
            }
        }
        self.release_settled(true, cx);
        self.ledger.report(&self.name, &cx.tracker.topics, cx.stamp(), true);
    }

    /// Gives up every stall and request that it was following, and keeps its counters.
    pub fn start_afresh(&mut self, cx: &Context<'_>) {
        self.lanes.values_mut().for_each(|lane| lane.in_flight.clear());
        cx.tracker.stall_budget.release(std::mem::take(&mut self.candidates).len());
        for role in [Role::Produce, Role::Fetch] {
            self.side(role).take_if(|_| true).into_iter().for_each(|stall| self.dismiss(stall, cx));
        }
        self.release_settled(true, cx);
    }

    pub fn has_confirmed_stalls(&self) -> bool {
        self.sides
            .iter()
            .flat_map(|side| side.stalls.values().flatten())
            .any(|stall| stall.standing == Standing::Confirmed)
    }

    /// Gives back the client's share of the limits if nothing has been heard of it for long.
    pub fn retire_if_idle(&mut self, tracker: &Tracker, now: Time) -> bool {
        let idle = now.since(self.last_seen) >= tracker.settings.idle_expiry
            && self.candidates.is_empty()
            && self.sides.iter().all(|side| side.stalls.is_empty());
        if idle {
            tracker.series_budget.release(self.ledger.series_claimed());
            tracker.slot_budget.release(self.sides.iter().map(|side| side.slots.len()).sum());
        }
        idle
    }

    fn age_stalls(&mut self, role: Role, cx: &mut Context<'_>) {
        let (now, settings) = (cx.now, &cx.tracker.settings);
        let present = now.since(self.last_seen) < settings.idle_expiry;
        let oldest_out =
            self.lanes.values().filter_map(|lane| lane.in_flight.front()).map(|flight| flight.sent.number).min();
        let hung: Vec<Sent> = self
            .lanes
            .values()
            .filter(|lane| lane.is_hung())
            .filter_map(|lane| Some(lane.in_flight.front()?.sent))
            .collect();
        let subject = Subject { client: &self.name, role };
        let expired = self.sides[role as usize].take_if(|stall| {
            let waiting_for_answer =
                stall.has_request_out() && oldest_out.is_some_and(|oldest| oldest <= stall.newest_request);
            let cluster = cx.cluster();
            let leader = stall.told.and_then(|(told, _)| told.id).filter(|_| stall.phase().1 == Phase::Backoff);
            if let Some(overdue) =
                hung.iter().find(|sent| leader.is_some() && cluster.brokers.id_of(sent.endpoint) == leader)
            {
                stall.blocked.get_or_insert(overdue.at..now).end = now;
            }
            let unaware = stall.told.is_none() && cluster.leader(stall.key).is_none();
            let broker_gone = stall.from.is_some_and(|from| {
                (stall.payload.is_none() && hung.iter().any(|sent| sent.endpoint == from))
                    || (unaware && cluster.brokers.down_since(from).is_some())
            });
            if waiting_for_answer || (present && (broker_gone || cluster.lacks_leader(stall.key, now))) {
                stall.last_excuse = now;
            }
            if stall.payload.is_none() && stall.from.is_some() {
                stall.standing =
                    if now.since(stall.last_excuse) < IDLE_AFTER { Standing::Suspected } else { Standing::Dormant };
            }
            if now.since(stall.start) >= ANNOUNCE_AFTER {
                announce(stall, subject, cx);
            }
            now.since(stall.last_excuse) >= settings.stall_expiry
        });
        for stall in expired {
            if stall.standing == Standing::Confirmed {
                let at = stall.last_attempt;
                self.close(role, stall, Outcome::Abandoned, at, None, cx);
            } else {
                self.dismiss(stall, cx);
            }
        }
    }

    /// A consumer is left out: its silence more often means that the partition was reassigned.
    fn check_for_long_wait(&self, cx: &Context<'_>) {
        let waited = |stall: &Stall| {
            if let (since, Phase::Backoff) = stall.phase() { cx.now.since(since) } else { Duration::ZERO }
        };
        let stalls = self.sides[Role::Produce as usize].stalls.values().flatten();
        let longest = stalls
            .filter(|stall| {
                stall.standing == Standing::Confirmed && stall.cause != Cause::Slow && stall.blocked.is_none()
            })
            .max_by_key(|stall| waited(stall));
        if let Some(stall) =
            longest.filter(|stall| waited(stall) >= cx.tracker.settings.stale_client_after && !self.lanes.is_empty())
        {
            let detail =
                format!("has known a usable leader for {:.1} s and has not sent again", waited(stall).as_secs_f64());
            self.sign(SignKind::StillWaiting, None, stall.key, detail, cx);
        }
    }

    fn forget_idle_state(&mut self, cx: &Context<'_>) {
        let idle_since = cx.now - cx.tracker.settings.idle_expiry;
        self.ledger.expire(idle_since, &cx.tracker.series_budget);
        for side in &mut self.sides {
            cx.tracker.slot_budget.release(side.slots.extract_if(|_, slot| slot.last_success < idle_since).count());
            side.resends.retain(|key, _| side.slots.contains_key(key));
            if side.stalls.is_empty() {
                side.stalls.shrink_to_fit();
            }
        }
        self.settling.shrink_to_fit();
        self.parked_sessions.expire(cx.now);
        if cx.now.since(self.last_seen) >= UPKEEP_INTERVAL {
            self.spares = Spares::default();
        }
    }
}

/// Writes to the log whatever has changed about whether and how the stall is shown.
fn announce(stall: &mut Stall, subject: Subject<'_>, cx: &mut Context<'_>) {
    let state = stall.open_state();
    if std::mem::replace(&mut stall.announced, state) == state {
        return;
    }
    let body = match state {
        Some(state) => Body::StallOpened(Box::new(StallOpened {
            head: stall.head(subject, cx),
            state,
            evidence: stall.payload.map(|_| stall.evidence),
        })),
        None => Body::StallDismissed(StallDismissed { stall_id: stall.id }),
    };
    cx.stamp().emit(body);
}
