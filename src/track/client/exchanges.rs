//! What each of a client's connections shows of the broker at its far end. A broker takes the requests of a
//! connection one at a time, so only the oldest counts.

use std::ops::RangeInclusive;
use std::time::Duration;

use super::Client;
use super::connection::{ClientConnection, ConnectionId, InFlight, Tcp};
use crate::event::{Cause, Fate, Need};
use crate::track::Time;
use crate::track::exchanges::{Outcome, PROMPT, Weight};
use crate::track::shared::{Context, Shared};
use crate::track::stall::{Key, Refusal, State};
use crate::track::topics::{PartitionKey, TopicKey};

/// A leader is thought to be the right one for this long after it served the client or was named.
const BELIEVED_FOR: Duration = Duration::from_secs(5);
/// Linux waits at least this long before it sends bytes again.
const PROBE_EVERY: Duration = Duration::from_millis(200);

/// What a connection has shown since the last tick.
#[derive(Default)]
pub struct Conduct {
    answered: Option<RangeInclusive<Time>>,
    replicated: Option<(RangeInclusive<Time>, PartitionKey)>,
    committed: Option<Time>,
    /// From when the broker could work on the oldest request that is out.
    pub turn_began: Time,
    /// If that request has been found late: when its answer was due, where its bytes sat, and when that was read.
    wait: Option<(Time, Fate, Time)>,
}

impl ClientConnection {
    /// `replicated` is a partition that it wrote, if it met no error.
    #[inline]
    pub(super) fn note_answer(&mut self, flight: &InFlight, replicated: Option<PartitionKey>, cx: &Context<'_>) {
        let (conduct, now) = (&mut self.conduct, cx.now);
        if let Some((due, fate, _)) = conduct.wait.take() {
            note_wait(Outcome::new(self.endpoint, flight.need, fate), due, now, cx.shared);
        }
        conduct.answered = Some(conduct.answered.as_ref().map_or(now, |run| *run.start())..=now);
        let is_prompt = flight.need != Need::Process && now.since(flight.sent.at) < PROMPT;
        if let Some(partition) = replicated.filter(|key| is_prompt && key.topic != TopicKey::OTHER) {
            let first = conduct.replicated.as_ref().map_or(now, |(run, _)| *run.start());
            conduct.replicated = Some((first..=now, partition));
        }
    }

    /// A commit of offsets is a write too: its coordinator answers once its followers have it.
    pub(super) fn note_commit(&mut self, flight: &InFlight, now: Time) {
        if now.since(flight.sent.at) < PROMPT {
            self.conduct.committed = Some(now);
        }
    }

    /// TCP is asked only once a request is late, so calm traffic pays nothing.
    pub(super) fn note_conduct(&mut self, shared: &Shared, now: Time) {
        let (log, endpoint) = (&shared.exchanges, self.endpoint);
        if let Some(run) = self.conduct.answered.take() {
            log.note(Outcome::new(endpoint, Need::Process, Fate::Answered), run, Weight::Background);
        }
        if let Some((run, partition)) = self.conduct.replicated.take() {
            log.note_of(
                Outcome::new(endpoint, Need::Followers, Fate::Answered),
                run,
                Some(partition),
                Weight::Background,
            );
        }
        if let Some(at) = self.conduct.committed.take() {
            log.note(Outcome::new(endpoint, Need::Coordinator, Fate::Answered), at..=at, Weight::Background);
        }
        let Some(oldest) = self.in_flight.front() else { return };
        let running = log.while_running(now);
        let turn = (self.conduct.turn_began + oldest.own_wait).max(*running.start());
        let due = self.conduct.wait.map_or_else(|| oldest.due(&self.unread, now).max(turn), |(due, ..)| due.max(turn));
        if running.end().since(due) < PROMPT || self.unread.is_full() {
            return self.conduct.wait = None;
        }
        let (fate, read_at) = match self.conduct.wait {
            Some((_, fate, read_at)) if now.since(read_at) < PROBE_EVERY => (fate, read_at),
            _ => (self.where_bytes_sit(due, now), now),
        };
        self.conduct.wait = Some((due, fate, read_at));
        note_wait(Outcome::new(endpoint, oldest.need, fate), due, *running.end(), shared);
    }

    fn where_bytes_sit(&self, due: Time, now: Time) -> Fate {
        // By then TCP would have begun to send them again.
        let sent_since = |flight: &InFlight| (due + PROMPT..now - 2 * PROMPT).contains(&flight.sent.at);
        match self.tcp.as_ref().and_then(|read| read()) {
            Some(Tcp::Resending) => Fate::Unacknowledged,
            Some(Tcp::WindowClosed) => Fate::WindowClosed,
            Some(Tcp::Acknowledged) if self.in_flight.iter().any(sent_since) => Fate::Acknowledged,
            Some(Tcp::Acknowledged) | None => Fate::Late,
        }
    }
}

fn note_wait(outcome: Outcome, due: Time, until: Time, shared: &Shared) {
    let running = shared.exchanges.while_running(until);
    let until = until.min(*running.end());
    let weight = if until.since(due) >= shared.settings.slow_after { Weight::Trouble } else { Weight::Background };
    if *running.start() <= due {
        shared.exchanges.note(outcome, due..=until, weight);
    }
}

impl Client {
    pub fn note_close_by_broker(&self, id: ConnectionId, cx: &Context<'_>) {
        let Some(connection) = self.connections.get(&id) else { return };
        let oldest = connection.in_flight.front();
        let outcome = Outcome {
            bytes: oldest.map(|flight| flight.bytes).filter(|bytes| *bytes > self.largest_answered),
            ..Outcome::new(
                connection.endpoint,
                Need::Process,
                if oldest.is_some() { Fate::Dropped } else { Fate::Closed },
            )
        };
        cx.shared.exchanges.note(outcome, cx.now..=cx.now, Weight::Trouble);
    }

    /// Call before the refusal is fed. One by a broker that the client should have known to be wrong shows nothing
    /// of the present, and nor does a single batch that is rejected for good.
    pub(super) fn note_refusal(&self, key: Key, refusal: &Refusal, cx: &mut Context<'_>) {
        let (Some(error), sent, now) = (refusal.error, refusal.attempt.sent, cx.now) else { return };
        let stall = self
            .stalls
            .of(key)
            .find_map(|(_, state)| if let State::Stalled(stall) = state { Some(stall) } else { None });
        let is_stalled = stall.is_some();
        let counts = match key.resource.partition() {
            Some(partition) if error.is_leadership() => {
                let usage = self.roles[key.role as usize].uses.get(&partition).filter(|_| !is_stalled);
                let served = usage.filter(|usage| usage.endpoint == sent.endpoint).map(|usage| usage.last_success);
                let broker = cx.cluster().brokers.id_of(sent.endpoint);
                let named = cx.cluster().terms(partition).iter().rfind(|term| term.leader.id == broker);
                // Once it has refused, only a new answer that names it shows that it should not have.
                let refused = stall.and_then(|stall| stall.first_refusal_by(broker));
                let believed = served.max(named.map(|term| term.last_seen)).filter(|at| Some(*at) >= refused);
                believed.is_some_and(|at| now.since(at) <= BELIEVED_FOR)
            }
            Some(_) => is_stalled || error.is_replication(),
            None => !refusal.routine,
        };
        if counts {
            let need = if refusal.cause == Some(Cause::Coordinator) { Need::Coordinator } else { Need::Process };
            let outcome = Outcome { error: Some(error), ..Outcome::new(sent.endpoint, need, Fate::Refused) };
            cx.shared.exchanges.note(outcome, now..=now, Weight::Trouble);
        }
    }
}
