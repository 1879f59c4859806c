//! Takes each event to the parts of the diagnosis that it concerns.

use super::*;

impl Diagnosis {
    pub fn feed(&mut self, origin: &Origin, event: &Event) {
        let (time, body) = match &event.body {
            Body::Recap(body) if self.history.knows(origin, body) => return,
            Body::Recap(body) => (event.time, &**body),
            body => (event.time, body),
        };
        (self.first, self.last) = (Some(self.first.map_or(time, |first| first.min(time))), self.last.max(time));
        if let Some(until) = self.scope.until.filter(|until| time > *until) {
            return self.pass_over(origin, event, until);
        }
        if let Body::ClockStep(step) = body {
            self.clock_stepped(origin, step.by_ms);
        }
        self.advance(time);
        let moves_leaders = matches!(body, Body::LeaderChange(_) | Body::Partitions(_) | Body::TopicsForgotten(_));
        let is_recap = matches!(event.body, Body::Recap(_));
        let unbroken_since = self.history.heard_from(origin, time, is_recap);
        if !matches!(body, Body::RunStopped(_)) && self.history.outlives_successor(origin, time) {
            self.evidence.proxy_went_on(&origin.instance);
        }
        match body {
            Body::RunStarted(run) => self.run_started(origin, run, time),
            Body::RunStopped(_) => self.run_ended(origin),
            Body::Stall(stall) => {
                let announced = self.history.ended(origin, stall.head.stall_id);
                let mut stall = Stall::clone(stall);
                self.cluster.place(&mut stall.head, &mut stall.steps);
                self.stall(origin, stall, announced, self.now)
            }
            Body::StallOpened(opened) => {
                let mut opened = StallOpened::clone(opened);
                self.cluster.place(&mut opened.head, &mut opened.steps);
                self.client_seen(origin, &opened.head.client, time);
                opened.head.topic.iter().for_each(|topic| self.cluster.note_use(topic, time));
                self.evidence.stall(&opened.head, &opened.steps);
                let incident = self.incidents.stall_opened(origin, &opened, time);
                self.history.opened(origin, opened, incident, time);
            }
            Body::StallDismissed(dismissed) => drop(self.history.ended(origin, dismissed.stall_id)),
            Body::StillOpen(roll) => self.history.keep_open(origin, roll),
            Body::LeaderChange(change) => self.leader_change(change, time),
            Body::Partitions(partitions) => {
                self.cluster.identified(partitions.cluster_id.as_ref());
                let Partitions { topic, partitions, unused, .. } = partitions;
                partitions.iter().for_each(|state| self.partition(origin, topic, state, time, !unused));
            }
            Body::TopicsForgotten(forgotten) => self.cluster.forget(&forgotten.topics),
            Body::Broker(change) => self.broker(origin, change, time),
            Body::Exchanges(logged) => {
                logged.exchanges.iter().for_each(|it| self.evidence.exchange(&origin.instance, it, time, &self.cluster))
            }
            Body::Sighting(sighting) => self.sighting(origin, sighting, time),
            Body::Client(seen) => {
                self.evidence.has_encrypted |= seen.encrypted;
                self.client_seen(origin, &seen.client, time);
                self.client_checks.introduce(ClientKey::new(&origin.instance, &seen.client), *seen.clone());
            }
            Body::Activity(activity) => {
                self.evidence.activity(activity, time);
                self.answers.note(&origin.instance, activity, time);
                if !self.history.writes_exchanges(origin) {
                    self.evidence.stored_activity(activity, time);
                }
                self.client_seen(origin, &activity.client, time);
                self.client_checks.activity(origin, activity, time, &self.thresholds, &mut self.findings)
            }
            Body::Errors(errors) => self.errors(origin, errors, time),
            Body::RecordsAtRisk(at_risk) => {
                checks::waits::at_risk(origin, at_risk, time, &mut self.findings);
                if self.scope.admits_risk(at_risk, time) {
                    self.tally.add_risk(&origin.instance, at_risk);
                    self.history.at_risk(origin, *at_risk.clone(), time);
                }
            }
            Body::Sign(sign) => {
                if self.scope.admits_span(unbroken_since, time) {
                    self.gaps.note(sign);
                }
                self.evidence.sign(&origin.instance, sign, time);
                if self.history.can_vouch_for(origin, sign.sign) {
                    self.client_checks.sign(origin, sign, time, &mut self.findings);
                }
                checks::cluster::sign(sign, time, &mut self.findings);
            }
            Body::Finding(finding) if finding.state == FindingState::Cleared => self.adopted.cleared(origin, finding),
            Body::Finding(finding) if is_recap && self.fleet.is_some() => self.adopted.adopt(origin, finding),
            // Findings are worked out afresh.
            Body::Finding(_) | Body::ClockStep(_) | Body::Recap(_) => {}
        }
        if moves_leaders {
            self.cluster.sample_leaders(time);
        }
    }

    /// It is from after the scope's end. A run's first words then may be that earlier events were lost.
    fn pass_over(&mut self, origin: &Origin, event: &Event, until: Timestamp) {
        self.advance(until);
        if !self.history.runs.contains_key(origin) {
            return;
        }
        let resumed = *self.heard_later.entry(origin.clone()).or_insert(event.time);
        match &event.body {
            Body::Sign(sign) if event.time.since(resumed) <= JUDGE_EVERY => self.gaps.note(sign),
            Body::Activity(activity) if event.time - Duration::from_millis(activity.interval_ms) <= until => {
                self.answers.note(&origin.instance, activity, event.time);
            }
            _ => {}
        }
    }

    fn client_seen(&mut self, origin: &Origin, client: &ClientName, time: Timestamp) {
        self.last_client = time;
        if self.scope.admits_client(client) && self.scope.admits_span(time, Timestamp(time.0 + ACTIVE_FOR_MS)) {
            self.tally.client(ClientKey::new(&origin.instance, client)).note_active(time);
        }
    }

    fn run_started(&mut self, origin: &Origin, run: &Run, time: Timestamp) {
        let earlier = self.history.run_started(origin, run.clone(), time);
        if !run.is_capture() && earlier.iter().any(|(_, last_heard)| time.since(*last_heard) < PRESUMED_DEAD) {
            self.evidence.proxy_restarted(&origin.instance, time);
        }
        // A fleet knows which of its sidecars are running.
        earlier.iter().filter(|_| self.fleet.is_none()).for_each(|(other, _)| self.history.set_aside(other));
    }

    /// What is still going on is dated anew, so that it neither ages nor freezes by the step. What
    /// is over keeps the times that the log gave it.
    fn clock_stepped(&mut self, origin: &Origin, millis: i64) {
        while self.fleet.is_none() && self.history.uncharged().next().is_some() {
            self.charge_oldest();
        }
        let its_own = self.history.open().filter(|(its, _)| *its == origin);
        let open_since = counters::earliest_starts(its_own.map(|(_, open)| &open.opened.head));
        let open_since = |(client, role): &(ClientKey, Role)| open_since.get(&(&client.name, *role)).copied();
        self.tally.pauses.redate(&origin.instance, millis.saturating_mul(1_000_000), open_since);
        self.history.redate(origin, millis);
        // Among many sidecars' logs, one stepped clock is not everybody's.
        if self.history.runs.keys().any(|other| other.instance != origin.instance) {
            return;
        }
        self.now.redate(millis);
        self.next_judgement = judgement_after(self.now);
        self.cluster.redate(millis);
        self.incidents.redate(millis);
        self.findings.redate(millis);
        self.evidence.redate(millis);
        self.faults.redate(millis);
        self.witnessed.redate(millis);
        self.cluster_checks.redate(millis);
        self.client_checks.redate(millis);
    }

    /// What it left open is timed to its last event.
    pub(super) fn run_ended(&mut self, origin: &Origin) {
        let last_heard = self.history.runs.get(origin).map_or(self.now, |run| run.last_heard);
        for open in self.history.run_stopped(origin) {
            self.stall(origin, unfinished(&open.opened, last_heard), Some(open), last_heard);
        }
        self.adopted.run_ended(origin);
        for (client, millis) in self.history.take_unresolved(origin) {
            self.tally.client(ClientKey::new(&origin.instance, &client)).note_unresolved(millis);
        }
    }

    /// A change that another sidecar has reported is passed over.
    pub(super) fn leader_change(&mut self, change: &LeaderChange, time: Timestamp) {
        if self.cluster.leader_changed(change, time) {
            self.incidents.leader_changed(change, time);
            self.evidence.leader_changed(change, time);
        }
    }

    pub(super) fn partition(
        &mut self,
        origin: &Origin,
        topic: &Name,
        state: &PartitionState,
        time: Timestamp,
        is_used: bool,
    ) {
        let news = self.cluster.partition(origin, topic, state, time);
        if is_used {
            self.cluster.note_use(topic, time);
        }
        let Some(news) = news else { return };
        if state.isr.is_some() {
            self.evidence.described_at = time.0;
        }
        self.evidence.partition_changed(&news, time, &self.cluster);
        self.incidents.partition_changed(&news, time, &self.cluster);
        self.cluster_checks.partition_changed(&news, time, &self.thresholds, &mut self.findings);
        self.cluster.forget_leaders_of(topic, state.partition);
    }

    pub(super) fn broker(&mut self, origin: &Origin, change: &BrokerChange, time: Timestamp) {
        self.evidence.broker(&origin.instance, change, time, &self.cluster);
        self.cluster.broker(change, time);
    }

    fn errors(&mut self, origin: &Origin, errors: &Errors, time: Timestamp) {
        self.incidents.errors(origin, errors, time, &mut self.cluster);
        self.client_checks.errors(origin, errors, time, &self.cluster, &self.thresholds, &mut self.findings);
        if let Some(errors) = self.scope.admitted(errors, time) {
            self.tally.add_errors(&origin.instance, &errors, time);
            self.history.errors(origin, errors.into_owned(), time);
        }
    }

    fn stall(&mut self, origin: &Origin, stall: Stall, announced: Option<Open>, now: Timestamp) {
        self.first = self.first.map(|first| first.min(stall.head.start));
        let client = ClientKey::new(&origin.instance, &stall.head.client);
        let (announced_in, shown_as) = announced.map(|open| (open.incident, open.pause_id)).unzip();
        let pause_id = shown_as.filter(|id| !self.tally.pauses.is_taken(client, *id, &stall));
        let pause_id = pause_id.unwrap_or_else(|| self.history.new_pause_id(now));
        let incident =
            (!stall.is_self_inflicted()).then(|| self.incidents.stall(origin, &stall, announced_in.flatten()));
        stall.head.topic.iter().for_each(|topic| self.cluster.note_use(topic, now));
        self.evidence.stall(&stall.head, &stall.steps);
        if !self.history.writes_exchanges(origin) {
            self.evidence.stored_stall(&origin.instance, &stall, &self.cluster);
        }
        if let Some(incident) = incident {
            self.client_checks.stall(origin, &stall);
            checks::waits::ended(origin, &stall, incident, now, &mut self.findings);
        }
        if self.scope.admits_stall(&stall.head, stall.followed_until()) {
            self.tally.add_stall(&origin.instance, pause_id, &stall);
            if self.history.is_full() {
                self.charge_oldest();
            }
            self.history.stall(origin, stall, incident, pause_id, self.now);
        }
    }
}
