//! The waits of a client whose connections cannot be read. They become exchanges and waits on a broker, like any others.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::{Client, ConnectionId};
use crate::event::{Cause, Fate, Need, Outcome, Role};
use crate::track::exchanges::{self, Weight};
use crate::track::line::{Line, Overdue};
use crate::track::resource::Resource;
use crate::track::shared::Context;
use crate::track::stall::{Attempt, Closer, Input, Key, Sent, Standstill};
use crate::track::{EndpointId, Time};
use crate::wire::Payload;

/// Writes that wait for one follower begin to wait this close together at all their leaders.
const TOGETHER_WITHIN: Duration = Duration::from_secs(1);
/// No broker is replaced sooner after it dies: Kafka's session timeout, less a heartbeat. Past that, only a witness
/// knows whether an app that still dials it is still without a leader.
const SOONEST_REPLACED: Duration = Duration::from_secs(7);
/// Clients wait up to 10 s before they dial again.
const LOSS_KEPT_FOR: Duration = Duration::from_secs(15);

#[derive(Default)]
pub struct Lines {
    open: BTreeMap<ConnectionId, Line>,
    /// The brokers that closed a connection in steady use, and when.
    lost: BTreeMap<Key, Time>,
    /// The waits that open connections are keeping open.
    waiting: BTreeSet<Key>,
}

fn key_of(line: &Line) -> Key {
    Key::new(line.role(), Resource::Broker(line.endpoint))
}

fn note_exchange(line: &Line, need: Need, fate: Fate, span: std::ops::RangeInclusive<Time>, cx: &Context<'_>) {
    let weight = if fate == Fate::Answered { Weight::Background } else { Weight::Trouble };
    cx.shared.exchanges.note(exchanges::Outcome::new(line.endpoint, need, fate), span, weight);
}

impl Client {
    pub fn add_line(&mut self, id: ConnectionId, line: Line, cx: &mut Context<'_>) {
        if self.follows_stalls && cx.stamp().has_room_for(size_of::<Line>()) {
            self.lines.get_or_insert_default().open.insert(id, line);
            self.keep_introduced(cx);
        }
    }

    pub fn is_encrypted(&self) -> bool {
        self.lines.is_some()
    }

    fn keep_introduced(&mut self, cx: &Context<'_>) {
        self.last_seen = cx.now;
        if cx.now >= self.next_introduction {
            self.introduce(None, cx);
        }
    }

    pub fn line(&mut self, id: ConnectionId) -> Option<&mut Line> {
        self.lines.as_mut()?.open.get_mut(&id)
    }

    pub fn line_heard(&mut self, id: ConnectionId, bytes: usize, cx: &mut Context<'_>) {
        // A wait is judged once more, so that it ends when the answer came and not at the next tick.
        let was_stalled = self.line(id).is_some_and(|line| line.is_stalled);
        if was_stalled {
            self.judge_lines(cx);
        }
        let Some(line) = self.line(id) else { return };
        let is_answer = line.due().is_some();
        line.heard(bytes, cx.now, cx.shared.settings.slow_after);
        if is_answer {
            note_exchange(line, Need::Process, Fate::Answered, cx.now..=cx.now, cx);
            self.counters.encrypted_exchanges += 1;
            self.keep_introduced(cx);
        }
        if was_stalled {
            self.judge_lines(cx);
        }
    }

    /// `closer` is `None` where that is not sure. A close alone then accuses nobody.
    pub fn line_closed(&mut self, id: ConnectionId, closer: Option<Closer>, cx: &mut Context<'_>) {
        self.judge_lines(cx);
        let Some(lines) = &mut self.lines else { return };
        let Some(line) = lines.open.remove(&id) else { return };
        let is_used = line.is_in_steady_use(cx.now) || line.is_stalled;
        if closer != Some(Closer::Client) {
            let is_dropped = closer.is_some() && is_used && line.due().is_some();
            note_exchange(
                &line,
                Need::Process,
                if is_dropped { Fate::Dropped } else { Fate::Closed },
                cx.now..=cx.now,
                cx,
            );
            lines.lost.extend(is_used.then_some((key_of(&line), cx.now)));
        }
        self.end_waits_of_lines(Outcome::Recovered, cx);
    }

    pub(super) fn judge_lines(&mut self, cx: &mut Context<'_>) {
        let Some(lines) = &mut self.lines else { return };
        let (running, slow_after) = (cx.shared.exchanges.while_running(cx.now), cx.shared.settings.slow_after);
        let (since, until) = (*running.start(), |line: &Line| line.known_until.min(*running.end()));
        let overdue = Vec::from_iter(lines.open.iter().filter_map(|(id, line)| {
            let (how, fate) = line.overdue(since, until(line), slow_after)?;
            Some((*id, line.endpoint, line.role(), line.due()?.max(since), how, fate))
        }));
        let mut stalled = Vec::new();
        for &(id, endpoint, role, due, how, fate) in &overdue {
            let is_borne_out = overdue.iter().any(|&(_, other, its_role, its_due, its_how, _)| {
                let are_writes = role == Role::Produce && its_role == Role::Produce;
                let is_together = due.since(its_due).max(its_due.since(due)) <= TOGETHER_WITHIN;
                if other == endpoint {
                    its_how == Overdue::Surely && role == Role::Fetch
                } else {
                    are_writes && is_together
                }
            });
            let Some(line) = lines.open.get_mut(&id) else { continue };
            line.is_stalled |= how == Overdue::Surely || is_borne_out;
            if line.is_stalled {
                note_exchange(line, line.need(), fate, due..=until(line), cx);
                stalled.extend(line.is_established().then_some((key_of(line), due)));
            }
        }
        for (key, since) in stalled {
            self.lines.iter_mut().for_each(|lines| _ = lines.waiting.insert(key));
            self.wait_on_broker(key, Cause::Slow, since, cx);
        }
        self.end_waits_of_lines(Outcome::Slow, cx);
        self.follow_lost_brokers(cx);
    }

    fn end_waits_of_lines(&mut self, outcome: Outcome, cx: &mut Context<'_>) {
        let Some(Lines { open, waiting, .. }) = self.lines.as_deref_mut() else { return };
        let goes_on = |key: &Key| open.values().any(|line| line.is_stalled && key_of(line) == *key);
        let over: BTreeSet<Key>;
        (*waiting, over) = std::mem::take(waiting).into_iter().partition(goes_on);
        for key in over {
            self.feed(key, Payload::Unreadable, Input::Moved(outcome), cx);
        }
    }

    /// An app that was cut off from a broker waits for as long as it dials that in vain, and the cluster counts on it.
    fn follow_lost_brokers(&mut self, cx: &mut Context<'_>) {
        let (now, lost) =
            (cx.now, self.lines.as_mut().map(|lines| std::mem::take(&mut lines.lost)).unwrap_or_default());
        for (key, since) in lost {
            let Resource::Broker(endpoint) = key.resource else { continue };
            let brokers = &cx.cluster().brokers;
            let failed = brokers.last_failed_dial(endpoint).filter(|failed| *failed >= since);
            let is_counted_on = brokers.is_listed_to_witness(endpoint).unwrap_or(now.since(since) < SOONEST_REPLACED);
            let is_followed = is_counted_on && now.since(failed.unwrap_or(since)) < LOSS_KEPT_FOR;
            let is_open = self.stalls.is_open(key) && !self.lines.as_ref().is_some_and(|it| it.waiting.contains(&key));
            if is_followed && failed.is_some() && now.since(since) >= cx.shared.settings.slow_after {
                self.wait_on_broker(key, Cause::Connection, since, cx);
            } else if is_open {
                self.feed(key, Payload::Unreadable, Input::Moved(Outcome::Recovered), cx);
                continue;
            }
            self.lines.iter_mut().filter(|_| is_followed).for_each(|lines| _ = lines.lost.insert(key, since));
        }
    }

    fn wait_on_broker(&mut self, key: Key, cause: Cause, since: Time, cx: &mut Context<'_>) {
        let endpoint = if let Resource::Broker(endpoint) = key.resource { endpoint } else { EndpointId::OTHER };
        let attempt = Attempt { sent: Sent { number: 0, at: since, endpoint }, payload: Payload::Unreadable };
        self.feed(key, attempt.payload, Input::StoodStill(Standstill { cause, attempt, since, waited: None }), cx);
    }
}
