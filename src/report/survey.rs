//! A first pass over several logs, for what must be known before they are merged: whose cluster each is
//! of, and whose clock is off.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::hash::BuildHasher;
use std::path::Path;

use anyhow::Result;

use super::log_reader::LogReader;
use crate::diagnose::view::ClockSkew;
use crate::event::{Body, Cause, Event, Name, Place, Sighting, Timestamp};

/// Of each process, and of those that it has not tied to a stall yet.
const MAX_ELECTIONS: usize = 32;
/// Busy clients meet one election within this time of one another.
const MIN_SKEW_MS: i64 = 5000;
/// A stall is written this soon after the change that ended it.
const TIED_WITHIN_MS: i64 = 1000;
/// So much of a file is enough to tell.
const MAX_EVENTS: usize = 20_000;

/// What is known of one file.
pub struct Surveyed {
    pub cluster_id: Option<Name>,
    /// Of its first event.
    pub fingerprint: Option<u64>,
}

/// By process: when each election first held up a client.
#[derive(Default)]
pub struct Onsets(BTreeMap<Name, HashMap<u64, Timestamp>>);

fn hash(value: impl std::hash::Hash) -> u64 {
    foldhash::quality::FixedState::default().hash_one(value)
}

impl Onsets {
    /// An idle client hears of an election late, whatever its clock says, so only a busy one's stall dates it.
    pub fn survey(&mut self, file: &Path) -> Result<Surveyed> {
        let (mut reader, mut surveyed) =
            (LogReader::open(file, &Default::default())?, Surveyed { cluster_id: None, fingerprint: None });
        let (mut changes, mut onsets, mut is_busy) = (VecDeque::<(Place, i32, Timestamp)>::new(), Vec::new(), false);
        for _ in 0..MAX_EVENTS {
            let Some((origin, event)) = reader.next_event()? else { break };
            surveyed.fingerprint.get_or_insert_with(|| hash(format!("{origin:?}{event:?}")));
            surveyed.cluster_id = surveyed.cluster_id.or_else(|| event.cluster_id().cloned());
            let Event { time, body } = event;
            match body {
                Body::Activity(activity) => is_busy |= activity.requests.saturating_mul(1000) >= activity.interval_ms,
                Body::LeaderChange(change) if is_sampled(change.partition) => {
                    changes.extend(change.epoch.map(|epoch| ((change.topic, change.partition), epoch, time)));
                    changes.drain(..changes.len().saturating_sub(MAX_ELECTIONS));
                }
                Body::Stall(stall) if stall.is_billed() => {
                    let during = stall.head.start.0..=stall.end().0 + TIED_WITHIN_MS;
                    let tied = changes
                        .iter()
                        .filter(|(place, _, at)| stall.head.place().as_ref() == Some(place) && during.contains(&at.0));
                    let was_planned = stall.head.cause == Cause::LeadershipError;
                    onsets.extend(tied.take(1).map(|(place, epoch, _)| {
                        (origin.instance.clone(), hash((place, *epoch, was_planned)), stall.head.start)
                    }));
                }
                Body::Sighting(sighting) => {
                    let Sighting::Partitions { topic, partitions, unseen_ms: Some(..=1000), .. } = *sighting else {
                        continue;
                    };
                    let epochs = partitions
                        .iter()
                        .filter(|state| is_sampled(state.partition))
                        .filter_map(|state| Some((state.partition, state.epoch?)));
                    onsets.extend(epochs.map(|(index, epoch)| {
                        (origin.instance.clone(), hash((&(topic.clone(), index), epoch, true)), time)
                    }));
                    is_busy = true;
                }
                _ => {}
            }
            if onsets.len() >= MAX_ELECTIONS && is_busy {
                break;
            }
        }
        for (instance, election, time) in onsets.into_iter().filter(|_| is_busy) {
            let known = self.0.entry(instance).or_default();
            if known.len() < MAX_ELECTIONS {
                known.entry(election).or_insert(time);
            }
        }
        Ok(surveyed)
    }

    /// Against the clock that most processes share. One election at the same time clears a clock.
    pub fn skews(&self) -> Vec<ClockSkew> {
        let (mut agreed, mut offsets) = (HashMap::<u64, i64>::new(), Vec::<(&Name, i64)>::new());
        let mut pending: Vec<_> = self.0.iter().collect();
        pending.sort_by_key(|(_, onsets)| std::cmp::Reverse(onsets.len()));
        for (instance, onsets) in pending {
            let differences = onsets.iter().filter_map(|(election, time)| Some(time.0 - agreed.get(election)?));
            let least =
                differences.min_by_key(|difference| (difference.abs(), *difference)).or(agreed.is_empty().then_some(0));
            let Some(offset) = least.map(|offset| if offset.abs() < MIN_SKEW_MS { 0 } else { offset }) else {
                continue;
            };
            onsets.iter().for_each(|(election, time)| _ = agreed.entry(*election).or_insert(time.0 - offset));
            offsets.push((instance, offset));
        }
        offsets.sort_by_key(|(_, offset)| *offset);
        let usual = offsets.get(offsets.len().saturating_sub(1) / 2).map_or(0, |(_, offset)| *offset);
        let skews = offsets
            .into_iter()
            .map(|(instance, offset)| ClockSkew { instance: instance.clone(), ahead_ms: offset - usual });
        skews.filter(|skew| skew.ahead_ms.abs() >= MIN_SKEW_MS).collect()
    }
}

/// Every process looks at the same few partitions of a mass move.
fn is_sampled(partition: i32) -> bool {
    partition < 4
}
