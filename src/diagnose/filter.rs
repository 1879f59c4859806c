//! Narrows what is counted and shown.

use serde::{Deserialize, Serialize};

use crate::event::{ClientName, Errors, RecordsAtRisk, Stall, StallHead, Timestamp};

#[derive(Debug, Default, Clone, PartialEq, Serialize, Deserialize)]
pub struct Filter {
    pub client: Option<String>,
    pub topic: Option<String>,
    /// In Kafka's current spelling.
    pub error: Option<String>,
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
}

/// Narrows the lists of partitions, stalls and waits, and changes no figure.
#[derive(Debug, Default, Clone)]
pub struct Search {
    /// Part of a name in lower case, and a partition if `/NUMBER` followed it.
    wanted: (String, Option<i32>),
    /// How many partitions to pass over.
    pub offset: usize,
}

impl Search {
    pub fn find(&mut self, text: &str) {
        let text = text.trim().trim_end_matches('/').to_lowercase();
        let place = text.rsplit_once('/').and_then(|(name, index)| Some((name.to_owned(), Some(index.parse().ok()?))));
        self.wanted = place.unwrap_or((text, None));
    }

    pub(super) fn finds(&self, name: &str, partition: Option<i32>) -> bool {
        let (text, index) = &self.wanted;
        (index.is_none() || *index == partition) && (text.is_empty() || name.to_lowercase().contains(text))
    }
}

impl Filter {
    /// Reads an RFC 3339 time, a time of `now`'s day, or a duration that counts back from `now`.
    pub fn parse_time(text: &str, now: Timestamp) -> Result<Timestamp, String> {
        let text = text.trim();
        let ago = || humantime::parse_duration(text.trim_start_matches('-')).map(|ago| now - ago);
        let today = || format!("{}{text}", now.to_string().get(..11).unwrap_or_default()).parse();
        text.parse().or_else(|_| today()).or_else(|_| ago()).map_err(|_| {
            format!("'{text}' is neither a time, such as 2026-01-05T10:00:00Z, nor how long ago, such as 15m")
        })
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
        self.client.as_deref().is_none_or(|wanted| wanted == &*client.client_id)
    }

    pub(super) fn admits_topic(&self, topic: &str) -> bool {
        self.topic.as_deref().is_none_or(|wanted| wanted == topic)
    }

    pub(super) fn admits_span(&self, start: Timestamp, end: Timestamp) -> bool {
        self.since.is_none_or(|since| end >= since) && self.until.is_none_or(|until| start <= until)
    }

    /// A wait on a coordinator or a broker holds up every topic.
    pub(super) fn admits_stall(&self, head: &StallHead, end: Timestamp) -> bool {
        self.admits_client(&head.client)
            && head.topic_name().is_none_or(|topic| self.admits_topic(topic))
            && self.admits_error(head.error.as_deref())
            && self.admits_span(head.start, end)
    }

    pub(super) fn admits_ended(&self, stall: &Stall) -> bool {
        self.admits_stall(&stall.head, stall.followed_until()) && self.until.is_none_or(|until| stall.end() <= until)
    }

    pub(super) fn admits_errors(&self, errors: &Errors, time: Timestamp) -> bool {
        self.admits_client(&errors.client)
            && self.admits_topic(errors.topic.as_deref().unwrap_or_default())
            && self.admits_error(Some(&errors.error))
            && self.admits_span(time, time)
    }

    pub(super) fn admits_risk(&self, at_risk: &RecordsAtRisk, time: Timestamp) -> bool {
        self.admits_client(&at_risk.client)
            && self.admits_topic(&at_risk.topic)
            && self.admits_span(at_risk.start, time)
            && self.until.is_none_or(|until| time <= until)
    }

    fn admits_error(&self, error: Option<&str>) -> bool {
        self.error.is_none() || self.error.as_deref() == error
    }
}
