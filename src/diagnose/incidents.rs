//! Sorts events into incidents. Trouble that is close in time is one incident; a topic's creation
//! is one of its own.

use std::collections::VecDeque;
use std::time::Duration;

use crate::diagnose::checks::findings::{Findings, Subject};
use crate::diagnose::evidence::Span;
use crate::diagnose::evidence::cluster_state::ClusterState;
use crate::diagnose::evidence::history::History;
use crate::diagnose::evidence::partition::News;
use crate::diagnose::faults::{Fault, FaultKind};
use crate::diagnose::pauses::incident::Incident;
use crate::diagnose::pauses::tally::ClientKey;
use crate::diagnose::tables::HashMap;
use crate::diagnose::words::next_steps::next_step;
use crate::diagnose::words::story::clock;
use crate::event::{Errors, FindingKind, LeaderChange, Name, OpenState, Origin, Stall, StallOpened, Timestamp};
use crate::wire::ErrorCode;

const MAX_INCIDENTS: usize = 500;
const MAX_MISSING_TOPICS: usize = 1000;
/// Trouble that never pauses is cut into incidents of this length.
const MAX_LENGTH: Duration = Duration::from_secs(3600);
/// Errors are reported up to half a second late, so they can trail the topic that they preceded.
const JUST_CREATED: Duration = Duration::from_secs(2);
/// A client that needs a partition asks about it far more often than this.
pub const LEADERLESS_MEMORY: Duration = Duration::from_secs(60);
/// A fault can begin this long before any event shows it.
const FAULT_SLACK_MS: i64 = 15_000;
const MISSING_MEMORY: Duration = Duration::from_secs(600);

pub struct Incidents {
    /// Oldest first.
    pub all: VecDeque<Incident>,
    pub total: u64,
    /// The ids of those that are not closed.
    open: Vec<u64>,
    /// Topics that clients were told do not exist: since when, and who asked.
    missing: HashMap<Name, (Timestamp, ClientKey)>,
    gap: Duration,
}

impl Incidents {
    pub fn new(gap: Duration) -> Self {
        Self { all: VecDeque::new(), total: 0, open: Vec::new(), missing: HashMap::default(), gap }
    }

    pub fn any_open(&self) -> bool {
        !self.open.is_empty()
    }

    /// The one that a fault is part of. A broker's going or return is trouble by itself.
    pub fn fault(&mut self, fault: &Fault, now: Timestamp) -> Option<u64> {
        let (start, is_absence) = (Timestamp(fault.span.start), fault.is_all(FaultKind::is_absence));
        let within = |slack_ms| {
            self.find(|incident| {
                let span = Span::new(incident.start.0, if incident.unresolved { Span::OPEN } else { incident.end.0 });
                incident.created_topic.is_none() && span.widened(slack_ms, slack_ms).contains(start.0)
            })
        };
        // Its own may begin only once its stalls are reported.
        let nearest = || fault.incident.map_or_else(|| within(FAULT_SLACK_MS), |id| self.index_of(id));
        let incident = match within(0).or_else(nearest) {
            Some(index) => &mut self.all[index],
            None if is_absence && fault.incident.is_none() => self.about(None, start, now, false),
            None => return fault.incident,
        };
        incident.brokers.extend(fault.broker());
        if is_absence && !incident.closed && !fault.span.is_open() {
            incident.touch(start, Timestamp(fault.span.end));
        }
        Some(incident.id)
    }

    pub fn leader_changed(&mut self, change: &LeaderChange, time: Timestamp) {
        let place = (change.topic.clone(), change.partition);
        self.about(Some((&place.0, Some(place.1))), time, time, false).add_move(
            place,
            change.from_broker,
            change.to_broker,
            time,
        );
    }

    pub fn partition_changed(&mut self, news: &News, time: Timestamp, cluster: &ClusterState) {
        let topic = &news.place.0;
        let just_made = cluster.get(&news.place).is_some_and(|partition| partition.epoch <= Some(0))
            || cluster.first_led(topic) == Some(time);
        if let Some((since, client)) = (news.is_new && just_made)
            .then(|| self.missing.remove(topic))
            .flatten()
            .filter(|(since, _)| time.since(*since) < MISSING_MEMORY)
        {
            // The wait for the topic may have begun an incident already.
            let only_this_wait = |incident: &Incident| {
                !incident.closed && incident.awaited_topic.as_ref() == Some(topic) && incident.partitions.is_empty()
            };
            if let Some(index) = self.find(only_this_wait) {
                self.all[index].created_topic = Some(topic.clone());
            }
            self.creation(topic, since, time).client(client);
        }
        if news.is_new && !news.regained_leader {
            if let Some(index) =
                self.find(|incident| incident.created_topic.as_ref() == Some(topic) && !incident.closed)
            {
                self.all[index].involve(news.place.clone(), [None; 2]);
            }
        } else if news.lost_leader || (news.regained_leader && !news.is_new) || news.unclean.is_some() {
            let incident = self.about(Some((topic, Some(news.place.1))), time, time, false);
            incident.went_leaderless |= news.lost_leader;
            incident.involve(news.place.clone(), [None; 2]);
        }
    }

    pub fn errors(&mut self, origin: &Origin, errors: &Errors, time: Timestamp, cluster: &mut ClusterState) {
        let (code, from_metadata) = (ErrorCode(errors.code), &*errors.api == "Metadata");
        if from_metadata && code.is_leadership() {
            errors.places().for_each(|place| cluster.still_leaderless(&place, time));
        }
        let Some(topic) = errors.topic.as_ref().filter(|_| code.is_leadership()) else { return };
        let (client, first_led) = (ClientKey::new(&origin.instance, &errors.client), cluster.first_led(topic));
        let count = |incident: &mut Incident| {
            let figures = incident.client(client.clone()).map(|client| &mut client.figures);
            figures.into_iter().for_each(|figures| figures.count_errors(&errors.error, errors.count_per_row()));
        };
        let mut is_missing = errors.partitions().is_empty() && code.means_no_such_topic_yet();
        if errors.partitions().is_empty()
            && !errors.topic_in_use
            && first_led.is_some_and(|led| time.since(led) <= JUST_CREATED)
        {
            return count(self.creation(topic, time, time));
        }
        let may_be_unmade = code.means_no_such_topic_yet() && first_led.is_none();
        // Polling a partition that stays offline is nothing new, and must not keep an incident going.
        if from_metadata && !may_be_unmade && !is_missing {
            return;
        }
        for place in errors.places() {
            if may_be_unmade && cluster.get(&place).is_none_or(|partition| partition.epoch <= Some(0)) {
                is_missing = true;
            } else if !from_metadata {
                let incident = self.about(Some((topic, Some(place.1))), time, time, true);
                incident.involve(place, [None; 2]);
                count(incident);
            }
        }
        if is_missing {
            if code != ErrorCode::LEADER_NOT_AVAILABLE {
                cluster.topic_is_unknown(topic);
            }
            self.missing.retain(|_, (since, _)| time.since(*since) < MISSING_MEMORY);
            if self.missing.len() < MAX_MISSING_TOPICS {
                self.missing.entry(topic.clone()).or_insert((time, client));
            }
        }
    }

    /// A suspicion joins an incident, but is too little to start one.
    pub fn stall_opened(&mut self, origin: &Origin, opened: &StallOpened, time: Timestamp) -> Option<u64> {
        let (head, place) = (&opened.head, opened.head.place());
        if opened.state == OpenState::Suspected && opened.evidence.is_none() {
            self.related(head.topic_name().map(|topic| (topic, head.partition)), head.start, time, true)?;
        }
        let incident = self.about(head.topic_name().map(|topic| (topic, head.partition)), head.start, time, true);
        incident.involve(place, [head.from_broker, None]);
        incident.client(ClientKey::new(&origin.instance, &head.client));
        if head.is_wait() && incident.start == head.start {
            incident.awaited_topic = head.topic_name().cloned();
        }
        Some(incident.id)
    }

    pub fn stall(&mut self, origin: &Origin, stall: &Stall, announced_in: Option<u64>) -> u64 {
        let (head, end) = (&stall.head, stall.end());
        let incident = match announced_in.and_then(|id| self.index_of(id)) {
            Some(index) => self.all[index].touch(head.start, end),
            None => self.about(head.topic_name().map(|topic| (topic, head.partition)), head.start, end, true),
        };
        incident.add_stall(ClientKey::new(&origin.instance, &head.client), stall);
        incident.id
    }

    pub fn forget_before(&mut self, horizon: Timestamp) {
        self.all.retain(|incident| !incident.closed || incident.end >= horizon);
        self.missing.retain(|_, (since, _)| *since >= horizon);
    }

    pub fn redate(&mut self, millis: i64) {
        let open = self.all.iter_mut().filter(|incident| !incident.closed);
        open.flat_map(|Incident { start, end, moving, .. }| {
            [start, end].into_iter().chain(moving.iter_mut().flat_map(|(first, last)| [first, last]))
        })
        .chain(self.missing.values_mut().map(|(since, _)| since))
        .for_each(|time| time.redate(millis));
    }

    pub fn judge(&mut self, now: Timestamp, cluster: &ClusterState, history: &History, findings: &mut Findings) {
        self.place_fresh_findings(findings);
        for id in std::mem::take(&mut self.open) {
            let Some(incident) = self.index_of(id).and_then(|index| self.all.get_mut(index)) else { continue };
            let unresolved = history.open_in(id) > 0
                || (incident.went_leaderless
                    && cluster
                        .seen_leaderless(now, LEADERLESS_MEMORY)
                        .any(|(place, _)| incident.partitions.contains(place)));
            incident.end_unseen = !unresolved
                && incident.went_leaderless
                && cluster.leaderless.iter().any(|place| incident.partitions.contains(&place));
            incident.unresolved = unresolved;
            if let Some(topic) = &incident.created_topic {
                let subject = Subject { topic: Some(topic.clone()), ..Subject::of(FindingKind::TopicCreation) };
                let evidence =
                    format!("Topic {topic} was unknown or leaderless at {}, and then appeared.", clock(incident.start));
                findings.raise(subject.clone(), now, now, (evidence, next_step(subject.kind)));
                findings.place(&subject, id);
            }
            if unresolved || now.since(incident.end) <= self.gap {
                self.open.push(id);
            } else {
                incident.close();
            }
        }
    }

    /// Gives the newest open incident the findings that were raised during it.
    fn place_fresh_findings(&mut self, findings: &mut Findings) {
        let newest = self.find(|incident| !incident.closed && incident.created_topic.is_none());
        for subject in findings
            .fresh()
            .iter()
            .filter(|subject| !matches!(subject.kind, FindingKind::BlindSpot | FindingKind::LeaderImbalance))
        {
            let about_topic = |incident: &Incident| {
                !incident.closed
                    && subject
                        .topic
                        .as_ref()
                        .is_some_and(|topic| incident.partitions.topics().any(|name| name == topic))
            };
            if let Some(index) = self
                .find(about_topic)
                .or(newest)
                .filter(|_| findings.active.get(subject).is_some_and(|active| active.finding.incident_id.is_none()))
            {
                findings.place(subject, self.all[index].id);
            }
        }
    }

    fn creation(&mut self, topic: &Name, start: Timestamp, end: Timestamp) -> &mut Incident {
        let index = self
            .find(|incident| incident.created_topic.as_ref() == Some(topic) && !incident.closed)
            .unwrap_or_else(|| self.begin(start, end));
        self.all[index].created_topic = Some(topic.clone());
        self.all[index].touch(start, end)
    }

    /// The incident that something belongs to, begun if there is none. Errors and stalls
    /// `may_be_creation`; a leader change never is.
    fn about(
        &mut self,
        place: Option<(&Name, Option<i32>)>,
        start: Timestamp,
        end: Timestamp,
        may_be_creation: bool,
    ) -> &mut Incident {
        let index = self.related(place, start, end, may_be_creation).unwrap_or_else(|| self.begin(start, end));
        self.all[index].touch(start, end)
    }

    fn related(
        &self,
        place: Option<(&Name, Option<i32>)>,
        start: Timestamp,
        end: Timestamp,
        may_be_creation: bool,
    ) -> Option<usize> {
        let creation = |incident: &Incident| {
            may_be_creation
                && incident.created_topic.as_ref().is_some_and(|topic| place.is_some_and(|(name, _)| name == topic))
                && start.since(incident.end) <= JUST_CREATED
                && end >= incident.start
        };
        let close_in_time = |incident: &Incident| {
            start.since(incident.end) <= self.gap
                && incident.start.since(end) <= self.gap
                && start.since(incident.start) < MAX_LENGTH
                && (!incident.closed || start <= incident.end)
        };
        let still_about_it = |incident: &Incident| {
            incident.unresolved
                && !incident.closed
                && place.is_some_and(|(topic, partition)| {
                    partition.is_none_or(|partition| incident.partitions.contains(&(topic.clone(), partition)))
                })
        };
        self.find(creation).or_else(|| {
            self.find(|incident| {
                incident.created_topic.is_none() && (close_in_time(incident) || still_about_it(incident))
            })
        })
    }

    /// Looks at the open incidents and the few newest, which a late stall may still belong to.
    fn find(&self, chosen: impl Fn(&Incident) -> bool) -> Option<usize> {
        let open = self.open.iter().rev().filter_map(|id| self.index_of(*id));
        open.chain((0..self.all.len()).rev().take(4)).find(|index| chosen(&self.all[*index]))
    }

    fn index_of(&self, id: u64) -> Option<usize> {
        self.all.binary_search_by_key(&id, |incident| incident.id).ok()
    }

    fn begin(&mut self, start: Timestamp, end: Timestamp) -> usize {
        if self.all.len() >= MAX_INCIDENTS {
            // Topics' creations go first, and what is going on last.
            let worth = |incident: &Incident| (incident.created_topic.is_none(), !incident.closed, incident.unresolved);
            let least = (0..self.all.len()).min_by_key(|index| worth(&self.all[*index]));
            let gone = least.and_then(|index| self.all.remove(index)).map(|incident| incident.id);
            self.open.retain(|id| Some(*id) != gone);
        }
        self.total += 1;
        self.open.push(self.total);
        let mut incident = Incident::default();
        (incident.id, incident.start, incident.end) = (self.total, start, end);
        self.all.push_back(incident);
        self.all.len() - 1
    }
}
