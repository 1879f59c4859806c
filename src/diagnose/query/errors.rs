//! Errors by client and partition, beside what their retries cost.

use std::cmp::Reverse;

use super::{Query, first_of, most};
use crate::diagnose::filter::Order;
use crate::diagnose::view::{ErrorCounts, ErrorsView, Page};
use crate::event::Name;
use crate::wire::ErrorCode;

impl ErrorCounts {
    pub(super) fn of<'a>(errors: impl IntoIterator<Item = (&'a Name, &'a u64)>) -> Self {
        let named = [ErrorCode::NOT_LEADER_OR_FOLLOWER, ErrorCode::LEADER_NOT_AVAILABLE].map(ErrorCode::name);
        let mut counts = [0_u64; 3];
        for (error, count) in errors {
            let total = &mut counts[named.iter().position(|name| name == error).unwrap_or(2)];
            *total = total.saturating_add(*count);
        }
        let [not_leader, leader_not_available, other_errors] = counts;
        Self { not_leader, leader_not_available, other_errors }
    }
}

impl Query<'_> {
    /// A row for each pair that had an error or a stall. Every other pair had none of either.
    pub fn errors(&self) -> Page<ErrorsView> {
        let found = self.tally.rows.iter().filter(|(_, topic, partition, _)| self.search.finds(topic, *partition));
        let ranked = found.map(|(key, topic, partition, row)| {
            let counts = || ErrorCounts::of(row.errors.iter().map(|(error, count)| (error, count)));
            let overhead = most(row.overheads.max());
            let rank = match self.search.order {
                Order::Errors => (Reverse(row.error_count()), overhead),
                Order::NotLeader => (Reverse(counts().not_leader), overhead),
                Order::LeaderNotAvailable => (Reverse(counts().leader_not_available), overhead),
                Order::OtherErrors => (Reverse(counts().other_errors), overhead),
                Order::Overhead => (overhead, Reverse(row.error_count())),
                Order::Client | Order::Partition => Default::default(),
            };
            let place = (self.search.order == Order::Partition).then_some((topic, partition));
            ((rank, place, key, topic, partition), row)
        });
        let (total, first) = first_of(ranked, self.limit, |(order, _)| *order);
        let items = first.into_iter().map(|((.., key, topic, partition), row)| ErrorsView {
            key: key.clone(),
            topic: topic.clone(),
            partition,
            counts: ErrorCounts::of(row.errors.iter().map(|(error, count)| (error, count))),
            overhead_ms: row.overheads.percentiles(),
        });
        Page { total, items: items.collect() }
    }
}
