//! Tells from the clues how a broker went: by a restart, a crash or a hang, or in a way that they do not show.

use super::clues::ClueKind::{self, *};
use super::clues::{Clue, Clues, SILENCES, SILENT_MS};
use super::fault::{Fault, FaultKind};
use super::paths::{served_others, was_throttled};
use super::span::Span;
use crate::wire::BrokerId;

/// A controlled shutdown closes its sockets within this time of handing its leaders over.
const SHUTDOWN_MS: i64 = 30_000;
/// A cluster has replaced a dead broker within this time, with the default session timeout.
const FENCING_MS: i64 = 15_000;
/// What a fault held up is over this soon after the cluster has dealt with it.
const AFTERMATH_MS: i64 = 3000;
/// A broker that leaves requests unanswered for this long, and then loses its place, had hung.
const HANG_MS: i64 = 1500;
/// A broker that shuts down has been fenced by the time a witness, woken by its going, has asked another.
const FENCED_AT_ONCE_MS: i64 = 1000;
const ANY_SILENCE: [ClueKind; 4] = [LateWrite, LostWrite, SilentRead, WitnessIgnored];

pub fn find(clues: &Clues) -> Vec<Fault> {
    let mut faults: Vec<Fault> =
        episodes(clues).into_iter().map(|(broker, away)| classify(clues, broker, away)).collect();
    let mut silences: Vec<&Clue> =
        clues.of(&SILENCES).filter(|clue| clue.longest_ms >= HANG_MS && !was_throttled(clues, clue)).collect();
    silences.sort_by_key(|clue| clue.span.start);
    for silence in silences {
        let known = faults
            .iter()
            .any(|fault| fault.broker == silence.broker && fault.span.widened(0, 500).overlaps(silence.span));
        let is_ruled_out = served_others(clues, silence) || was_queued(clues, silence);
        if !known && !is_ruled_out && was_replaced_or_held_others_up(clues, silence) {
            faults.push(hang(clues, silence));
        }
    }
    for fault in &mut faults {
        note_succession(clues, fault);
    }
    faults
}

/// Each time that a broker was unreachable or unlisted.
fn episodes(clues: &Clues) -> Vec<(Option<BrokerId>, Away)> {
    let mut unlisted: Vec<&Clue> = clues.of(&[Unlisted]).collect();
    let mut unreachable: Vec<Clue> = clues.of(&[Unreachable]).cloned().collect();
    for seen in clues.of(&[WitnessRefused]) {
        let is_it = |clue: &&mut Clue| clue.broker == seen.broker && clue.span.overlaps(seen.span.widened(1000, 0));
        let borne_out = clues.any(seen.broker, &[Unlisted, LeftIsr, Stranded], seen.span)
            || clues.any(None, &[NoQuorum], seen.span);
        match unreachable.iter_mut().find(is_it) {
            Some(clue) => clue.span.start = clue.span.start.min(seen.span.start),
            None => unreachable.extend(borne_out.then(|| seen.clone())),
        }
    }
    unreachable.sort_by_key(|clue| clue.span.start);
    let mut episodes = Vec::new();
    for clue in unreachable {
        let belongs = |other: &mut &Clue| other.broker == clue.broker && other.span.overlaps(clue.span);
        let mut starts: Vec<i64> = unlisted.extract_if(.., belongs).map(|other| other.span.start).collect();
        // A broker that is back at once may be fenced only afterwards.
        if starts.is_empty() {
            let follows = |other: &mut &Clue| {
                other.broker == clue.broker && other.span.overlaps(clue.span.widened(0, FENCING_MS / 3))
            };
            starts.extend(unlisted.extract_if(.., follows).map(|other| other.span.start));
        }
        let start = starts.into_iter().fold(clue.span.start, i64::min);
        episodes.push((clue.broker, Away { span: Span::new(start, clue.span.end), dials_failed: true }));
    }
    episodes.extend(unlisted.into_iter().map(|clue| (clue.broker, Away { span: clue.span, dials_failed: false })));
    episodes
}

#[derive(Clone, Copy)]
struct Away {
    span: Span,
    dials_failed: bool,
}

fn classify(clues: &Clues, broker: Option<BrokerId>, Away { span, dials_failed }: Away) -> Fault {
    let went = Span::new(span.start, span.start);
    // Clients wait before they dial again, so the first failed dial comes after the loss.
    let lost = Span::new(span.start - if dials_failed { FENCING_MS } else { SHUTDOWN_MS }, span.start + 1000);
    let stranded = clues
        .about(broker, &[Stranded], went.widened(1000, 1000))
        .filter(|clue| lost.contains(clue.span.start))
        .map(|clue| clue.span.start)
        .min();
    let gone = stranded.unwrap_or(span.start).min(span.start);
    let witnessed = clues.about(broker, &[WitnessRefused], span).map(|clue| clue.span.start).min();
    let silences = clues
        .about(broker, &[LostWrite, SilentRead, WitnessIgnored], went.widened(AFTERMATH_MS, 0))
        .filter(|clue| gone - clue.span.start >= HANG_MS && !was_throttled(clues, clue));
    let (on_path, silence) = (
        silences.clone().filter(|clue| served_others(clues, clue)).min_by_key(|clue| clue.span.start),
        silences.filter(|clue| !served_others(clues, clue)).min_by_key(|clue| clue.span.start),
    );
    let handover = clues
        .about(broker, &[LostLeaders, LeftIsr], Span::new(gone - SHUTDOWN_MS, gone + 300))
        .filter(|clue| clue.span.start <= gone + 300)
        .max_by_key(|clue| (clue.kind == LostLeaders, clue.span.start));
    let held_writes_up = clues.of(&[LateWrite, LostWrite]).any(|clue| {
        clue.broker != broker && went.widened(1000, 1000).contains(clue.span.start) && clue.longest_ms >= 2 * SILENT_MS
    });
    let closed_connections = clues.any(broker, &[Dropped], lost)
        || clues.any(broker, &[ClosedBeforeUnlisted], went.widened(0, AFTERMATH_MS));

    let was_slow_before =
        |handover: &Clue| clues.of(&SILENCES).any(|clue| clue.span.contains(handover.span.start - SILENT_MS));
    let handed_over = |until: i64| {
        let began = handover.map_or(until, |handover| handover.span.start.min(until));
        let refusals = clues.about(broker, &[RefusedAsFormerLeader], Span::new(began - 1000, began));
        refusals.map(|clue| clue.span.start).fold(began, i64::min)
    };
    let (lost_its_place, while_away) =
        (clues.any(broker, &[Unlisted, LeftIsr], span), span.widened(-AFTERMATH_MS, -1000));
    let served_elsewhere = clues.any(broker, &[SeenWriting, SeenReading], while_away)
        || (!lost_its_place && clues.any(broker, &[WitnessAnswered], while_away));
    let fenced_first = witnessed.filter(|at| clues.any(broker, &[Unlisted], Span::new(*at, at + FENCED_AT_ONCE_MS)));
    let led_on =
        witnessed.filter(|at| clues.any(broker, &[WitnessedLeading], Span::new(at + FENCED_AT_ONCE_MS / 2, span.end)));
    // A broker that is fenced with its sockets open had hung, whatever it did for others a moment before.
    let silence = silence.or(on_path.filter(|_| {
        lost_its_place && !dials_failed && handover.is_none_or(|handover| gone - handover.span.start < 300)
    }));
    let (kind, start) = match (silence, stranded, handover) {
        _ if dials_failed && served_elsewhere => {
            (FaultKind::NetworkPath, on_path.or(silence).map_or(gone, |silence| silence.span.start))
        }
        (Some(silence), ..) => {
            return Fault {
                span: hang(clues, silence).span.joined(if dials_failed { span } else { went }),
                ..hang(clues, silence)
            };
        }
        _ if fenced_first.is_some() => (FaultKind::BrokerRestart, handed_over(gone)),
        _ if led_on.is_some() => (FaultKind::BrokerCrash, gone),
        (None, None, _) if on_path.is_some() && !lost_its_place => {
            (FaultKind::NetworkPath, on_path.map_or(gone, |silence| silence.span.start))
        }
        (None, Some(_), _) if dials_failed || closed_connections => (FaultKind::BrokerCrash, gone),
        // A cluster that is slow fences brokers that are up, which no dial would show.
        (None, None, Some(handover)) if !dials_failed && was_slow_before(handover) => (FaultKind::BrokerLoss, gone),
        (None, None, Some(handover)) if !held_writes_up || handover.span.widened(0, AFTERMATH_MS).contains(gone) => {
            (FaultKind::BrokerRestart, handed_over(gone))
        }
        (None, None, _) if held_writes_up && dials_failed => (FaultKind::BrokerCrash, gone),
        _ => (FaultKind::BrokerLoss, gone),
    };
    Fault::new(kind, broker, Span::new(start, span.end))
}

/// A write can be out for seconds behind its client's backlog, at a broker that acknowledges others all the while.
fn was_queued(clues: &Clues, silence: &Clue) -> bool {
    let onset = Span::new(silence.span.start + HANG_MS / 3, silence.span.start + HANG_MS);
    silence.kind == LostWrite && !silence.several_clients && clues.any(silence.broker, &[Acknowledged], onset)
}

/// Every leader's writes hang when one follower does, so a silence names its broker only with more.
fn was_replaced_or_held_others_up(clues: &Clues, silence: &Clue) -> bool {
    let (broker, outcome) = (silence.broker, silence.span.widened(-SILENT_MS, AFTERMATH_MS));
    let alone_lost_leaders = clues.about(broker, &[LostLeaders], outcome).any(|lost| {
        !clues
            .of(&[LostLeaders])
            .any(|other| other.broker != broker && other.span.overlaps(lost.span.widened(1000, 1000)))
    });
    let held_others_up = || {
        clues
            .of(&[LateWrite, LostWrite])
            .any(|other| other.broker != broker && other.span.overlaps(silence.span.widened(-500, -500)))
    };
    match silence.kind {
        LateWrite => false,
        SilentRead if held_others_up() => true,
        _ => alone_lost_leaders || clues.any(broker, &[LeftIsr], outcome),
    }
}

pub fn hang(clues: &Clues, silence: &Clue) -> Fault {
    let began_with_it = |clue: &&Clue| clue.span.start >= silence.span.start - HANG_MS || !served_others(clues, clue);
    let all = clues.about(silence.broker, &ANY_SILENCE, silence.span.widened(-100, 1000)).filter(began_with_it);
    let mut span = all.clone().fold(silence.span, |span, clue| {
        if clue.kind == LateWrite && clue.span.start < silence.span.start - SILENT_MS {
            span
        } else {
            span.joined(clue.span)
        }
    });
    if let Some(seen) = all.clone().find(|clue| clue.kind == WitnessIgnored) {
        span.end = seen.span.end;
    }
    // Clients that gave up on it have not seen it come back.
    let answered = all.clone().any(|clue| clue.kind == WitnessIgnored)
        || clues.any(
            silence.broker,
            &[RefusedAsFormerLeader, RefusedAsLeader, RefusedAsCoordinator, LateWrite, StaleAnswer],
            Span::new(span.end - 500, span.end + 500),
        );
    if let Some(unlisted) =
        clues.about(silence.broker, &[Unlisted], span.widened(0, AFTERMATH_MS)).next().filter(|_| !answered)
    {
        span = span.joined(unlisted.span);
    }
    Fault {
        longest_ms: all.map(|clue| clue.longest_ms).max().unwrap_or(0),
        ..Fault::new(FaultKind::BrokerHang, silence.broker, span)
    }
}

/// Works out when its partitions got other leaders, and how long it held up the other brokers' writes.
pub fn note_succession(clues: &Clues, fault: &mut Fault) {
    let (broker, start, during) = (fault.broker, fault.span.start, fault.span.widened(0, AFTERMATH_MS));
    let departures = || clues.about(broker, &[LostLeaders], during).filter(|clue| clue.span.start >= start - 300);
    fault.moved = departures().map(|clue| clue.count).sum();
    fault.successors_seen = departures().map(|clue| clue.span.start).min();
    let fenced = clues
        .about(broker, &[LostLeaders, LeftIsr, Unlisted], during)
        .map(|clue| clue.span.start)
        .filter(|at| *at >= start - 300)
        .min();
    fault.grip_until = fenced.unwrap_or(fault.span.end).min(fault.span.end) + AFTERMATH_MS;
    // Writes to other leaders wait for it until it is fenced, which is also when successors are named.
    let followers = clues
        .of(&[LateWrite])
        .filter(|clue| clue.broker != broker && (start - 1000..start + HANG_MS).contains(&clue.span.start))
        .map(|clue| clue.span.start + clue.longest_ms);
    let named = clues
        .about(broker, &[StillNamedLeader], fault.span)
        .map(|clue| clue.span.end - 500 * i64::from(clue.client.is_none()));
    let witnessed = clues.about(broker, &[WitnessedLeading], fault.span).map(|clue| clue.span.end);
    fault.unreplaced_until =
        followers.chain(named).chain(witnessed).max().unwrap_or(start).min(fault.successors_seen.unwrap_or(Span::OPEN));
}
