//! The rows for a broker that has gone, or stands still.

use super::waits::{away, waits_for_it};
use super::*;

/// No broker starts faster. An empty one on a fast host takes little more.
const STARTS_IN_MS: i64 = 2000;

pub fn crashed<'a>(it: &Inquiry<'a>) -> Option<Account<'a>> {
    let (closed, soonest) = (it.closed(), it.scene.soonest_fencing_ms());
    let went = closed.unwrap_or(it.start());
    let (back, had_connection) = (it.back_after(went), it.last_answer().is_some() && !it.is_unrecorded());
    let was_refused = it.own(&[Undialled, WitnessRefused], it.start(), it.start() + SPREAD_MS).is_some();
    unless(had_connection && closed.is_none() && !was_refused && !it.onset.seen.is_change())?;
    let stopped_by = closed.or(Some(went).filter(|_| !it.onset.seen.is_change()));
    unless(is_too_soon(stopped_by, back) || it.was_replicating())?;
    unless(
        closed.is_some()
            && it.own(&[Deposed, Unlisted], went - IN_TRANSIT_MS, went + soonest).is_some()
            && is_replaced_by(it, went + soonest),
    )?;
    let until = back.unwrap_or(Span::OPEN);
    let mut explains = it.within(went.min(it.start()) - SPREAD_MS, until, |clue| it.is_own(clue) && is_gone(clue));
    explains.extend(waits_for_it(it, until));
    // Its last requests waited for as long as it took to notice the close.
    let was_cut_short = |clue: &Clue| closed.is_some_and(|closed| (clue.span.end - closed).abs() <= IN_TRANSIT_MS);
    explains
        .extend(it.within(it.start(), went, |clue| it.is_own(clue) && clue.seen.is_silence() && was_cut_short(clue)));
    explains.extend(later_silences(it, &explains, until));
    away(it, BrokerCrash, explains, back)
}

/// Whether it is back sooner than it can have started. Metadata does not say when it stopped, only that it has.
fn is_too_soon(stopped: Option<i64>, back: Option<i64>) -> bool {
    stopped.zip(back).is_some_and(|(stopped, back)| back < stopped + STARTS_IN_MS)
}

/// A broker that is starting accepts connections before it answers, and a host that has gone acknowledges nothing.
fn later_silences<'a>(it: &Inquiry<'a>, explains: &[&'a Clue], until: i64) -> Clues<'a> {
    let gone = explains.iter().filter(|clue| it.is_own(clue) && is_gone(clue)).map(|clue| clue.span.start).min();
    let is_silent = |clue: &Clue| it.is_own(clue) && (clue.seen.is_silence() || clue.seen == WitnessIgnored);
    gone.or(it.closed()).map_or_else(Clues::new, |gone| it.within(gone + 1, until, is_silent))
}

fn is_replaced_by(it: &Inquiry<'_>, time: i64) -> bool {
    it.own(&[Deposed, LostLead, LeftIsr], it.start() - REDIAL_MS, time).is_some()
}

pub fn restarted<'a>(it: &Inquiry<'a>) -> Option<Account<'a>> {
    let start = it.start();
    let handed_over = it.is_own(it.onset) && (is_of_election(it.onset) || it.onset.seen == Deposed);
    let going = [Closed, Dropped, Undialled, WitnessRefused, Unlisted];
    let deposed = it.own(&[Deposed], start - IN_TRANSIT_MS, start + SETTLING_MS);
    // One that is not seen to leave the ISR may only have been relieved, and have failed later.
    let goes_within = if deposed.is_some() { STOPS_WITHIN_MS } else { MOVE_SHOWS_FOR_MS };
    let went = match it.closed() {
        _ if handed_over || it.onset.seen.is_change() => {
            it.own(&going, start, start + goes_within).map(|clue| clue.span.start)
        }
        closed => Some(closed.or(it.own(&going, start, start + SPREAD_MS).map(|clue| clue.span.start))?),
    };
    let Some(went) = went else {
        let stopped_by = start + STOPS_WITHIN_MS;
        let went_on = it.first(Proof::Answered, stopped_by - REDIAL_MS, stopped_by).and(it.answered_after(stopped_by));
        unless(deposed.is_none() || went_on.is_some())?;
        let explains = it.chain(SPREAD_MS, |clue| it.is_own(clue) && is_of_election(clue));
        let back = it.first(Proof::Listed, start, Span::OPEN).into_iter().chain(it.answered_after(stopped_by)).min();
        return away(it, BrokerRestart, explains, back);
    };
    // Its sockets close a moment after it has left Metadata's list.
    let sockets = it.own(&[Closed, Dropped, Undialled, WitnessRefused], went, went + STOPS_WITHIN_MS);
    let closed = sockets.map_or(went, |clue| clue.span.start);
    unless(
        sockets.is_none()
            && it.answered_after(went + 2 * SETTLING_MS).is_some()
            && it.first(Proof::Listed, went, Span::OPEN).is_none(),
    )?;
    let back = if sockets.is_some() { it.back_after(closed) } else { it.first(Proof::Listed, went, Span::OPEN) };
    let until = back.unwrap_or(Span::OPEN);
    let lost_lead =
        it.own(&[LostLead], start - IN_TRANSIT_MS, until).map_or(until + SETTLING_MS, |clue| clue.span.start);
    let still = |proof| it.first(proof, went + SPREAD_MS, lost_lead.max(went + SETTLING_MS).min(until + SETTLING_MS));
    unless(still(Proof::Leading).or(still(Proof::Wrote)).is_some())?;
    unless(is_too_soon(sockets.map(|_| closed), back))?;
    unless(handed_over && deposed.is_none() && it.first(Proof::StayedInSync, start, went).is_some())?;
    unless(handed_over && it.first(Proof::Wrote, start + SETTLING_MS, went).is_some())?;
    // Writes wait for a follower that goes while it is in sync.
    let holds = it.within(closed - IN_TRANSIT_MS, closed + IN_TRANSIT_MS, |clue| it.holds_up(clue));
    unless(deposed.is_none() && holds.iter().any(|hold| it.scene.length(hold) >= it.scene.soonest_fencing_ms()))?;
    let mut explains = it.within(it.closed().unwrap_or(went).min(start).min(went) - IN_TRANSIT_MS, until, |clue| {
        it.is_own(clue) && (is_gone(clue) || (is_of_election(clue) && clue.span.start <= went + SPREAD_MS))
    });
    explains.extend(later_silences(it, &explains, until));
    away(it, BrokerRestart, explains, back)
}

/// Its process or its host stood still.
pub fn stopped<'a>(it: &Inquiry<'a>) -> Option<Account<'a>> {
    unless(it.closed().is_some() && !it.onset.seen.is_silence() && !it.is_unrecorded())?;
    unless(it.closed().is_some_and(|closed| closed < it.start() + IN_TRANSIT_MS) || it.was_replicating())?;
    let (start, back) = (it.start(), it.back_after(it.start()));
    let until = back.unwrap_or(Span::OPEN);
    unless(until < start + SPREAD_MS - IN_TRANSIT_MS)?;
    let was_fenced = it.own(&[Deposed, Unlisted, LeftIsr], start + it.scene.soonest_fencing_ms(), until).is_some();
    unless(!was_fenced && it.is_own(it.onset) && led_on(it, until))?;
    let was_replaced = was_fenced || it.own(&[LostLead], start + it.scene.soonest_fencing_ms(), until).is_some();
    let mut explains = it.within(start - IN_TRANSIT_MS, until - IN_TRANSIT_MS, |clue| {
        // TCP tries again after twice as long each time, and a host that has started afresh says nothing.
        let outlasts_by = if clue.seen.is_unacknowledged() { until - start } else { 0 } + SPREAD_MS;
        let is_silent = clue.seen.is_silence() || clue.seen == WitnessIgnored;
        let is_rebooted =
            (was_replaced || it.hides_elections()) && !matches!(clue.seen, Silence(_, Bytes::Acknowledged));
        it.is_own(clue) && (is_gone(clue) || (is_silent && (is_rebooted || clue.span.end <= until + outlasts_by)))
    });
    // A host that has started afresh resets its old connections, and a process that thaws finds its writes overdue.
    let endings = it.within(until - IN_TRANSIT_MS, Span::OPEN, |clue| {
        it.is_own(clue) && (clue.seen == Dropped || is_timeout(clue)) && explains.iter().any(|wait| ends(clue, wait))
    });
    explains.extend(endings);
    explains.extend(waits_for_it(it, until));
    let is_long = was_fenced || explains.iter().any(|clue| it.scene.length(clue) >= HEARTBEAT_MS);
    match (is_long || it.onset.seen == Unlisted || it.onset.seen == Undialled, back) {
        (true, _) => away(it, BrokerHang, explains, back),
        (false, _) => account(BrokerSlow, explains),
    }
}

/// Whether it went on leading for longer than a broker that had stopped would have. That would take a second fault, of
/// the controllers, which writes that wait for it at other brokers would show.
fn led_on(it: &Inquiry<'_>, back: i64) -> bool {
    let overdue = it.start() + it.scene.latest_fencing_ms();
    let serves_again = back >= overdue
        && !it.hides_elections()
        && it.first(Proof::Answered, back + SETTLING_MS, back + 2 * SETTLING_MS).is_some()
        && it.own(&[Refusal, LostLead, Deposed, LeftIsr, Unlisted], it.start(), back + 2 * SETTLING_MS).is_none();
    (serves_again || it.first(Proof::Leading, overdue, back).is_some()) && waits_for_it(it, back).is_empty()
}
