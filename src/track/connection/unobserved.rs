//! What a connection counts and says when a frame, or all the rest of it, cannot be observed.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use super::{Connection, forget};
use crate::event::{BlindReason, ClientName};
use crate::track::Time;
use crate::track::encrypted::{ENCRYPTED_CLIENT, Encrypted};
use crate::track::line::Line;
use crate::track::shared::Context;
use crate::track::stall::Closer;
use crate::wire::{Api, Flaw, Foreign};

impl Connection {
    /// A panic in `work` blinds this connection, and goes no further.
    #[inline]
    pub(in crate::track) fn guarded(&mut self, now: Time, work: impl FnOnce(&mut Self)) {
        if catch_unwind(AssertUnwindSafe(|| work(self))).is_err() {
            let tracker = Arc::clone(&self.tracker);
            tracker.shared.note_fault();
            tracker.contain(|| self.go_blind(BlindReason::Fault, "observing a connection failed".to_owned(), now));
        }
    }

    /// Whether a request with this correlation id is waiting for its response.
    pub fn awaits(&self, correlation: i32) -> bool {
        self.pending.iter().any(|pending| pending.correlation == correlation)
    }

    /// The responses to the requests so far may have gone by unseen.
    pub fn miss_responses(&mut self, now: Time) {
        if !self.pending.is_empty() {
            self.forget_requests(now);
        }
    }

    /// Bytes have gone by unseen. Feed each direction again from the beginning of a frame.
    pub fn lose_sight(&mut self, now: Time) {
        (self.requests, self.responses) = Default::default();
        self.encrypted.iter().for_each(|encrypted| encrypted.lose_sight(now));
        self.forget_requests(now);
    }

    /// It is TLS, so from now on only its waits are followed. `began` is when its hello was sent, if that still waits.
    pub fn follow_rhythm(&mut self, server_name: Option<&str>, began: Option<Time>, now: Time) {
        self.guarded(now, |this| {
            let brokers = &this.tracker.shared.cluster;
            this.endpoint = server_name.map_or(this.endpoint, |name| brokers.lock().brokers.asked_for(this.endpoint, name));
            let broker = brokers.lock().brokers.address_of(this.endpoint);
            let detail = format!(
                "the client speaks TLS on a connection from {} to {broker}, so only its waits are seen, and no errors, partitions or client ids",
                this.host
            );
            this.go_blind(BlindReason::Tls, detail, now);
            let mut line = Line::new(this.endpoint, this.tcp.clone(), Arc::clone(&this.unread), began);
            began.into_iter().for_each(|began| line.sent(1, began));
            let name = ClientName { client_id: ENCRYPTED_CLIENT.into(), client_host: this.host.clone() };
            this.encrypted = Some(Encrypted::new(Arc::clone(&this.tracker), name, line, now));
        });
    }

    fn forget_requests(&mut self, now: Time) {
        self.guarded(now, |this| {
            this.pending.drain(..).chain(this.answering.take()).for_each(|pending| forget(Some(pending)));
            for client in &this.users {
                client.lock().lose_sight_of(this.id, &mut Context::new(&this.tracker.shared, now));
            }
        });
    }

    pub(super) fn flawed(&self, flaw: Flaw, api: Api, version: i16, direction: &str, now: Time) {
        let (reason, what) = match flaw {
            Flaw::Corrupt => (BlindReason::Corrupt, "is malformed"),
            Flaw::TooLarge => (BlindReason::TooLarge, "has more entries than can be followed"),
        };
        self.unobserved(reason, now, || format!("a {api} v{version} {direction} {what}"));
    }

    pub(super) fn unobserved(&self, reason: BlindReason, now: Time, what: impl FnOnce() -> String) {
        self.tracker.shared.blind.frame(reason);
        self.tracker
            .shared
            .stamp(now)
            .blind(reason, None, || format!("{} (client host {}); it was relayed unobserved", what(), self.host));
    }

    pub(super) fn not_kafka(&mut self, protocol: Foreign, side: &str, now: Time) {
        let (reason, what, fix) = match protocol {
            Foreign::Tls => (
                BlindReason::Tls,
                "speaks TLS",
                "to see inside, set --broker-tls and have the client speak plaintext, or set --client-tls-cert too",
            ),
            Foreign::Http => (BlindReason::Http, "speaks HTTP", "check the port"),
            Foreign::Unframed => {
                (BlindReason::NotKafka, "sent a negative frame size", "check that both ends speak Kafka")
            }
        };
        let broker = self.tracker.shared.cluster.lock().brokers.address_of(self.endpoint);
        self.go_blind(
            reason,
            format!(
                "the {side} {what} on a connection from {} to {broker}, which is relayed unobserved; {fix}",
                self.host
            ),
            now,
        );
    }

    pub(super) fn leads_elsewhere(&mut self, now: Time) {
        self.tracker.shared.blind.frame(BlindReason::OtherCluster);
        self.go_blind(
            BlindReason::OtherCluster,
            "a connection to a second cluster is relayed unobserved; run one proxy per cluster".to_owned(),
            now,
        );
    }

    /// It is marked blind first, since the rest could panic again.
    fn go_blind(&mut self, reason: BlindReason, detail: String, now: Time) {
        if self.blind.is_some() {
            return;
        }
        self.blind = Some(reason);
        self.tracker.shared.blind.connection_lost_to(reason);
        self.tracker.shared.stamp(now).blind(reason, None, || detail);
        (self.requests, self.responses) = Default::default();
        self.pending.drain(..).chain(self.answering.take()).for_each(|pending| forget(Some(pending)));
        self.leave_clients(Closer::Client, now);
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        if let Some(reason) = self.blind {
            self.tracker.shared.blind.connection_ended(reason);
        }
    }
}
