//! From clues to faults. The strongest evidence is read first, and each later step takes only what
//! the faults so far do not explain.

use super::absences;
use super::clues::ClueKind::*;
use super::clues::{Clue, Clues};
use super::fault::{Fault, FaultKind};
use super::paths::served_others;
use super::span::Span;

/// No successor after this long is no slow election: it is three default session timeouts.
const NO_ELECTION_MS: i64 = 27_000;
const SESSION_TIMEOUT_MS: i64 = 9000;
/// New leaders take this long to get going.
const SETTLING_MS: i64 = 3000;
/// Refusals and stale answers for less than this are part of every election.
const LASTING_MS: i64 = 1000;
const STALE_MS: i64 = 15_000;
/// Several clients left unanswered for this long show a broker that answers nobody.
const UNANSWERED_MS: i64 = 3000;
/// By now a dead follower would have been fenced, so a lone write that is still out names its leader.
const OUTLASTS_FOLLOWER_MS: i64 = 12_000;

pub fn derive(clues: &Clues, now: i64) -> Vec<Fault> {
    let mut found = Found { clues, now, faults: absences::find(clues) };
    found.missing_leaders();
    found.moves();
    found.announced();
    found.silences();
    found.refusals();
    found.faults.sort_by_key(|fault| (fault.kind, fault.broker, fault.span.start));
    found.faults.dedup_by(|later, first| {
        let same = (later.kind, later.broker, &later.client) == (first.kind, first.broker, &first.client)
            && later.span.start
                < first.span.end + if first.kind == FaultKind::BrokerSlow { SETTLING_MS / 2 } else { 0 };
        if same {
            (first.span, first.longest_ms) = (first.span.joined(later.span), first.longest_ms.max(later.longest_ms));
        }
        same
    });
    found.name_by_address();
    found.faults.sort_by_key(|fault| (fault.span.start, fault.kind, fault.broker));
    found.faults
}

struct Found<'a> {
    clues: &'a Clues,
    now: i64,
    faults: Vec<Fault>,
}

impl Found<'_> {
    fn add(&mut self, kind: FaultKind, clue: &Clue) {
        let client = clue.client.clone().filter(|_| !clue.several_clients);
        self.faults.push(Fault {
            error: clue.error.clone(),
            client,
            longest_ms: clue.longest_ms,
            ..Fault::new(kind, clue.broker, clue.span)
        });
    }

    /// A capture may hold no Metadata. An address is given only when all the trouble of the time was at it.
    fn name_by_address(&mut self) {
        for fault in self.faults.iter_mut().filter(|fault| fault.broker.is_none()) {
            let mut addresses = self
                .clues
                .about(None, &[LateWrite, LostWrite, SilentRead, RefusedAsLeader, Rejected], fault.span)
                .map(|clue| &clue.address);
            let first = addresses.next().cloned().flatten();
            fault.address = addresses.all(|other| *other == first).then_some(first).flatten();
        }
    }

    /// Whether it began while its own broker was away, or while another's going held the cluster up.
    fn follows_absence(&self, clue: &Clue) -> bool {
        self.faults.iter().filter(|fault| fault.kind.is_absence()).any(|fault| {
            if fault.broker == clue.broker {
                fault.span.widened(1000, SETTLING_MS).overlaps(clue.span)
            } else {
                // Its successors may be named long after it left the in-sync replicas, if the quorum was lost.
                let taking_over = fault.successors_seen.map(|seen| Span::new(seen, seen + LASTING_MS));
                fault.grip().contains(clue.span.start) || taking_over.is_some_and(|span| span.contains(clue.span.start))
            }
        })
    }

    fn is_near(&self, kinds: &[FaultKind], span: Span) -> bool {
        self.faults
            .iter()
            .any(|fault| kinds.contains(&fault.kind) && fault.span.widened(SETTLING_MS, SETTLING_MS).overlaps(span))
    }

    fn missing_leaders(&mut self) {
        let clues = self.clues;
        let mut unelected: Option<Span> = None;
        for fault in self.faults.iter().filter(|fault| {
            matches!(fault.kind, FaultKind::BrokerCrash | FaultKind::BrokerLoss | FaultKind::BrokerHang)
        }) {
            let lost = fault.span.start;
            let fenced = clues.any(fault.broker, &[Unlisted, LeftIsr], Span::new(lost - 300, lost + NO_ELECTION_MS));
            let overdue = Span::new(lost + SESSION_TIMEOUT_MS, lost + NO_ELECTION_MS);
            let witness_knows_better = clues.any(None, &[QuorumAnswered, NoQuorum], overdue);
            if !fenced && !witness_knows_better && fault.unreplaced_until - lost >= NO_ELECTION_MS {
                let span = Span::new(lost + SESSION_TIMEOUT_MS, fault.successors_seen.unwrap_or(fault.span.end));
                unelected =
                    Some(unelected.filter(|other| other.overlaps(span)).map_or(span, |other| other.joined(span)));
            }
        }
        self.faults.extend(unelected.map(|span| Fault::new(FaultKind::NoElection, None, span)));
        let witnessed = |kind, clue: &Clue| Fault { witnessed: true, ..Fault::new(kind, clue.broker, clue.span) };
        self.faults.extend(clues.of(&[NoQuorum]).map(|clue| witnessed(FaultKind::NoElection, clue)));
        self.faults.extend(clues.of(&[Lagging]).map(|clue| witnessed(FaultKind::StaleMetadata, clue)));
        for clue in clues.of(&[Leaderless, Offline]) {
            match (clue.kind, clue.longest_ms) {
                (Offline, LASTING_MS..) => self.add(FaultKind::OfflinePartition, clue),
                (Leaderless, NO_ELECTION_MS..) if !self.is_near(&[FaultKind::NoElection], clue.span) => {
                    self.add(FaultKind::NoElection, clue);
                }
                _ => {}
            }
        }
    }

    fn moves(&mut self) {
        let handed_over = |clue: &&Clue| {
            let by_absence = |fault: &Fault| {
                fault.kind.is_absence()
                    && fault.broker == clue.broker
                    && fault.span.widened(300, SETTLING_MS).contains(clue.span.start)
            };
            !self.faults.iter().any(by_absence)
        };
        let departures = self.clues.of(&[LostLeaders]).filter(handed_over);
        let gaps = self
            .clues
            .of(&[Leaderless])
            .filter(|clue| !self.follows_absence(clue) && !self.is_near(&[FaultKind::NoElection], clue.span));
        let refusals = self.clues.of(&[RefusedAsFormerLeader]).filter(|clue| !self.follows_absence(clue));
        for group in overlapping(departures.chain(gaps).chain(refusals), 1500) {
            let (span, mut losers) = (span_of(&group), group.iter().filter(|clue| clue.kind == LostLeaders));
            let moved = losers.clone().map(|clue| clue.count).sum();
            // A client that was idle hears of a move only when it is refused.
            if moved == 0
                && self.faults.iter().any(|fault| {
                    fault.moved > 0
                        && fault.span.start <= span.start
                        && group.iter().all(|clue| clue.kind == RefusedAsFormerLeader)
                })
            {
                continue;
            }
            let first = losers.next().map_or(group[0].broker, |clue| clue.broker);
            let broker = first.filter(|_| losers.all(|clue| clue.broker == first));
            self.faults.push(Fault {
                moved,
                grip_until: span.end + SETTLING_MS,
                ..Fault::new(FaultKind::LeaderMove, broker, span)
            });
        }
    }

    /// Those that a broker or the proxy itself reports.
    fn announced(&mut self) {
        for clue in
            self.clues.of(&[Throttled, ProxyRefused, ProxyRestarted, TlsFailed, Rejected, DeniedTopic, StaleAnswer])
        {
            match (clue.kind, clue.span.length(self.now)) {
                (Throttled, _) => self.add(FaultKind::Throttling, clue),
                (ProxyRefused | ProxyRestarted, _) => self.add(FaultKind::Proxy, clue),
                (TlsFailed | Rejected, _) => self.add(FaultKind::BrokerRefusing, clue),
                (DeniedTopic, _) | (StaleAnswer, STALE_MS..) => self.add(FaultKind::StaleMetadata, clue),
                _ => {}
            }
        }
    }

    fn silences(&mut self) {
        let clues = self.clues;
        let after_a_move = |clue: &Clue| {
            let is_brief = clue.longest_ms < 2 * SETTLING_MS && !clue.span.is_open();
            is_brief
                && !clues.of(&[WitnessIgnored]).any(|ignored| ignored.span.overlaps(clue.span))
                && self.faults.iter().any(|fault| {
                    fault.kind == FaultKind::LeaderMove
                        && fault.span.widened(LASTING_MS, SETTLING_MS / 2).overlaps(clue.span)
                })
        };
        let on_known_path = |clue: &Clue| {
            self.faults.iter().any(|fault| {
                fault.kind == FaultKind::NetworkPath && fault.broker == clue.broker && fault.span.overlaps(clue.span)
            })
        };
        let awaits_follower = |clue: &Clue| {
            clue.kind != SilentRead
                && clue.longest_ms < UNANSWERED_MS
                && self.faults.iter().any(|fault| fault.is_catching_up(clue.span.start))
        };
        let explained = |clue: &Clue| {
            self.follows_absence(clue)
                || awaits_follower(clue)
                || after_a_move(clue)
                || on_known_path(clue)
                || self.is_near(&[FaultKind::Throttling, FaultKind::NoElection], clue.span)
        };
        let (paths, others): (Vec<&Clue>, Vec<&Clue>) =
            clues.of(&[LateWrite, LostWrite, SilentRead]).partition(|clue| served_others(clues, clue));
        // A connection that hung by itself stays a fault of its own, whatever befell its broker later.
        let onset = |clue: &Clue| Clue { span: Span::new(clue.span.start, clue.span.start), ..clue.clone() };
        let paths: Vec<&Clue> = paths.into_iter().filter(|clue| !explained(&onset(clue))).collect();
        let others: Vec<&Clue> = others.into_iter().filter(|clue| !explained(clue)).collect();
        for clue in paths {
            match self.faults.iter_mut().find(|fault| {
                (fault.kind, fault.broker) == (FaultKind::NetworkPath, clue.broker) && fault.span.overlaps(clue.span)
            }) {
                Some(fault) => fault.span = fault.span.joined(clue.span),
                None => self.add(FaultKind::NetworkPath, clue),
            }
        }
        for group in overlapping(others.into_iter(), 0) {
            let fault = self.unanswered(&group);
            self.faults.push(fault);
        }
    }

    /// Silences of one time, of one broker or of several.
    fn unanswered(&self, group: &[&Clue]) -> Fault {
        let (clues, span, longest_ms) =
            (self.clues, span_of(group), group.iter().map(|clue| clue.longest_ms).max().unwrap_or(0));
        let mut fault = Fault { longest_ms, ..Fault::new(FaultKind::BrokerSlow, None, span) };
        let follower = clues.of(&[LeftIsr]).find(|clue| {
            span.widened(-LASTING_MS, SETTLING_MS).contains(clue.span.start) && !self.follows_absence(clue)
        });
        let outlasts = |clue: &&&Clue| {
            group.iter().all(|other| other.broker == clue.broker || other.span.end < clue.span.end - LASTING_MS)
        };
        let reads = group
            .iter()
            .find(|clue| clue.kind == SilentRead)
            .filter(|read| group.iter().all(|other| other.kind != SilentRead || other.broker == read.broker));
        let ignored =
            clues.of(&[WitnessIgnored]).filter(|clue| span.widened(LASTING_MS, SETTLING_MS).contains(clue.span.start));
        let longest = ignored.clone().max_by_key(|clue| clue.longest_ms);
        if let Some(silence) = longest.filter(|longest| ignored.clone().all(|other| other.broker == longest.broker)) {
            if silence.longest_ms < UNANSWERED_MS {
                return Fault { broker: silence.broker, ..fault };
            }
            fault = absences::hang(clues, silence);
        } else if let Some(follower) = follower {
            (fault.kind, fault.broker) = (FaultKind::BrokerLoss, follower.broker);
        } else if let Some(silence) = reads.or_else(|| group.iter().find(outlasts)) {
            let nobody_answered = match silence.kind {
                LostWrite if silence.span.is_open() => {
                    silence.longest_ms >= if silence.several_clients { UNANSWERED_MS } else { OUTLASTS_FOLLOWER_MS }
                }
                LostWrite => silence.longest_ms >= UNANSWERED_MS / 2,
                _ => silence.longest_ms >= UNANSWERED_MS && (silence.several_clients || silence.kind == SilentRead),
            };
            if !nobody_answered || clues.any(silence.broker, &[ServedReads], silence.span) {
                return Fault { broker: silence.broker, ..fault };
            }
            fault = absences::hang(clues, silence);
        } else {
            // Brokers that were answering something meanwhile were only waiting for the one that was not.
            let first_wait = Span::new(span.start, span.start + LASTING_MS + 250);
            let brokers = group.iter().map(|clue| clue.broker);
            let mut mute = brokers.filter(|broker| !clues.any(*broker, &[ServedOthers, ServedReads], first_wait));
            let first = mute.next();
            return Fault { broker: first.filter(|first| mute.all(|other| other == *first)).flatten(), ..fault };
        }
        absences::note_succession(clues, &mut fault);
        fault
    }

    fn refusals(&mut self) {
        let clues = self.clues;
        let any = [
            FaultKind::LeaderMove,
            FaultKind::NoElection,
            FaultKind::OfflinePartition,
            FaultKind::BrokerSlow,
            FaultKind::Proxy,
        ];
        for clue in clues.of(&[RefusedAsLeader]).filter(|clue| !self.follows_absence(clue)).collect::<Vec<_>>() {
            let (length, by_others) = (clue.span.length(self.now), self.is_near(&any, clue.span));
            // Too few replicas are in sync for as long as one is away, long after it has been fenced.
            let lacks_replicas = clue.error.as_deref().is_some_and(|error| error.starts_with("NOT_ENOUGH"))
                && self.faults.iter().any(|fault| fault.kind.is_absence() && fault.span.overlaps(clue.span));
            if !lacks_replicas && (!by_others || length >= 2 * SETTLING_MS) {
                let is_passing =
                    length < LASTING_MS && clue.error.as_deref().is_some_and(|error| error.contains("LEADER"));
                self.add(if is_passing { FaultKind::LeaderMove } else { FaultKind::BrokerRefusing }, clue);
            }
        }
        let unexplained =
            |clue: &&Clue| !self.follows_absence(clue) && !self.is_near(&[FaultKind::NoElection], clue.span);
        for group in overlapping(clues.of(&[RefusedAsCoordinator]).filter(unexplained), 1500) {
            let most = group
                .iter()
                .filter(|clue| clue.broker.is_some())
                .max_by_key(|clue| (clue.span.end, clue.count))
                .unwrap_or(&group[0]);
            self.add(FaultKind::CoordinatorMove, &Clue { span: span_of(&group), ..Clue::clone(most) });
        }
        for clue in clues
            .of(&[Dropped])
            .filter(|clue| {
                !self.follows_absence(clue)
                    && !self.is_near(&[FaultKind::NetworkPath, FaultKind::BrokerRefusing, FaultKind::Proxy], clue.span)
            })
            .collect::<Vec<_>>()
        {
            let stranded =
                clues.about(clue.broker, &[Stranded], clue.span).fold(clue.span, |span, other| span.joined(other.span));
            let replaced = clues.any(clue.broker, &[LostLeaders], stranded.widened(0, LASTING_MS));
            if replaced {
                self.faults.retain(|fault| {
                    (fault.kind, fault.broker) != (FaultKind::LeaderMove, clue.broker)
                        || !fault.span.overlaps(stranded.widened(0, LASTING_MS))
                });
                let mut fault = Fault::new(FaultKind::BrokerCrash, clue.broker, stranded);
                absences::note_succession(clues, &mut fault);
                self.faults.push(fault);
            } else if !clues.any(clue.broker, &[FoundClosed], clue.span) {
                self.add(FaultKind::NetworkPath, clue);
            }
        }
    }
}

/// Groups clues that overlap, or are within `gap_ms` of one another.
fn overlapping<'a>(clues: impl Iterator<Item = &'a Clue>, gap_ms: i64) -> Vec<Vec<&'a Clue>> {
    let (mut clues, mut groups): (Vec<_>, Vec<Vec<&Clue>>) = (clues.collect(), Vec::new());
    clues.sort_by_key(|clue| (clue.span.start, clue.broker));
    for clue in clues {
        match groups.last_mut().filter(|group| span_of(group).widened(0, gap_ms).overlaps(clue.span)) {
            Some(group) => group.push(clue),
            None => groups.push(vec![clue]),
        }
    }
    groups
}

fn span_of(group: &[&Clue]) -> Span {
    group.iter().map(|clue| clue.span).reduce(Span::joined).unwrap_or(Span::new(0, 0))
}
