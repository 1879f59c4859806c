//! A charge is a slice of a pause, with the party that could have shortened it, a reason and a fault.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::{Blame, labels};
use crate::wire::BrokerId;

/// Past this, a pause's shortest slice joins the one before it.
const MAX_SLICES: usize = 48;

labels!(Party { Cluster = "cluster", Client = "client", Network = "network", Proxy = "proxy", Unknown = "unknown", });

labels!(
    /// Where a client's stalls overlap, the one that comes first here has the time: the client
    /// would have waited for it whatever became of the others.
    Reason {
        ProxyRefusing = "proxy_refusing",
        ConnectionHung = "connection_hung",
        LeaderDown = "leader_down",
        StaleLeader = "stale_leader",
        FollowerDown = "follower_down",
        Throttled = "throttled",
        Refused = "refused",
        Coordinator = "coordinator",
        TopicDenied = "topic_denied",
        LeaderNotReady = "leader_not_ready",
        SlowAnswer = "slow_answer",
        Unclear = "unclear",
        ElectionUnseen = "election_unseen",
        NoSuchTopic = "no_such_topic",
        OpenTransaction = "open_transaction",
        Stuck = "stuck",
        RequestTimeout = "request_timeout",
        StaleMetadata = "stale_metadata",
        NotReading = "not_reading",
        NotPolling = "not_polling",
        Rebalance = "rebalance",
        Backoff = "backoff",
        Connecting = "connecting",
        InFlight = "in_flight",
        HeldInClient = "held_in_client",
        Backlog = "backlog",
        RecoveryUnseen = "recovery_unseen",
    }
);

impl Reason {
    pub fn party(self) -> Party {
        use Reason::*;
        match self {
            ProxyRefusing => Party::Proxy,
            ConnectionHung => Party::Network,
            LeaderDown | StaleLeader | FollowerDown | Throttled | Refused | Coordinator | TopicDenied
            | LeaderNotReady | SlowAnswer => Party::Cluster,
            RequestTimeout | StaleMetadata | NotReading | NotPolling | Rebalance | Backoff => Party::Client,
            Unclear | ElectionUnseen | NoSuchTopic | OpenTransaction | Stuck | Backlog | Connecting | InFlight
            | HeldInClient | RecoveryUnseen => Party::Unknown,
        }
    }
}

/// Why some time was lost.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Why {
    pub reason: Reason,
    pub broker: Option<BrokerId>,
    pub fault_id: Option<u64>,
}

/// In nanoseconds.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Slice {
    pub start: i64,
    pub end: i64,
    pub why: Why,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Charge {
    pub ms: f64,
    pub party: Party,
    pub reason: Reason,
    pub broker: Option<BrokerId>,
    pub fault_id: Option<u64>,
}

impl Party {
    /// Each one's nanoseconds. What no slice covers of `span` is unknown.
    pub fn shares(span: &Range<i64>, slices: &[Slice]) -> [i64; Self::ALL.len()] {
        let mut nanos = [0; Self::ALL.len()];
        slices.iter().for_each(|slice| nanos[slice.why.reason.party() as usize] += slice.end - slice.start);
        nanos[Self::Unknown as usize] += span.end - span.start - nanos.iter().sum::<i64>();
        nanos
    }
}

impl Blame {
    pub fn add(&mut self, party: Party, nanos: i64) {
        let share = match party {
            Party::Cluster => &mut self.cluster,
            Party::Client => &mut self.client,
            Party::Network | Party::Proxy | Party::Unknown => &mut self.unknown,
        };
        *share = ((*share * 1e6 + nanos as f64) / 1000.0).round() / 1000.0;
    }

    pub fn add_span(&mut self, span: &Range<i64>, slices: &[Slice]) {
        Party::ALL.iter().zip(Party::shares(span, slices)).for_each(|(party, nanos)| self.add(*party, nanos));
    }

    pub fn of(span: &Range<i64>, slices: &[Slice]) -> Self {
        let mut blame = Self::default();
        blame.add_span(span, slices);
        blame
    }

    pub fn plus(self, other: Self) -> Self {
        Self {
            cluster: self.cluster + other.cluster,
            client: self.client + other.client,
            unknown: self.unknown + other.unknown,
        }
    }

    pub fn total(self) -> f64 {
        ((self.cluster + self.client + self.unknown) * 1000.0).round() / 1000.0
    }
}

/// In order, and not overlapping.
#[derive(Debug, Default, Clone)]
pub struct Slices(Vec<Slice>);

impl Slices {
    pub fn push(&mut self, slice: Slice) {
        match self.0.last_mut() {
            _ if slice.end <= slice.start => {}
            Some(last) if last.why == slice.why && last.end == slice.start => last.end = slice.end,
            _ => self.0.push(slice),
        }
    }

    pub fn append(&mut self, later: Self) {
        later.0.into_iter().for_each(|slice| self.push(slice));
    }

    pub fn shrink_to_fit(&mut self) {
        self.0.shrink_to_fit();
    }

    /// Each moment goes to the weightier reason; of equal ones, to one with a fault, then to the older.
    pub fn overlay(&mut self, new: &[Slice]) {
        if self.0.is_empty() {
            return self.0.extend_from_slice(new);
        }
        let (old, mut at) = (std::mem::take(&mut self.0), i64::MIN);
        let (mut old, mut new) = (old.iter().peekable(), new.iter().peekable());
        loop {
            let heads = [&mut old, &mut new].map(|slices| {
                while slices.next_if(|slice| slice.end <= at).is_some() {}
                slices.peek().copied()
            });
            let heads = || heads.iter().flatten();
            let Some(edge) = heads().map(|slice| if slice.start > at { slice.start } else { slice.end }).min() else {
                break;
            };
            let winner = heads()
                .filter(|slice| slice.start <= at)
                .min_by_key(|slice| (slice.why.reason, slice.why.fault_id.is_none()));
            winner.into_iter().for_each(|winner| self.push(Slice { start: at, end: edge, why: winner.why }));
            at = edge;
        }
        while self.0.len() > MAX_SLICES {
            let shortest = (1..self.0.len()).min_by_key(|index| self.0[*index].end - self.0[*index].start).unwrap_or(1);
            self.0[shortest - 1].end = self.0.remove(shortest).end;
        }
    }

    /// In time order, and adding up to the whole of `span`.
    pub fn charges(&self, span: &Range<i64>) -> Vec<Charge> {
        let (mut whole, micros) = (Self::default(), |nanos: i64| (nanos - span.start) / 1000);
        whole.0.push(Slice {
            start: span.start,
            end: span.end,
            why: Why { reason: Reason::RecoveryUnseen, broker: None, fault_id: None },
        });
        whole.overlay(&self.0);
        let charge = |Slice { start, end, why }: &Slice| Charge {
            ms: (micros(*end) - micros(*start)) as f64 / 1000.0,
            party: why.reason.party(),
            reason: why.reason,
            broker: why.broker,
            fault_id: why.fault_id,
        };
        whole.0.iter().map(charge).filter(|charge| charge.ms > 0.0).collect()
    }
}

impl std::ops::Deref for Slices {
    type Target = [Slice];

    fn deref(&self) -> &[Slice] {
        &self.0
    }
}
