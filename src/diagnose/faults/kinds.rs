//! The table of faults. Each row is one part failing in one manner. It gives the clues that this would explain, or
//! nothing if the timeline rules it out.

use super::fault::FaultKind::{self, *};
use super::inquiry::{HEARTBEAT_MS, IN_TRANSIT_MS, Inquiry, REDIAL_MS, SETTLING_MS, SPREAD_MS};
use crate::diagnose::evidence::Seen::{self, *};
use crate::diagnose::evidence::{Bytes, Clue, Proof, Span};
use crate::event::Need;
use crate::wire::ErrorCode;

/// A broker that has handed over closes its sockets within this time, even with large logs to flush.
const STOPS_WITHIN_MS: i64 = 30_000;
/// No broker starts faster.
const STARTS_IN_MS: i64 = 3000;
/// A client is refused by a leader that it has used this lately, and so a move can show for as long.
const MOVE_SHOWS_FOR_MS: i64 = 5000;
/// A broker hears of an election within a second, and a thawed one catches up within a few.
const STALE_FOR_MS: i64 = 15_000;
/// A broker reckons quotas over this time, and mutes a connection for about as long at most.
const QUOTA_WINDOW_MS: i64 = 11_000;

pub struct Account<'a> {
    pub kind: FaultKind,
    pub explains: Vec<&'a Clue>,
    /// What follows from it, and so needs no other fault, but is no reason to prefer it.
    pub aftermath: Vec<&'a Clue>,
    /// For one that lasts until its broker is seen back: when that was, or `Span::OPEN`.
    pub back: Option<i64>,
}

pub enum Part {
    /// The row is tried for each broker that the onset needed.
    Broker,
    Other,
}

type Row = for<'a> fn(&Inquiry<'a>) -> Option<Account<'a>>;

pub const ROWS: [(Part, Row); 16] = [
    (Part::Broker, crashed),
    (Part::Broker, restarted),
    (Part::Broker, stopped),
    (Part::Broker, isolated),
    (Part::Broker, starving),
    (Part::Broker, slow),
    (Part::Broker, lagging),
    (Part::Broker, refusing),
    (Part::Broker, out_of_reach),
    (Part::Other, unauthorized),
    (Part::Other, losing_packets),
    (Part::Other, moved),
    (Part::Other, coordinator_moved),
    (Part::Other, throttled),
    (Part::Other, proxy),
    (Part::Other, self_evident),
];

fn account<'a>(kind: FaultKind, explains: Vec<&'a Clue>) -> Option<Account<'a>> {
    Some(Account { kind, explains, aftermath: Vec::new(), back: None })
}

fn unless(is_ruled_out: bool) -> Option<()> {
    (!is_ruled_out).then_some(())
}

fn is_fencing(clue: &Clue) -> bool {
    matches!(clue.seen, Deposed | LeftIsr | Unlisted)
}

fn has_error(clue: &Clue, chosen: fn(ErrorCode) -> bool) -> bool {
    clue.seen == Refusal && clue.error.is_some_and(chosen)
}

/// The leader had the write, and gave up on its followers.
fn is_timeout(clue: &Clue) -> bool {
    has_error(clue, |error| error.is_replication() && !error.is_too_few_replicas())
}

/// Whether it is what became of that wait.
fn ends(clue: &Clue, wait: &Clue) -> bool {
    wait.seen.is_silence() && wait.broker == clue.broker && (wait.span.end - clue.span.start).abs() <= IN_TRANSIT_MS
}

fn is_of_election(clue: &Clue) -> bool {
    matches!(clue.seen, LostLead | Leaderless | CoordinatorRefusal) || has_error(clue, ErrorCode::is_leadership)
}

/// The `chosen` waits that end by `until`, at brokers that have got no write through since the onset.
fn holds<'a>(it: &Inquiry<'a>, until: i64, chosen: impl Fn(&Clue) -> bool) -> Vec<&'a Clue> {
    let catches_up_in = ((until - it.start()) / 4).clamp(IN_TRANSIT_MS, SPREAD_MS);
    let is_caused = |clue: &Clue| {
        clue.seen.is_held() && chosen(clue) && clue.span.start < until && clue.span.end <= until + catches_up_in
    };
    // Where no write is seen to get through, only a long time without waits shows that the trouble was over.
    let (gap_ms, at_least) =
        if it.hides_elections() { (REDIAL_MS, it.start()) } else { (SETTLING_MS, it.dropped_by()) };
    let last_start = it.chain(gap_ms, is_caused).iter().map(|clue| clue.span.end).fold(at_least, i64::max);
    let mut waits = it.within(it.start() - SPREAD_MS, last_start, |clue| {
        let wrote = it.scene.evidence.first(clue.broker, Proof::Wrote, it.start() + SPREAD_MS, clue.span.start);
        is_caused(clue) && wrote.is_none() && clue.span.end > it.start()
    });
    let ends_one = |clue: &Clue| {
        waits.iter().any(|wait| wait.broker == clue.broker && wait.span.widened(0, IN_TRANSIT_MS).overlaps(clue.span))
    };
    let timeouts = it.within(it.start(), Span::OPEN, |clue| is_timeout(clue) && ends_one(clue));
    waits.extend(timeouts);
    waits
}

/// The waits at other brokers that the suspect caused, if it was of no use as a follower until then.
fn waits_for_it<'a>(it: &Inquiry<'a>, until: i64) -> Vec<&'a Clue> {
    // Nobody waits for one that has been deposed, which takes it out of every ISR.
    let deposed = it.own(&[Deposed], it.start() - IN_TRANSIT_MS, until).map_or(Span::OPEN, |clue| clue.span.start);
    let is_for_it = |clue: &Clue| it.holds_up(clue) && clue.span.start < deposed - IN_TRANSIT_MS;
    if it.was_replicating() { Vec::new() } else { holds(it, until, is_for_it) }
}

/// The account of a broker that the cluster had to do without until `back`.
fn away<'a>(it: &Inquiry<'a>, kind: FaultKind, mut explains: Vec<&'a Clue>, back: Option<i64>) -> Option<Account<'a>> {
    let (start, until) = (it.start() - IN_TRANSIT_MS, back.unwrap_or(Span::OPEN).min(it.next_trouble()));
    let waits =
        Vec::from_iter(explains.iter().copied().filter(|clue| clue.seen.is_silence() && clue.span.start <= until));
    explains.retain(|clue| clue.span.start <= until || waits.iter().any(|wait| ends(clue, wait)));
    let changes =
        it.within(start, (until + SETTLING_MS).min(it.next_trouble()), |clue| it.is_own(clue) && is_fencing(clue));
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

fn is_gone(clue: &Clue) -> bool {
    matches!(clue.seen, Closed | Dropped | Undialled | WitnessRefused)
}

fn crashed<'a>(it: &Inquiry<'a>) -> Option<Account<'a>> {
    let (closed, soonest) = (it.closed(), it.scene.soonest_fencing_ms());
    let went = closed.unwrap_or(it.start());
    let (back, had_connection) = (it.back_after(went), it.last_answer().is_some() && !it.is_unrecorded());
    let was_refused = it.own(&[Undialled, WitnessRefused], it.start(), it.start() + SPREAD_MS).is_some();
    unless(had_connection && closed.is_none() && !was_refused && !it.onset.seen.is_change())?;
    unless(back.is_some_and(|back| back < went + STARTS_IN_MS) || it.was_replicating())?;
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

/// A broker that is starting accepts connections before it answers, and a host that has gone acknowledges nothing.
fn later_silences<'a>(it: &Inquiry<'a>, explains: &[&'a Clue], until: i64) -> Vec<&'a Clue> {
    let gone = explains.iter().filter(|clue| it.is_own(clue) && is_gone(clue)).map(|clue| clue.span.start).min();
    let is_silent = |clue: &Clue| it.is_own(clue) && (clue.seen.is_silence() || clue.seen == WitnessIgnored);
    gone.or(it.closed()).map_or_else(Vec::new, |gone| it.within(gone + 1, until, is_silent))
}

fn is_replaced_by(it: &Inquiry<'_>, time: i64) -> bool {
    it.own(&[Deposed, LostLead, LeftIsr], it.start() - REDIAL_MS, time).is_some()
}

fn restarted<'a>(it: &Inquiry<'a>) -> Option<Account<'a>> {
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
    unless(back.is_some_and(|back| back < closed + STARTS_IN_MS))?;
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
fn stopped<'a>(it: &Inquiry<'a>) -> Option<Account<'a>> {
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

/// Its own writes, which wait for followers that cannot reach it, and those that wait for it, until then.
fn writes_through_it<'a>(it: &Inquiry<'a>, until: i64) -> Vec<&'a Clue> {
    [holds(it, until, |clue| it.is_own(clue)), waits_for_it(it, until)].concat()
}

/// It serves clients, and is cut off from the cluster.
fn isolated<'a>(it: &Inquiry<'a>) -> Option<Account<'a>> {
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
    let is_stale = |clue: &Clue| {
        matches!(clue.seen, Lagging | StaleAnswer | Starved)
            || (was_fenced.is_some() && is_of_election(clue) && clue.id == it.onset.id)
    };
    explains.extend(it.within(start, until, |clue| it.is_own(clue) && is_stale(clue)));
    let ends = back.or(was_fenced
        .is_none_or(|fenced| fenced.seen != Unlisted && it.own(&[Unlisted], start, until).is_none())
        .then_some(end)
        .filter(|end| now - end > HEARTBEAT_MS));
    away(it, BrokerIsolated, explains, ends)
}

/// The same, as a consumer sees it once it has left.
fn starving<'a>(it: &Inquiry<'a>) -> Option<Account<'a>> {
    unless(it.onset.seen != Starved)?;
    let explains = it.chain(0, |clue| it.is_own(clue) && clue.seen == Starved);
    let end = explains.iter().map(|clue| clue.span.end).max()?;
    away(it, BrokerIsolated, [explains, writes_through_it(it, end)].concat(), Some(end))
}

/// Shortly before its first loss of a lead, if that is known to have come too late to be this fault's.
fn lead_lost_later(it: &Inquiry<'_>) -> Option<i64> {
    let lost = it.own(&[LostLead], it.start(), Span::OPEN).filter(|lost| lost.is_dated)?.span.start;
    (lost > it.start() + it.scene.latest_fencing_ms()).then(|| lost - it.scene.latest_fencing_ms())
}

/// It answers some requests, and keeps others waiting.
fn slow<'a>(it: &Inquiry<'a>) -> Option<Account<'a>> {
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
fn lagging<'a>(it: &Inquiry<'a>) -> Option<Account<'a>> {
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

fn refusing<'a>(it: &Inquiry<'a>) -> Option<Account<'a>> {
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

/// Every broker has the same ACLs.
fn unauthorized<'a>(it: &Inquiry<'a>) -> Option<Account<'a>> {
    account(BrokerRefusing, it.chain(REDIAL_MS, |clue| has_error(clue, ErrorCode::is_authorization)))
}

/// Whether it closed on the client's largest request, answered, and closed on that request again.
fn drops_one_request(it: &Inquiry<'_>) -> bool {
    let is_again = |clue: &Clue| it.is_own(clue) && clue.seen == Dropped && clue.bytes == it.onset.bytes;
    let again = it.within(it.onset.span.end + 1, it.start() + REDIAL_MS, is_again);
    let answered_before = |clue: &&Clue| it.first(Proof::Answered, it.start() + 1, clue.span.start).is_some();
    it.onset.bytes.is_some() && again.iter().any(answered_before)
}

/// The path to this one broker.
fn out_of_reach<'a>(it: &Inquiry<'a>) -> Option<Account<'a>> {
    unless(drops_one_request(it))?;
    // Acknowledgements can get through while an answer is lost again and again.
    let is_cut = |clue: &Clue| matches!(clue.seen, Dropped | Undialled | Barred | Silence(..));
    let mut explains: Vec<&Clue> = Vec::new();
    for clue in it.within(it.start(), Span::OPEN, |clue| it.is_own(clue) && is_cut(clue)) {
        let end = explains.iter().map(|known| known.span.end).fold(it.start(), i64::max);
        let was_mended =
            it.first(Proof::Answered, end, clue.span.start).is_some() || clue.span.start > end + STOPS_WITHIN_MS;
        if was_mended && clue.span.start > end + SETTLING_MS {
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

/// The path to every broker.
fn losing_packets<'a>(it: &Inquiry<'a>) -> Option<Account<'a>> {
    let is_lost = |clue: &Clue| match clue.seen {
        Silence(_, Bytes::Unrecorded) => clue.span.start <= it.onset.span.end,
        Silence(..) | WitnessIgnored => it.is_lossy(Span::new(clue.span.start, clue.span.start)),
        Undialled => it.is_lossy(clue.span) && it.scene.length(clue) >= SPREAD_MS && !clue.span.is_open(),
        _ => false,
    };
    account(NetworkPath, it.chain(REDIAL_MS / 2, is_lost))
}

fn moved<'a>(it: &Inquiry<'a>) -> Option<Account<'a>> {
    let is_outage = |clue: &Clue| clue.seen == Leaderless && it.scene.length(clue) >= it.scene.latest_fencing_ms();
    unless(!it.within(it.start(), it.start() + SPREAD_MS, is_outage).is_empty())?;
    let moves = Vec::from_iter(it.clues.iter().filter(|clue| clue.seen == LostLead));
    let moves_in = |around: Span| {
        let later = moves.iter().skip(moves.partition_point(|lost| lost.span.start < around.start));
        later.take_while(move |lost| lost.span.start <= around.end)
    };
    let explains = it.chain(MOVE_SHOWS_FOR_MS, |clue| {
        let (length, near) = (it.scene.length(clue), || moves_in(clue.span.widened(SETTLING_MS, SETTLING_MS)));
        match clue.seen {
            LostLead => true,
            Leaderless => length < it.scene.latest_fencing_ms(),
            CoordinatorRefusal => near().next().is_some(),
            // Followers turn to the new leader before the old one has heard.
            Silence(..) => {
                clue.seen.is_held()
                    && length < HEARTBEAT_MS
                    && moves_in(clue.span.widened(0, IN_TRANSIT_MS)).next().is_some()
            }
            _ if !is_of_election(clue) => false,
            // A new leader refuses until it is ready, and an old one until the client asks.
            _ => length < HEARTBEAT_MS || near().any(|lost| lost.broker == clue.broker || length < 2 * SETTLING_MS),
        }
    });
    let end = explains.iter().map(|clue| clue.span.end).max()?;
    let aftermath = it.within(it.start(), end + SETTLING_MS, |clue| {
        let is_passing = it.scene.length(clue) < 2 * SETTLING_MS && !clue.seen.is_unacknowledged();
        is_passing
            && (clue.seen.is_silence() || clue.seen == CoordinatorRefusal || has_error(clue, ErrorCode::is_replication))
    });
    Some(Account { aftermath, ..account(LeaderMove, explains)? })
}

fn coordinator_moved<'a>(it: &Inquiry<'a>) -> Option<Account<'a>> {
    // A coordinator whose write times out says that it is not available.
    unless(it.scene.evidence.clues.iter().any(|wait| ends(it.onset, wait) && it.scene.length(wait) >= HEARTBEAT_MS))?;
    let explains = it.chain(MOVE_SHOWS_FOR_MS, |clue| clue.seen == CoordinatorRefusal);
    let end = explains.iter().map(|clue| clue.span.end).max()?;
    // A broker also answers NOT_ENOUGH_REPLICAS while it cannot check a transaction with its coordinator.
    let aftermath = it.within(it.start(), end + SETTLING_MS, |clue| {
        let is_passing = it.scene.length(clue) < 2 * SETTLING_MS;
        has_error(clue, ErrorCode::is_replication) || (is_passing && matches!(clue.seen, Silence(Need::Coordinator, _)))
    });
    Some(Account { aftermath, ..account(CoordinatorMove, explains)? })
}

fn throttled<'a>(it: &Inquiry<'a>) -> Option<Account<'a>> {
    let is_muted = |clue: &Clue| {
        let is_heard = clue.seen.is_silence() && !clue.seen.is_unacknowledged();
        it.scene.evidence.has_encrypted && is_heard && it.scene.length(clue) <= QUOTA_WINDOW_MS
    };
    unless(it.onset.seen != Throttled && !is_muted(it.onset))?;
    account(Throttling, it.chain(SETTLING_MS, |clue| clue.seen == Throttled || is_muted(clue)))
}

fn proxy<'a>(it: &Inquiry<'a>) -> Option<Account<'a>> {
    let is_its = |clue: &Clue| match clue.seen {
        Silence(_, Bytes::Unrecorded) => (clue.span.end - it.onset.span.end).abs() <= SPREAD_MS && it.is_unrecorded(),
        seen => seen.is_proxys() && seen == it.onset.seen && clue.instance == it.onset.instance,
    };
    account(Proxy, it.chain(SPREAD_MS, is_its))
}

/// States that name their own fault, once they have lasted longer than they do in any election.
fn self_evident<'a>(it: &Inquiry<'a>) -> Option<Account<'a>> {
    let (kind, least_ms) = match it.onset.seen {
        NoQuorum => (NoElection, 0),
        Leaderless => (NoElection, it.scene.latest_fencing_ms()),
        Offline => (OfflinePartition, SPREAD_MS),
        Lagging | DeniedTopic => (StaleMetadata, 0),
        StaleAnswer => (StaleMetadata, STALE_FOR_MS),
        _ => return None,
    };
    unless(it.scene.length(it.onset) < least_ms)?;
    let is_alike = |seen: Seen| seen == it.onset.seen || (kind == StaleMetadata && seen == StaleAnswer);
    account(kind, it.chain(SPREAD_MS, |clue| clue.broker == it.onset.broker && is_alike(clue.seen)))
}
