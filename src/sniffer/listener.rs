//! What the connections of a capture have shown so far of where Kafka is, and what was missed of it.

use std::net::{IpAddr, SocketAddr};
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashSet;

use super::copies::Originals;
use super::layer::Layered;
use crate::capture::{Census, Delivery, End, Observer, Segment};
use crate::event::BlindReason;
use crate::security::KeyLog;
use crate::track::{Time, Tracker};

/// Where brokers usually listen. What cannot be read there is taken for Kafka.
const USUAL_PORTS: RangeInclusive<u16> = 9092..=9098;
const MAX_SERVERS: usize = 4096;
const MATCH_INTERVAL: Duration = Duration::from_millis(500);
/// TLS there is far more often HTTPS than Kafka.
const HTTPS_PORT: u16 = 443;

/// Whether all that has been seen of something was the same.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Seen<T> {
    None,
    One(T),
    Several,
}

impl<T: PartialEq> Seen<T> {
    fn note(&mut self, value: T) {
        match self {
            Self::None => *self = Self::One(value),
            Self::One(only) if *only != value => *self = Self::Several,
            _ => {}
        }
    }
}

pub struct Listener {
    pub tracker: Arc<Tracker>,
    pub keys: Option<KeyLog>,
    pub capture_ended: bool,
    pub has_cluster_traffic: bool,
    has_tls: bool,
    ports: Vec<u16>,
    /// Where requests have gone, and the ports that Metadata has named.
    servers: HashSet<SocketAddr>,
    advertised_ports: HashSet<u16>,
    brokers_used: Seen<SocketAddr>,
    client_hosts: Seen<IpAddr>,
    pub originals: Originals,
    first_miss: Option<BlindReason>,
    next_match: Time,
}

impl Listener {
    pub fn new(tracker: Arc<Tracker>, ports: Vec<u16>) -> Self {
        Self {
            tracker,
            keys: None,
            capture_ended: false,
            has_cluster_traffic: false,
            has_tls: false,
            ports,
            servers: HashSet::default(),
            advertised_ports: HashSet::default(),
            brokers_used: Seen::None,
            client_hosts: Seen::None,
            originals: Originals::default(),
            first_miss: None,
            next_match: Time::ZERO,
        }
    }

    pub fn listens_to(&self, segment: &Segment<'_>) -> bool {
        self.ports.is_empty() || self.ports.iter().any(|port| [segment.from.port(), segment.to.port()].contains(port))
    }

    pub fn is_broker(&self, address: SocketAddr) -> bool {
        self.servers.contains(&address)
            || self.advertised_ports.contains(&address.port())
            || self.ports.contains(&address.port())
    }

    pub fn may_be_broker(&self, address: SocketAddr) -> bool {
        self.is_broker(address) || (self.ports.is_empty() && USUAL_PORTS.contains(&address.port()))
    }

    pub fn note_request(&mut self, client: SocketAddr, broker: SocketAddr) {
        if self.servers.len() >= MAX_SERVERS {
            self.servers.clear();
        }
        self.servers.insert(broker);
        self.brokers_used.note(broker);
        self.client_hosts.note(client.ip());
    }

    pub fn addresses_changed(&mut self, now: Time) {
        self.advertised_ports.extend(self.tracker.advertised().into_iter().map(|(_, address)| address.port));
        self.tracker.match_addresses_to_brokers(now);
    }

    pub fn missed(&mut self, reason: BlindReason, client: SocketAddr, broker: SocketAddr, now: Time) {
        self.first_miss.get_or_insert(reason);
        self.tracker.blind(reason, now, || {
            let what = match reason {
                BlindReason::SnapLength => "has packets that are cut short",
                BlindReason::OneDirection => "has only one direction",
                BlindReason::Encrypted => {
                    "has only TLS, in one direction or on a port that is not known to be Kafka's,"
                }
                _ => "lacks packets",
            };
            format!("the capture {what} of a connection from {} to {broker}", client.ip())
        });
    }

    /// A broker can listen on any port, so TLS may hide one wherever it is.
    pub fn saw_tls(&mut self, client: SocketAddr, server: SocketAddr, now: Time) {
        self.has_tls = true;
        if ![client.port(), server.port()].contains(&HTTPS_PORT) || self.is_broker(server) {
            self.missed(BlindReason::Encrypted, client, server, now);
        }
    }

    pub fn tick(&mut self, now: Time) {
        if now < self.next_match {
            return;
        }
        self.next_match = now + MATCH_INTERVAL;
        self.tracker.match_addresses_to_brokers(now);
        // A client's host would show no replication, and no other client.
        if let Seen::One(broker) = self.brokers_used
            && (self.has_cluster_traffic || self.client_hosts == Seen::Several)
            && self.tracker.advertised().len() != 1
            && self.tracker.lose_sight_of_retries(now)
        {
            self.tracker.blind(BlindReason::OneBroker, now, || {
                format!("the capture shows only the broker at {broker}, so not when clients that left it recovered")
            });
        }
    }

    /// `None` if a client was found.
    pub fn why_nothing_was_found(&self, census: &Census) -> Option<&'static str> {
        (self.brokers_used == Seen::None).then_some(match self.first_miss {
            _ if self.has_tls => {
                "What may be Kafka is TLS; give its port in --kafka-ports to time its waits, or --key-log to see inside"
            }
            _ if census.snapped > 0 => "Its packets are cut short; capture whole ones, with tcpdump -s 0",
            Some(BlindReason::OneDirection) => {
                "It has only one direction; capture with 'port 9092' rather than 'src port'"
            }
            _ if self.has_cluster_traffic => "Its Kafka traffic is all between brokers; capture the clients' port",
            _ if !self.ports.is_empty() => "Only the --kafka-ports were read; leave that out to read all",
            _ => {
                "Capture the brokers' port while a client is at work, in plaintext: tcpdump -i any -w FILE 'port 9092'"
            }
        })
    }
}

impl Observer for Listener {
    type Conversation = Layered;

    fn begin(&mut self, ends: [SocketAddr; 2]) -> Layered {
        Layered::new(ends)
    }

    fn deliver(&mut self, conversation: &mut Layered, from: End, delivery: Delivery<'_>, at: Duration) {
        conversation.take(self, from, delivery, Time::ZERO + at);
    }

    fn skippable(&self, conversation: &Layered, from: End) -> usize {
        conversation.skippable(from)
    }

    fn is_wanted(&self, conversation: &Layered) -> bool {
        conversation.inner.is_watched()
    }

    fn end(&mut self, conversation: Layered, at: Duration) {
        conversation.end(self, Time::ZERO + at);
    }
}
