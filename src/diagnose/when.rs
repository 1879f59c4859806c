//! Times as people type them, and the window that they choose.

use std::str::FromStr;
use std::time::Duration;

use jiff::civil::Time;
use jiff::fmt::temporal::Pieces;
use jiff::tz::Offset;

use crate::event::{DAY_MS, Timestamp};

/// How far `around` reaches each way.
const AROUND: Duration = Duration::from_secs(300);

#[derive(Debug, Clone, Copy, PartialEq)]
enum Meaning {
    At(Timestamp),
    /// The whole day that begins then.
    Day(Timestamp),
    /// Milliseconds after midnight in UTC, on a day that the events decide.
    OfDay(i64),
    Ago(Duration),
}

#[derive(Debug, Clone, PartialEq)]
pub struct When {
    pub typed: String,
    meaning: Meaning,
}

impl FromStr for When {
    type Err = String;

    fn from_str(typed: &str) -> Result<Self, String> {
        // A broker's log begins each line with its stamp in brackets.
        let text = typed.trim().trim_start_matches('[').split(']').next().unwrap_or_default();
        let ago = || humantime::parse_duration(text.trim_start_matches('-').trim_end_matches(" ago")).ok();
        let meaning = read_time(text).or_else(|| ago().map(Meaning::Ago)).ok_or_else(|| {
            format!(
                "'{typed}' is neither a time, such as 14:03 or 2026-01-05 14:03+0100, nor how long ago, such as 15m"
            )
        })?;
        Ok(Self { typed: typed.to_owned(), meaning })
    }
}

fn read_time(text: &str) -> Option<Meaning> {
    let text = text.to_uppercase().replace("UTC", "Z").replace(" Z", "Z").replace(" +", "+").replace(" -", "-");
    let is_of_day = text.find(':').is_some_and(|colon| colon <= 2);
    let dated = match text.split_once(':').filter(|_| is_of_day) {
        Some((hour, rest)) => format!("1970-01-01T{hour:0>2}:{rest}"),
        None => text,
    };
    let pieces = Pieces::parse(&dated).ok()?;
    let local = pieces.date().to_datetime(pieces.time().unwrap_or(Time::midnight()));
    let millis = pieces.to_numeric_offset().unwrap_or(Offset::UTC).to_timestamp(local).ok()?.as_millisecond();
    Some(match pieces.time() {
        _ if is_of_day => Meaning::OfDay(millis.rem_euclid(DAY_MS)),
        Some(_) => Meaning::At(Timestamp(millis)),
        None => Meaning::Day(Timestamp(millis)),
    })
}

/// What gives a time its day.
#[derive(Debug, Clone, Copy)]
pub struct Calendar {
    pub now: Timestamp,
    /// Of the events.
    pub first: Timestamp,
    pub last: Timestamp,
}

impl When {
    /// The first and the last moment that it names. A time of day is the latest among the events, or else the nearest.
    fn moments(&self, Calendar { now, first, last }: Calendar) -> (Timestamp, Timestamp) {
        let at = match self.meaning {
            Meaning::Day(start) => return (start, Timestamp(start.0 + DAY_MS - 1)),
            Meaning::At(at) => at,
            Meaning::Ago(ago) => now - ago,
            Meaning::OfDay(millis) => {
                let before = last.0 - (last.0 - millis).rem_euclid(DAY_MS);
                Timestamp(if first.0 - before <= before + DAY_MS - last.0 { before } else { before + DAY_MS })
            }
        };
        (at, at)
    }
}

#[derive(Debug, Default, Clone)]
pub struct Window {
    pub since: Option<When>,
    pub until: Option<When>,
    pub around: Option<When>,
}

impl Window {
    pub fn needs_the_events_days(&self) -> bool {
        let all = [&self.since, &self.until, &self.around];
        all.into_iter().flatten().any(|when| matches!(when.meaning, Meaning::OfDay(_)))
    }

    /// Its first and last moment, where it has them.
    pub fn ends(&self, calendar: Calendar) -> (Option<Timestamp>, Option<Timestamp>) {
        let around = self.around.as_ref().map(|when| match when.moments(calendar) {
            (start, end) if start == end => (start - AROUND, end + AROUND),
            day => day,
        });
        let since = self.since.as_ref().map(|when| when.moments(calendar).0).or(around.map(|(start, _)| start));
        // Beside a start, a time of day is the nearest to that, so that a window may cross midnight.
        let near_start = since.map_or(calendar, |since| Calendar { first: since, last: since, ..calendar });
        (since, self.until.as_ref().map(|when| when.moments(near_start).1).or(around.map(|(_, end)| end)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ends([since, until, around]: [&str; 3]) -> [String; 2] {
        let [first, last, now] =
            ["05T21:00", "06T02:00", "09T12:00"].map(|time| format!("2026-01-{time}:00Z").parse().unwrap());
        let [since, until, around] = [since, until, around].map(|it| (!it.is_empty()).then(|| it.parse().unwrap()));
        let (since, until) = Window { since, until, around }.ends(Calendar { now, first, last });
        [since, until].map(|time| time.map_or(String::new(), |time| time.to_string()[8..23].to_owned()))
    }

    #[test]
    fn a_time_is_read_as_people_type_it() {
        for (typed, meant) in [
            ("22:06", "05T22:06:00.000"),
            (" 1:05 ", "06T01:05:00.000"),
            ("22:06:07Z", "05T22:06:07.000"),
            ("22:06 utc", "05T22:06:00.000"),
            ("00:06+0100", "05T23:06:00.000"),
            ("20:00", "05T20:00:00.000"),
            ("03:00", "06T03:00:00.000"),
            ("2026-01-05", "05T00:00:00.000"),
            ("2026-01-05 22:06", "05T22:06:00.000"),
            ("2026-01-05 22:06:07 -0500", "06T03:06:07.000"),
            ("2026-01-05T22:06:07.5+01:00", "05T21:06:07.500"),
            ("[2026-01-05 22:06:07,123] INFO shutting down", "05T22:06:07.123"),
            ("15m", "09T11:45:00.000"),
            ("-2h", "09T10:00:00.000"),
            ("1 day ago", "08T12:00:00.000"),
        ] {
            assert_eq!(ends([typed, "", ""])[0], meant, "{typed}");
        }
        for typed in ["", "25:00", "2026-02-30", "noon", "22:06 CET", "2:03pm"] {
            assert!(typed.parse::<When>().unwrap_err().contains("such as 14:03"), "{typed}");
        }
    }

    #[test]
    fn a_window_may_cross_midnight_and_a_date_is_its_whole_day() {
        assert_eq!(ends(["23:50", "00:10", ""]), ["05T23:50:00.000", "06T00:10:00.000"]);
        assert_eq!(ends(["", "2026-01-05", ""]), ["", "05T23:59:59.999"]);
        assert_eq!(ends(["", "", "2026-01-05"]), ["05T00:00:00.000", "05T23:59:59.999"]);
        assert_eq!(ends(["", "", "00:03"]), ["05T23:58:00.000", "06T00:08:00.000"]);
    }
}
