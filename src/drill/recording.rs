//! Collects the sidecars' events while a drill runs.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use anyhow::Result;
use parking_lot::Mutex;

use crate::diagnose::Diagnosis;
use crate::event::{Body, ClientName, Event, Name, OTHER, Origin, StallHead, Timestamp};
use crate::fleet::sidecar::Sidecar;
use crate::wire::ErrorCode;

const POLL_EVERY: Duration = Duration::from_millis(250);
/// Some 300 MB.
const MAX_EVENTS: usize = 500_000;

pub struct Recording {
    /// Each with a time that never falls within one source, by which the sources are merged.
    events: Vec<(Timestamp, Origin, Event)>,
    /// Empty for all.
    topics: Vec<Name>,
    /// The client of each.
    open: HashMap<(Origin, u64), Name>,
    /// The clients that write to one of the topics with acks 0 or 1, and that topic.
    weak_writers: BTreeMap<(Name, ClientName), Name>,
    /// A sidecar of a release whose events do not show acks.
    pub blind_to_acks: Option<Name>,
    pub last_trouble: Instant,
    pub knows_a_client: bool,
    /// Whether a client has shown that it uses the topics.
    pub saw_use: bool,
    /// Why events may be missing.
    pub gap: Option<String>,
    /// When each sidecar was last asked with success.
    answered: Vec<Instant>,
}

struct Follower {
    sidecar: Sidecar,
    index: usize,
    cursor: Option<String>,
    latest: Timestamp,
}

impl Recording {
    /// Fails unless every sidecar answers. They are followed until the recording is dropped.
    pub fn start(sidecars: &[Sidecar], topics: Vec<Name>) -> Result<Arc<Mutex<Self>>> {
        let (events, open, now) = (Vec::new(), HashMap::new(), Instant::now());
        let answered = vec![now; sidecars.len()];
        let recording = Self {
            events,
            topics,
            open,
            weak_writers: BTreeMap::new(),
            blind_to_acks: None,
            last_trouble: now,
            knows_a_client: false,
            saw_use: false,
            gap: None,
            answered,
        };
        let recording = Arc::new(Mutex::new(recording));
        for (index, sidecar) in sidecars.iter().cloned().enumerate() {
            let mut follower = Follower { sidecar, index, cursor: None, latest: Timestamp::default() };
            follower.poll(&recording)?;
            let recording = Arc::downgrade(&recording);
            std::thread::Builder::new().name("sidecar".into()).spawn(move || follower.follow(&recording))?;
        }
        Ok(recording)
    }

    pub fn stalled_clients(&self) -> BTreeSet<Name> {
        self.open.values().cloned().collect()
    }

    /// A client id and a topic.
    pub fn weak_writer(&self) -> Option<(&Name, &Name)> {
        self.weak_writers.first_key_value().map(|((_, client), topic)| (&client.client_id, topic))
    }

    /// Up to when every sidecar's events are in.
    pub fn complete_until(&self) -> Instant {
        self.answered.iter().copied().min().unwrap_or_else(Instant::now)
    }

    pub fn add_witnessed(&mut self, origin: &Origin, events: Vec<Event>) {
        self.events.extend(events.into_iter().map(|event| (event.time, origin.clone(), event)));
    }

    pub fn replay(&mut self, diagnosis: &mut Diagnosis) {
        self.events.sort_by_key(|(time, ..)| *time);
        self.events.drain(..).for_each(|(_, origin, event)| diagnosis.feed(&origin, &event));
    }

    fn follow(&mut self, origin: &Origin, body: &Body) {
        let is_ours = |topic: Option<&Name>| {
            self.topics.is_empty() || topic.is_some_and(|topic| self.topics.binary_search(topic).is_ok())
        };
        // A wait names no internal topic, though moving one is what sets it off.
        let moves_coordinators = self.topics.iter().any(|topic| topic.starts_with("__"));
        let concerns = |head: &StallHead| is_ours(head.topic_name()) || (moves_coordinators && head.is_wait());
        let is_trouble = match body {
            Body::Recap(body) => return self.follow(origin, body),
            Body::RunStarted(run) if run.version == "0.1.0" => {
                self.blind_to_acks = Some(origin.instance.clone());
                false
            }
            Body::Client(seen) => {
                let client = (origin.instance.clone(), seen.client.clone());
                // Topics past the proxy's limit have no names, and may be any.
                match seen.settings.weak_ack_topics.iter().find(|topic| is_ours(Some(topic)) || ***topic == *OTHER) {
                    Some(topic) => self.weak_writers.insert(client, topic.clone()),
                    None => self.weak_writers.remove(&client),
                };
                self.knows_a_client = true;
                false
            }
            Body::Activity(_) => {
                self.knows_a_client = true;
                self.saw_use |= self.topics.is_empty();
                false
            }
            Body::StallOpened(opened) if concerns(&opened.head) => {
                self.open.insert((origin.clone(), opened.head.stall_id), opened.head.client.client_id.clone());
                true
            }
            Body::Stall(stall) => {
                self.open.remove(&(origin.clone(), stall.head.stall_id)).is_some() || concerns(&stall.head)
            }
            Body::StallDismissed(dismissed) => self.open.remove(&(origin.clone(), dismissed.stall_id)).is_some(),
            Body::StillOpen(roll) => {
                self.open.extract_if(|(run, id), _| run == origin && roll.rules_out(*id)).count() > 0
            }
            Body::Errors(errors) => {
                let error = ErrorCode(errors.code);
                (is_ours(errors.topic.as_ref()) && error.is_leadership())
                    || (moves_coordinators && error.is_coordinator())
            }
            _ => false,
        };
        if is_trouble {
            (self.last_trouble, self.saw_use) = (Instant::now(), true);
        }
    }
}

impl Follower {
    /// A sidecar that does not answer may only be slow; its cursor tells later whether anything was lost.
    fn follow(mut self, recording: &Weak<Mutex<Recording>>) {
        while let Some(recording) = recording.upgrade() {
            let _shows_in_complete_until = self.poll(&recording);
            drop(recording);
            std::thread::sleep(POLL_EVERY);
        }
    }

    fn poll(&mut self, recording: &Mutex<Recording>) -> Result<()> {
        let asked = Instant::now();
        let (page, mut recording) = (self.sidecar.events(self.cursor.as_deref(), drop)?, recording.lock());
        if page.missed || self.cursor.as_ref().is_some_and(|cursor| !cursor.starts_with(page.run_id())) {
            recording.gap = Some(format!(
                "the proxy at {} restarted, or had more events than could be fetched",
                self.sidecar.admin
            ));
            recording.open.clear();
        }
        self.cursor = Some(page.cursor);
        for (origin, mut event) in page.events {
            event.redate(-page.least_ahead_ms);
            recording.follow(&origin, &event.body);
            self.latest = self.latest.max(event.time);
            if recording.events.len() < MAX_EVENTS {
                recording.events.push((self.latest, origin, event));
            } else {
                recording.gap = Some(format!("there were over {MAX_EVENTS} events; use `report` on the proxies' logs"));
            }
        }
        recording.answered.get_mut(self.index).into_iter().for_each(|answered| *answered = asked);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::event::Run;

    #[test]
    fn a_sidecar_whose_events_do_not_show_acks_is_noticed() {
        let (recording, origin) = (Recording::start(&[], Vec::new()).unwrap(), Origin::default());
        for (version, is_blind) in [(env!("CARGO_PKG_VERSION"), false), ("0.1.0", true)] {
            let started = Body::RunStarted(Run { version: version.to_owned(), ..Run::default() });
            recording.lock().follow(&origin, &Body::Recap(started.into()));
            assert_eq!(recording.lock().blind_to_acks.is_some(), is_blind);
        }
    }
}
