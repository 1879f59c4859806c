//! Name lookups, shared and cached, so that a name which hangs holds up only those who need it.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use dns_lookup::LookupErrorKind::{NoData, NoName};
use parking_lot::Mutex;
use tokio::net::TcpSocket;
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

use super::{DialError, socket};

/// An answer, or a failure, serves for this long.
pub const FRESH_FOR: Duration = Duration::from_secs(2);
/// A lookup that takes longer is taken to hang, and a name's last addresses serve meanwhile.
const PROMPT: Duration = Duration::from_millis(250);
/// A name that has not been answered for this long is forgotten, and its addresses with it.
const KEPT_FOR: Duration = Duration::from_secs(600);
/// Each lookup under way takes a thread, and each name has at most one.
const MAX_LOOKUPS: usize = 256;

type Answer = Result<Arc<[IpAddr]>, DialError>;

#[derive(Clone)]
struct Lookup {
    began: Instant,
    /// With its time. `None` while the lookup is under way.
    answer: watch::Receiver<Option<(Answer, Instant)>>,
    /// The last addresses that the name had before this lookup, and when.
    earlier: Option<(Arc<[IpAddr]>, Instant)>,
}

impl Lookup {
    fn answered_at(&self) -> Option<Instant> {
        self.answer.borrow().as_ref().map(|(_, at)| *at)
    }

    /// If the name server says that the name is gone, its addresses may be someone else's by now.
    fn last_addresses(&self) -> Option<(Arc<[IpAddr]>, Instant)> {
        match &*self.answer.borrow() {
            Some((Ok(addresses), at)) => Some((Arc::clone(addresses), *at)),
            Some((Err(DialError::Broker(_)), _)) => None,
            _ => self.earlier.clone().filter(|(_, at)| at.elapsed() < KEPT_FOR),
        }
    }

    async fn wait_until(mut self, deadline: Instant) -> Answer {
        let deadline = if self.last_addresses().is_some() { deadline.min(self.began + PROMPT) } else { deadline };
        let _still_out = timeout_at(deadline, self.answer.wait_for(Option::is_some)).await.is_err();
        self.last_addresses().map(|(addresses, _)| Ok(addresses)).unwrap_or_else(|| match &*self.answer.borrow() {
            Some((answer, _)) => answer.clone(),
            None => Err(DialError::NameServer("no answer in time".into())),
        })
    }
}

#[derive(Default)]
pub struct Resolver {
    names: Mutex<HashMap<String, Lookup>>,
}

impl Resolver {
    /// The host's addresses, by a lookup that ended no earlier than `since`.
    pub async fn resolve(&self, host: &str, since: Instant, patience: Duration) -> Answer {
        match host.parse::<IpAddr>() {
            Ok(ip) => Ok([ip].into()),
            Err(_) => self.lookup(host, since)?.wait_until(Instant::now() + patience).await,
        }
    }

    /// What is known of the host, or can be learned promptly.
    pub async fn recall(&self, host: &str) -> Arc<[IpAddr]> {
        let known = self.names.lock().get(host).cloned();
        match known {
            Some(lookup) => lookup.clone().wait_until(lookup.began + PROMPT).await,
            None => self.resolve(host, Instant::now(), PROMPT).await,
        }
        .unwrap_or_default()
    }

    fn lookup(&self, host: &str, since: Instant) -> Result<Lookup, DialError> {
        let mut names = self.names.lock();
        if let Some(lookup) = names.get(host).filter(|lookup| lookup.answered_at().is_none_or(|at| at >= since)) {
            return Ok(lookup.clone());
        }
        names.retain(|_, lookup| lookup.answered_at().is_none_or(|at| at.elapsed() < KEPT_FOR));
        if names.values().filter(|lookup| lookup.answered_at().is_none()).count() >= MAX_LOOKUPS {
            return Err(DialError::Ours(format!("{MAX_LOOKUPS} name lookups hang; check the name server")));
        }
        let ((answered, answer), name) = (watch::channel(None), host.to_owned());
        let lookup =
            Lookup { began: Instant::now(), answer, earlier: names.get(host).and_then(Lookup::last_addresses) };
        std::thread::Builder::new()
            .name("lookup".into())
            .spawn(move || answered.send_replace(Some((ask_system(&name), Instant::now()))))
            .map_err(|error| DialError::Ours(format!("{error}; raise the limit of threads (ulimit -u)")))?;
        names.insert(host.to_owned(), lookup.clone());
        Ok(lookup)
    }
}

fn ask_system(host: &str) -> Answer {
    dns_lookup::lookup_host(host).map(Iterator::collect).map_err(|error| {
        // A resolver that is out of descriptors says something else.
        match TcpSocket::new_v4().err().filter(|own| socket::shortage(own).is_some()) {
            Some(own) => own.into(),
            None if matches!(error.kind(), NoName | NoData) => DialError::Broker(error.to_string()),
            None => DialError::NameServer(error.to_string()),
        }
    })
}
