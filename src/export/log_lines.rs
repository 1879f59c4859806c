//! One readable log line for each event that an operator would want to see, within a rate limit.

use std::time::Duration;

use crate::event::{Body, Bound, Event, FindingKind, FindingState, Origin, Sighting, Sign, SignKind, Stall};
use crate::pipeline::{Loss, Sink};
use crate::system::logging::warn_limited;
use crate::text::{counted, printable, span};
use crate::track::Time;

const WINDOW: Duration = Duration::from_secs(10);
/// Of each kind. A mass move would otherwise write a line for each of thousands of partitions.
const LINES_PER_WINDOW: u64 = 30;

#[derive(Default)]
pub struct LogLines {
    window_began: Time,
    stalls: u64,
    leader_changes: u64,
    findings: u64,
    sightings: u64,
}

impl Sink for LogLines {
    fn write(&mut self, _: &Origin, events: &[Event], now: Time) -> Option<Loss> {
        if now.since(self.window_began) >= WINDOW {
            for (seen, noun) in [
                (self.stalls, "more stall"),
                (self.leader_changes, "more leader change"),
                (self.findings, "more finding"),
                (self.sightings, "more sighting"),
            ] {
                if seen > LINES_PER_WINDOW {
                    tracing::info!(
                        "{} in the last {WINDOW:?} went unlogged; the metrics and the event log have them all",
                        counted(seen - LINES_PER_WINDOW, noun)
                    );
                }
            }
            *self = Self { window_began: now, ..Self::default() };
        }
        let admit = |seen: &mut u64| {
            *seen += 1;
            *seen <= LINES_PER_WINDOW
        };
        for event in events {
            match &event.body {
                Body::Stall(stall) if admit(&mut self.stalls) => {
                    tracing::info!(stall_id = stall.head.stall_id, "{}", printable(&describe(stall)))
                }
                Body::LeaderChange(change) if admit(&mut self.leader_changes) => {
                    let from = change.from_broker.map_or(String::new(), |from| format!(" from broker {from}"));
                    tracing::info!(
                        "leader change: {}/{} moved{from} to broker {}",
                        printable(&change.topic),
                        change.partition,
                        change.to_broker
                    );
                }
                Body::Finding(finding)
                    if finding.state == FindingState::Raised
                        && finding.kind != FindingKind::BlindSpot
                        && admit(&mut self.findings) =>
                {
                    tracing::info!(
                        finding_id = finding.finding_id,
                        "{}: {} Next: {}",
                        finding.kind,
                        printable(&finding.evidence),
                        printable(&finding.next_step)
                    );
                }
                Body::Sign(sign) => warn_of(sign),
                Body::Sighting(sighting) => match &**sighting {
                    Sighting::Unavailable { source, cause: Some(cause) } => {
                        tracing::warn!("the witness cannot see the {source}: {}", printable(cause));
                    }
                    other => tell(other)
                        .filter(|_| admit(&mut self.sightings))
                        .into_iter()
                        .for_each(|line| tracing::info!("witness: {}", printable(&line))),
                },
                Body::ClockStep(step) => warn_limited(
                    "clock",
                    format_args!(
                        "the wall clock was set {} by {}; durations are unaffected",
                        if step.by_ms < 0 { "back" } else { "forward" },
                        span(step.by_ms.unsigned_abs() as f64)
                    ),
                ),
                _ => {}
            }
        }
        None
    }
}

fn warn_of(sign: &Sign) {
    match (sign.sign, sign.reason) {
        (SignKind::Blind, Some(reason)) if !sign.ongoing => {
            warn_limited(&format!("{reason} {:?}", sign.broker), &sign.detail)
        }
        _ => {}
    }
}

fn tell(sighting: &Sighting) -> Option<String> {
    Some(match sighting {
        Sighting::Listing { broker, state, .. } => format!("broker {broker} is {state}"),
        Sighting::Reach { broker, state, .. } => format!("broker {broker} is {state}"),
        Sighting::Ready { broker, topic, partitions, named_ms, .. } => format!(
            "broker {broker} is the new leader of {} of {topic}, and was ready within {} of being named",
            counted(partitions.len(), "partition"),
            span((*named_ms).into())
        ),
        Sighting::Lag { broker, behind_ms: Some(behind) } => {
            format!("broker {broker} is {} behind", span((*behind).into()))
        }
        Sighting::Lag { broker, behind_ms: None } => format!("broker {broker} no longer lags"),
        Sighting::Quorum { leader: Some(leader), .. } => format!("controller {leader} leads the quorum"),
        Sighting::Quorum { has_leader: true, .. } => "the controllers have a leader again".to_owned(),
        Sighting::Quorum { for_ms, .. } => format!("the controllers have had no leader for {}", span((*for_ms).into())),
        Sighting::Unavailable { source, .. } => format!("it can see the {source} again"),
        _ => return None,
    })
}

fn describe(stall: &Stall) -> String {
    let (head, blame) = (&stall.head, &stall.blame_ms);
    let bound = match stall.bound {
        Bound::Exact => "",
        Bound::Lower => "at least ",
        Bound::Upper => "at most ",
        Bound::Estimate => "about ",
    };
    let why = head.error.as_deref().unwrap_or(head.cause.label());
    let from = head.from_broker.map(|id| id.to_string()).or(head.from_address.as_deref().map(str::to_owned));
    let route = match (from, stall.to_broker) {
        (Some(from), Some(to)) => format!(", broker {from} -> {to}"),
        (Some(from), None) => format!(", broker {from}"),
        (None, _) => String::new(),
    };
    let overhead = stall.overhead_ms.map_or(String::new(), |overhead| format!("; overhead {}", span(overhead)));
    let (kind, could_not) =
        if head.is_wait() { ("wait", "waited on".to_owned()) } else { ("stall", format!("could not {}", head.role)) };
    let given_up = stall
        .records_unacknowledged
        .filter(|records| *records > 0)
        .map_or(String::new(), |records| format!("; at least {} given up", counted(records, "record")));
    format!(
        "{kind}: client {} {could_not} {} for {bound}{} ({why}{route}, {}){overhead}{given_up}; cluster {}, client {}, unknown {}",
        head.client.client_id,
        head.subject(),
        span(stall.duration_ms),
        stall.outcome,
        span(blame.cluster),
        span(blame.client),
        span(blame.unknown),
    )
}
