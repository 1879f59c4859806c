//! When a broker was away.

const MAX_OUTAGES: usize = 16;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Outage<T> {
    pub went: T,
    /// `None` while it lasts.
    pub back: Option<T>,
}

impl<T: Copy + Ord> Outage<T> {
    pub fn contains(&self, at: T) -> bool {
        self.went <= at && self.back.is_none_or(|back| at < back)
    }
}

/// The latest outages, oldest first.
#[derive(Debug, Default)]
pub struct Outages<T>(Vec<Outage<T>>);

impl<T: Copy> Outages<T> {
    pub fn away_since(&self) -> Option<T> {
        self.last().filter(|outage| outage.back.is_none()).map(|outage| outage.went)
    }

    /// Notes that it went or came back at `at`. Returns false if that is no change.
    pub fn set_away(&mut self, away: bool, at: T) -> bool {
        match self.0.last_mut().filter(|outage| outage.back.is_none()) {
            Some(lasting) if !away => lasting.back = Some(at),
            None if away => {
                self.0.drain(..self.0.len().saturating_sub(MAX_OUTAGES - 1));
                self.0.push(Outage { went: at, back: None });
            }
            _ => return false,
        }
        true
    }

    pub fn forget_before(&mut self, horizon: T)
    where
        T: Ord,
    {
        self.0.retain(|outage| outage.back.is_none_or(|back| back >= horizon));
    }

    pub fn times_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.0.iter_mut().flat_map(|Outage { went, back }| [went].into_iter().chain(back))
    }
}

impl<T> std::ops::Deref for Outages<T> {
    type Target = [Outage<T>];

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}
