//! What a broker that is of no use costs the others, which several rows share.

use super::*;

/// The `chosen` waits that end by `until`, at brokers that have got no write through since the onset.
pub fn holds<'a>(it: &Inquiry<'a>, until: i64, chosen: impl Fn(&Clue) -> bool) -> Clues<'a> {
    let catches_up_in = ((until - it.start()) / 4).clamp(IN_TRANSIT_MS, SPREAD_MS);
    let is_caused = |clue: &Clue| {
        clue.seen.is_held() && chosen(clue) && clue.span.start < until && clue.span.end <= until + catches_up_in
    };
    // Where no write is seen to get through, only a long time without waits shows that the trouble was over.
    let (gap_ms, at_least) =
        if it.hides_elections() { (REDIAL_MS, it.start()) } else { (SETTLING_MS, it.dropped_by()) };
    let last_start = it.chain(gap_ms, is_caused).iter().map(|clue| clue.span.end).fold(at_least, i64::max);
    let mut waits = it.within(it.start() - SPREAD_MS, last_start, |clue| {
        let wrote = || it.scene.evidence.first(clue.broker, Proof::Wrote, it.start() + SPREAD_MS, clue.span.start);
        clue.span.end > it.start() && is_caused(clue) && wrote().is_none()
    });
    let ends_one = |clue: &Clue| {
        waits.iter().any(|wait| wait.broker == clue.broker && wait.span.widened(0, IN_TRANSIT_MS).overlaps(clue.span))
    };
    let timeouts = it.within(it.start(), Span::OPEN, |clue| is_timeout(clue) && ends_one(clue));
    waits.extend(timeouts);
    waits
}

/// The waits at other brokers that the suspect caused, if it was of no use as a follower until then.
pub fn waits_for_it<'a>(it: &Inquiry<'a>, until: i64) -> Clues<'a> {
    // Nobody waits for one that has been deposed, which takes it out of every ISR.
    let deposed = it.own(&[Deposed], it.start() - IN_TRANSIT_MS, until).map_or(Span::OPEN, |clue| clue.span.start);
    let is_for_it = |clue: &Clue| it.holds_up(clue) && clue.span.start < deposed - IN_TRANSIT_MS;
    if it.was_replicating() { Clues::new() } else { holds(it, until, is_for_it) }
}

/// The account of a broker that the cluster had to do without until `back`.
pub fn away<'a>(it: &Inquiry<'a>, kind: FaultKind, mut explains: Clues<'a>, back: Option<i64>) -> Option<Account<'a>> {
    let next_trouble = it.next_trouble();
    let (start, until) = (it.start() - IN_TRANSIT_MS, back.unwrap_or(Span::OPEN).min(next_trouble));
    let waits =
        Clues::from_iter(explains.iter().copied().filter(|clue| clue.seen.is_silence() && clue.span.start <= until));
    explains.retain(|clue| clue.span.start <= until || waits.iter().any(|wait| ends(clue, wait)));
    let changes = it.within(start, (until + SETTLING_MS).min(next_trouble), |clue| it.is_own(clue) && is_fencing(clue));
    let waits = explains.iter().filter(|clue| it.holds_up(clue)).map(|clue| clue.span.end);
    let fenced = waits.chain(changes.first().map(|change| change.span.start)).max();
    let settled = fenced.unwrap_or(start + it.scene.latest_fencing_ms()).min(until) + SETTLING_MS;
    let is_turning = |time: i64| {
        let mut turns = changes.iter().map(|change| change.span.start).chain([until]);
        time <= settled || turns.any(|turn| (turn - SPREAD_MS..turn + SETTLING_MS).contains(&time))
    };
    // It may have been replaced unseen, and be in sync again by the time that anyone asks.
    let was_long = until - start >= it.scene.session_ms() / 2 + SPREAD_MS;
    let is_unsettled = |time: i64| is_turning(time) || is_turning(time - SETTLING_MS);
    let aftermath = it.within(start - REDIAL_MS, until + 2 * SETTLING_MS, |clue| match clue.seen {
        Closed | Dropped if clue.span.start < start => it.is_own(clue) && Some(clue.span.start) >= it.closed(),
        _ if clue.span.start < start => false,
        _ if it.is_of_planned_move(clue) && !(it.is_own(clue) && was_long) => false,
        Barred => it.scene.is_brief(clue),
        Offline | NoQuorum | Throttled => false,
        _ if it.is_own(clue) && clue.span.start <= until => true,
        Silence(..) => {
            let is_passing = it.scene.length(clue) < 2 * SETTLING_MS && !clue.seen.is_unacknowledged();
            is_passing && is_unsettled(clue.span.start)
        }
        StaleAnswer | Lagging | DeniedTopic => it.is_own(clue),
        Dropped => it.is_own(clue) && clue.span.start <= until + SETTLING_MS,
        _ => {
            has_error(clue, ErrorCode::is_replication)
                || clue.seen == CoordinatorRefusal
                || (is_of_election(clue) && (is_turning(clue.span.start) || !is_moves_own(clue)))
        }
    });
    // One that has not been heard from for long need not have handed over.
    let is_heard = |proof| it.first(proof, it.start() - it.scene.session_ms() / 2, it.start() + SPREAD_MS).is_some();
    let was_fenced_then = changes.first().is_some_and(|change| change.span.start <= it.start() + SPREAD_MS);
    if it.onset.seen == LostLead && was_fenced_then && !is_heard(Proof::Answered) && !is_heard(Proof::AnsweredLately) {
        explains.push(it.onset);
    }
    explains.extend(changes);
    Some(Account { kind, explains, aftermath, back: Some(until) })
}

/// Whether it shows a leader moving just then.
fn is_moves_own(clue: &Clue) -> bool {
    clue.seen == Refusal || (clue.seen == LostLead && clue.is_dated)
}
