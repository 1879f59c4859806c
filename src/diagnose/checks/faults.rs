//! The finding that stands for each fault. It says what the fault says, and follows it as more becomes known.

use std::collections::BTreeMap;
use std::time::Duration;

use super::findings::{Findings, Subject};
use crate::diagnose::evidence::Seen;
use crate::diagnose::evidence::cluster_state::ClusterState;
use crate::diagnose::faults::{Fault, FaultKind, Faults, Recent};
use crate::diagnose::thresholds::Thresholds;
use crate::diagnose::words::{self, Wording};
use crate::event::{DAY_MS, FindingKind, Party, Timestamp};

/// A finding waits until its fault has kept its candidates for this long, so that one event raises one.
const STEADY_MS: i64 = 1000;
/// A broker that has handed over takes a moment to go, and a silence that has just begun may be anything.
const PROVISIONAL_MS: i64 = 5000;

/// `None` for one that asks for nobody's attention.
pub fn finding_of(fault: &Fault) -> Option<FindingKind> {
    let may_be_slow = fault.candidates.iter().any(|candidate| candidate.kind == FaultKind::BrokerSlow);
    Some(match fault.kind() {
        FaultKind::LeaderMove if fault.moved > 0 && fault.preferred >= fault.moved => FindingKind::PreferredElection,
        FaultKind::LeaderMove | FaultKind::BrokerRestart | FaultKind::CoordinatorMove => FindingKind::TransientElection,
        FaultKind::BrokerCrash | FaultKind::BrokerLoss => FindingKind::BrokerLoss,
        FaultKind::BrokerHang => FindingKind::BrokerHang,
        FaultKind::BrokerIsolated => FindingKind::BrokerIsolated,
        FaultKind::FollowerLag => FindingKind::FollowerLag,
        FaultKind::BrokerSlow | FaultKind::Throttling => FindingKind::SlowBroker,
        FaultKind::BrokerRefusing if fault.rests_on(Seen::TlsFailed) => FindingKind::TlsFailure,
        FaultKind::BrokerRefusing => FindingKind::BrokerRefusing,
        FaultKind::NoElection => FindingKind::NoElection,
        FaultKind::OfflinePartition => FindingKind::OfflinePartition,
        FaultKind::StaleMetadata => FindingKind::MetadataLag,
        FaultKind::NetworkPath => FindingKind::NetworkPath,
        FaultKind::Proxy if fault.rests_on(Seen::ProxyRestarted) => return None,
        FaultKind::Proxy if fault.rests_on(Seen::ProxyLate) => FindingKind::ProxyStarved,
        FaultKind::Proxy => FindingKind::ProxyRefusing,
        FaultKind::Unclear
            if fault.is_all(|kind| {
                matches!(kind, FaultKind::LeaderMove | FaultKind::CoordinatorMove | FaultKind::BrokerRestart)
            }) =>
        {
            FindingKind::TransientElection
        }
        FaultKind::Unclear if fault.party() == Party::Cluster && fault.broker().is_none() && may_be_slow => {
            FindingKind::SlowBroker
        }
        FaultKind::Unclear => FindingKind::UnclearFault,
    })
}

#[derive(Default)]
pub struct FaultChecks {
    /// By fault id.
    raised: BTreeMap<u64, (Subject, Timestamp)>,
    /// Of each that is over, by its id, its revision and the day, since only today's times have no date.
    wordings: BTreeMap<(u64, u64, i64), Wording>,
}

impl FaultChecks {
    pub fn judge(
        &mut self,
        now: Timestamp,
        last: bool,
        faults: &Faults,
        cluster: &ClusterState,
        thresholds: &Thresholds,
        findings: &mut Findings,
    ) {
        let mut before = std::mem::take(&mut self.raised);
        let today = now.0.div_euclid(DAY_MS);
        self.wordings.retain(|known, _| faults.recent.iter().any(|it| (it.fault.id, it.revision, today) == *known));
        for Recent { fault, steady_since, revision, .. } in &faults.recent {
            // These have findings with more to say: the proxy's own message, or the partition and its replicas.
            let has_own = |kind: &_| {
                matches!(kind, FindingKind::TlsFailure | FindingKind::ProxyRefusing | FindingKind::OfflinePartition)
            };
            let Some(kind) = finding_of(fault).filter(|kind| !has_own(kind)) else { continue };
            let subject = Subject { broker: fault.broker().filter(|_| !kind.is_benign()), ..Subject::of(kind) };
            let known = before.remove(&fault.id);
            let is_raised = known.as_ref().is_some_and(|(known, _)| *known == subject);
            let is_provisional =
                fault.candidates.len() > 1 || matches!(fault.kind(), FaultKind::LeaderMove | FaultKind::BrokerSlow);
            let is_proven = now.0 - steady_since >= STEADY_MS
                && (!is_provisional
                    || now.0 - fault.span.start >= PROVISIONAL_MS
                    || (!kind.is_benign() && !fault.span.is_open()));
            let is_too_long = fault.kind() == FaultKind::LeaderMove
                && (fault.span.is_open() && !last
                    || fault.rests_on(Seen::Leaderless) && !cluster.leaderless.is_empty()
                    || fault.span.length(now.0) > thresholds.transient_within.as_millis() as i64);
            let afresh = || (words::evidence(fault, now), words::next_step(fault));
            let mut wording = || match fault.span.end <= now.0 {
                true => self.wordings.entry((fault.id, *revision, today)).or_insert_with(afresh).clone(),
                false => afresh(),
            };
            if !is_raised && (!(is_proven || last) || is_too_long) {
                // The trouble does not end while its name is in doubt.
                known.iter().filter(|_| fault.span.is_open()).for_each(|(old, _)| _ = findings.renew(old, now));
                self.raised.extend(known.map(|known| (fault.id, known)));
                continue;
            }
            let since = known.as_ref().map_or(now, |(_, since)| *since);
            known.into_iter().filter(|_| !is_raised).for_each(|(old, since)| findings.withdraw(&old, since));
            let lingers = if kind.is_benign() { thresholds.incident_gap } else { Duration::from_secs(2) };
            if !is_raised || fault.span.is_open() || now <= Timestamp(fault.span.end) + lingers {
                // It had seemed to be over.
                if is_raised && !kind.is_benign() && !findings.active.contains_key(&subject) {
                    findings.forget_cleared(&subject, since);
                }
                findings.raise(subject.clone(), now, now, wording());
                findings.date(&subject, Timestamp(fault.span.end));
                fault.incident.into_iter().for_each(|incident| findings.place(&subject, incident));
            } else if !kind.is_benign() {
                findings.reword_cleared(&subject, since, wording);
            }
            self.raised.insert(fault.id, (subject, if is_raised { since } else { now }));
        }
        // What they rested on turned out to be part of another fault, or nothing.
        for (_, (subject, since)) in before.into_iter().filter(|(id, _)| faults.all().all(|fault| fault.id != *id)) {
            if self.raised.values().all(|(other, _)| *other != subject) {
                findings.withdraw(&subject, since);
            }
        }
    }
}
