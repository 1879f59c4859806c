//! How promptly each client was answered, which is what clears Kafka of a time in which nothing paused.

use super::tally::ClientKey;
use crate::diagnose::evidence::Span;
use crate::diagnose::tables::HashMap;
use crate::event::{Activity, Name, Timestamp};

const MAX_CLIENTS: usize = 10_000;
const MAX_STRETCHES: usize = 32;

/// A time in which a client sent requests.
#[derive(Debug, Clone, Copy)]
struct Stretch {
    span: Span,
    /// Infinite where the log does not say.
    slowest_ms: f64,
}

#[derive(Debug, Default)]
pub struct Answered {
    stretches: Vec<Stretch>,
    pub usual_ms: Option<f64>,
}

impl Answered {
    /// An upper bound, or `None` if it sent nothing then.
    pub fn slowest_ms(&self, during: Span) -> Option<f64> {
        self.stretches.iter().filter(|it| it.span.overlaps(during)).map(|it| it.slowest_ms).reduce(f64::max)
    }

    /// Joins the neighbours that are most alike, so that an outage or a silence stays apart from the calm around it.
    fn make_room(&mut self) {
        let unlikeness = |index: &usize| {
            let (a, b) = (self.stretches[index - 1], self.stretches[*index]);
            let ratio = (a.slowest_ms.max(b.slowest_ms) + 1.0) / (a.slowest_ms.min(b.slowest_ms) + 1.0);
            // Of two that are alike, the older go first.
            (ratio.max(1.0).log2() as i64).saturating_add((b.span.start - a.span.end).max(0) / 10_000)
        };
        if let Some(index) = (1..self.stretches.len()).min_by_key(unlikeness) {
            let (later, earlier) = (self.stretches.remove(index), &mut self.stretches[index - 1]);
            (earlier.span, earlier.slowest_ms) =
                (earlier.span.joined(later.span), earlier.slowest_ms.max(later.slowest_ms));
        }
    }
}

/// Of every client, whatever the filter, since a client that is silent in a window is known only from outside it.
#[derive(Debug, Default)]
pub struct Answers(pub HashMap<ClientKey, Answered>);

impl Answers {
    pub fn note(&mut self, instance: &Name, activity: &Activity, time: Timestamp) {
        let key = ClientKey::new(instance, &activity.client);
        let key = if self.0.len() < MAX_CLIENTS || self.0.contains_key(&key) { key } else { ClientKey::other() };
        let (client, interval) = (self.0.entry(key).or_default(), activity.interval_ms.min(u32::MAX.into()) as i64);
        if client.stretches.len() == MAX_STRETCHES {
            client.make_room();
        }
        let slowest_ms = activity.slowest_ms.unwrap_or(f64::INFINITY);
        client.stretches.push(Stretch { span: Span::at(time).widened(interval, 0), slowest_ms });
        client.usual_ms = activity.usual_ms.or(client.usual_ms);
    }

    pub fn forget_before(&mut self, horizon: Timestamp) {
        self.0.retain(|_, client| client.stretches.last().is_some_and(|last| last.span.end >= horizon.0));
        self.0.shrink_to_fit();
    }
}
