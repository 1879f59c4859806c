//! Narrows what is counted and shown.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

use crate::diagnose::words::phrases::{listed, moment};
use crate::event::{ClientName, Errors, RecordsAtRisk, Stall, StallHead, Timestamp, labels};
use crate::text::generated_ids::app_of;

#[derive(Debug, Default, Clone, PartialEq, Serialize, Deserialize)]
pub struct Filter {
    /// A client id, or the name of an app.
    pub client: Option<String>,
    pub topic: Option<String>,
    /// Of that topic.
    pub partition: Option<i32>,
    /// In Kafka's current spelling.
    pub error: Option<String>,
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
}

labels!(
    /// Of the errors by client and partition. Figures go from most to least.
    #[derive(Default)]
    Order {
        #[default]
        Errors = "errors",
        NotLeader = "not_leader",
        LeaderNotAvailable = "leader_not_available",
        OtherErrors = "other_errors",
        Overhead = "overhead",
        Client = "client",
        Partition = "partition",
    }
);

impl std::str::FromStr for Order {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let found = Self::ALL.iter().find(|order| order.label().eq_ignore_ascii_case(&text.replace('-', "_")));
        let all = || listed(Self::ALL.iter().map(Self::to_string), "or");
        found.copied().ok_or_else(|| format!("there is no order '{text}'; use {}", all()))
    }
}

/// Narrows and orders the lists of errors, partitions, stalls and waits, and changes no figure.
#[derive(Debug, Default, Clone)]
pub struct Search {
    /// Part of a name, in lower case.
    text: String,
    /// The same read as part of a topic's name and a partition, if it can be.
    place: Option<(String, i32)>,
    /// How many partitions to pass over.
    pub offset: usize,
    pub order: Order,
}

impl Search {
    pub fn ordered(order: Order) -> Self {
        Self { order, ..Self::default() }
    }

    pub fn find(&mut self, text: &str) {
        self.text = text.trim().trim_end_matches('/').to_lowercase();
        self.place = Filter::parse_partition(&self.text).ok();
    }

    pub(super) fn finds(&self, name: &str, partition: Option<i32>) -> bool {
        let has = |text: &str| text.is_empty() || name.to_lowercase().contains(text);
        has(&self.text) || self.place.as_ref().is_some_and(|(topic, number)| Some(*number) == partition && has(topic))
    }
}

impl Filter {
    /// Reads `orders-5`, as brokers write it, or `orders/5`.
    pub fn parse_partition(text: &str) -> Result<(String, i32), String> {
        let place = text
            .trim()
            .rsplit_once(['-', '/'])
            .and_then(|(topic, number)| Some((topic.to_owned(), number.parse().ok()?)));
        place.ok_or_else(|| format!("'{text}' is not a partition, such as orders-5 or orders/5"))
    }

    /// Such as "client pay and topic orders". `None` if it admits everything.
    pub(super) fn in_words(&self) -> Option<String> {
        let since = self.since.map(|since| format!(" from {}", moment(since, Timestamp::default())));
        let until = self.until.map(|until| format!(" up to {}", moment(until, self.since.unwrap_or_default())));
        let parts = [
            self.client.as_ref().map(|client| format!("client {client}")),
            self.topic.as_ref().map(|topic| match self.partition {
                Some(number) => format!("partition {topic}/{number}"),
                None => format!("topic {topic}"),
            }),
            self.error.as_ref().map(|error| format!("error {error}")),
            self.has_times().then(|| format!("the time{}{}", since.unwrap_or_default(), until.unwrap_or_default())),
        ];
        (*self != Self::default()).then(|| listed(parts.into_iter().flatten(), "and"))
    }

    /// Reads an error's name, old or new and in any case, or its code.
    pub fn parse_error(text: &str) -> Result<String, String> {
        crate::wire::ErrorCode::named(text)
            .map(|code| code.to_string())
            .ok_or_else(|| format!("'{text}' is not a Kafka error; try NOT_LEADER_OR_FOLLOWER or its code, 6"))
    }

    pub(super) fn has_times(&self) -> bool {
        self.since.is_some() || self.until.is_some()
    }

    pub(super) fn admits_client(&self, client: &ClientName) -> bool {
        self.client.as_deref().is_none_or(|wanted| wanted == &*client.client_id || wanted == app_of(&client.client_id))
    }

    pub(super) fn admits_topic(&self, topic: &str) -> bool {
        self.topic.as_deref().is_none_or(|wanted| wanted == topic)
    }

    /// What concerns the whole topic concerns each partition.
    pub(super) fn admits_place(&self, topic: &str, partition: Option<i32>) -> bool {
        self.admits_topic(topic) && self.partition.zip(partition).is_none_or(|(wanted, number)| wanted == number)
    }

    pub(super) fn admits_span(&self, start: Timestamp, end: Timestamp) -> bool {
        self.since.is_none_or(|since| end >= since) && self.until.is_none_or(|until| start <= until)
    }

    /// A wait on a coordinator or a broker holds up every topic.
    pub(super) fn admits_stall(&self, head: &StallHead, end: Timestamp) -> bool {
        self.admits_client(&head.client)
            && head.topic_name().is_none_or(|topic| self.admits_place(topic, head.partition))
            && self.admits_error(head.error.as_deref())
            && self.admits_span(head.start, end)
    }

    pub(super) fn admits_ended(&self, stall: &Stall) -> bool {
        self.admits_stall(&stall.head, stall.followed_until()) && self.until.is_none_or(|until| stall.end() <= until)
    }

    /// As many of them as pass.
    pub(super) fn admitted<'a>(&self, errors: &'a Errors, time: Timestamp) -> Option<Cow<'a, Errors>> {
        let topic = errors.topic.as_deref().unwrap_or_default();
        let passes = self.admits_client(&errors.client)
            && errors.rows().any(|partition| self.admits_place(topic, partition))
            && self.admits_error(Some(&errors.error))
            && self.admits_span(time, time);
        passes.then(|| match self.partition.filter(|_| !errors.partitions.is_empty()) {
            None => Cow::Borrowed(errors),
            partition => Cow::Owned(Errors {
                partition,
                partitions: Vec::new(),
                count: errors.count_per_row(),
                ..errors.clone()
            }),
        })
    }

    pub(super) fn admits_risk(&self, at_risk: &RecordsAtRisk, time: Timestamp) -> bool {
        self.admits_client(&at_risk.client)
            && self.admits_place(&at_risk.topic, Some(at_risk.partition))
            && self.admits_span(at_risk.start, time)
            && self.until.is_none_or(|until| time <= until)
    }

    fn admits_error(&self, error: Option<&str>) -> bool {
        self.error.is_none() || self.error.as_deref() == error
    }
}
