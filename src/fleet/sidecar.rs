//! A running proxy, as another command reaches it through its admin port.

use std::net::SocketAddr;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Result, anyhow, ensure};
use ureq::Body;
use ureq::http::Response;

use crate::event::{CURSOR_HEADER, Event, MISSED_HEADER, Origin, TIME_HEADER, Timestamp};
use crate::report::parse_line;

const PATIENCE: Duration = Duration::from_secs(10);
const MAX_ANSWER_BYTES: u64 = 64 << 20;

#[derive(Clone)]
pub struct Sidecar {
    pub admin: SocketAddr,
    pub token: Option<String>,
}

pub struct Page {
    pub cursor: String,
    /// Events before these are lost, and these are a recap.
    pub missed: bool,
    /// How far its clock is ahead of ours, beyond what the round trip explains.
    pub least_ahead_ms: i64,
    pub events: Vec<(Origin, Event)>,
}

impl Page {
    /// How many events its run has written.
    pub fn position(&self) -> u64 {
        self.cursor.rsplit_once('-').and_then(|(_, count)| count.parse().ok()).unwrap_or(0)
    }

    pub fn run_id(&self) -> &str {
        self.cursor.rsplit_once('-').map_or("", |(run, _)| run)
    }
}

impl Sidecar {
    /// Asks `/api/v1/NAME`.
    pub fn get(&self, name: &str, query: impl IntoIterator<Item = (&'static str, String)>) -> Result<Response<String>> {
        self.read(self.ask(name, query)?)
    }

    fn ask(&self, name: &str, query: impl IntoIterator<Item = (&'static str, String)>) -> Result<Response<Body>> {
        let config = ureq::Agent::config_builder().proxy(None).max_redirects(0).http_status_as_error(false);
        let config = config.input_buffer_size(16 << 10).output_buffer_size(8 << 10).max_response_header_size(8 << 10);
        let config = config.timeout_connect(Some(PATIENCE)).timeout_recv_response(Some(PATIENCE));
        let (admin, agent) = (self.admin, config.timeout_global(Some(3 * PATIENCE)).build().new_agent());
        let mut request = agent.get(format!("http://{admin}/api/v1/{name}")).query_pairs(query);
        if let Some(token) = &self.token {
            request = request.header("Authorization", format!("Bearer {token}"));
        }
        let answer = request.call().map_err(|error| self.is_unreachable(&error))?;
        ensure!(
            answer.status() != 401,
            "the proxy at {admin} needs its token; give it with --admin-token or LEADERLENS_ADMIN_TOKEN"
        );
        Ok(answer)
    }

    fn read(&self, answer: Response<Body>) -> Result<Response<String>> {
        let (head, mut body) = answer.into_parts();
        let text = body.with_config().limit(MAX_ANSWER_BYTES).read_to_string();
        Ok(Response::from_parts(head, text.map_err(|error| self.is_unreachable(&error))?))
    }

    fn is_unreachable(&self, error: &ureq::Error) -> anyhow::Error {
        anyhow!(
            "no answer from a proxy at {}: {error}; start one with `leaderlens run`, or give its address with --admin",
            self.admin
        )
    }

    /// The events since `cursor`, or a recap. `admit` is given their size before they are read.
    pub fn events(&self, cursor: Option<&str>, admit: impl FnOnce(u64)) -> Result<Page> {
        let (asked, began) = (Timestamp::from(SystemTime::now()), Instant::now());
        let answer = self.ask("events", cursor.map(|cursor| ("cursor", cursor.to_owned())))?;
        let answered = asked + began.elapsed();
        admit(answer.body().content_length().unwrap_or(0));
        let answer = self.read(answer)?;
        let header = |name: &str| answer.headers().get(name)?.to_str().ok();
        let (cursor, time) = header(CURSOR_HEADER)
            .zip(header(TIME_HEADER).and_then(|time| time.parse::<Timestamp>().ok()))
            .ok_or_else(|| self.is_foreign(&answer))?;
        let (mut origin, mut events) = (Origin::default(), Vec::new());
        for line in answer.body().lines() {
            let event = parse_line(line, &mut origin)
                .map_err(|_| anyhow!("the proxy at {} sent an event that this release cannot read", self.admin))?;
            events.extend(event.map(|event| (origin.clone(), event)));
        }
        let least_ahead_ms = time.0 - time.clamp(asked, answered).0;
        Ok(Page { cursor: cursor.to_owned(), missed: header(MISSED_HEADER).is_some(), least_ahead_ms, events })
    }

    pub fn is_foreign(&self, answer: &Response<String>) -> anyhow::Error {
        anyhow!(
            "{} answered with HTTP {}, and not as this release of leaderlens does; check --admin",
            self.admin,
            answer.status()
        )
    }
}
