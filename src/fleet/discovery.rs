//! Looks the sidecars' names up again and again, and keeps one follower for each address.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::sync::mpsc::{Sender, SyncSender};
use std::time::Duration;

use super::allowance::{Allowance, Share};
use super::follower;
use super::merge::News;
use crate::fleet::sidecar::Sidecar;
use crate::wire::HostPort;

const LOOK_UP_EVERY: Duration = Duration::from_secs(5);
const MAX_SIDECARS: usize = 1000;

pub struct Discovery {
    /// With the addresses that each last had.
    names: Vec<(HostPort, BTreeSet<SocketAddr>)>,
    token: Option<String>,
    news: SyncSender<(News, Option<Share>)>,
    allowance: Arc<Allowance>,
    /// Dropping one stops its follower.
    followers: BTreeMap<SocketAddr, Sender<()>>,
}

impl Discovery {
    pub fn new(names: Vec<HostPort>, token: Option<String>, news: SyncSender<(News, Option<Share>)>) -> Self {
        Self {
            names: names.into_iter().map(|name| (name, BTreeSet::new())).collect(),
            token,
            news,
            allowance: Arc::default(),
            followers: BTreeMap::new(),
        }
    }

    pub fn run(mut self) {
        loop {
            let problems = self.look_up();
            if self.news.send((News::LookedUp(problems), None)).is_err() {
                return;
            }
            std::thread::sleep(LOOK_UP_EVERY);
        }
    }

    /// A name that cannot be looked up keeps its last addresses.
    fn look_up(&mut self) -> Vec<String> {
        let mut problems = Vec::new();
        for (name, addresses) in &mut self.names {
            match (name.host.as_str(), name.port).to_socket_addrs().map(BTreeSet::from_iter) {
                // A pod with an address in each family listens on one.
                Ok(found) if found.iter().any(SocketAddr::is_ipv4) => {
                    *addresses = found.into_iter().filter(SocketAddr::is_ipv4).collect()
                }
                Ok(found) => *addresses = found,
                Err(error) => problems.push(format!("{name} cannot be looked up: {error}")),
            }
        }
        let wanted: BTreeSet<SocketAddr> = self.names.iter().flat_map(|(_, addresses)| addresses).copied().collect();
        problems.extend(
            (wanted.len() > MAX_SIDECARS)
                .then(|| format!("there are {} sidecars, and only {MAX_SIDECARS} are followed", wanted.len())),
        );
        self.followers.retain(|admin, _| wanted.contains(admin));
        for admin in wanted {
            if self.followers.len() < MAX_SIDECARS && !self.followers.contains_key(&admin) {
                match follower::start(
                    Sidecar { admin, token: self.token.clone() },
                    self.news.clone(),
                    Arc::clone(&self.allowance),
                ) {
                    Ok(running) => drop(self.followers.insert(admin, running)),
                    Err(error) => problems.push(format!("{admin} cannot be followed: {error}")),
                }
            }
        }
        problems
    }
}
