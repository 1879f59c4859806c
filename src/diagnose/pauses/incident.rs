//! One incident: the totals of the faults, leader changes and stalls that were close in time.

use std::collections::BTreeSet;

use super::tally::{ClientFigures, ClientKey};
use crate::diagnose::evidence::cluster_state::Place;
use crate::diagnose::evidence::places::Places;
use crate::diagnose::tables::HashMap;
use crate::event::{Cause, Name, Outcome, Stall, Timestamp};
use crate::wire::BrokerId;

/// Kept while it is open. Once closed it keeps a sample, and the count.
const MAX_PARTITIONS: usize = 100_000;
const KEPT_PARTITIONS: usize = 100;
const MAX_CLIENTS: usize = 200;

#[derive(Default)]
pub struct Incident {
    pub id: u64,
    pub start: Timestamp,
    /// The last thing that happened in it.
    pub end: Timestamp,
    pub closed: bool,
    /// Whether a stall is still open or a partition still leaderless.
    pub unresolved: bool,
    /// Whether the last word on one of its partitions was that it had no leader, and that is old.
    pub end_unseen: bool,
    /// The topic that a client waits for, if that is how it began.
    pub awaited_topic: Option<Name>,
    pub created_topic: Option<Name>,
    pub brokers: BTreeSet<BrokerId>,
    pub partitions: Places,
    pub partition_count: usize,
    pub clients: HashMap<ClientKey, ClientFigures>,
    pub leader_changes: u64,
    /// From the first leader change to the last.
    pub moving: Option<(Timestamp, Timestamp)>,
    pub went_leaderless: bool,
    pub stalls: u64,
    pub waits: u64,
    pub records_unacknowledged: u64,
    pub unrecovered_stalls: u64,
}

impl Incident {
    pub fn touch(&mut self, start: Timestamp, end: Timestamp) -> &mut Self {
        (self.start, self.end) = (self.start.min(start), self.end.max(end));
        self
    }

    pub fn involve(&mut self, place: impl Into<Option<Place>>, brokers: [Option<BrokerId>; 2]) {
        self.brokers.extend(brokers.into_iter().flatten());
        if let Some(place) = place.into().filter(|_| !self.closed && self.partitions.len() < MAX_PARTITIONS) {
            self.partitions.insert(&place);
            self.partition_count = self.partitions.len();
        }
    }

    pub fn client(&mut self, key: ClientKey) -> Option<&mut ClientFigures> {
        (self.clients.len() < MAX_CLIENTS || self.clients.contains_key(&key))
            .then(|| self.clients.entry(key).or_default())
    }

    pub fn add_move(&mut self, place: Place, from: Option<BrokerId>, to: BrokerId, time: Timestamp) {
        self.leader_changes += 1;
        self.moving = Some(self.moving.map_or((time, time), |(first, last)| (first.min(time), last.max(time))));
        self.involve(place, [from, Some(to)]);
    }

    pub fn add_stall(&mut self, client: ClientKey, stall: &Stall) {
        let head = &stall.head;
        self.involve(head.place(), [head.from_broker, stall.to_broker]);
        self.client(client).into_iter().for_each(|client| client.add_stall(stall));
        *(if head.is_wait() { &mut self.waits } else { &mut self.stalls }) += 1;
        self.records_unacknowledged =
            self.records_unacknowledged.saturating_add(stall.records_unacknowledged.unwrap_or(0));
        self.unrecovered_stalls += u64::from(!matches!(stall.outcome, Outcome::Recovered | Outcome::Slow));
        self.went_leaderless |= head.cause == Cause::NoLeader && !head.is_wait();
    }

    pub fn close(&mut self) {
        self.partitions.keep_sample(KEPT_PARTITIONS);
        self.closed = true;
    }
}
