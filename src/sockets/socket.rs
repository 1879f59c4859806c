//! One socket as the kernel shows it, and what two looks at it say of the time between.

use std::time::Duration;

use super::diag::Ends;
use crate::track::{Tcp, Time};

/// An acknowledgement that comes later than this after the last bytes is that of a keep-alive.
const ACKNOWLEDGED_WITHIN: Duration = Duration::from_millis(500);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    Dialling,
    Open,
    ClosedByPeer,
    ClosedHere,
}

#[derive(Debug, Clone, Copy)]
pub struct Socket {
    pub ends: Ends,
    pub phase: Phase,
    pub tcp: Tcp,
    pub uid: u32,
    pub inode: u32,
    pub info: Info,
}

/// The kernel dates each to within a few milliseconds, however seldom it is asked.
#[derive(Debug, Default, Clone, Copy)]
pub struct Info {
    pub written: u64,
    pub received: u64,
    pub is_acknowledged: bool,
    pub sent_ago: Duration,
    pub received_ago: Duration,
    pub acknowledged_ago: Duration,
}

#[derive(Debug, PartialEq)]
pub enum Moved {
    Sent(usize, Time),
    Heard(usize, Time),
}

impl Info {
    /// Whether the last bytes went out after the last that came. Within one tick of the kernel's clock, the sign of that is
    /// that they were acknowledged by themselves, and not by an answer.
    fn awaits_answer(&self) -> bool {
        let later_by = self.received_ago.saturating_sub(self.acknowledged_ago);
        let was_acknowledged_alone = !later_by.is_zero() && later_by <= ACKNOWLEDGED_WITHIN;
        !self.is_acknowledged
            || self.sent_ago < self.received_ago
            || (self.sent_ago == self.received_ago && was_acknowledged_alone)
    }

    /// What must have happened since `before`, which was seen at `then`, in order.
    pub fn since(&self, before: &Self, then: Time, now: Time) -> Vec<Moved> {
        let [sent, heard] = [(self.written, before.written), (self.received, before.received)]
            .map(|(count, before)| usize::try_from(count.saturating_sub(before)).unwrap_or(usize::MAX));
        let [sent_at, heard_at] = [self.sent_ago, self.received_ago].map(|ago| (now - ago).max(then));
        match (sent, heard) {
            (0, 0) => Vec::new(),
            (_, 0) => vec![Moved::Sent(sent, sent_at)],
            (0, _) => vec![Moved::Heard(heard, heard_at)],
            _ if !self.awaits_answer() => vec![Moved::Sent(sent, sent_at.min(heard_at)), Moved::Heard(heard, heard_at)],
            _ => vec![
                Moved::Sent(sent / 2, heard_at),
                Moved::Heard(heard, heard_at),
                Moved::Sent(sent / 2, sent_at.max(heard_at)),
            ],
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn within_one_tick_only_the_acknowledgement_tells_a_new_request_from_a_quick_answer() {
        let [ago, now] = [100, 250].map(Duration::from_millis);
        let last = |acknowledged_ago| {
            let (sent_ago, received_ago) = (ago, ago);
            let info =
                Info { written: 80, received: 60, is_acknowledged: true, sent_ago, received_ago, acknowledged_ago };
            info.since(&Info::default(), Time::ZERO, Time::ZERO + now).pop()
        };
        assert_eq!(last(ago), Some(Moved::Heard(60, Time::ZERO + (now - ago))));
        assert_eq!(last(Duration::from_millis(60)), Some(Moved::Sent(40, Time::ZERO + (now - ago))));
    }
}
