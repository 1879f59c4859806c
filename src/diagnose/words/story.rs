//! Puts an incident into sentences.

use super::Wording;
use crate::diagnose::faults::FaultKind;
use crate::diagnose::pauses::incident::Incident;
use crate::diagnose::view::{ClientView, FaultView};
use crate::event::{Finding, FindingKind, Party, Timestamp};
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
    let others = faults.iter().filter(|fault| {
        fault.evidence != cause && !matches!(fault.kind, FaultKind::LeaderMove | FaultKind::CoordinatorMove)
    });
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

/// The costliest fault, under the finding that stands for it. The `gravest` finding takes its place where records may be
/// lost or the trouble keeps coming back, and where it asks for attention and that fault does not.
pub fn verdict(
    incident: &Incident,
    costliest: Option<(FindingKind, &FaultView)>,
    gravest: Option<&Finding>,
) -> (Option<FindingKind>, Wording) {
    use FindingKind::{ElectionStorm, FlappingBroker, MisroutedWrite, RecordsSkipped, SuspectedDataLoss};
    let outranks = |finding: &&Finding| {
        matches!(finding.kind, SuspectedDataLoss | RecordsSkipped | MisroutedWrite | FlappingBroker | ElectionStorm)
            || costliest.is_none_or(|(kind, _)| kind.is_benign() && finding.kind < kind && !finding.kind.is_benign())
    };
    match (gravest.filter(outranks), costliest) {
        (Some(finding), _) => (Some(finding.kind), (finding.evidence.clone(), finding.next_step.clone())),
        (None, Some((kind, fault))) => (Some(kind), (fault.evidence.clone(), fault.next_step.clone())),
        (None, None) => (None, unexplained(incident)),
    }
}

/// The evidence and next step of an incident that no kind fits.
fn unexplained(incident: &Incident) -> (String, String) {
    let at = clock(incident.start);
    if incident.end_unseen {
        (
            format!("At {at} a partition was seen with no leader."),
            "Run kafka-topics.sh --describe --unavailable-partitions.".to_owned(),
        )
    } else if incident.leader_changes > 0 {
        (format!("Leaders had changed by {at}; no client saw when."), "None.".to_owned())
    } else {
        (
            format!("At {at} requests were refused or delayed, and nothing shows why."),
            "Look again in a few seconds. With --witness, leaderlens asks each broker itself.".to_owned(),
        )
    }
}
