//! Wall-clock time, at the millisecond precision of the event log.

use std::borrow::Cow;
use std::fmt;
use std::ops::{Add, Sub};
use std::str::FromStr;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

pub const DAY_MS: i64 = 86_400_000;
/// The last millisecond that RFC 3339 can write.
const END_OF_YEAR_9999: i64 = 253_402_300_799_999;

/// Milliseconds since the Unix epoch.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Timestamp(pub i64);

impl Timestamp {
    /// The same moment, by a clock that has since been set forward by `millis`.
    pub fn redate(&mut self, millis: i64) {
        self.0 = self.0.saturating_add(millis).clamp(0, END_OF_YEAR_9999);
    }

    pub fn nanos(self) -> i64 {
        self.0.saturating_mul(1_000_000)
    }

    /// The time since `earlier`, or zero if that is later.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_millis(self.0.saturating_sub(earlier.0).max(0).cast_unsigned())
    }
}

fn whole_millis(duration: Duration) -> i64 {
    duration.as_millis().try_into().unwrap_or(i64::MAX)
}

impl From<SystemTime> for Timestamp {
    fn from(time: SystemTime) -> Self {
        Self(time.duration_since(UNIX_EPOCH).map_or(0, whole_millis))
    }
}

impl Add<Duration> for Timestamp {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(whole_millis(duration)))
    }
}

impl Sub<Duration> for Timestamp {
    type Output = Self;

    fn sub(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(whole_millis(duration)))
    }
}

impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let since_epoch = Duration::from_millis(self.0.clamp(0, END_OF_YEAR_9999).cast_unsigned());
        humantime::format_rfc3339_millis(UNIX_EPOCH + since_epoch).fmt(f)
    }
}

impl FromStr for Timestamp {
    type Err = humantime::TimestampError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        // humantime reads only UTC, so an offset such as +02:00 is taken off first.
        let offset = |&[sign, h1, h2, colon, m1, m2]: &[u8; 6]| {
            let digits = [h1, h2, m1, m2].map(|digit| i64::from(digit) - i64::from(b'0'));
            let [h1, h2, m1, m2] = digits;
            let is_offset =
                matches!(sign, b'+' | b'-') && colon == b':' && digits.iter().all(|digit| (0..10).contains(digit));
            is_offset.then(|| ((h1 * 10 + h2) * 60 + m1 * 10 + m2) * if sign == b'+' { 60_000 } else { -60_000 })
        };
        let offset = text.as_bytes().last_chunk().and_then(offset);
        let local = text.get(..text.len() - if offset.is_some() { 6 } else { 0 }).unwrap_or(text);
        humantime::parse_rfc3339_weak(local).map(|time| Self(Self::from(time).0 - offset.unwrap_or(0)))
    }
}

impl Serialize for Timestamp {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Timestamp {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        struct Text<'a>(#[serde(borrow)] Cow<'a, str>);
        let Text(text) = Text::deserialize(deserializer)?;
        text.parse().map_err(|_| serde::de::Error::custom(format_args!("'{text}' is not an RFC 3339 time")))
    }
}
