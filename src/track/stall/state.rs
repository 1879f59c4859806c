//! The states of the stall machine.

use super::record::Stall;
use super::report::{Ending, Report};
use crate::event::OpenState;
use crate::track::Time;

#[derive(Debug)]
pub enum State {
    /// Nothing is wrong, or the client has no business with the resource. No table holds this state.
    Idle,
    /// There was trouble, and no sign that the client cares. Its next request can still show that.
    Dormant(Box<Stall>),
    /// Its leader is absent or unreachable, and no request has shown yet that the client cares.
    Suspected(Box<Stall>),
    /// A request is out past its time.
    Overdue(Box<Stall>),
    /// The client closed its connection on a request, and may send it again.
    ClientClosed(Box<Stall>),
    /// It was refused as clients are in normal use. That counts only if it lasts.
    Routine(Box<Stall>),
    Stalled(Box<Stall>),
    /// No request fails, and yet the client gets nowhere, or falls behind.
    Stuck(Box<Stall>),
    /// A request was answered a little late. That counts only if trouble turns up near it.
    BrieflyLate(Box<Stall>, Box<Ending>),
    /// It is over, and batches that queued up behind it are still arriving.
    CountingBacklog(Box<Report>),
}

impl State {
    /// Its stall, unless that is over.
    pub fn open(&self) -> Option<&Stall> {
        match self {
            Self::Dormant(stall)
            | Self::Suspected(stall)
            | Self::Overdue(stall)
            | Self::ClientClosed(stall)
            | Self::Routine(stall)
            | Self::Stalled(stall)
            | Self::Stuck(stall) => Some(stall),
            Self::Idle | Self::BrieflyLate(..) | Self::CountingBacklog(_) => None,
        }
    }

    /// The same state, with a change to its stall if that is open.
    pub(super) fn noting(mut self, change: impl FnOnce(&mut Stall)) -> Self {
        if let Self::Dormant(stall)
        | Self::Suspected(stall)
        | Self::Overdue(stall)
        | Self::ClientClosed(stall)
        | Self::Routine(stall)
        | Self::Stalled(stall)
        | Self::Stuck(stall) = &mut self
        {
            change(stall);
        }
        self
    }

    /// The same state, with what `other` has too kept only once.
    pub(super) fn shared_with(self, other: &Self) -> Self {
        match (self, other) {
            (Self::CountingBacklog(mut report), Self::CountingBacklog(twin)) => {
                report.event.share_with(&twin.event);
                Self::CountingBacklog(report)
            }
            (state, _) => {
                state.noting(|stall| other.open().into_iter().for_each(|twin| stall.history.share_with(&twin.history)))
            }
        }
    }

    pub(super) fn id(&self) -> Option<u64> {
        match self {
            Self::BrieflyLate(stall, _) => Some(stall.id),
            Self::CountingBacklog(report) => Some(report.event.head.stall_id),
            _ => self.open().map(|stall| stall.id),
        }
    }

    /// How people see it, if they do.
    pub fn shown(&self) -> Option<OpenState> {
        match self {
            Self::Suspected(_) | Self::Overdue(_) => Some(OpenState::Suspected),
            Self::Stalled(_) | Self::Stuck(_) => Some(OpenState::Confirmed),
            _ => None,
        }
    }

    /// Its stall, if a request shows the client waiting or the client was busy until it was cut off.
    pub fn felt(&self) -> Option<&Stall> {
        self.open().filter(|stall| self.shown().is_some() && (stall.payload.is_some() || stall.interrupted_steady_use))
    }

    /// When it began, unless it has been reported.
    pub fn start(&self) -> Option<Time> {
        match self {
            Self::BrieflyLate(stall, _) => Some(stall.start),
            Self::CountingBacklog(report) => Some(report.start),
            _ => self.open().map(|stall| stall.start),
        }
    }

    /// Which of the budgets it takes room in.
    pub(super) fn budget(&self) -> Option<usize> {
        match self {
            Self::Dormant(_) => Some(0),
            Self::Suspected(_) | Self::BrieflyLate(..) => Some(1),
            Self::Overdue(_) | Self::ClientClosed(_) | Self::Routine(_) | Self::Stalled(_) | Self::Stuck(_) => Some(2),
            Self::Idle | Self::CountingBacklog(_) => None,
        }
    }
}
