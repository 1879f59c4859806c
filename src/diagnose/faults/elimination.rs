//! From the timeline to faults. The earliest clue that nothing explains is put to every row of the table, for every
//! part that its exchange needed. The answers that explain the most are the fault's candidates.

use std::collections::BTreeSet;

use smallvec::SmallVec;

use super::fault::{Candidate, Fact, Fault, FaultKind, common};
use super::inquiry::{Clues, HEARTBEAT_MS, IN_TRANSIT_MS, Inquiry, REDIAL_MS, SETTLING_MS, SPREAD_MS, Scene};
use super::kinds::{Account, Part, ROWS};
use crate::diagnose::evidence::cluster_state::IDLE_REFRESH;
use crate::diagnose::evidence::{Clue, Proof, Seen, Span, is_alias};
use crate::diagnose::tables::HashSet;
use crate::wire::BrokerId;

const MAX_FACTS: usize = 12;
/// Of the spans in which a fault was felt. Past it they are joined by broker.
const MAX_FELT: usize = 64;

struct Answer<'a> {
    inquiry: Inquiry<'a>,
    account: Account<'a>,
    /// The ids of the clues that it explains and that need explaining, in order.
    weight: SmallVec<[u64; 12]>,
}

impl Answer<'_> {
    fn beats(&self, other: &Self) -> bool {
        let is_sharper = self.account.kind == other.account.kind
            && self.inquiry.suspect.is_some()
            && other.inquiry.suspect.is_none();
        let explains_more = self.weight.len() > other.weight.len() || is_sharper;
        (explains_more && self.leaves_of(other).next().is_none()) || (self.covers(other) && !other.covers(self))
    }

    /// Whether it leaves nothing that the other explains to a second fault.
    fn covers(&self, other: &Self) -> bool {
        self.leaves_of(other).all(|id| self.account.aftermath.iter().any(|clue| clue.id == id))
    }

    /// What only the other explains.
    fn leaves_of(&self, other: &Self) -> impl Iterator<Item = u64> {
        other.weight.iter().copied().filter(|id| self.weight.binary_search(id).is_err())
    }
}

pub fn eliminate(scene: Scene<'_>) -> Vec<Fault> {
    let (mut faults, mut clues) = (Vec::<Fault>::new(), Vec::from_iter(&scene.evidence.clues));
    let mut explained = HashSet::with_capacity_and_hasher(clues.len(), Default::default());
    for onset in &scene.evidence.clues {
        if explained.contains(&onset.id) || !can_begin(&scene, onset) {
            continue;
        }
        clues.retain(|clue| clue.span.end >= onset.span.start - REDIAL_MS && !explained.contains(&clue.id));
        let answers = best_answers(Inquiry { scene, onset, clues: &clues, suspect: onset.broker });
        let Some(fault) = sum_up(&answers) else { continue };
        explained.extend(fault.clues.iter().copied());
        let unelected = no_election(&scene, &fault);
        match faults.iter_mut().rfind(|earlier| goes_on_as(earlier, &fault)) {
            Some(earlier) => earlier.absorb(fault),
            None => faults.push(fault),
        }
        if let Some(unelected) = unelected {
            match faults.iter_mut().find(|other| goes_on_as(other, &unelected)) {
                Some(other) => other.absorb(unelected),
                None => faults.push(unelected),
            }
        }
    }
    faults
}

/// Brokers close idle connections, the witness's own path may be at fault, and a change may be minutes old.
fn can_begin(scene: &Scene<'_>, clue: &Clue) -> bool {
    let is_fenced = |other: &Clue| {
        let is_then = clue.span.widened(0, SPREAD_MS).contains(other.span.start);
        other.broker == clue.broker && matches!(other.seen, Seen::Unlisted | Seen::Deposed) && is_then
    };
    match clue.seen {
        Seen::Closed | Seen::LeftIsr | Seen::Deposed => false,
        Seen::LostLead => clue.is_dated,
        Seen::WitnessIgnored | Seen::WitnessRefused => scene.evidence.clues.iter().any(is_fenced),
        // An address that has never answered may be a mistake in a bootstrap list.
        Seen::Undialled if clue.broker.is_none_or(is_alias) => {
            scene.evidence.first(clue.broker, Proof::Answered, 0, clue.span.start).is_some()
        }
        _ => !scene.is_brief(clue),
    }
}

fn best_answers(first: Inquiry<'_>) -> Vec<Answer<'_>> {
    let followers = first.onset.followers.iter().map(|id| Inquiry { suspect: Some(*id), ..first });
    let suspects: SmallVec<[Inquiry<'_>; 4]> = [first].into_iter().chain(followers).collect();
    // Each row has its own rule for how long it goes on, so later waits favour none.
    let wave = first.chain(IN_TRANSIT_MS, |clue| clue.seen.is_silence() && !first.scene.is_brief(clue));
    let wave_end = wave.iter().map(|clue| clue.span.end).fold(first.start(), i64::max);
    let (nobody, mut answers) = ([Inquiry { suspect: None, ..first }], Vec::new());
    for (part, row, can_begin_with) in &ROWS {
        let inquiries = match part {
            _ if !can_begin_with(first.onset) => &[],
            Part::Broker if first.onset.broker.is_none() && first.onset.seen != Seen::TlsFailed => &[],
            Part::Broker => &suspects[..],
            Part::Other => &nobody,
        };
        for inquiry in inquiries {
            let Some(account) = row(inquiry) else { continue };
            let needs_it = |clue: &&&Clue| match clue.seen {
                _ if clue.id == first.onset.id => true,
                Seen::LostLead => false,
                // Brokers close idle connections at any time, but seldom in that very second.
                Seen::Closed => (clue.span.start - first.start()).abs() <= SPREAD_MS,
                Seen::Silence(..) => !first.scene.is_brief(clue) && clue.span.start <= wave_end,
                _ => !first.scene.is_brief(clue),
            };
            let mut weight = SmallVec::from_iter(account.explains.iter().filter(needs_it).map(|clue| clue.id));
            if weight.contains(&first.onset.id) {
                weight.sort_unstable();
                weight.dedup();
                answers.push(Answer { inquiry: *inquiry, account, weight });
            }
        }
    }
    let is_beaten = |answer| answers.iter().any(|other| other.beats(answer));
    let mut beaten = SmallVec::<[bool; 16]>::from_iter(answers.iter().map(is_beaten)).into_iter();
    answers.retain(|_| beaten.next() == Some(false));
    answers
}

fn sum_up(answers: &[Answer<'_>]) -> Option<Fault> {
    let Inquiry { scene, onset, .. } = answers.first()?.inquiry;
    let mut clues = Clues::from_iter(answers.iter().flat_map(|answer| &answer.account.explains).copied());
    let own_count = clues.len();
    clues.extend(answers.iter().flat_map(|answer| &answer.account.aftermath).copied());
    let (own, candidates) = (&clues[..own_count], candidates(answers));
    let mut fault = Fault {
        id: 0,
        basis: basis(answers, own),
        address: suspect(answers)
            .or(onset.broker.filter(|_| answers.iter().all(|it| it.inquiry.suspect.is_none())))
            .and_then(|id| scene.evidence.address_of(id))
            .cloned(),
        span: span(answers, own),
        is_back: answers.iter().any(|it| {
            it.account.back != Some(Span::OPEN)
                || it.inquiry.first(Proof::Reachable, onset.span.start, Span::OPEN).is_some()
        }),
        instance: onset
            .instance
            .clone()
            .filter(|_| own.iter().all(|clue| clue.instance.is_none() || clue.instance == onset.instance)),
        error: onset.error,
        bytes: onset.bytes.filter(|_| candidates.iter().all(|candidate| candidate.kind == FaultKind::BrokerRefusing)),
        candidates,
        moved: 0,
        preferred: 0,
        unreplaced_until: onset.span.start,
        replaced_by: None,
        longest_ms: own.iter().filter(|clue| clue.seen.is_silence()).map(|clue| scene.length(clue)).max().unwrap_or(0),
        felt: Vec::new(),
        clues: Vec::new(),
        incident: None,
    };
    clues.sort_by_key(|clue| (clue.span.start, clue.id));
    clues.dedup_by_key(|clue| clue.id);
    let is_move = fault.kind() == FaultKind::LeaderMove;
    fault.clues.extend(clues.iter().map(|clue| clue.id));
    for clue in &clues {
        match clue.seen {
            Seen::LostLead if is_move || clue.broker == fault.broker() => {
                (fault.moved, fault.preferred) = (fault.moved + clue.count, fault.preferred + clue.preferred)
            }
            // A sidecar says twice a second that a wait goes on.
            Seen::Silence(..)
                if scene.now - clue.span.end < SPREAD_MS
                    && scene.evidence.first(clue.broker, Proof::Answered, clue.span.end, Span::OPEN).is_none() =>
            {
                fault.feel(clue.broker, Span::new(clue.span.start, Span::OPEN))
            }
            Seen::Silence(..) | Seen::Dropped | Seen::Undialled | Seen::Barred | Seen::Throttled => {
                fault.feel(clue.broker, clue.span)
            }
            Seen::Refusal | Seen::CoordinatorRefusal | Seen::DeniedTopic | Seen::Starved => {
                fault.feel(clue.broker, clue.span)
            }
            _ => {}
        }
    }
    date_election(&mut fault, &scene, &clues);
    Some(fault)
}

/// The one broker that is suspected, if no other is.
fn suspect(answers: &[Answer<'_>]) -> Option<BrokerId> {
    common(answers.iter().filter_map(|answer| answer.inquiry.suspect))
}

fn candidates(answers: &[Answer<'_>]) -> Vec<Candidate> {
    let candidate = |Answer { inquiry, account, .. }: &Answer<'_>| {
        // A row that is about no broker names the one that all its clues are of.
        let named = |clue: &&&Clue| {
            clue.seen != Seen::Refusal || account.explains.iter().all(|other| other.seen != Seen::LostLead)
        };
        let only = common(account.explains.iter().filter(named).map(|clue| clue.broker)).flatten();
        let names_one = !matches!(account.kind, FaultKind::NetworkPath | FaultKind::Proxy);
        Candidate {
            kind: account.kind,
            broker: inquiry.suspect.or(only.filter(|_| names_one)).filter(|id| !is_alias(*id)),
        }
    };
    let all = BTreeSet::from_iter(answers.iter().map(candidate));
    // A broker that went, in one of several ways, is lost.
    match all.first() {
        Some(&Candidate { broker, .. })
            if all.len() > 1 && all.iter().all(|it| it.broker == broker && it.kind.is_absence()) =>
        {
            vec![Candidate { kind: FaultKind::BrokerLoss, broker }]
        }
        _ => all.into_iter().collect(),
    }
}

fn span(answers: &[Answer<'_>], clues: &[&Clue]) -> Span {
    let Inquiry { scene, onset, .. } = answers[0].inquiry;
    let earlier_close = |start: i64, answer: &Answer<'_>| {
        answer.account.kind.is_absence().then(|| answer.inquiry.closed())?.map(|closed| closed.min(start))
    };
    let start = answers.iter().try_fold(onset.span.start, earlier_close).unwrap_or(onset.span.start);
    let exchanges = || clues.iter().filter(|clue| !clue.seen.is_change() || clue.seen == Seen::LostLead);
    let last = exchanges().map(|clue| clue.span.end).fold(start, i64::max);
    let last_news = clues
        .iter()
        .map(|clue| if clue.span.is_open() { clue.span.start } else { clue.span.end })
        .fold(start, i64::max);
    let is_forgotten = scene.now - last_news > IDLE_REFRESH.as_millis() as i64
        && clues.iter().all(|clue| {
            !clue.span.is_open() || matches!(clue.seen, Seen::Undialled | Seen::WitnessRefused | Seen::WitnessIgnored)
        });
    // A sidecar says twice a second that a wait goes on.
    let goes_on = |clue: &&Clue| {
        !matches!(clue.seen, Seen::LostLead | Seen::ProxyLate | Seen::ProxyRestarted)
            && scene.now - clue.span.end < HEARTBEAT_MS
    };
    let as_felt = if exchanges().any(goes_on) { Span::OPEN } else { last };
    let end_of = |answer: &Answer<'_>| {
        let broker = answer.inquiry.suspect.and_then(|id| scene.cluster.brokers.get(&id));
        match answer.account.back {
            // It may come back under its id.
            Some(Span::OPEN) if broker.is_none() => as_felt,
            Some(Span::OPEN) if broker.is_some_and(|broker| broker.has_left()) => last_news,
            Some(Span::OPEN) => answer
                .inquiry
                .first(Proof::Reachable, last_news, Span::OPEN)
                .filter(|_| !as_felt.eq(&Span::OPEN) && broker.is_some_and(|broker| !broker.unlisted))
                .unwrap_or(Span::OPEN),
            Some(back) => back,
            None => as_felt,
        }
    };
    // Of several answers, it lasts only as long as each says, or as it is felt.
    let end = match answers.iter().map(end_of).min().unwrap_or(as_felt) {
        Span::OPEN if is_forgotten => last_news,
        end if answers.len() > 1 && end < as_felt && !is_forgotten => {
            as_felt.min(answers.iter().map(end_of).max().unwrap_or(end))
        }
        end => end,
    };
    Span::new(start, end)
}

/// What went badly, and then what cleared the brokers that are no candidates.
fn basis(answers: &[Answer<'_>], clues: &[&Clue]) -> Vec<Fact> {
    let (first, mut facts) = (answers[0].inquiry, Vec::new());
    let mut clues = Clues::from_iter(clues.iter().copied().filter(|clue| !first.scene.is_brief(clue)));
    let family = |seen: Seen| match seen {
        Seen::Silence(..) => None,
        other => Some(other),
    };
    clues.sort_by_key(|clue| {
        (
            clue.broker,
            family(clue.seen),
            std::cmp::Reverse((clue.seen.is_unacknowledged(), first.scene.length(clue), clue.seen)),
        )
    });
    clues.dedup_by_key(|clue| (clue.broker, family(clue.seen)));
    clues.sort_by_key(|clue| (clue.span.start, clue.broker));
    for clue in clues.into_iter().take(MAX_FACTS) {
        facts.push(Fact::Clue {
            seen: clue.seen,
            broker: clue.broker.filter(|id| !is_alias(*id)),
            longest_ms: first.scene.length(clue),
            error: clue.error,
        });
    }
    let core_end = first.onset.span.end.max(first.start() + SPREAD_MS) - IN_TRANSIT_MS;
    let is_needed = |it: &Inquiry<'_>| it.is_own(first.onset) || it.holds_up(first.onset);
    let brokers = first.scene.cluster.brokers.keys().map(|id| (*id, Inquiry { suspect: Some(*id), ..first }));
    let is_in_doubt = first.onset.seen.is_silence() || matches!(first.onset.seen, Seen::Dropped | Seen::Undialled);
    for (id, it) in brokers.filter(|(_, it)| is_in_doubt && is_needed(it)).take(MAX_FACTS) {
        let proofs = [
            (Proof::Replicated, it.was_replicating()),
            (Proof::Wrote, it.first(Proof::Wrote, it.start() + IN_TRANSIT_MS, core_end).is_some()),
            (Proof::Answered, it.answered_after(it.start()).is_some_and(|answer| answer <= core_end)),
        ];
        facts.extend(proofs.into_iter().find(|(_, holds)| *holds).map(|(proof, _)| Fact::Proof(proof, id)));
    }
    facts
}

/// A write that waits for a follower is answered at the moment at which that is fenced, and its successors are named.
fn date_election(fault: &mut Fault, scene: &Scene<'_>, clues: &[&Clue]) {
    let (broker, start) = (fault.broker(), fault.span.start);
    let is_its = |clue: &&&Clue| clue.broker == broker && broker.is_some();
    let changes = clues.iter().filter(is_its).filter(|clue| matches!(clue.seen, Seen::LostLead | Seen::Deposed));
    let seen = changes.map(|clue| clue.span.start).filter(|seen| *seen >= start).min();
    let waits =
        Vec::from_iter(clues.iter().filter(|clue| {
            clue.seen.is_held() && !scene.is_brief(clue) && clue.span.start < seen.unwrap_or(Span::OPEN)
        }));
    // Fencing frees every leader at once. A leader that drops a lagging follower, or a client that gives up, does not.
    let wrote_after = |clue: &Clue, until: i64| {
        let until = until.min(clue.span.end + SETTLING_MS);
        scene.evidence.first(clue.broker, Proof::Wrote, clue.span.end - IN_TRANSIT_MS, until).is_some()
    };
    let is_released = |clue: &Clue| {
        let is_apart = |other: &Clue| {
            let was_freed_before = other.span.end >= start + scene.soonest_fencing_ms()
                && other.broker != clue.broker
                && wrote_after(other, clue.span.end - SPREAD_MS);
            other.broker != broker && (other.span.end > clue.span.end + SPREAD_MS || was_freed_before)
        };
        // That proof is dated up to half a second early.
        let is_named = scene
            .evidence
            .first(
                broker,
                Proof::Leading,
                clue.span.end - SPREAD_MS,
                seen.unwrap_or(fault.span.end).min(clue.span.end + scene.session_ms()),
            )
            .is_some();
        wrote_after(clue, Span::OPEN)
            && !waits.iter().any(|other| is_apart(other))
            && !is_named
            && clue.span.end < start + scene.latest_fencing_ms()
    };
    let elsewhere = || waits.iter().filter(|clue| clue.broker != broker);
    let released = elsewhere().filter(|clue| is_released(clue)).map(|clue| clue.span.end).min();
    let held_until = match broker {
        Some(_) => elsewhere().map(|clue| clue.span.end).max(),
        // Whichever broker it is, one of two that wait is not the one.
        None => waits
            .iter()
            .filter_map(|clue| {
                waits
                    .iter()
                    .filter(|other| other.broker != clue.broker)
                    .map(|other| other.span.end.min(clue.span.end))
                    .max()
            })
            .max(),
    };
    let released = released.filter(|at| {
        *at >= start + scene.soonest_fencing_ms() && broker.is_some() && fault.is_all(FaultKind::gets_replaced)
    });
    let is_back = |at: &i64| (fault.span.end - SPREAD_MS..=fault.span.end + SPREAD_MS).contains(at) && seen.is_none();
    fault.replaced_by = seen.into_iter().chain(released.filter(|at| !is_back(at))).min();
    let limit = fault.replaced_by.unwrap_or(fault.span.end).min(scene.now);
    let named = scene.evidence.last(broker, Proof::Leading, start, limit).filter(|_| broker.is_some());
    fault.unreplaced_until = named.into_iter().chain(held_until).fold(start, i64::max).min(limit);
}

/// A broker that is surely gone, and still counted on long after it would have been fenced.
fn no_election(scene: &Scene<'_>, gone: &Fault) -> Option<Fault> {
    let (due, overdue) = (gone.span.start + scene.session_ms(), gone.span.start + scene.latest_fencing_ms());
    let is_witnessed = scene.evidence.first(None, Proof::Quorum, due, overdue).is_some()
        || scene.evidence.clues.iter().any(|clue| clue.seen == Seen::NoQuorum && clue.span.overlaps(gone.span));
    let is_overdue = gone.is_all(FaultKind::is_absence) && gone.broker().is_some() && gone.unreplaced_until >= overdue;
    let was_fenced = gone.rests_on(Seen::Unlisted)
        && scene.evidence.clues.iter().any(|clue| {
            clue.seen == Seen::Unlisted
                && clue.broker == gone.broker()
                && (gone.span.start..overdue).contains(&clue.span.start)
        });
    (is_overdue && !is_witnessed && !was_fenced).then(|| Fault {
        candidates: vec![Candidate { kind: FaultKind::NoElection, broker: None }],
        basis: gone.basis.iter().copied().chain(gone.broker().map(|id| Fact::Proof(Proof::Leading, id))).collect(),
        span: Span::new(due, gone.replaced_by.unwrap_or(gone.span.end)),
        moved: 0,
        felt: Vec::new(),
        clues: Vec::new(),
        ..gone.clone()
    })
}

/// A broker that is slow again and again is one fault.
fn goes_on_as(earlier: &Fault, later: &Fault) -> bool {
    let repeats = |kind| matches!(kind, FaultKind::BrokerSlow | FaultKind::NoElection);
    earlier.candidates == later.candidates
        && earlier.candidates.iter().any(|candidate| repeats(candidate.kind))
        && later.span.start <= earlier.span.end + SETTLING_MS
}

impl Fault {
    fn feel(&mut self, broker: Option<BrokerId>, span: Span) {
        let broker = broker.filter(|id| !is_alias(*id));
        let is_full = self.felt.len() >= MAX_FELT;
        match self.felt.iter_mut().rfind(|(known, _)| *known == broker) {
            Some((_, last)) if is_full || last.overlaps(span) => *last = last.joined(span),
            _ => self.felt.push((broker, span)),
        }
    }

    fn absorb(&mut self, later: Self) {
        (self.span, self.longest_ms) = (self.span.joined(later.span), self.longest_ms.max(later.longest_ms));
        self.unreplaced_until = self.unreplaced_until.max(later.unreplaced_until);
        self.clues.extend(later.clues);
        later.felt.into_iter().for_each(|(broker, span)| self.feel(broker, span));
    }
}
