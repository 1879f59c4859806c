//! The questions that can be put to the timeline about one part, from one clue on.

use smallvec::SmallVec;

use crate::diagnose::evidence::cluster_state::ClusterState;
use crate::diagnose::evidence::{ANSWERED_WITHIN_MS, Bytes, Clue, Evidence, Proof, Seen, Span, is_alias};
use crate::diagnose::thresholds::Thresholds;
use crate::wire::BrokerId;

/// An answer this near the start or the end of a wait may have been on its way, or have come just first.
pub const IN_TRANSIT_MS: i64 = 300;
/// Brokers hear of a change within about a second of one another, and a late request is noticed after as long.
pub const SPREAD_MS: i64 = 1000;
/// A broker's heartbeats are this far apart, so one that is silent for longer has stopped for the cluster too.
pub const HEARTBEAT_MS: i64 = 2000;
/// New leaders take this long to get going, and a broker that is back to catch up.
pub const SETTLING_MS: i64 = 3000;
/// Clients wait up to 10 s before they dial again, and sidecars keep about as much from before any trouble.
pub const REDIAL_MS: i64 = 10_000;

/// Each judgement makes hundreds of these lists, and few are long.
pub type Clues<'a> = SmallVec<[&'a Clue; 12]>;

/// What does not depend on the clue.
#[derive(Clone, Copy)]
pub struct Scene<'a> {
    pub evidence: &'a Evidence,
    pub cluster: &'a ClusterState,
    pub thresholds: &'a Thresholds,
    pub now: i64,
}

impl Scene<'_> {
    pub fn session_ms(&self) -> i64 {
        self.thresholds.broker_session_timeout.as_millis() as i64
    }

    /// No broker is fenced sooner after it fails. It leaves room for a cluster that runs with a third of the setting.
    pub fn soonest_fencing_ms(&self) -> i64 {
        self.session_ms() / 5
    }

    /// A cluster that can elect has done so by then, even with twice the setting.
    pub fn latest_fencing_ms(&self) -> i64 {
        self.session_ms() * 3
    }

    pub fn length(&self, clue: &Clue) -> i64 {
        clue.span.length(self.now)
    }

    /// A shorter wait is jitter. It can support an answer, and needs none.
    pub fn is_brief(&self, clue: &Clue) -> bool {
        match clue.seen {
            Seen::Silence(..) => self.length(clue) < SPREAD_MS,
            Seen::StaleAnswer | Seen::Barred => self.length(clue) < HEARTBEAT_MS,
            // No leader is replaced sooner without knowing of it.
            Seen::Starved => self.length(clue) < self.session_ms(),
            _ => false,
        }
    }
}

#[derive(Clone, Copy)]
pub struct Inquiry<'a> {
    pub scene: Scene<'a>,
    /// The earliest clue that no fault explains.
    pub onset: &'a Clue,
    /// Those that no fault explains, from a little before it.
    pub clues: &'a [&'a Clue],
    pub suspect: Option<BrokerId>,
}

impl<'a> Inquiry<'a> {
    pub fn start(&self) -> i64 {
        self.onset.span.start
    }

    /// A leader waits for a follower until that has been behind for one and a half times the setting, at most.
    pub fn dropped_by(&self) -> i64 {
        self.start() + self.scene.thresholds.replica_lag.as_millis() as i64 * 3 / 2
    }

    /// Whether it comes of a move after which the old leader was still in sync.
    pub fn is_of_planned_move(&self, clue: &Clue) -> bool {
        let Span { start, end } = clue.span.widened(SPREAD_MS, SPREAD_MS);
        matches!(clue.seen, Seen::Refusal | Seen::LostLead)
            && self.scene.evidence.first(clue.broker, Proof::StayedInSync, start, end).is_some()
    }

    /// Whether the suspect can have been replaced with no sign of it.
    pub fn hides_elections(&self) -> bool {
        self.suspect.is_some_and(is_alias)
    }

    pub fn is_own(&self, clue: &Clue) -> bool {
        clue.broker == self.suspect
    }

    /// The suspect's first such clue that begins in that time.
    pub fn own(&self, kinds: &[Seen], from: i64, until: i64) -> Option<&'a Clue> {
        self.begun(from, until).find(|clue| self.is_own(clue) && kinds.contains(&clue.seen))
    }

    pub fn first(&self, proof: Proof, from: i64, until: i64) -> Option<i64> {
        self.scene.evidence.first(self.suspect, proof, from, until)
    }

    /// When its process is first known to have answered after that time.
    pub fn answered_after(&self, time: i64) -> Option<i64> {
        let from = time + IN_TRANSIT_MS;
        let lately = self.first(Proof::AnsweredLately, from + ANSWERED_WITHIN_MS, Span::OPEN);
        self.first(Proof::Answered, from, Span::OPEN).into_iter().chain(lately).min()
    }

    /// When it is first seen to be up again after that time.
    pub fn back_after(&self, time: i64) -> Option<i64> {
        self.answered_after(time).into_iter().chain(self.first(Proof::Listed, time + IN_TRANSIT_MS, Span::OPEN)).min()
    }

    pub fn last_answer(&self) -> Option<i64> {
        self.scene.evidence.last(self.suspect, Proof::Answered, self.start() - REDIAL_MS, self.start() + IN_TRANSIT_MS)
    }

    /// When it closed its connections, if that is the last that it did before the onset, or came with it.
    pub fn closed(&self) -> Option<i64> {
        let since =
            self.last_answer().map_or(self.start() - REDIAL_MS, |answer| answer.min(self.start()) - IN_TRANSIT_MS);
        let closes = [Seen::Closed, Seen::Dropped];
        self.own(&closes, since, self.start() + SPREAD_MS).map(|clue| clue.span.start)
    }

    /// Whether other brokers' writes got through it, with no break long enough for it to have been fenced, from when
    /// it last answered until after the onset. Later writes prove nothing, since it may have left the ISR unseen.
    pub fn was_replicating(&self) -> bool {
        let (gap, until) = (self.scene.soonest_fencing_ms(), self.start() + IN_TRANSIT_MS);
        let mut proven = match self.last_answer() {
            Some(answer) => answer.min(self.start()),
            None if self.is_own(self.onset) => return false,
            None => self.start(),
        };
        let latest = if self.onset.seen.is_silence() { self.onset.span.end - IN_TRANSIT_MS } else { Span::OPEN };
        for run in
            self.scene.evidence.proofs(self.suspect, Proof::Replicated, Span::new(proven, latest.min(until + gap)))
        {
            proven = if run.start - proven <= gap { run.end } else { proven };
        }
        proven >= until
    }

    /// Whether a wait at another broker needed the suspect.
    pub fn holds_up(&self, clue: &Clue) -> bool {
        clue.seen.is_held() && self.suspect.is_some_and(|id| clue.followers.contains(&id))
    }

    /// When trouble begins anew that the suspect can have caused, after writes have got through again. Changes that are
    /// seen from then on belong to that.
    pub fn next_trouble(&self) -> i64 {
        let is_anew = |clue: &&&Clue| {
            let (from, until) = (self.start() + SPREAD_MS, clue.span.start - 2 * SETTLING_MS);
            self.holds_up(clue)
                && !self.scene.is_brief(clue)
                && self.scene.evidence.first(clue.broker, Proof::Wrote, from, until).is_some()
        };
        let is_gone =
            |anew: &&&Clue| self.own(&[Seen::Deposed, Seen::Unlisted], self.start(), anew.span.start - 1).is_some();
        self.clues
            .iter()
            .find(is_anew)
            .filter(|anew| !is_gone(anew))
            .map_or(Span::OPEN, |clue| clue.span.start - SPREAD_MS)
    }

    /// Whether packets were being lost at about that time with no one broker to account for it: on the way to several,
    /// or only for a moment.
    pub fn is_lossy(&self, around: Span) -> bool {
        let near =
            |clue: &&Clue| clue.seen.is_unacknowledged() && clue.span.overlaps(around.widened(REDIAL_MS, REDIAL_MS));
        let mut losses = self.scene.evidence.clues.iter().filter(near);
        let Some(first) = losses.clone().next() else { return false };
        let was_momentary =
            |loss: &Clue| self.scene.length(loss) < HEARTBEAT_MS && self.scene.now - loss.span.end > SPREAD_MS;
        losses.any(|loss| loss.broker != first.broker || was_momentary(loss))
    }

    pub fn is_unrecorded(&self) -> bool {
        matches!(self.onset.seen, Seen::Silence(_, Bytes::Unrecorded))
    }

    /// The clues from the onset on that are `chosen`, for as long as each begins within `gap_ms` of the end of those before.
    pub fn chain(&self, gap_ms: i64, chosen: impl Fn(&Clue) -> bool) -> Clues<'a> {
        let (mut chain, mut end) = (Clues::new(), self.start());
        for clue in self.clues.iter().copied().filter(|clue| clue.span.end >= self.start() - IN_TRANSIT_MS) {
            if clue.span.start > end + gap_ms {
                break;
            } else if chosen(clue) {
                end = end.max(clue.span.end);
                chain.push(clue);
            }
        }
        chain
    }

    /// Those that are `chosen`, and begin in that time.
    pub fn within(&self, from: i64, until: i64, chosen: impl Fn(&Clue) -> bool) -> Clues<'a> {
        self.begun(from, until).filter(|clue| chosen(clue)).collect()
    }

    fn begun(&self, from: i64, until: i64) -> impl Iterator<Item = &'a Clue> {
        let later = self.clues.iter().skip(self.clues.partition_point(|clue| clue.span.start < from));
        later.copied().take_while(move |clue| clue.span.start <= until)
    }
}
