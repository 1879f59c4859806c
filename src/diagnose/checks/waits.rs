//! Findings that a wait, a stuck consumer or records given up raise by themselves.

use std::time::Duration;

use super::clients::LINGER_AFTER_LOSS;
use super::findings::{Findings, Subject};
use crate::diagnose::evidence::history::History;
use crate::diagnose::pauses::delivery;
use crate::diagnose::pauses::tally::ClientKey;
use crate::diagnose::words::next_steps::next_step;
use crate::event::FindingKind::{self, *};
use crate::event::{Cause, OpenState, Origin, RecordsAtRisk, ResourceKind, Risk, Stall, StallHead, Timestamp};
use crate::text::{counted, span};
use crate::wire::BrokerId;

/// A shorter wait is what a coordinator's orderly move costs.
const NOTABLE_MS: f64 = 1000.0;
/// Long enough for one judgement to place the finding of a wait that is over.
const SHOWN_AFTER_END: Duration = Duration::from_secs(1);

/// Raises the finding of each that is open.
pub fn judge(now: Timestamp, history: &History, findings: &mut Findings) {
    for (origin, open) in history.open().filter(|(_, open)| open.opened.state == OpenState::Confirmed) {
        let head = &open.opened.head;
        let Some(kind) = kind_of(head) else { continue };
        let evidence = describe(head, "has been waiting", now.since(head.start).as_millis() as f64, head.from_broker);
        raise(subject(kind, origin, head), evidence, open.incident, now, now, findings);
    }
}

pub fn ended(origin: &Origin, stall: &Stall, incident: u64, now: Timestamp, findings: &mut Findings) {
    let head = &stall.head;
    if let Some(kind) = kind_of(head).filter(|kind| stall.duration_ms >= NOTABLE_MS || *kind == LoginRefused) {
        let evidence = describe(head, "waited", stall.duration_ms, stall.failing_broker());
        raise(subject(kind, origin, head), evidence, Some(incident), now, now + SHOWN_AFTER_END, findings);
    }
    if let Some(records) = stall.records_unacknowledged.filter(|records| *records > 0) {
        let evidence = format!(
            "Client {} gave up on at least {} for {}: sent, never acknowledged and not sent again. It may have dropped more without sending them.",
            head.client.client_id,
            counted(records, "record"),
            head.subject()
        );
        raise(subject(RecordsGivenUp, origin, head), evidence, Some(incident), now, now + LINGER_AFTER_LOSS, findings);
    }
}

pub fn at_risk(origin: &Origin, at_risk: &RecordsAtRisk, now: Timestamp, findings: &mut Findings) {
    if at_risk.risk == Risk::Expired {
        let subject =
            Subject { client: Some(ClientKey::new(&origin.instance, &at_risk.client)), ..Subject::of(RecordsGivenUp) };
        let evidence =
            format!("Client {} may have dropped records: {}.", at_risk.client.client_id, delivery::in_words(at_risk));
        raise(subject, evidence, None, now, now + LINGER_AFTER_LOSS, findings);
    }
}

fn kind_of(head: &StallHead) -> Option<FindingKind> {
    match (head.resource, head.cause) {
        (_, Cause::Stuck | Cause::NotPolling) => Some(StuckConsumer),
        (_, Cause::OpenTransaction) => Some(OpenTransaction),
        (_, Cause::Rebalance) => Some(LongRebalance),
        (Some(_), Cause::Refused) => Some(LoginRefused),
        (Some(ResourceKind::Group | ResourceKind::Transaction), _) | (_, Cause::Coordinator) => Some(CoordinatorWait),
        (Some(ResourceKind::Topic), Cause::NoLeader) => Some(MissingTopic),
        _ => None,
    }
}

fn describe(head: &StallHead, waited: &str, millis: f64, broker: Option<BrokerId>) -> String {
    let (client, subject, length) = (&head.client.client_id, head.subject(), span(millis));
    let who = broker.map_or("a broker".to_owned(), |id| format!("broker {id}"));
    let why = match (head.cause, &head.error) {
        (Cause::Stuck, _) => {
            "its fetches are answered and records are waiting, and its position stands still".to_owned()
        }
        (Cause::NotPolling, _) => "it stopped fetching with records waiting, and then left its group".to_owned(),
        (Cause::OpenTransaction, _) => "it reads only committed records, and is held by an open transaction".to_owned(),
        (Cause::Rebalance, _) => "the coordinator is waiting for another member".to_owned(),
        (Cause::Refused, Some(error)) => format!("its logins are refused with {error}"),
        (Cause::NoLeader, Some(error)) => format!("Metadata says {error}"),
        (Cause::Coordinator, Some(error)) => format!("{who} refused it, first with {error}"),
        (Cause::Slow, _) => format!("{who} did not answer"),
        _ => format!("{who} stopped answering or could not be reached"),
    };
    format!("Client {client} {waited} {length} on {subject}: {why}.")
}

fn subject(kind: FindingKind, origin: &Origin, head: &StallHead) -> Subject {
    let topic = head.topic_name().filter(|_| kind == MissingTopic).cloned();
    let broker = head.from_broker.filter(|_| kind == LoginRefused);
    Subject { client: Some(ClientKey::new(&origin.instance, &head.client)), topic, broker, ..Subject::of(kind) }
}

fn raise(
    subject: Subject,
    evidence: String,
    incident: Option<u64>,
    now: Timestamp,
    until: Timestamp,
    findings: &mut Findings,
) {
    findings.raise(subject.clone(), now, until, (evidence, next_step(subject.kind)));
    incident.into_iter().for_each(|incident| findings.place(&subject, incident));
}
