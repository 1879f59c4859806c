//! `/api/v1/events`: the events as they happen, for a reader that asks again with its cursor. Little is
//! kept while nobody reads.

use std::collections::{HashMap, VecDeque};
use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Query, State};
use axum::http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use axum::response::Response;

use super::api::refusal;
use super::event_log::line;
use super::{Sources, packed};
use crate::event::{Body, CURSOR_HEADER, Event, MISSED_HEADER, Origin, TIME_HEADER};
use crate::memory::Pressure;
use crate::track::Time;

const KEPT_FOR: Duration = Duration::from_secs(300);
/// Room for every event of 10,000 partitions moving at once.
const MAX_BYTES: usize = 32 << 20;
/// A run's first events are kept for a reader that has yet to find it.
const MAX_BYTES_UNREAD: usize = 256 << 10;

#[derive(Default)]
pub struct Feed {
    /// Boxed, so that no spare capacity escapes the limit.
    lines: VecDeque<(Time, Box<[u8]>)>,
    bytes: usize,
    /// How many events came before the first line.
    passed: u64,
    last_read: Option<Time>,
}

impl Feed {
    pub fn add(&mut self, origin: &Origin, events: &[Event], now: Time, pressure: Pressure) {
        let max_bytes =
            if pressure == Pressure::None && self.last_read.is_some() { MAX_BYTES } else { MAX_BYTES_UNREAD };
        let is_wanted = self.last_read.is_some() || (self.passed == 0 && events.len() <= 1000);
        if !is_wanted || now.since(self.last_read.unwrap_or(Time::ZERO)) > KEPT_FOR {
            *self = Feed { passed: self.passed + (self.lines.len() + events.len()) as u64, ..Feed::default() };
            return;
        }
        for line in events.iter().map(|event| line(origin, event)) {
            self.bytes += line.len();
            self.lines.push_back((now, line.as_slice().into()));
            while let Some((written, oldest)) = self.lines.front()
                && (self.bytes > max_bytes || now.since(*written) > KEPT_FOR)
            {
                (self.bytes, self.passed) = (self.bytes - oldest.len(), self.passed + 1);
                self.lines.pop_front();
            }
        }
    }
}

/// Another run's cursor stands for this one's beginning. With no cursor, or one that leads nowhere, the
/// answer is a recap.
pub async fn answer(
    State(sources): State<Arc<Sources>>,
    Query(mut query): Query<HashMap<String, String>>,
    request: HeaderMap,
) -> Response {
    let given = query.remove("cursor");
    if let Some(name) = query.keys().next() {
        return refusal(StatusCode::BAD_REQUEST, format!("the events take no '{name}', only a cursor"));
    }
    let (now, origin, mut feed) = (sources.now(), &sources.pipeline.origin, sources.feed.lock());
    feed.last_read = Some(now);
    let read = given.as_deref().and_then(|cursor| {
        let own = cursor.strip_prefix(&*origin.run_id).and_then(|rest| rest.strip_prefix('-'));
        let number: u64 = own.map_or(Some(0), |number| number.parse().ok())?;
        usize::try_from(number.checked_sub(feed.passed)?).ok().filter(|read| *read <= feed.lines.len())
    });
    let mut response = packed::answer(&request, "application/x-ndjson", |out| {
        let Some(read) = read else {
            let (time, recap) =
                (sources.pipeline.tracker.timestamp(now), sources.pipeline.diagnosis.lock().recap(origin));
            let mut lines =
                recap.into_iter().map(|body| line(origin, &Event { time, body: Body::Recap(Box::new(body)) }));
            return Ok(lines.try_for_each(|line| out.write_all(&line))?);
        };
        Ok(feed.lines.range(read..).try_for_each(|(_, line)| out.write_all(line))?)
    });
    let cursor = format!("{}-{}", origin.run_id, feed.passed + feed.lines.len() as u64);
    for (name, value) in [(CURSOR_HEADER, cursor), (TIME_HEADER, sources.pipeline.tracker.timestamp(now).to_string())] {
        response.headers_mut().extend(HeaderValue::try_from(value).map(|value| (HeaderName::from_static(name), value)));
    }
    if given.is_some() && read.is_none() {
        response.headers_mut().insert(MISSED_HEADER, HeaderValue::from_static("true"));
    }
    response
}
