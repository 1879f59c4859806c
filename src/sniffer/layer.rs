//! What lies between a captured connection's TCP and its Kafka: nothing, TLS that a key log opens, or TLS that stays shut.

use std::net::SocketAddr;

use super::conversation::Conversation;
use super::listener::Listener;
use super::tls::{Plain, Session, Unreadable};
use crate::capture::{Delivery, End, Loss, Mark};
use crate::track::Time;
use crate::wire::Hello;
use crate::wire::resync::is_tls;

enum Layer {
    /// Which ends have sent a segment that begins as a TLS record does. Records may hold TLS too, so one is no proof.
    Unknown([bool; 2]),
    Tls {
        client: End,
        session: Box<Session>,
    },
    /// It is followed by its rhythm, if it may be Kafka.
    Shut,
}

pub struct Layered {
    layer: Layer,
    ends: [SocketAddr; 2],
    pub inner: Conversation,
}

impl Layered {
    pub fn new(ends: [SocketAddr; 2]) -> Self {
        Self { layer: Layer::Unknown([false; 2]), ends, inner: Conversation::new(ends) }
    }

    pub fn skippable(&self, from: End) -> usize {
        if matches!(self.layer, Layer::Tls { .. }) { 0 } else { self.inner.skippable(from) }
    }

    pub fn take(&mut self, listener: &mut Listener, from: End, delivery: Delivery<'_>, now: Time) {
        if let (Layer::Unknown(seen), Delivery::Sent(bytes, _)) = (&mut self.layer, delivery)
            && self.inner.is_searching()
            && is_tls(bytes)
        {
            seen[from as usize] = true;
            let is_client_hello = matches!(bytes, [0x16, _, _, _, _, 1, ..]);
            if is_client_hello {
                self.layer = Layer::Tls { client: from, session: Box::default() };
            } else if *seen == [true; 2] {
                // Of the two ports, a client's is nearly always the higher.
                let by_port = if self.ends[0].port() > self.ends[1].port() { End::First } else { End::Second };
                self.shut(listener, self.inner.likely_client(listener).unwrap_or(by_port), None, now);
            }
        }
        let Layer::Tls { client, session } = &mut self.layer else {
            return self.inner.take(listener, from, delivery, now);
        };
        let (client, side) = (*client, usize::from(from != *client));
        let mark = match delivery {
            Delivery::Sent(bytes, mark) => {
                session.take(side, bytes, now);
                mark
            }
            Delivery::Unseen(count, _) => {
                session.miss(side, count, now);
                Mark::default()
            }
            _ => return self.inner.take(listener, from, delivery, now),
        };
        loop {
            let Some(keys) = &mut listener.keys else {
                // The hello can take two packets, and has the broker's name.
                let Some(hello) = session.opening() else { return };
                return self.shut(listener, client, hello, now);
            };
            match session.next(keys, now) {
                Ok(None) => return,
                Ok(Some((side, plain, at))) => {
                    let delivery = match &plain {
                        Plain::Bytes(bytes) => Delivery::Sent(bytes, mark),
                        Plain::Missed(count) => Delivery::Unseen(*count, Loss::Dropped),
                    };
                    self.inner.take(listener, if side == 0 { client } else { client.other() }, delivery, at);
                }
                Err(Unreadable) => {
                    let name = session.hello.as_ref().and_then(Hello::server_name).map(str::to_owned);
                    self.layer = Layer::Shut;
                    return self.inner.follow_rhythm(listener, client, name.as_deref(), None, now);
                }
            }
        }
    }

    pub fn end(self, listener: &mut Listener, now: Time) {
        if matches!(self.layer, Layer::Unknown(seen) if seen.contains(&true)) && self.inner.is_searching() {
            return listener.saw_tls(self.ends[0], self.ends[1], now);
        }
        self.inner.end(listener, now);
    }

    /// With a `hello`, the connection has just begun with it.
    fn shut(&mut self, listener: &mut Listener, client: End, hello: Option<Hello>, now: Time) {
        self.layer = Layer::Shut;
        let (name, began) = (hello.as_ref().and_then(Hello::server_name), hello.as_ref().map(|_| now));
        self.inner.follow_rhythm(listener, client, name, began, now);
    }
}
