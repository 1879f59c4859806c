//! What a connection that cannot be read shows by its rhythm alone. A broker answers a connection's requests in order,
//! so bytes that are followed by silence are a request that waits. Three things look the same and are no trouble: a long
//! poll, a JoinGroup, and a write with acks=0.

use std::sync::Arc;
use std::time::Duration;

use super::client::{Tcp, TcpProbe};
use super::exchanges::PROMPT;
use super::unread::Unread;
use super::{EndpointId, Time};
use crate::event::{Fate, Need, Role};

/// Handshakes and logins are over by then. They are answered whatever comes after them.
const GREETED_AFTER: Duration = Duration::from_secs(1);
/// Prompt answers in a row that show a connection's requests to be of a kind that is answered.
const ESTABLISHED_AFTER: u8 = 3;
/// kafka-go's long poll, which is the longest that a library has by default.
const LONGEST_POLL: Duration = Duration::from_secs(10);
/// A consumer sends its next fetch this soon after an answer.
const ASKS_AGAIN_WITHIN: Duration = Duration::from_millis(50);
/// Heartbeats and commits come less often.
const STEADY_WITHIN: Duration = Duration::from_secs(1);
const MAX_VOTES: i8 = 8;

/// The requests that have been sent since anything was heard.
#[derive(Debug, Clone, Copy)]
struct Out {
    first: Time,
    newest: Time,
}

/// How a wait that is far longer than usual stands.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Overdue {
    /// The broker may be holding it on purpose.
    Alone,
    /// Nothing that is held on purpose looks like this.
    Surely,
}

pub struct Line {
    pub endpoint: EndpointId,
    tcp: Option<TcpProbe>,
    unread: Arc<Unread>,
    /// `None` if it was under way when it was first seen.
    began: Option<Time>,
    /// Where it is seen only now and then, nothing is known of the time since.
    pub known_until: Time,
    out: Option<Out>,
    last_heard: Option<Time>,
    /// When its last two exchanges began.
    starts: [Time; 2],
    /// Sent and heard in the latest exchange.
    bytes: [usize; 2],
    prompt_answers: u8,
    /// Above zero, its exchanges look like fetches.
    reader_votes: i8,
    /// The longest of its recent waits, fading.
    usual: Duration,
    /// Whether the wait that is out has been found to be trouble.
    pub is_stalled: bool,
}

impl Line {
    pub fn new(endpoint: EndpointId, tcp: Option<TcpProbe>, unread: Arc<Unread>, began: Option<Time>) -> Self {
        Self {
            endpoint,
            tcp,
            unread,
            began,
            known_until: Time::NEVER,
            out: None,
            last_heard: None,
            starts: [Time::LONG_AGO; 2],
            bytes: [0; 2],
            prompt_answers: 0,
            reader_votes: 0,
            usual: Duration::ZERO,
            is_stalled: false,
        }
    }

    pub fn sent(&mut self, bytes: usize, at: Time) {
        if let Some(out) = &mut self.out {
            (out.newest, self.bytes[0]) = (at, self.bytes[0].saturating_add(bytes));
            return;
        }
        if let Some(answered) = self.last_heard.filter(|_| self.is_greeted(at)) {
            let [sent, heard] = self.bytes;
            let polls = at.since(answered) <= ASKS_AGAIN_WITHIN && sent / 3 < heard;
            let vote = if polls || heard / 2 > sent { 1 } else { -1 };
            self.reader_votes = (self.reader_votes + vote).clamp(-MAX_VOTES, MAX_VOTES);
        }
        (self.out, self.starts, self.bytes) = (Some(Out { first: at, newest: at }), [self.starts[1], at], [bytes, 0]);
    }

    pub fn heard(&mut self, bytes: usize, at: Time, slow_after: Duration) {
        (self.last_heard, self.bytes[1]) = (Some(at), self.bytes[1].saturating_add(bytes));
        let Some(Out { first, .. }) = self.out.take() else { return };
        if std::mem::take(&mut self.is_stalled) || !self.is_greeted(first) {
            return;
        }
        let wait = at.since(first);
        // Writes with acks=0 are passed by an answer to something else, and so seem to have waited for it.
        let is_prompt = wait < slow_after || (self.role() == Role::Fetch && wait < LONGEST_POLL + slow_after);
        self.prompt_answers = if is_prompt { self.prompt_answers.saturating_add(1) } else { 0 };
        self.usual = if is_prompt { wait.max(self.usual * 7 / 8) } else { self.usual };
    }

    /// An answer may have gone by unseen.
    pub fn lose_sight(&mut self) {
        (self.out, self.began, self.is_stalled) = (None, None, false);
    }

    fn is_greeted(&self, at: Time) -> bool {
        self.began.is_none_or(|began| at.since(began) >= GREETED_AFTER)
    }

    /// Whether an app is known to depend on it. Clients also dial brokers that they do not need.
    pub fn is_established(&self) -> bool {
        self.prompt_answers >= ESTABLISHED_AFTER
    }

    pub fn is_in_steady_use(&self, now: Time) -> bool {
        let [before, latest] = self.starts;
        let gap = STEADY_WITHIN + self.usual;
        self.is_established() && latest.since(before) <= gap && now.since(latest) <= gap
    }

    pub fn role(&self) -> Role {
        if self.reader_votes > 0 { Role::Fetch } else { Role::Produce }
    }

    /// A write may wait for other brokers, and the wire does not say for which.
    pub fn need(&self) -> Need {
        if self.is_established() && self.role() == Role::Produce { Need::Coordinator } else { Need::Process }
    }

    /// When the answer to what is out was due.
    pub fn due(&self) -> Option<Time> {
        let held = if self.role() == Role::Fetch { self.usual } else { Duration::ZERO };
        Some(self.out.filter(|_| !self.unread.is_full())?.first + held)
    }

    /// `None` while its wait is usual, or it is not known to be answered at all.
    pub fn overdue(&self, since: Time, now: Time, slow_after: Duration) -> Option<(Overdue, Fate)> {
        let (Out { first, newest }, waited) = (self.out?, now.since(self.due()?.max(since)));
        if waited < slow_after.max(self.usual * 3).min(slow_after + self.usual) {
            return None;
        }
        let sent_behind = newest.since(first) >= PROMPT;
        let fate = match self.tcp.as_ref().and_then(|read| read()) {
            Some(Tcp::Resending) => Fate::Unacknowledged,
            Some(Tcp::WindowClosed) => Fate::WindowClosed,
            Some(Tcp::Acknowledged) if sent_behind && now.since(newest) >= 2 * PROMPT => Fate::Acknowledged,
            Some(Tcp::Acknowledged) | None => Fate::Late,
        };
        let is_sure = match self.role() {
            _ if fate == Fate::Unacknowledged || (self.began.is_some() && self.last_heard.is_none()) => true,
            _ if !self.is_established() => return None,
            Role::Fetch => now.since(first.max(since)) >= LONGEST_POLL + slow_after,
            // Nothing is sent behind a JoinGroup.
            Role::Produce => sent_behind,
        };
        Some((if is_sure { Overdue::Surely } else { Overdue::Alone }, fate))
    }
}
