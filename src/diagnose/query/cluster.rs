//! The views of partitions and of brokers.

use std::cmp::Reverse;

use itertools::Itertools;

use super::{MAX_INNER, Query, first_of, most, page, tidy};
use crate::cluster::LeaderTerm;
use crate::diagnose::evidence::partition::Partition;
use crate::diagnose::pauses::rows::Row;
use crate::diagnose::pauses::tally::ClientKey;
use crate::diagnose::tables::HashMap;
use crate::diagnose::view::{BrokerView, ErrorTime, Page, PartitionClient, PartitionView};
use crate::event::{Name, Timestamp};
use crate::wire::BrokerId;

/// A topic, and a partition unless it stands for the topic's own errors.
type Lane<'a> = (&'a Name, Option<i32>);

#[derive(Default, Clone, Copy)]
struct Trouble {
    open: usize,
    stalled_ms: f64,
    errors: u64,
}

#[derive(Default)]
struct Detail<'a> {
    rows: Vec<(&'a ClientKey, &'a Row)>,
    /// Each with its client's id.
    error_times: Vec<(&'a Name, ErrorTime)>,
    stall_times: Vec<(Timestamp, f64)>,
}

/// A lane with more marks than this is cut into as many equal parts, which is finer than a screen draws it.
const LANE_PARTS: i64 = 100;

/// `joins` folds a mark into an earlier one of the same part, if it can, so that no part of the lane goes missing.
fn thinned<T>(marks: Vec<T>, time: impl Fn(&T) -> Timestamp, joins: impl Fn(&mut T, &T) -> bool) -> Vec<T> {
    let ends = marks.first().zip(marks.last()).filter(|_| marks.len() as i64 > LANE_PARTS);
    let Some((first, last)) = ends.map(|(first, last)| (time(first).0, time(last).0)) else { return marks };
    let (part, mut kept) = (|mark: &T| (time(mark).0 - first) / ((last - first).abs() / LANE_PARTS + 1), Vec::new());
    for mark in marks {
        if !kept.iter_mut().rev().take_while(|it| part(it) == part(&mark)).any(|it| joins(it, &mark)) {
            kept.push(mark);
        }
    }
    kept
}

impl Query<'_> {
    /// Worst first: open stalls and no leader, then stalled time, errors and leader changes.
    pub fn partitions(&self) -> Page<PartitionView> {
        let (cluster, mut troubles) = (&self.diagnosis.cluster, HashMap::<Lane<'_>, Trouble>::default());
        for (_, topic, partition, row) in self.tally.rows.iter() {
            let Trouble { stalled_ms, errors, .. } = troubles.entry((topic, partition)).or_default();
            (*stalled_ms, *errors) = (*stalled_ms + row.stalled_ms, errors.saturating_add(row.error_count()));
        }
        for head in self.open().map(|(_, open)| &open.opened.head) {
            head.topic.iter().for_each(|topic| troubles.entry((topic, head.partition)).or_default().open += 1);
        }
        let known = |(topic, number): Lane<'_>| cluster.get(&(topic.clone(), number?));
        // The log does not say which healthy partitions a client uses, so its filter leaves them out.
        let everything = self.filter.client.is_none() && self.filter.error.is_none();
        let calm = cluster.partitions().filter(|(topic, number, known)| {
            everything
                && self.filter.admits_place(topic, Some(*number))
                && !self.terms(known).is_empty()
                && !troubles.contains_key(&(topic, Some(*number)))
        });
        let calm = calm.map(|(topic, number, known)| ((topic, Some(number)), Some(known), Trouble::default()));
        let lanes = calm.chain(troubles.iter().map(|(lane, trouble)| (*lane, known(*lane), *trouble)));
        let found = lanes.filter(|((topic, number), ..)| self.search.finds(topic, *number));
        let ranked = found.map(|(lane, known, trouble)| {
            let is_led = known.and_then(|known| self.terms(known).last()).is_none_or(|term| term.leader.id.is_some());
            let changes = known.map_or(0, |known| self.leader_changes(known));
            (
                trouble.open == 0 && is_led,
                most(tidy(trouble.stalled_ms)),
                Reverse(trouble.errors),
                Reverse(changes),
                lane,
            )
        });
        let (total, worst) = first_of(ranked, self.search.offset.saturating_add(self.limit), |rank| *rank);
        let listed = Vec::from_iter(worst.into_iter().skip(self.search.offset).map(|(.., lane)| lane));
        let mut details = self.details(&listed);
        let view = |lane| {
            self.lane(
                lane,
                known(lane),
                troubles.get(&lane).copied().unwrap_or_default(),
                details.remove(&lane).unwrap_or_default(),
            )
        };
        Page { total, items: listed.iter().copied().map(view).collect() }
    }

    fn details<'a>(&'a self, lanes: &[Lane<'a>]) -> HashMap<Lane<'a>, Detail<'a>> {
        let (history, mut details) =
            (&self.diagnosis.history, HashMap::from_iter(lanes.iter().map(|lane| (*lane, Detail::default()))));
        for (client, topic, partition, row) in self.tally.rows.iter() {
            details.entry((topic, partition)).and_modify(|detail| detail.rows.push((client, row)));
        }
        let open =
            self.open().map(|(_, it)| (&it.opened.head, self.at().since(it.opened.head.start).as_millis() as f64));
        let ended =
            history.stalls.iter().map(|it| &it.stall).filter(|it| it.is_billed() && self.filter.admits_ended(it));
        for (head, millis) in open.chain(ended.map(|stall| (&stall.head, stall.duration_ms))) {
            let detail = head.topic.as_ref().and_then(|topic| details.get_mut(&(topic, head.partition)));
            detail.into_iter().for_each(|detail| detail.stall_times.push((head.start, millis)));
        }
        for (_, whole, time) in &history.errors {
            let Some((errors, topic)) = self.filter.admitted(whole, *time).zip(whole.topic.as_ref()) else { continue };
            for partition in errors.rows() {
                let mark = || (&whole.client.client_id, (*time, errors.error.clone(), errors.count_per_row()));
                details.entry((topic, partition)).and_modify(|it| it.error_times.push(mark()));
            }
        }
        details
    }

    fn lane(
        &self,
        (topic, partition): Lane<'_>,
        known: Option<&Partition>,
        trouble: Trouble,
        detail: Detail<'_>,
    ) -> PartitionView {
        let Detail { mut rows, error_times, mut stall_times } = detail;
        rows.sort_by_key(|(client, row)| (most(row.stalled_ms), *client));
        stall_times.sort_by_key(|(start, millis)| (*start, most(*millis)));
        let stall_times = thinned(
            stall_times,
            |(start, _)| *start,
            |kept, next| {
                *kept = if next.1 > kept.1 { *next } else { *kept };
                true
            },
        );
        let errors_of = |client: Option<&Name>| {
            let own = error_times.iter().filter(|(id, _)| client.is_none_or(|client| client == *id));
            thinned(
                own.map(|(_, mark)| mark.clone()).collect(),
                |(time, ..)| *time,
                |kept, next| (kept.1 == next.1).then(|| kept.2 = kept.2.saturating_add(next.2)).is_some(),
            )
        };
        let longest = rows.iter().map(|(_, row)| row.longest_ms).filter(|millis| *millis > 0.0);
        let client = |(key, row): &(&ClientKey, &Row)| PartitionClient {
            key: ClientKey::clone(key),
            stalled_ms: tidy(row.stalled_ms),
            stalls: row.stalls,
            overhead_ms: row.overheads.percentiles(),
            errors: row.errors.iter().cloned().sorted().collect(),
            error_times: errors_of(Some(&key.name.client_id)),
        };
        let terms = known.map_or(&[][..], |known| self.terms(known));
        let unchanged = known.filter(|known| self.filter.until.is_none_or(|until| known.reported <= until));
        PartitionView {
            topic: topic.clone(),
            partition,
            leader: terms.last().and_then(|term| term.leader.id),
            epoch: unchanged.map_or(terms.last().and_then(|term| term.leader.epoch), |known| known.epoch),
            replicas: unchanged.map_or(Vec::new(), |known| known.replicas().to_vec()),
            isr: unchanged.map_or(Vec::new(), |known| known.isr().to_vec()),
            leader_changes: known.map_or(0, |known| self.leader_changes(known)),
            stalled_ms: tidy(trouble.stalled_ms),
            longest_stall_ms: longest.chain(stall_times.iter().map(|(_, millis)| *millis)).reduce(f64::max),
            stall_times,
            stalls: rows.iter().map(|(_, row)| row.stalls).sum(),
            open_stalls: trouble.open,
            errors: trouble.errors,
            clients: rows.iter().take(MAX_INNER).map(client).collect(),
            leaders: self.changes(terms.iter().map(|term| (term.first_seen, term.leader.id))),
            error_times: errors_of(None),
        }
    }

    pub fn brokers(&self) -> Page<BrokerView> {
        let (cluster, at) = (&self.diagnosis.cluster, self.at());
        let is_latest = at == self.diagnosis.now;
        page(cluster.brokers.iter().collect(), self.limit, |(id, broker)| {
            let mut leaders_over_time: Vec<_> = cluster
                .samples
                .iter()
                .map(|(time, counts)| (*time, counts.iter().find(|(other, _)| other == id)))
                .skip_while(|(_, sampled)| sampled.is_none())
                .map(|(time, sampled)| (time, sampled.map_or(0, |(_, count)| *count)))
                .collect();
            leaders_over_time.dedup_by_key(|(_, count)| *count);
            let leaders_over_time = self.changes(leaders_over_time.into_iter());
            let outages =
                broker.outages.iter().filter(|outage| self.filter.admits_span(outage.went, outage.back.unwrap_or(at)));
            // Only of the outage that lasts is it known how the broker is away.
            let (listed, reachable) = match broker.outages.iter().find(|outage| outage.contains(at)) {
                _ if is_latest => (!broker.unlisted, !broker.unreachable),
                Some(outage) if outage.back.is_none() => (!broker.unlisted, !broker.unreachable),
                outage => (outage.is_none(), outage.is_none()),
            };
            BrokerView {
                broker: *id,
                address: broker.address.clone(),
                listed,
                reachable,
                leaders: leaders_over_time.last().filter(|_| !is_latest).map_or(broker.leads, |(_, count)| *count),
                preferred: broker.preferred,
                preferred_led_elsewhere: if is_latest { broker.displaced } else { self.displaced(*id) },
                outages: outages
                    .map(|outage| (outage.went, outage.back.filter(|back| is_latest || *back <= at)))
                    .collect(),
                leaders_over_time,
            }
        })
    }

    fn displaced(&self, broker: BrokerId) -> i64 {
        let preferred = self
            .diagnosis
            .cluster
            .partitions()
            .map(|(.., known)| known)
            .filter(|known| known.replicas().first() == Some(&broker));
        preferred.filter_map(|known| self.terms(known).last()?.leader.id).filter(|leader| *leader != broker).count()
            as i64
    }

    /// Those that had begun by the window's end.
    fn terms<'p>(&self, partition: &'p Partition) -> &'p [LeaderTerm<Timestamp>] {
        let later = partition
            .terms
            .iter()
            .rev()
            .take_while(|term| self.filter.until.is_some_and(|until| term.first_seen > until));
        &partition.terms[..partition.terms.len() - later.count()]
    }

    /// The value at the window's start, and each change within it.
    fn changes<T>(&self, all: impl Iterator<Item = (Timestamp, T)>) -> Vec<(Timestamp, T)> {
        let (since, mut changes) = (Timestamp(self.window.start), Vec::new());
        for (time, value) in all.filter(|(time, _)| self.filter.until.is_none_or(|until| *time <= until)) {
            if time <= since {
                changes.clear();
            }
            changes.push((time.max(since), value));
        }
        changes
    }
}
