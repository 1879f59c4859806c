//! Watches the connections of a network namespace in the kernel's socket table, with nothing in their path.

mod diag;
mod owners;
mod socket;

use std::collections::{BTreeMap, HashMap};
use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
pub use diag::tcp_state;
use parking_lot::Mutex;

use self::diag::{Diag, Ends};
use self::owners::{Owner, failed_dials, owners_of};
use self::socket::{Info, Moved, Phase, Socket};
use crate::event::BlindReason;
use crate::system::clock::Clock;
use crate::track::{Closer, Encrypted, EndpointId, Tcp, Time, Tracker};

/// The kernel dates the last bytes each way, so this bounds only how soon a wait is known, and how near its start.
/// At 250 ms, 200 connections take over 1% of a core.
const LOOK_EVERY: Duration = Duration::from_millis(400);
/// Listing costs as much as looking a few hundred sockets up.
const LIST_EVERY: Duration = Duration::from_secs(1);
/// TCP has sent its SYN three times by then.
const DIAL_FAILS_AFTER: Duration = Duration::from_secs(3);
/// Clients wait up to 10 s before they dial again.
const REDIALLED_WITHIN: Duration = Duration::from_secs(15);
const RESOLVE_EVERY: Duration = Duration::from_secs(10);
const MAX_SOCKETS: usize = 10_000;

struct Followed {
    endpoint: EndpointId,
    owner: Option<Owner>,
    first_seen: Time,
    info: Info,
    tcp: Arc<Mutex<Tcp>>,
    /// `None` while it is dialling, and for good if it is leaderlens's own.
    line: Option<Encrypted>,
}

pub struct Watcher {
    diag: Diag,
    tracker: Arc<Tracker>,
    ports: Vec<u16>,
    own_name: Option<String>,
    followed: BTreeMap<Ends, Followed>,
    /// Brokers that seem to have closed a connection and have accepted none since, with the latest sign of that.
    gone: HashMap<EndpointId, Time>,
    failed_dials: Option<u64>,
    /// `None` before the first look.
    looked: Option<Time>,
    next_list: Time,
}

impl Watcher {
    pub fn new(tracker: Arc<Tracker>, ports: Vec<u16>) -> Result<Self> {
        let diag = Diag::open().and_then(|mut diag| diag.list(|_| false).map(|_| diag));
        Ok(Self {
            diag: diag.context(
                "cannot read the kernel's socket table; --sockets needs Linux's sock_diag, which a sandbox may lack",
            )?,
            tracker,
            ports,
            own_name: Owner::myself().map(|own| own.name),
            followed: BTreeMap::new(),
            gone: HashMap::new(),
            failed_dials: failed_dials(),
            looked: None,
            next_list: Time::ZERO,
        })
    }

    pub async fn run(mut self, clock: Clock) {
        loop {
            if let Err(error) = self.look(clock.now()) {
                self.tracker
                    .blind(BlindReason::Fault, clock.now(), || format!("cannot read the socket table: {error}"));
                // Answers to the failed request may still be queued.
                Diag::open().into_iter().for_each(|diag| self.diag = diag);
            }
            tokio::time::sleep(LOOK_EVERY).await;
        }
    }

    fn look(&mut self, now: Time) -> std::io::Result<()> {
        if now >= self.next_list {
            self.next_list = now + LIST_EVERY;
            self.find_new(now)?;
        }
        let sockets = self.diag.look_up(&Vec::from_iter(self.followed.keys().copied()))?;
        let (sockets, mut ended) =
            (HashMap::<_, _>::from_iter(sockets.into_iter().map(|it| (it.ends, it))), Vec::new());
        for (ends, mut followed) in std::mem::take(&mut self.followed) {
            let socket = sockets.get(&ends);
            socket.into_iter().for_each(|socket| self.follow(&mut followed, socket, now));
            match socket.map(|socket| socket.phase) {
                Some(Phase::Dialling | Phase::Open) => _ = self.followed.insert(ends, followed),
                phase => ended.push((followed, phase)),
            }
        }
        for (Followed { line, endpoint, owner, .. }, phase) in ended {
            // What this end closes stays in the table for a minute, unless it is reset.
            let closer = match phase {
                Some(Phase::ClosedByPeer) => Some(Closer::Broker),
                None if !owner.is_some_and(|owner| owner.has_ended()) => None,
                _ => Some(Closer::Client),
            };
            self.gone.extend((line.is_some() && closer != Some(Closer::Client)).then_some((endpoint, now)));
            line.into_iter().for_each(|line| line.closed(closer, now));
        }
        self.note_refused_dials(now);
        self.looked = Some(now);
        Ok(())
    }

    fn find_new(&mut self, now: Time) -> std::io::Result<()> {
        let is_new =
            |socket: &Socket| self.ports.contains(&socket.ends.1.port()) && !self.followed.contains_key(&socket.ends);
        let mut new = self.diag.list(is_new)?;
        if self.followed.len() + new.len() > MAX_SOCKETS {
            self.tracker.blind(BlindReason::Limit, now, || {
                format!("over {MAX_SOCKETS} sockets are open, and further ones are not followed")
            });
            new.truncate(MAX_SOCKETS - self.followed.len());
        }
        if new.is_empty() {
            return Ok(());
        }
        let likely = self.followed.values().filter_map(|followed| followed.owner.as_ref());
        let mut owners = owners_of(&Vec::from_iter(new.iter().map(|socket| socket.inode)), likely);
        for Socket { ends, inode, tcp, .. } in new {
            let endpoint =
                self.tracker.endpoint(&SocketAddr::new(ends.1.ip().to_canonical(), ends.1.port()).into(), None);
            let (owner, info, tcp) = (owners.remove(&inode), Info::default(), Arc::new(Mutex::new(tcp)));
            self.followed.insert(ends, Followed { endpoint, owner, first_seen: now, info, tcp, line: None });
        }
        Ok(())
    }

    fn follow(&mut self, followed: &mut Followed, socket: &Socket, now: Time) {
        let name = followed.owner.as_ref().map(|owner| &owner.name);
        if name.is_some() && name == self.own_name.as_ref() {
            return;
        }
        if socket.phase == Phase::Dialling && now.since(followed.first_seen) >= DIAL_FAILS_AFTER {
            self.tracker.dialled(followed.endpoint, false, followed.first_seen, now);
        } else if socket.phase == Phase::Open && followed.line.is_none() {
            self.gone.remove(&followed.endpoint);
            self.tracker.dialled(followed.endpoint, true, now, now);
            let (app, tcp) = (name.cloned().unwrap_or(format!("user {}", socket.uid)), Arc::clone(&followed.tcp));
            let (ends, began) = ((socket.ends.0.ip(), followed.endpoint), self.looked.map(|_| now));
            let probe = Arc::new(move || Some(*tcp.lock()));
            followed.line = Some(Encrypted::of_app(Arc::clone(&self.tracker), &app, ends, probe, began, now));
            followed.info = if began.is_some() { Info::default() } else { socket.info };
        }
        let Some(line) = followed.line.as_ref().filter(|_| socket.phase == Phase::Open) else { return };
        *followed.tcp.lock() = socket.tcp;
        let then = if followed.first_seen == now { now - LIST_EVERY } else { self.looked.unwrap_or(now) };
        for moved in socket.info.since(&std::mem::replace(&mut followed.info, socket.info), then, now) {
            match moved {
                Moved::Sent(bytes, at) => line.sent(bytes, at),
                Moved::Heard(bytes, at) => line.heard(bytes, at),
            }
        }
        line.known_until(now);
    }

    /// The count does not say whom a dial was for, so it is used only while one broker alone has gone.
    fn note_refused_dials(&mut self, now: Time) {
        let before = std::mem::replace(&mut self.failed_dials, failed_dials());
        self.gone.retain(|_, latest| now.since(*latest) < REDIALLED_WITHIN);
        let is_served =
            |endpoint: &EndpointId| self.followed.values().any(|it| it.endpoint == *endpoint && it.line.is_some());
        let mut gone = self.gone.iter_mut().filter(|(endpoint, _)| !is_served(endpoint));
        if let (true, Some((endpoint, latest)), None) = (self.failed_dials > before, gone.next(), gone.next()) {
            *latest = now;
            self.tracker.dialled(*endpoint, false, now, now);
        }
    }
}

/// Looks up the names that the witness learns, so that an address in the table can be told as a broker. A name server
/// may hang, so it has a thread of its own.
pub fn keep_naming_brokers(tracker: Arc<Tracker>, clock: Clock) -> std::io::Result<()> {
    let resolve = move || {
        let (mut known, mut next) = (Vec::new(), Time::ZERO);
        loop {
            let names = tracker.witnessed_addresses();
            if names != known || clock.now() >= next {
                for name in &names {
                    let addresses = (name.host.as_str(), name.port).to_socket_addrs().into_iter().flatten();
                    addresses.for_each(|address| tracker.name_address(address, name));
                }
                (known, next) = (names, clock.now() + RESOLVE_EVERY);
            }
            std::thread::sleep(LIST_EVERY);
        }
    };
    std::thread::Builder::new().name("lookup".into()).spawn(resolve).map(drop)
}
