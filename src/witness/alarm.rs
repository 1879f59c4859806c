//! Tells the witness that the proxy's clients are in trouble.

use std::sync::Arc;

use foldhash::HashSet;
use tokio::sync::Notify;

use crate::event::{Body, BrokerState, Event, Origin};
use crate::pipeline::{Loss, Sink};
use crate::track::Time;
use crate::wire::ErrorCode;

/// One open stall keeps the alarm on as well as any number.
const MAX_OPEN: usize = 1000;

pub struct Alarm {
    bell: Arc<Notify>,
    open: HashSet<u64>,
}

impl Alarm {
    pub(super) fn new(bell: Arc<Notify>) -> Self {
        Self { bell, open: HashSet::default() }
    }

    fn is_trouble(&mut self, body: &Body) -> bool {
        match body {
            Body::StallOpened(opened) if self.open.len() < MAX_OPEN => self.open.insert(opened.head.stall_id),
            Body::StallDismissed(dismissed) => self.open.remove(&dismissed.stall_id),
            Body::Stall(stall) => self.open.remove(&stall.head.stall_id) || !stall.is_self_inflicted(),
            Body::StillOpen(roll) => self.open.extract_if(|id| roll.rules_out(*id)).count() > 0,
            Body::LeaderChange(_) => true,
            Body::Broker(change) => change.state != BrokerState::Listed,
            Body::Errors(errors) => ErrorCode(errors.code).is_leadership() || ErrorCode(errors.code).is_coordinator(),
            _ => false,
        }
    }
}

impl Sink for Alarm {
    fn write(&mut self, _: &Origin, events: &[Event], _: Time) -> Option<Loss> {
        if events.iter().filter(|event| self.is_trouble(&event.body)).count() > 0 || !self.open.is_empty() {
            self.bell.notify_one();
        }
        None
    }
}
