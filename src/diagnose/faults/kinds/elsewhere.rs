//! The rows that suspect no one broker.

use super::*;

/// A broker hears of an election within a second, and a thawed one catches up within a few.
const STALE_FOR_MS: i64 = 15_000;
/// A broker reckons quotas over this time, and mutes a connection for about as long at most.
const QUOTA_WINDOW_MS: i64 = 11_000;

/// Every broker has the same ACLs.
pub fn unauthorized<'a>(it: &Inquiry<'a>) -> Option<Account<'a>> {
    account(BrokerRefusing, it.chain(REDIAL_MS, |clue| has_error(clue, ErrorCode::is_authorization)))
}

/// The path to every broker.
pub fn losing_packets<'a>(it: &Inquiry<'a>) -> Option<Account<'a>> {
    let is_lost = |clue: &Clue| match clue.seen {
        Silence(_, Bytes::Unrecorded) => clue.span.start <= it.onset.span.end,
        Silence(..) | WitnessIgnored => it.is_lossy(Span::new(clue.span.start, clue.span.start)),
        Undialled => it.is_lossy(clue.span) && it.scene.length(clue) >= SPREAD_MS && !clue.span.is_open(),
        _ => false,
    };
    account(NetworkPath, it.chain(REDIAL_MS / 2, is_lost))
}

pub fn moved<'a>(it: &Inquiry<'a>) -> Option<Account<'a>> {
    let is_outage = |clue: &Clue| clue.seen == Leaderless && it.scene.length(clue) >= it.scene.latest_fencing_ms();
    unless(!it.within(it.start(), it.start() + SPREAD_MS, is_outage).is_empty())?;
    let moves = Clues::from_iter(it.clues.iter().copied().filter(|clue| clue.seen == LostLead));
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

pub fn coordinator_moved<'a>(it: &Inquiry<'a>) -> Option<Account<'a>> {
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

pub fn throttled<'a>(it: &Inquiry<'a>) -> Option<Account<'a>> {
    let is_muted = |clue: &Clue| {
        let is_heard = clue.seen.is_silence() && !clue.seen.is_unacknowledged();
        it.scene.evidence.has_encrypted && is_heard && it.scene.length(clue) <= QUOTA_WINDOW_MS
    };
    unless(it.onset.seen != Throttled && !is_muted(it.onset))?;
    account(Throttling, it.chain(SETTLING_MS, |clue| clue.seen == Throttled || is_muted(clue)))
}

pub fn proxy<'a>(it: &Inquiry<'a>) -> Option<Account<'a>> {
    let is_its = |clue: &Clue| match clue.seen {
        Silence(_, Bytes::Unrecorded) => (clue.span.end - it.onset.span.end).abs() <= SPREAD_MS && it.is_unrecorded(),
        seen => seen.is_proxys() && seen == it.onset.seen && clue.instance == it.onset.instance,
    };
    account(Proxy, it.chain(SPREAD_MS, is_its))
}

/// States that name their own fault, once they have lasted longer than they do in any election.
pub fn self_evident<'a>(it: &Inquiry<'a>) -> Option<Account<'a>> {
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
