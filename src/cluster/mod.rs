//! The model of a cluster's history that `track` and `diagnose` share: who led when, who was away
//! when, and what follows from the two. `T` is a moment on either one's clock.

mod outages;
mod slots;
mod terms;

pub use outages::{Outage, Outages};
pub use slots::Slots;
pub use terms::{LeaderTerm, Terms};

use crate::wire::BrokerId;

pub trait BrokerHistory<T: Copy + Ord + 'static> {
    /// Each stretch in which the broker could not be reached, or Metadata did not list it.
    fn absences(&self, broker: BrokerId) -> impl Iterator<Item = &Outage<T>>;

    /// Whether a client that was told of `leader` had somewhere to send to at that moment.
    fn is_usable(&self, leader: Option<BrokerId>, at: T) -> bool {
        leader.is_some_and(|broker| !self.absences(broker).any(|outage| outage.contains(at)))
    }
}
