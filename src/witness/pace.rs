//! How often the witness may ask. A thousand sidecars must not finish off a sick cluster.

use std::time::Duration;

use crate::track::Time;

/// In calm, each broker is asked no more often.
pub const CALM_INTERVAL: Duration = Duration::from_secs(10);
/// No two requests are closer, to whichever brokers they go. Jitter only adds to it.
pub const MIN_INTERVAL: Duration = Duration::from_millis(50);
/// The interval, by how long there has been no news of the cluster. After the last, it is as in calm.
const BACKOFF: [(Duration, Duration); 3] = [
    (Duration::from_secs(20), MIN_INTERVAL),
    (Duration::from_secs(60), Duration::from_millis(250)),
    (Duration::from_secs(300), Duration::from_secs(1)),
];
const JITTER: f64 = 0.3;
const TROUBLE_LINGERS: Duration = Duration::from_secs(10);
/// Trouble that returns sooner is the same trouble, and does not undo the backoff.
const NEW_TROUBLE_AFTER: Duration = Duration::from_secs(30);
const MAX_BYTES_PER_SECOND: f64 = 1e6;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Polling {
    /// Quickly only while clients or the cluster are in trouble.
    OnTrouble,
    Steady(Duration),
}

pub struct Pace {
    polling: Polling,
    last_trouble: Time,
    last_news: Time,
    last_request: Time,
    /// What the next interval is multiplied by.
    stretch: f64,
    /// When the bytes so far are within their limit.
    paid_for: Time,
    random: fastrand::Rng,
}

impl Pace {
    pub fn new(polling: Polling, random: fastrand::Rng) -> Self {
        let never = Time::LONG_AGO;
        Self {
            polling,
            last_trouble: never,
            last_news: never,
            last_request: never,
            stretch: 1.0,
            paid_for: never,
            random,
        }
    }

    pub fn trouble(&mut self, now: Time) {
        if now.since(self.last_trouble) >= NEW_TROUBLE_AFTER {
            self.last_news = now;
        }
        self.last_trouble = now;
    }

    pub fn news(&mut self, now: Time) {
        (self.last_trouble, self.last_news) = (now, now);
    }

    /// Between any two requests. `None` in calm.
    pub fn interval(&self, now: Time) -> Option<Duration> {
        match self.polling {
            Polling::Steady(interval) => Some(interval),
            Polling::OnTrouble => self.backoff(now),
        }
    }

    /// Whether there is trouble that is recent enough to be followed.
    pub fn is_alert(&self, now: Time) -> bool {
        self.backoff(now).is_some()
    }

    /// When a request may go, if requests are to be this far apart.
    pub fn next_request(&self, interval: Duration) -> Time {
        (self.last_request + interval.mul_f64(self.stretch)).max(self.paid_for)
    }

    pub fn requested(&mut self, now: Time) {
        (self.last_request, self.stretch) = (now, 1.0 + self.random.f64() * JITTER);
    }

    pub fn transferred(&mut self, bytes: usize) {
        self.paid_for =
            self.paid_for.max(self.last_request) + Duration::from_secs_f64(bytes as f64 / MAX_BYTES_PER_SECOND);
    }

    fn backoff(&self, now: Time) -> Option<Duration> {
        let step = BACKOFF.iter().find(|(until, _)| now.since(self.last_news) < *until);
        step.map(|(_, interval)| *interval).filter(|_| now.since(self.last_trouble) < TROUBLE_LINGERS)
    }
}
