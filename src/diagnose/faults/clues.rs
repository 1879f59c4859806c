//! What the events show of each broker, with a thousand stalls that show the same thing as one clue.

use super::paths::{ONSET_MS, served_others};
use super::span::Span;
use crate::diagnose::ClientKey;
use crate::event::{Cause, Evidence, Name, Outcome, ResourceKind, Role, Stall, Step, StepKind};
use crate::wire::BrokerId;

const MAX_CLUES: usize = 500;
/// A request that is out this long shows a broker that is silent.
pub const SILENT_MS: i64 = 950;
pub const SILENCES: [ClueKind; 3] = [ClueKind::LateWrite, ClueKind::LostWrite, ClueKind::SilentRead];
/// A client that redials within this time, and is served within that, had lost only its connection.
const REDIAL_MS: f64 = 1500.0;
const PROMPT_MS: f64 = 500.0;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ClueKind {
    Unreachable,
    Unlisted,
    /// It ended connections that had requests out.
    Dropped,
    /// A request was written to a connection that it had closed earlier, as it does at a restart or after idling.
    FoundClosed,
    /// The last thing that it did while it was listed was to close a connection, even an idle one.
    ClosedBeforeUnlisted,
    /// Clients that were writing to it or reading from it were left with nowhere to send.
    Stranded,
    StillNamedLeader,
    LostLeaders,
    LeftIsr,
    /// A write that it answered in the end.
    LateWrite,
    /// A write that it never served.
    LostWrite,
    /// Any other request, which needs no follower.
    SilentRead,
    /// A request hung on one connection, while it did the same work on others.
    ServedOthers,
    ServedReads,
    /// It acknowledged a write, however late.
    Acknowledged,
    PacketsLost,
    /// Some sidecar was being served by it, with no trouble to compare that to.
    SeenWriting,
    SeenReading,
    /// It refused as a broker does that no longer leads, or not yet.
    RefusedAsFormerLeader,
    RefusedAsLeader,
    /// It refused logins, or writes with an error that no client retries.
    Rejected,
    RefusedAsCoordinator,
    DeniedTopic,
    StaleAnswer,
    Throttled,
    Leaderless,
    /// With no in-sync replica alive.
    Offline,
    ProxyRefused,
    ProxyRestarted,
    TlsFailed,
    /// What a witness saw. That it cannot get through may be its own path's doing, so the first two
    /// make no fault by themselves.
    WitnessIgnored,
    WitnessRefused,
    WitnessAnswered,
    WitnessedLeading,
    Lagging,
    NoQuorum,
    QuorumAnswered,
}

impl ClueKind {
    /// Two that are this close are one.
    fn joins_within_ms(self) -> i64 {
        match self {
            Self::Unreachable | Self::Unlisted | Self::SeenWriting | Self::SeenReading => -1,
            Self::WitnessIgnored | Self::WitnessRefused | Self::NoQuorum => -1,
            Self::WitnessAnswered => 100,
            Self::LateWrite | Self::LostWrite | Self::SilentRead | Self::Stranded => 100,
            Self::Throttled | Self::ProxyRefused | Self::TlsFailed | Self::StaleAnswer | Self::StillNamedLeader => 5000,
            _ => 1500,
        }
    }
}

#[derive(Debug, Clone)]
pub struct Clue {
    pub kind: ClueKind,
    pub broker: Option<BrokerId>,
    /// Stands for the broker where no Metadata gave its id.
    pub address: Option<Name>,
    pub span: Span,
    pub count: u64,
    /// Of the spans that were joined into it.
    pub longest_ms: i64,
    pub error: Option<Name>,
    /// Who felt it, if only one did.
    pub client: Option<ClientKey>,
    pub several_clients: bool,
}

impl Clue {
    pub fn new(kind: ClueKind, broker: Option<BrokerId>, span: Span) -> Self {
        Self {
            kind,
            broker,
            address: None,
            span,
            count: 1,
            longest_ms: span.end - span.start,
            error: None,
            client: None,
            several_clients: false,
        }
    }

    pub fn end_at(&mut self, at: i64) {
        self.span.end = at.max(self.span.start);
        self.longest_ms = self.span.end - self.span.start;
    }
}

#[derive(Default, Clone)]
pub struct Clues(pub Vec<Clue>);

impl Clues {
    pub fn add(&mut self, mut new: Clue) {
        let reach = new.span.widened(new.kind.joins_within_ms(), new.kind.joins_within_ms());
        while let Some(index) = self.0.iter().rposition(|old| {
            (old.kind, old.broker, &old.address) == (new.kind, new.broker, &new.address)
                && old.span.overlaps(reach)
                && !self.hung_apart(old, &new)
        }) {
            let old = self.0.swap_remove(index);
            new.several_clients |= old.several_clients || old.client != new.client;
            (new.span, new.count, new.longest_ms) =
                (new.span.joined(old.span), new.count + old.count, new.longest_ms.max(old.longest_ms));
            new.error = old.error.or(new.error);
        }
        if self.0.len() >= MAX_CLUES
            && let Some(oldest) = (0..self.0.len()).min_by_key(|index| self.0[*index].span.end)
        {
            self.0.swap_remove(oldest);
        }
        self.0.push(new);
    }

    /// A connection that hung while its broker was well is no part of that broker's later silence.
    fn hung_apart(&self, one: &Clue, other: &Clue) -> bool {
        let earlier = if one.span.start <= other.span.start { one } else { other };
        SILENCES.contains(&one.kind)
            && one.span.start.abs_diff(other.span.start) > ONSET_MS.unsigned_abs()
            && (one.client != other.client || one.several_clients || other.several_clients)
            && !earlier.several_clients
            && served_others(self, earlier)
    }

    /// Ends the clue that says that a broker is away.
    pub fn end(&mut self, kind: ClueKind, broker: Option<BrokerId>, at: i64) {
        let lasting =
            self.0.iter_mut().filter(|clue| (clue.kind, clue.broker) == (kind, broker) && clue.span.is_open());
        lasting.for_each(|clue| clue.end_at(at));
    }

    pub fn of(&self, kinds: &[ClueKind]) -> impl Iterator<Item = &Clue> + Clone {
        self.0.iter().filter(|clue| kinds.contains(&clue.kind))
    }

    pub fn about(
        &self,
        broker: Option<BrokerId>,
        kinds: &[ClueKind],
        span: Span,
    ) -> impl Iterator<Item = &Clue> + Clone {
        self.of(kinds).filter(move |clue| clue.broker == broker && clue.span.overlaps(span))
    }

    pub fn any(&self, broker: Option<BrokerId>, kinds: &[ClueKind], span: Span) -> bool {
        self.about(broker, kinds, span).next().is_some()
    }

    /// Takes in a stall or a wait. `busy` is false for a suspicion that may be an idle client.
    pub fn add_stall(&mut self, client: &ClientKey, stall: &Stall, still_open: bool, busy: bool) {
        let (head, start) = (&stall.head, stall.head.start.0);
        let (end, at) = (stall.end().0, |step: &Step| start + step.at_ms.clamp(0.0, stall.duration_ms.max(0.0)) as i64);
        let mut add = |kind, broker: Option<BrokerId>, span: Span, lasts: bool, error: &Option<Name>| {
            let address = head.from_address.clone().filter(|_| broker.is_none() && !head.is_wait());
            let clue =
                Clue { address, error: error.clone(), client: Some(client.clone()), ..Clue::new(kind, broker, span) };
            self.add(Clue { span: if lasts { Span::new(span.start, Span::OPEN) } else { span }, ..clue });
        };
        if head.cause == Cause::Refused && !head.is_wait() {
            return add(ClueKind::Rejected, head.from_broker, Span::new(start, end), still_open, &head.error);
        }
        // A producer's Metadata shares a connection with its writes, and is answered only after them.
        let is_write = matches!(
            (head.resource, head.role),
            (None | Some(ResourceKind::Topic), Role::Produce)
                | (Some(ResourceKind::Group | ResourceKind::Transaction), _)
        );
        let silence = |served: bool| match (is_write, served) {
            (false, _) => ClueKind::SilentRead,
            (true, true) => ClueKind::LateWrite,
            (true, false) => ClueKind::LostWrite,
        };
        let (mut out, mut closed_on, mut cut_off): (Option<&Step>, Option<(&Step, &Step)>, Option<&Step>) =
            (None, None, None);
        for step in &stall.steps {
            if step.step == StepKind::Dropped && out.is_some_and(|sent| sent.at_ms == step.at_ms) {
                add(ClueKind::FoundClosed, step.broker, Span::new(at(step), at(step)), false, &None);
            }
            let answers_it = |sent: &mut &Step| (sent.broker == step.broker) != (step.step == StepKind::Sent);
            let concerns_a_request =
                !matches!(step.step, StepKind::ToldLeader | StepKind::ToldNoLeader | StepKind::Rebalance);
            if let Some(sent) = out.take_if(|sent| concerns_a_request && answers_it(sent)) {
                let (span, timed_out) =
                    (Span::new(at(sent), at(step)), step.error.as_deref() == Some("REQUEST_TIMED_OUT"));
                if span.end - span.start >= SILENT_MS {
                    add(
                        silence(step.step == StepKind::Acknowledged || timed_out),
                        sent.broker,
                        span,
                        false,
                        &step.error,
                    );
                    closed_on = (step.step == StepKind::ClientClosed).then_some((sent, step));
                } else if let Some((hung, closed)) = closed_on.take()
                    && (step.step, step.broker) == (StepKind::Acknowledged, hung.broker)
                    && sent.at_ms - closed.at_ms < REDIAL_MS
                    && step.at_ms - sent.at_ms < PROMPT_MS
                {
                    add(ClueKind::ServedOthers, hung.broker, Span::new(at(hung), at(closed)), false, &None);
                }
            }
            match step.step {
                StepKind::Sent => out = out.or(Some(step)),
                StepKind::Acknowledged if is_write => {
                    add(ClueKind::Acknowledged, step.broker, Span::new(at(step), at(step)), false, &None);
                }
                // It says that the last transaction is still being written, and nothing of a move.
                StepKind::Refused if step.error.as_deref() == Some("CONCURRENT_TRANSACTIONS") => {}
                StepKind::Refused => add(
                    refusal(stall, step),
                    step.broker,
                    Span::new(at(step), at(step)),
                    still_open && head.is_wait(),
                    &step.error,
                ),
                StepKind::Dropped | StepKind::Unreachable if step.broker.is_some() => {
                    add(ClueKind::Dropped, step.broker, Span::new(at(step), at(step)), false, &None);
                    cut_off = cut_off.or(Some(step));
                }
                _ => {}
            }
        }
        // What is open may have been answered since it was announced, unless that was its trouble.
        let unanswered =
            out.map(|sent| (sent.broker, at(sent))).or(stall.steps.is_empty().then_some((head.from_broker, start)));
        if let Some((broker, since)) = unanswered.filter(|(broker, since)| {
            (broker.is_some() || (head.from_broker.is_none() && head.from_address.is_some() && !head.is_wait()))
                && stall.outcome == Outcome::Open
                && busy
                && head.cause == Cause::Slow
                && head.error.is_none()
                && end - since >= SILENT_MS
        }) {
            add(silence(false), broker, Span::new(since, end), still_open, &None);
        }
        // Metadata may drop a broker from its list, and go on naming it as the leader, before any dial has failed.
        let still_led = |first: &Step| (first.step, first.broker) == (StepKind::ToldLeader, head.from_broker);
        let from_the_start = stall.steps.first().is_none_or(still_led).then_some((head.from_broker, start));
        let cut_off = cut_off.map(|step| (step.broker, at(step))).or(from_the_start);
        if let Some((broker @ Some(_), since)) =
            cut_off.filter(|_| busy && head.cause == Cause::Connection && !head.is_wait())
        {
            add(ClueKind::Stranded, broker, Span::new(since, end), still_open, &None);
            if stall.blame_ms.cluster > 0.0 && stall.evidence != Evidence::Gap {
                add(
                    ClueKind::StillNamedLeader,
                    broker,
                    Span::new(
                        since,
                        (start + stall.blame_ms.cluster as i64).min(told_of_another(stall).map_or(end, at)),
                    ),
                    false,
                    &None,
                );
            }
        }
    }
}

fn told_of_another(stall: &Stall) -> Option<&Step> {
    stall.steps.iter().find(|step| {
        matches!(step.step, StepKind::ToldLeader | StepKind::Sent) && step.broker != stall.head.from_broker
    })
}

fn refusal(stall: &Stall, step: &Step) -> ClueKind {
    let (head, error) = (&stall.head, step.error.as_deref().unwrap_or_default());
    match (head.resource, head.cause) {
        (_, Cause::Refused) => ClueKind::Rejected,
        (Some(ResourceKind::Group | ResourceKind::Transaction), _) | (_, Cause::Coordinator) => {
            ClueKind::RefusedAsCoordinator
        }
        (None, Cause::NoLeader) if error == "UNKNOWN_TOPIC_OR_PARTITION" && stall.blame_ms.cluster > 0.0 => {
            ClueKind::DeniedTopic
        }
        (Some(_), _) | (None, Cause::NoLeader) if error == "UNKNOWN_TOPIC_OR_PARTITION" || head.is_wait() => {
            ClueKind::ServedReads
        }
        _ if error == "FENCED_LEADER_EPOCH" || (step.broker != stall.to_broker && head.cause != Cause::Slow) => {
            ClueKind::RefusedAsFormerLeader
        }
        _ => ClueKind::RefusedAsLeader,
    }
}
