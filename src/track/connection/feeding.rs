//! Takes a connection's bytes, whole or a turn at a time.

use std::sync::Arc;
use std::time::Duration;

use super::Connection;
use crate::track::Time;
use crate::track::client::{Client, Leftover, Turn};
use crate::track::shared::Context;
use crate::track::tracker::SharedClient;
use crate::wire::{Foreign, Hello, Progress};

/// What one side sent, as far as it has yet to be observed.
pub struct Read<'a> {
    /// How many bytes went by unseen before `bytes`.
    pub skipped: usize,
    pub bytes: &'a [u8],
    pub at: Time,
}

/// A frame that has been scanned, and whose client has more to do about it.
pub(super) struct Unfinished {
    client: SharedClient,
    leftover: Leftover,
    /// Every turn has the frame's own time, so that no figure depends on how many it takes.
    at: Time,
}

impl Unfinished {
    #[inline]
    pub(super) fn take_from(client: &mut Client, shared: &SharedClient, at: Time) -> Option<Self> {
        client.leftover.take().map(|leftover| Self { client: Arc::clone(shared), leftover, at })
    }
}

impl Connection {
    /// Takes the client's bytes: `skipped` that went by unseen, then `bytes`.
    pub fn client_sent(&mut self, skipped: usize, bytes: &[u8], now: Time) {
        let mut read = Read { skipped, bytes, at: now };
        while self.clients_turn(&mut read) == Turn::MoreToDo {}
    }

    /// Takes the broker's bytes: `skipped` that went by unseen, then `bytes`.
    pub fn broker_sent(&mut self, skipped: usize, bytes: &[u8], now: Time) {
        let mut read = Read { skipped, bytes, at: now };
        while self.brokers_turn(&mut read) == Turn::MoreToDo {}
    }

    /// Does a short part of [`client_sent`](Self::client_sent). Call it with the same `read` until the last turn.
    pub fn clients_turn(&mut self, read: &mut Read<'_>) -> Turn {
        self.turn(read, |this, Read { skipped, bytes, at }| {
            this.request_paused += at.since(this.ready_for_more);
            this.ready_for_more = *at;
            let (whole, count) = (*bytes, skipped.saturating_add(bytes.len()));
            if let Some(encrypted) = &this.encrypted {
                return encrypted.sent(count, *at);
            }
            this.requests.skipped(std::mem::take(skipped));
            while this.blind.is_none() && this.unfinished.is_none() {
                if this.requests.between_frames() {
                    (this.request_began, this.request_paused) = (*at, Duration::ZERO);
                }
                match this.requests.feed(bytes) {
                    Progress::Frame(result) => this.request_ended(result, *at),
                    Progress::Foreign(Foreign::Tls) => {
                        this.follow_rhythm(Hello::at(whole).as_ref().and_then(Hello::server_name), Some(*at), *at)
                    }
                    Progress::Foreign(protocol) => this.not_kafka(protocol, "client", *at),
                    Progress::NeedMore | Progress::Correlation(_) => break,
                }
            }
        })
    }

    /// The same for [`broker_sent`](Self::broker_sent).
    pub fn brokers_turn(&mut self, read: &mut Read<'_>) -> Turn {
        self.turn(read, |this, Read { skipped, bytes, at }| {
            if let Some(encrypted) = &this.encrypted {
                return encrypted.heard(skipped.saturating_add(bytes.len()), *at);
            }
            this.responses.skipped(std::mem::take(skipped));
            while this.blind.is_none() && this.unfinished.is_none() {
                match this.responses.feed(bytes) {
                    Progress::Correlation(correlation) => this.pair(correlation),
                    Progress::Frame(result) => this.response_ended(result, *at),
                    Progress::Foreign(protocol) => this.not_kafka(protocol, "broker", *at),
                    Progress::NeedMore => return this.take_instalment(*at),
                }
            }
        })
    }

    /// An unfinished frame comes first, whichever side sent it, so that a client sees its frames in order.
    #[inline]
    fn turn<'a>(&mut self, read: &mut Read<'a>, scan: impl FnOnce(&mut Self, &mut Read<'a>)) -> Turn {
        if self.unfinished.is_some() {
            self.guarded(read.at, Self::continue_frame);
            return Turn::MoreToDo;
        }
        self.guarded(read.at, |this| scan(this, read));
        if self.unfinished.is_some() { Turn::MoreToDo } else { Turn::Last }
    }

    pub(super) fn finish_frame(&mut self) {
        while self.unfinished.is_some() {
            self.continue_frame();
        }
    }

    fn continue_frame(&mut self) {
        let Some(Unfinished { client: shared, mut leftover, at }) = self.unfinished.take() else { return };
        let mut client = shared.lock();
        if leftover(&mut client, &mut Context::new(&self.tracker.shared, at)) == Turn::MoreToDo {
            client.leftover = Some(leftover);
        }
        self.unfinished = Unfinished::take_from(&mut client, &shared, at);
    }
}
