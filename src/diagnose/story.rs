//! Puts an incident into sentences.

use super::findings::Wording;
use super::incident::Incident;
use super::view::{ClientView, FaultView};
use crate::event::{FindingKind, Party, Timestamp};
use crate::text::{counted, span};
use crate::wire::BrokerId;

const CLIENTS_NAMED: usize = 3;
const FAULTS_TOLD: usize = 3;

/// The time of day, in UTC.
pub fn clock(time: Timestamp) -> String {
    format!("{}Z", time.to_string().get(11..19).unwrap_or_default())
}

pub fn ids(brokers: &[BrokerId]) -> String {
    if brokers.is_empty() {
        "none".to_owned()
    } else {
        brokers.iter().map(BrokerId::to_string).collect::<Vec<_>>().join(",")
    }
}

/// `clients` are the incident's, worst first.
pub fn tell(
    incident: &Incident,
    kind: Option<FindingKind>,
    cause: &str,
    faults: &[FaultView],
    clients: &[ClientView],
    open_stalls: usize,
) -> String {
    let mut sentences = vec![cause.to_owned()];
    let others = faults.iter().filter(|fault| fault.evidence != cause && fault.kind.finding().is_some());
    // One turn of a rolling restart tells of them all.
    let told = |fault: &FaultView| {
        fault.rolling_restart.is_some_and(|first| {
            first != fault.fault_id || faults[0].evidence == cause && faults[0].rolling_restart == Some(first)
        })
    };
    let others = others.filter(|fault| !told(fault));
    sentences.extend(others.take(FAULTS_TOLD).map(|fault| fault.evidence.clone()));
    if let Some((first, last)) = incident.moving {
        let within =
            if last > first { format!(" in {}", span(last.since(first).as_millis() as f64)) } else { String::new() };
        sentences.push(format!("{}{within}.", counted(incident.leader_changes, "leader change")));
    }
    let losses: Vec<String> = clients.iter().filter_map(loss).collect();
    if !losses.is_empty() {
        let more = if losses.len() > CLIENTS_NAMED {
            format!("; and {}", counted(losses.len() - CLIENTS_NAMED, "more client"))
        } else {
            String::new()
        };
        sentences.push(format!("Client {}{more}.", losses[..losses.len().min(CLIENTS_NAMED)].join("; ")));
    }
    let harmless = kind.is_some_and(FindingKind::spares_the_cluster);
    if incident.records_unacknowledged > 0 {
        sentences.push(format!(
            "At least {} given up.",
            counted(incident.records_unacknowledged, "record")
                + if incident.records_unacknowledged == 1 { " was" } else { " were" }
        ));
    }
    sentences.push(match (open_stalls, incident.unresolved, incident.unrecovered_stalls) {
        (1.., ..) => format!("Not over: {} open.", counted(open_stalls, "stall")),
        (_, true, _) if incident.went_leaderless => "Not over: a partition has no leader.".to_owned(),
        _ if incident.end_unseen => "Nobody has asked about it since, so whether that lasts is not known.".to_owned(),
        (_, _, 1..) => format!(
            "{} did not end with what was held up getting through.",
            counted(incident.unrecovered_stalls, "stall")
        ),
        _ => format!(
            "{}{}.",
            if incident.stalls + incident.waits == 0 { "No client stalled" } else { "Recovered" },
            if harmless { "; no action needed on the cluster" } else { "" }
        ),
    });
    sentences.join(" ")
}

fn loss(client: &ClientView) -> Option<String> {
    let id = &client.key.name.client_id;
    if client.stalled_ms > 0.0 {
        let own = client.paused.charged_ms.get(&Party::Client).filter(|millis| **millis > 0.0);
        let own = own.map(|millis| format!(", of which {} was its own wait", span(*millis)));
        return Some(format!("{id} paused for {}{}", span(client.stalled_ms), own.unwrap_or_default()));
    }
    client.longest_gap_ms.map(|gap| format!("{id} paused for at most {}", span(gap)))
}

/// The costliest fault, in the words of the finding that stands for it. A finding takes its place if
/// that fault needs no attention, and where records may be lost or the trouble keeps coming back.
pub fn verdict(incident: &Incident, costliest: Option<&FaultView>) -> (Option<FindingKind>, Wording) {
    use FindingKind::{ElectionStorm, FlappingBroker, MisroutedWrite, SuspectedDataLoss};
    let of_fault =
        costliest.and_then(|fault| Some((fault.kind.finding()?, (fault.evidence.clone(), fault.next_step.clone()))));
    match (incident.verdict(), of_fault) {
        (Some((kind @ (SuspectedDataLoss | MisroutedWrite | FlappingBroker | ElectionStorm), wording)), _)
        | (Some((kind, wording)), None) => (Some(kind), wording.clone()),
        (_, Some((kind, wording))) => (Some(kind), wording),
        (None, None) => (None, unexplained(incident)),
    }
}

pub fn stalls_and_waits(stalls: u64, waits: u64) -> String {
    match (stalls, waits) {
        (_, 0) => counted(stalls, "stall"),
        (0, _) => counted(waits, "wait"),
        _ => format!("{} and {}", counted(stalls, "stall"), counted(waits, "wait")),
    }
}

/// The evidence and next step of an incident that no kind fits.
fn unexplained(incident: &Incident) -> (String, String) {
    let at = clock(incident.start);
    if incident.changed && incident.explanations.is_empty() && !incident.closed {
        (format!("Something began at {at}, and is being looked at."), "Look again in a second.".to_owned())
    } else if incident.end_unseen {
        (
            format!("At {at} a partition was seen with no leader."),
            "Run kafka-topics.sh --describe --unavailable-partitions.".to_owned(),
        )
    } else if incident.leader_changes > 0 || incident.went_leaderless || incident.leadership_errors > 0 {
        (
            format!("Leadership trouble that began at {at} lasted too long to be a plain election."),
            "Check that the partitions have leaders and that exactly one controller is active.".to_owned(),
        )
    } else {
        (
            format!("At {at} requests were dropped or delayed, with no leader change seen."),
            "Check the network path, any load balancer, and the broker's log.".to_owned(),
        )
    }
}
