//! The events that `track` emits and everything after it reads. Their JSON form is the event
//! log's format, so a field is only ever added, with a default.

mod charge;
mod delivery;
mod exchange;
mod finding;
mod observation;
mod sighting;
mod stall;
mod timestamp;

use std::sync::Arc;

pub use charge::{Charge, Party, Reason, Slice, Slices, Why};
pub use delivery::{RecordsAtRisk, Risk, SHORTEST_RECORD_LIFE, WireSettings};
pub use exchange::{Exchange, Exchanges, Fate, Need};
pub use finding::{Finding, FindingKind, FindingState};
pub use observation::{
    Activity, BlindReason, BrokerChange, BrokerList, BrokerState, ClientSeen, Errors, ForgetReason, LeaderChange,
    PartitionState, Partitions, Sign, SignKind, TopicsForgotten,
};
use serde::{Deserialize, Serialize};
pub use sighting::{Listing, Reach, Sighting, Source};
pub use stall::{
    Blame, Bound, Cause, Evidence, FlatStall, OpenState, Outcome, Phases, ResourceKind, Role, Stall, StallDismissed,
    StallHead, StallOpened, Step, StepKind, StillOpen, share,
};
pub use timestamp::{DAY_MS, Timestamp};

pub const FORMAT_VERSION: u32 = 1;

/// In an answer of `/api/v1/events`: where to go on from, the time, and that events before these were lost.
pub const CURSOR_HEADER: &str = "leaderlens-cursor";
pub const TIME_HEADER: &str = "leaderlens-time";
pub const MISSED_HEADER: &str = "leaderlens-missed";

/// The label that everything past a limit is folded into.
pub const OTHER: &str = "__other__";

/// Shared text: a client id, a topic name.
pub type Name = Arc<str>;

/// A topic, and one of its partitions.
pub type Place = (Name, i32);

/// Who a client is. Every loopback address reads as `127.0.0.1`.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ClientName {
    pub client_id: Name,
    pub client_host: Name,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Event {
    pub time: Timestamp,
    pub body: Body,
}

impl Event {
    /// The same event, by a clock that is `millis` ahead of the one that wrote it.
    pub fn redate(&mut self, millis: i64) {
        self.time.redate(millis);
        let body = match &mut self.body {
            Body::Recap(body) => body,
            body => body,
        };
        match body {
            Body::Stall(stall) => stall.head.start.redate(millis),
            Body::StallOpened(opened) => opened.head.start.redate(millis),
            Body::RecordsAtRisk(at_risk) => at_risk.start.redate(millis),
            _ => {}
        }
    }

    /// Every topic that it names.
    pub fn topics_mut(&mut self) -> Vec<&mut Name> {
        match &mut self.body {
            Body::Stall(stall) => stall.head.topic.iter_mut().collect(),
            Body::StallOpened(opened) => opened.head.topic.iter_mut().collect(),
            Body::LeaderChange(LeaderChange { topic, .. }) | Body::Partitions(Partitions { topic, .. }) => vec![topic],
            Body::RecordsAtRisk(at_risk) => vec![&mut at_risk.topic],
            Body::Errors(errors) => errors.topic.iter_mut().collect(),
            Body::Sign(sign) => sign.topic.iter_mut().collect(),
            Body::Exchanges(logged) => {
                logged.exchanges.iter_mut().flat_map(|it| &mut it.of).map(|(topic, _)| topic).collect()
            }
            _ => Vec::new(),
        }
    }

    pub fn cluster_id(&self) -> Option<&Name> {
        match &self.body {
            Body::Partitions(Partitions { cluster_id, .. }) | Body::LeaderChange(LeaderChange { cluster_id, .. }) => {
                cluster_id.as_ref()
            }
            Body::Stall(stall) => stall.head.cluster_id.as_ref(),
            Body::Sighting(sighting) => match &**sighting {
                Sighting::Partitions { cluster_id, .. } => cluster_id.as_ref(),
                _ => None,
            },
            _ => None,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Body {
    RunStarted(Run),
    RunStopped(Run),
    Stall(Box<Stall>),
    StallOpened(Box<StallOpened>),
    StallDismissed(StallDismissed),
    StillOpen(StillOpen),
    LeaderChange(LeaderChange),
    Partitions(Partitions),
    TopicsForgotten(TopicsForgotten),
    Broker(BrokerChange),
    Client(Box<ClientSeen>),
    Activity(Box<Activity>),
    Errors(Box<Errors>),
    Exchanges(Exchanges),
    RecordsAtRisk(Box<RecordsAtRisk>),
    Sign(Box<Sign>),
    Sighting(Box<Sighting>),
    Finding(Box<Finding>),
    ClockStep(ClockStep),
    /// Said again at the top of a new file, for a reader that does not have the earlier ones.
    Recap(Box<Body>),
}

impl Body {
    pub fn type_name(&self) -> &'static str {
        match self {
            Self::RunStarted(_) => "run_started",
            Self::RunStopped(_) => "run_stopped",
            Self::Recap(body) => body.type_name(),
            Self::Stall(stall) if stall.head.is_wait() => "wait",
            Self::StallOpened(opened) if opened.head.is_wait() => "wait_opened",
            Self::Stall(_) => "stall",
            Self::StallOpened(_) => "stall_opened",
            Self::StallDismissed(_) => "stall_dismissed",
            Self::StillOpen(_) => "still_open",
            Self::LeaderChange(_) => "leader_change",
            Self::Partitions(_) => "partitions",
            Self::TopicsForgotten(_) => "topics_forgotten",
            Self::Broker(_) => "broker",
            Self::Client(_) => "client",
            Self::Activity(_) => "activity",
            Self::Errors(_) => "errors",
            Self::Exchanges(_) => "exchanges",
            Self::RecordsAtRisk(_) => "records_at_risk",
            Self::Sign(_) => "sign",
            Self::Sighting(_) => "sighting",
            Self::Finding(_) => "finding",
            Self::ClockStep(_) => "clock_step",
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Run {
    pub version: String,
    pub routes: Vec<String>,
    /// Whether it writes `exchanges` events.
    pub exchanges: bool,
}

/// What the route of a run begins with if it reads packets, and relays nothing.
pub const CAPTURE_ROUTE: &str = "capture ";
/// The same of a run that reads the socket table.
pub const SOCKETS_ROUTE: &str = "sockets to the ports ";

impl Run {
    pub fn of_this_release(routes: Vec<String>) -> Self {
        Self { version: env!("CARGO_PKG_VERSION").to_owned(), routes, exchanges: true }
    }

    pub fn is_capture(&self) -> bool {
        self.routes.iter().any(|route| route.starts_with(CAPTURE_ROUTE))
    }
}

/// The wall clock was set. The event's own time is already by the new clock.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ClockStep {
    /// Negative if it went back.
    pub by_ms: i64,
}

/// Which process wrote an event.
#[derive(Debug, Default, Clone, PartialEq, Eq, Hash, Serialize)]
pub struct Origin {
    pub instance: Name,
    pub run_id: Name,
}

impl Origin {
    pub fn of_new_run(instance: &str) -> Self {
        Self { instance: instance.into(), run_id: format!("{:08x}", fastrand::u32(..)).into() }
    }
}

/// One line of the event log.
#[derive(Serialize)]
pub struct Line<'a> {
    v: u32,
    r#type: &'static str,
    time: Timestamp,
    #[serde(flatten)]
    origin: &'a Origin,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    recap: bool,
    #[serde(flatten)]
    body: &'a Body,
}

impl<'a> Line<'a> {
    pub fn new(origin: &'a Origin, event: &'a Event) -> Self {
        Self {
            v: FORMAT_VERSION,
            r#type: event.body.type_name(),
            time: event.time,
            origin,
            recap: matches!(event.body, Body::Recap(_)),
            body: &event.body,
        }
    }
}

/// Declares an enum whose names are shared by JSON, metric labels and text.
macro_rules! labels {
    ($(#[$doc:meta])* $name:ident { $($(#[$variant_doc:meta])* $variant:ident = $label:literal,)* }) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
        pub enum $name { $($(#[$variant_doc])* #[serde(rename = $label)] $variant,)* }

        impl $name {
            #[allow(dead_code, reason = "not every set of labels is enumerated")]
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            pub fn label(self) -> &'static str {
                match self { $(Self::$variant => $label,)* }
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.label())
            }
        }
    };
}
pub(crate) use labels;
