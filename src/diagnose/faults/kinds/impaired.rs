//! The rows for a broker that is up, and fails some of those who need it.

use super::waits::{away, holds, waits_for_it};
use super::*;

/// Its own writes, which wait for followers that cannot reach it, and those that wait for it, until then.
fn writes_through_it<'a>(it: &Inquiry<'a>, until: i64) -> Clues<'a> {
    holds(it, until, |clue| it.is_own(clue)).into_iter().chain(waits_for_it(it, until)).collect()
}

/// It serves clients, and is cut off from the cluster.
pub fn isolated<'a>(it: &Inquiry<'a>) -> Option<Account<'a>> {
    let (start, now) = (it.start(), it.scene.now);
    unless(it.closed().is_some() || it.was_replicating() && !it.onset.seen.is_change())?;
    let back = [Proof::Wrote, Proof::Listed]
        .into_iter()
        .filter_map(|proof| it.first(proof, start + IN_TRANSIT_MS, Span::OPEN))
        .chain(it.first(Proof::StayedInSync, start, Span::OPEN))
        .chain(lead_lost_later(it))
        .min();
    let until = back.unwrap_or(Span::OPEN);
    let mut explains = writes_through_it(it, until);
    let end = explains.iter().map(|clue| clue.span.end).fold(start, i64::max);
    let was_fenced = it.own(&[Deposed, Unlisted], start - IN_TRANSIT_MS, until + SETTLING_MS);
    let is_gone_soon = |fenced: &Clue| {
        it.own(&[Closed, Dropped, Undialled, WitnessRefused], start, (fenced.span.start + STOPS_WITHIN_MS).min(until))
    };
    unless(was_fenced.and_then(is_gone_soon).is_some())?;
    // Fencing deposes and unlists at one stroke. One that shuts down is deposed first.
    let unlisted = it.own(&[Unlisted], start - IN_TRANSIT_MS, until.min(start + STOPS_WITHIN_MS));
    unless(
        was_fenced
            .zip(unlisted)
            .is_some_and(|(fenced, unlisted)| unlisted.span.start > fenced.span.start + IN_TRANSIT_MS),
    )?;
    unless(was_fenced.is_none() && now - end > HEARTBEAT_MS && end - start < it.scene.session_ms() / 2)?;
    let shows_it =
        |clue: &Clue| is_stale(clue) || (was_fenced.is_some() && is_of_election(clue) && clue.id == it.onset.id);
    explains.extend(it.within(start, until, |clue| it.is_own(clue) && shows_it(clue)));
    let ends = back.or(was_fenced
        .is_none_or(|fenced| fenced.seen != Unlisted && it.own(&[Unlisted], start, until).is_none())
        .then_some(end)
        .filter(|end| now - end > HEARTBEAT_MS));
    away(it, BrokerIsolated, explains, ends)
}

/// The same, as a consumer sees it once it has left.
pub fn starving<'a>(it: &Inquiry<'a>) -> Option<Account<'a>> {
    let mut explains = it.chain(0, |clue| it.is_own(clue) && clue.seen == Starved);
    let end = explains.iter().map(|clue| clue.span.end).max()?;
    explains.extend(writes_through_it(it, end));
    away(it, BrokerIsolated, explains, Some(end))
}

/// Shortly before its first loss of a lead, if that is known to have come too late to be this fault's.
fn lead_lost_later(it: &Inquiry<'_>) -> Option<i64> {
    let lost = it.own(&[LostLead], it.start(), Span::OPEN).filter(|lost| lost.is_dated)?.span.start;
    (lost > it.start() + it.scene.latest_fencing_ms()).then(|| lost - it.scene.latest_fencing_ms())
}

/// It answers some requests, and keeps others waiting.
pub fn slow<'a>(it: &Inquiry<'a>) -> Option<Account<'a>> {
    let (start, core_end) = (it.start(), it.onset.span.end - IN_TRANSIT_MS);
    // A log without exchanges leaves out most answers.
    let is_alive = it.answered_after(start).is_some_and(|answer| answer < core_end) || it.was_replicating();
    unless(!is_alive && !it.is_unrecorded())?;
    let wrote = it.first(Proof::Wrote, start + IN_TRANSIT_MS, Span::OPEN);
    let mut explains = writes_through_it(it, wrote.unwrap_or(Span::OPEN));
    let is_read = |clue: &Clue| {
        it.is_own(clue) && matches!(clue.seen, Silence(Need::Process, bytes) if bytes != Bytes::Unacknowledged)
    };
    explains.extend(it.chain(SPREAD_MS, is_read));
    explains.iter().find(|clue| it.is_own(clue))?;
    account(BrokerSlow, explains)
}

/// It is up, and does not keep up as a follower.
pub fn lagging<'a>(it: &Inquiry<'a>) -> Option<Account<'a>> {
    unless(it.closed().is_some())?;
    let mut explains = waits_for_it(it, Span::OPEN);
    let end = explains.iter().map(|clue| clue.span.end).max()?;
    let caught_up =
        (it.back_after(end).unwrap_or(Span::OPEN) + SETTLING_MS).max(it.dropped_by()).min(it.next_trouble());
    explains.extend(it.within(it.start(), caught_up, |clue| it.is_own(clue) && clue.seen == LeftIsr));
    let aftermath = it.within(it.start(), end + SETTLING_MS, |clue| {
        has_error(clue, ErrorCode::is_replication) || clue.seen == CoordinatorRefusal
    });
    Some(Account { aftermath, ..account(FollowerLag, explains)? })
}

pub fn refusing<'a>(it: &Inquiry<'a>) -> Option<Account<'a>> {
    let onset = it.onset;
    unless(!it.is_own(onset))?;
    let explains = it.chain(REDIAL_MS, |clue| {
        it.is_own(clue) && (clue.seen, clue.error, clue.bytes) == (onset.seen, onset.error, onset.bytes)
    });
    let is_lasting = match onset.seen {
        // Clients wait for less than this at every election.
        Refusal => onset.error.is_some_and(|error| !error.is_retried()) || it.scene.length(onset) >= HEARTBEAT_MS,
        Dropped => drops_one_request(it),
        seen => seen == TlsFailed,
    };
    account(BrokerRefusing, explains).filter(|_| is_lasting)
}

/// Whether it closed on the client's largest request, answered, and closed on that request again.
fn drops_one_request(it: &Inquiry<'_>) -> bool {
    let is_again = |clue: &Clue| it.is_own(clue) && clue.seen == Dropped && clue.bytes == it.onset.bytes;
    let again = it.within(it.onset.span.end + 1, it.start() + REDIAL_MS, is_again);
    let answered_before = |clue: &&Clue| it.first(Proof::Answered, it.start() + 1, clue.span.start).is_some();
    it.onset.bytes.is_some() && again.iter().any(answered_before)
}

/// The path to this one broker.
pub fn out_of_reach<'a>(it: &Inquiry<'a>) -> Option<Account<'a>> {
    unless(drops_one_request(it))?;
    // Acknowledgements can get through while an answer is lost again and again.
    let is_cut = |clue: &Clue| matches!(clue.seen, Dropped | Undialled | Barred | Silence(..));
    let mut explains: Clues<'_> = Clues::new();
    for clue in it.within(it.start(), Span::OPEN, |clue| it.is_own(clue) && is_cut(clue)) {
        let end = explains.iter().map(|known| known.span.end).fold(it.start(), i64::max);
        let was_mended =
            it.first(Proof::Answered, end, clue.span.start).is_some() || clue.span.start > end + STOPS_WITHIN_MS;
        // A bad path can fail again soon, but in the same way. A close after a late answer is new trouble.
        let is_alike = explains.last().is_none_or(|last| last.seen.is_silence() == clue.seen.is_silence());
        if was_mended && clue.span.start > end + if is_alike { SETTLING_MS } else { IN_TRANSIT_MS } {
            break;
        }
        explains.push(clue);
    }
    let end = explains.iter().map(|clue| clue.span.end).max()?;
    // A witness behind the same cut fails in the same way.
    if explains.iter().any(|clue| clue.seen.is_unacknowledged() || is_gone(clue) || it.is_unrecorded()) {
        let is_witnessed = |clue: &Clue| it.is_own(clue) && matches!(clue.seen, WitnessIgnored | WitnessRefused);
        explains.extend(it.within(it.start() - IN_TRANSIT_MS, end, is_witnessed));
    }
    explains.extend(it.within(it.start() - SPREAD_MS, end, |clue| it.is_own(clue) && clue.seen == Closed));
    account(NetworkPath, explains)
}
