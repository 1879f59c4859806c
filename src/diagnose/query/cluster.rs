//! The views of partitions and of brokers.

use std::cmp::Reverse;

use super::{MAX_INNER, Query, most, page, tidy};
use crate::cluster::LeaderTerm;
use crate::diagnose::evidence::cluster_state::Partition;
use crate::diagnose::pauses::tally::{ClientKey, RowFigures};
use crate::diagnose::tables::HashMap;
use crate::diagnose::view::{BrokerView, Page, PartitionClient, PartitionView};
use crate::event::{Name, Timestamp};
use crate::wire::BrokerId;

impl Query<'_> {
    /// Worst first: open stalls and no leader, then stalled time, errors and leader changes.
    pub fn partitions(&self) -> Page<PartitionView> {
        #[derive(Default)]
        struct Trouble<'a> {
            rows: Vec<(&'a ClientKey, &'a RowFigures)>,
            open: usize,
            error_times: Vec<(Timestamp, Name, u64)>,
            stall_times: Vec<(Timestamp, f64)>,
        }
        let cluster = &self.diagnosis.cluster;
        let mut troubles: HashMap<(&Name, Option<i32>), Trouble<'_>> = HashMap::default();
        self.tally.rows.iter().for_each(|((client, topic, partition), row)| {
            troubles.entry((topic, *partition)).or_default().rows.push((client, row))
        });
        for head in self.open().map(|(_, open)| &open.opened.head) {
            let Some(trouble) = head.topic.as_ref().map(|topic| troubles.entry((topic, head.partition)).or_default())
            else {
                continue;
            };
            trouble.open += 1;
            trouble.stall_times.extend(
                (trouble.open <= MAX_INNER).then(|| (head.start, self.at().since(head.start).as_millis() as f64)),
            );
        }
        let stalls = self.diagnosis.history.stalls.iter().rev().map(|recorded| &recorded.stall);
        for stall in stalls.filter(|stall| stall.is_billed() && self.filter.admits_ended(stall)) {
            let trouble = stall.head.topic.as_ref().and_then(|topic| troubles.get_mut(&(topic, stall.head.partition)));
            let room = trouble.map(|trouble| &mut trouble.stall_times).filter(|times| times.len() < MAX_INNER);
            room.into_iter().for_each(|times| times.push((stall.head.start, stall.duration_ms)));
        }
        for (_, errors, time) in self
            .diagnosis
            .history
            .errors
            .iter()
            .rev()
            .filter(|(_, errors, time)| self.filter.admits_errors(errors, *time))
        {
            let Some(topic) = &errors.topic else { continue };
            for partition in errors.rows() {
                let times = troubles.get_mut(&(topic, partition)).map(|trouble| &mut trouble.error_times);
                let room = times.filter(|times| times.len() < MAX_INNER);
                room.into_iter().for_each(|times| times.push((*time, errors.error.clone(), errors.count_per_row())));
            }
        }
        // The log does not say which healthy partitions a client uses, so its filter leaves them out.
        let everything = self.filter.client.is_none() && self.filter.error.is_none();
        let calm = cluster
            .partitions
            .iter()
            .filter(|((topic, _), known)| {
                everything && self.filter.admits_topic(topic) && !self.terms(known).is_empty()
            })
            .map(|((topic, partition), _)| (topic, Some(*partition)));
        let mut places: Vec<_> =
            calm.filter(|place| !troubles.contains_key(place)).chain(troubles.keys().copied()).collect();
        places.retain(|(topic, partition)| self.search.finds(topic, *partition));

        let none = Trouble::default();
        let facts = |(topic, index)| {
            let trouble = troubles.get(&(topic, index)).unwrap_or(&none);
            let topic: &Name = topic;
            let stalled: f64 = trouble.rows.iter().map(|(_, row)| row.stalled_ms).sum();
            let errors: u64 = trouble
                .rows
                .iter()
                .flat_map(|(_, row)| row.figures.errors.values())
                .fold(0, |sum, count| sum.saturating_add(*count));
            (index.and_then(|index| cluster.partitions.get(&(topic.clone(), index))), trouble, tidy(stalled), errors)
        };
        places.sort_by_cached_key(|place| {
            let (known, trouble, stalled, errors) = facts(*place);
            (
                trouble.open == 0
                    && known.and_then(|known| self.terms(known).last()).is_none_or(|term| term.leader.id.is_some()),
                most(stalled),
                Reverse(errors),
                Reverse(known.map_or(0, |known| self.leader_changes(known))),
                *place,
            )
        });
        let skipped = places.drain(..self.search.offset.min(places.len())).count();
        let listed = page(places, self.limit, |place| {
            let (known, trouble, stalled_ms, errors) = facts(place);
            let mut rows = trouble.rows.clone();
            rows.sort_by_key(|(client, row)| (most(row.stalled_ms), *client));
            let mut stall_times = trouble.stall_times.clone();
            stall_times.sort_by_key(|(start, millis)| (*start, most(*millis)));
            let longest = rows
                .iter()
                .filter_map(|(_, row)| row.figures.longest_ms)
                .chain(stall_times.iter().map(|(_, millis)| *millis));
            let client = |(key, row): (&ClientKey, &RowFigures)| PartitionClient {
                key: key.clone(),
                stalled_ms: tidy(row.stalled_ms),
                stalls: row.figures.stalls,
                overhead_ms: row.figures.overheads.percentiles(),
                errors: row.figures.errors.clone(),
            };
            let terms = known.map_or(&[][..], |known| self.terms(known));
            let unchanged = known.filter(|known| self.filter.until.is_none_or(|until| known.reported() <= until));
            PartitionView {
                topic: place.0.clone(),
                partition: place.1,
                leader: terms.last().and_then(|term| term.leader.id),
                epoch: unchanged.map_or(terms.last().and_then(|term| term.leader.epoch), |known| known.epoch),
                replicas: unchanged.map_or(Vec::new(), |known| known.replicas.clone()),
                isr: unchanged.map_or(Vec::new(), |known| known.isr.clone()),
                leader_changes: known.map_or(0, |known| self.leader_changes(known)),
                stalled_ms,
                longest_stall_ms: longest.reduce(f64::max),
                stall_times,
                stalls: rows.iter().map(|(_, row)| row.figures.stalls).sum(),
                open_stalls: trouble.open,
                errors,
                clients: rows.into_iter().take(MAX_INNER).map(client).collect(),
                leaders: self.changes(terms.iter().map(|term| (term.first_seen, term.leader.id))),
                error_times: trouble.error_times.iter().rev().cloned().collect(),
            }
        });
        Page { total: listed.total + skipped, ..listed }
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
        let preferred =
            self.diagnosis.cluster.partitions.values().filter(|known| known.replicas.first() == Some(&broker));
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
