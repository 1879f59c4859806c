//! What happens to a client as time passes: its stalls' deadlines, and forgetting what is dead.

use std::time::Duration;

use foldhash::{HashMap, HashSet};

use super::Client;
use super::connection::Spares;
use super::inferred::RECENTLY_USED;
use crate::event::{Body, Cause, ForgetReason, Role, SignKind, StallDismissed};
use crate::memory::Pressure;
use crate::track::Time;
use crate::track::shared::{Context, Shared};
use crate::track::stall::{Input, Key, Phase, State, Traffic};
use crate::track::topics::TopicKey;

const CLEANUP_INTERVAL: Duration = Duration::from_secs(5);

impl Client {
    pub fn tick(&mut self, cx: &mut Context<'_>) {
        if cx.shared.settings.memory.pressure() == Pressure::Critical {
            self.let_go(cx);
        }
        self.follow_cluster(cx);
        self.notice_overdue(cx);
        self.look_at_connections(cx);
        self.judge_lines(cx);
        self.sample_positions(cx);
        self.look_for_long_rebalances(cx);
        self.settle_first_batches(cx);
        if !self.stalls.is_empty() {
            self.visit_due_stalls(cx);
        }
        self.last_tick = cx.now;
        self.report_counters(cx, false);
        self.report_copies(cx);
        self.report_holes(cx.now, cx);
        if self.settings.has_news || cx.now >= self.next_cleanup {
            self.announce_changed_settings(cx);
        }
        if cx.now >= self.next_cleanup {
            self.next_cleanup = cx.now + CLEANUP_INTERVAL;
            self.check_for_long_wait(cx);
            self.forget_idle_state(cx);
        }
    }

    pub fn finish(&mut self, cx: &mut Context<'_>) {
        self.tick(cx);
        self.feed_all(|_, _| true, Input::Shutdown, cx);
        self.stalls.clear(cx.shared);
        self.report_holes(Time::NEVER, cx);
        self.report_counters(cx, true);
    }

    fn report_counters(&mut self, cx: &mut Context<'_>, force: bool) {
        let (now, oldest) = (cx.now, self.connections.values().filter_map(|it| Some((it.in_flight.front()?, it))));
        let waited = oldest.map(|(flight, connection)| now.since(flight.due(&connection.unread, now)));
        self.counters.report(&self.name, || (self.baseline.latency(), waited.max().unwrap_or_default()), cx, force);
    }

    /// Gives up every stall and request that it was following, and keeps its counters.
    pub fn start_afresh(&mut self, cx: &Context<'_>) {
        self.connections.values_mut().for_each(|connection| connection.in_flight.clear());
        self.roles.iter_mut().for_each(|role| role.waits.clear());
        for stall_id in self.stalls.clear(cx.shared) {
            cx.stamp().emit(Body::StallDismissed(StallDismissed { stall_id }));
        }
    }

    /// Gives back the client's share of the limits if nothing has been heard of it for long.
    pub fn retire_if_idle(&mut self, shared: &Shared, now: Time) -> bool {
        let idle = now.since(self.last_seen) >= shared.settings.idle_expiry && self.stalls.is_empty();
        if idle {
            self.coordinators.expire(Time::NEVER, |_| false, shared);
            shared.series_budget.release(self.counters.series_claimed());
            shared.use_budget.release(self.roles.iter().map(|role| role.uses.len()).sum());
        }
        idle
    }

    pub fn forget_topics(&mut self, forgotten: &HashMap<TopicKey, ForgetReason>, cx: &mut Context<'_>) {
        self.feed_all(
            |key, _| key.resource.topic().and_then(|topic| forgotten.get(&topic)) == Some(&ForgetReason::Deleted),
            Input::Gone,
            cx,
        );
        for role in &mut self.roles {
            cx.shared.use_budget.release(role.forget_uses(|key, _| forgotten.contains_key(&key.topic)));
        }
        self.refreshed.retain(|topic, _| !forgotten.contains_key(topic));
    }

    pub fn mark_used_topics(&self, topics: &mut HashSet<TopicKey>) {
        topics.extend(self.roles.iter().flat_map(|role| role.uses.keys()).map(|key| key.topic));
        topics.extend(self.stalls.iter().filter_map(|(key, ..)| key.resource.topic()));
    }

    /// Adds every topic whose name it may still need.
    pub fn mark_topics(&self, topics: &mut HashSet<TopicKey>) {
        self.mark_used_topics(topics);
        topics.extend(self.counters.topics().chain(self.settings.topics()));
        topics.extend(
            self.connections.values().flat_map(|connection| &connection.in_flight).flat_map(|flight| &flight.topics),
        );
    }

    fn visit_due_stalls(&mut self, cx: &mut Context<'_>) {
        let oldest = || self.connections.values().filter_map(|connection| connection.in_flight.front());
        let mut hung: Vec<_> = oldest().filter(|flight| flight.overdue).map(|flight| flight.sent).collect();
        hung.sort_unstable_by_key(|sent| sent.number);
        let traffic = Traffic {
            oldest_out: oldest().map(|flight| flight.sent.number).min(),
            hung,
            in_group: self.coordinators.in_group(cx.now),
            waiting: self.roles.each_ref().map(|role| role.is_waiting()),
        };
        // Whether a brief delay counts depends on what the open stalls come to, so those go first.
        for due in self.stalls.due(&traffic, cx.shared.trouble.version(), cx.now) {
            for (key, id) in due {
                self.step(key, Some(id), Input::Timer(&traffic), cx);
            }
            if self.stalls.any_shown(Role::Produce) {
                self.last_trouble = cx.now;
            }
        }
    }

    /// Looks for a stall in which the client has long known a usable leader, and has not sent.
    fn check_for_long_wait(&self, cx: &Context<'_>) {
        let (now, patience) = (cx.now, cx.shared.settings.stale_client_after);
        // A consumer's silence more often means that it is busy, or that the partition was reassigned.
        let reads_others = self.coordinators.in_group(now) && now.since(self.last_fetch) < patience;
        for (role, kind) in [(Role::Produce, SignKind::StillWaiting), (Role::Fetch, SignKind::PartitionDropped)] {
            if self.connections.is_empty()
                || self.roles[role as usize].is_waiting()
                || (role == Role::Fetch && !reads_others)
            {
                continue;
            }
            let backoffs = self.stalls.iter().filter_map(|(key, _, state)| match state {
                State::Stalled(stall)
                    if key.role == role && stall.cause != Cause::Slow && !stall.was_blocked && !stall.rebalanced =>
                {
                    let partition = stall.key.filter(|_| stall.phase() == Phase::Backoff)?;
                    Some((now.since(stall.history.phase_began()), partition))
                }
                _ => None,
            });
            if let Some((waited, partition)) = backoffs.max().filter(|(waited, _)| *waited >= patience) {
                let detail =
                    format!("has known a usable leader for {:.1} s and has not sent again", waited.as_secs_f64());
                self.sign(kind, None, Some(partition), detail, cx);
            }
        }
    }

    fn forget_idle_state(&mut self, cx: &mut Context<'_>) {
        let (now, Shared { settings, series_budget, use_budget, .. }) = (cx.now, cx.shared);
        self.counters.expire(now - settings.idle_expiry, series_budget);
        let kept_for =
            if use_budget.is_spent() { settings.idle_expiry.min(RECENTLY_USED) } else { settings.idle_expiry };
        let (mut known, mut in_use) =
            (HashSet::default(), HashSet::from_iter(self.stalls.iter().filter_map(|(key, ..)| key.resource.topic())));
        for role in &mut self.roles {
            use_budget.release(role.forget_uses(|_, usage| now.since(usage.last_success) > kept_for));
            in_use.extend(
                role.uses
                    .iter()
                    .filter(|(_, usage)| now.since(usage.last_success) <= CLEANUP_INTERVAL)
                    .map(|(key, _)| key.topic),
            );
        }
        self.mark_topics(&mut known);
        self.refreshed.retain(|topic, _| known.contains(topic));
        cx.cluster().keep(in_use.into_iter(), now);
        let brokers = &cx.cluster().brokers;
        self.counters.forget_endpoints(|endpoint| brokers.has_forgotten(endpoint), series_budget);
        self.roles.iter_mut().for_each(|role| role.forget_endpoints(|endpoint| brokers.has_forgotten(endpoint)));
        self.offsets.keep_only(|partition| self.roles[Role::Produce as usize].uses.contains_key(partition));
        let awaited = |resource| {
            let mut out = self.connections.values().flat_map(|connection| &connection.in_flight);
            out.any(|flight| flight.purpose.coordinated() == Some(resource))
                || Role::ALL.iter().any(|role| self.stalls.of(Key::new(*role, resource)).next().is_some())
        };
        self.coordinators.expire(now, awaited, cx.shared);
        self.parked_sessions.expire(now);
        self.copies.expire(now);
        self.losses.expire(now);
        if cx.now.since(self.last_seen) >= CLEANUP_INTERVAL {
            self.spares = Spares::default();
            self.connections.values_mut().for_each(|connection| connection.in_flight.shrink_to_fit());
        }
    }
}
