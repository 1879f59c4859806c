//! What the witness asks, and what can come of it.

use std::sync::Arc;
use std::time::Duration;

use crate::client::{Failure, Metadata};
use crate::event::{Name, Place, Source};
use crate::wire::admin::{Quorum, Registry};
use crate::wire::{BrokerId, ErrorCode, HostPort};

/// `None` is a bootstrap address.
pub type Whom = Option<BrokerId>;

#[derive(Debug, Clone, PartialEq)]
pub enum Question {
    /// The topics are in order.
    Metadata(Arc<[Name]>),
    /// Which topics there are.
    Topics,
    Readiness(Vec<(Place, Option<i32>)>),
    Quorum,
    Fenced,
}

impl Question {
    pub fn source(&self) -> Source {
        match self {
            Self::Metadata(_) => Source::Brokers,
            Self::Topics => Source::Topics,
            Self::Readiness(_) => Source::Readiness,
            Self::Quorum => Source::Quorum,
            Self::Fenced => Source::Fencing,
        }
    }

    /// The question about the quorum is given up early, as it keeps the broker from being asked others.
    pub fn timeout(&self) -> Duration {
        Duration::from_millis(if *self == Self::Quorum { 1500 } else { 5000 })
    }
}

#[derive(Debug)]
pub struct Ask {
    pub whom: Whom,
    pub address: HostPort,
    pub question: Question,
}

#[derive(Debug)]
pub enum Reply {
    Metadata(Metadata),
    Topics(Vec<Name>),
    Readiness(Vec<(Place, ErrorCode)>),
    Quorum(Quorum),
    Fenced(Registry),
}

#[derive(Debug)]
pub enum Report {
    Connecting,
    CannotConnect(Failure),
    Sent,
    /// With the bytes of the request and its answer.
    Answered(Reply, usize),
    Failed(Failure),
    /// An idle connection ended that long ago, and the broker has refused a new one.
    Vanished(Duration),
}
