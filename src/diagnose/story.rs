//! Puts an incident, and the state of things, into sentences.

use super::cluster_state::Place;
use super::incident::Incident;
use super::view::{ClientView, Health, Summary};
use crate::event::{Finding, FindingKind, StallHead, Timestamp};
use crate::text::{counted, span};
use crate::wire::BrokerId;

const CLIENTS_NAMED: usize = 3;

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
pub fn tell(incident: &Incident, cause: &str, clients: &[ClientView], open_stalls: usize) -> String {
    let mut sentences = vec![cause.to_owned()];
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
    let harmless = incident.verdict().is_some_and(|(kind, _)| kind.spares_the_cluster());
    if incident.records_unacknowledged > 0 {
        sentences.push(format!(
            "At least {} given up.",
            counted(incident.records_unacknowledged, "record")
                + if incident.records_unacknowledged == 1 { " was" } else { " were" }
        ));
    }
    sentences.push(match (open_stalls, incident.unresolved, incident.unrecovered_stalls) {
        (1.., ..) => format!("Not over: {} open.", counted(open_stalls, "stall")),
        (_, true, _) => "Not over: a partition has no leader.".to_owned(),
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
        return Some(format!(
            "{id} lost {}, of which {} was its own wait",
            span(client.stalled_ms),
            span(client.blame_ms.client)
        ));
    }
    client.longest_gap_ms.map(|gap| format!("{id} lost at most {}", span(gap)))
}

/// Whether anything is wrong now, in a word and in a sentence. `active` is sorted by kind, `oldest` is the
/// stall that has been open for longest, and `leaderless` a partition that was lately seen so.
pub fn sum_up(
    summary: &Summary,
    active: &[&Finding],
    oldest: Option<&StallHead>,
    leaderless: Option<&Place>,
    filtered: bool,
) -> (Health, String) {
    let first_sentence = |finding: &Finding| {
        finding.evidence.split_once(". ").map_or(finding.evidence.clone(), |(first, _)| format!("{first}."))
    };
    let trouble = active.iter().find(|finding| !finding.kind.is_benign() && finding.kind != FindingKind::BlindSpot);
    let blind = active.iter().find(|finding| finding.kind == FindingKind::BlindSpot);
    if summary.open_stalls > 0 {
        let cause = trouble.map_or(String::new(), |finding| format!(" {}", first_sentence(finding)));
        let whose =
            oldest.map_or(String::new(), |head| format!(": client {} on {}", head.client.client_id, head.subject()));
        return (
            Health::Stalled,
            format!(
                "{} open, the oldest for {}{whose}.{cause}",
                counted(summary.open_stalls, "stall"),
                span(summary.oldest_open_stall_ms.unwrap_or(0.0))
            ),
        );
    }
    match (trouble, blind, leaderless) {
        (Some(finding), ..) if matches!(finding.kind, FindingKind::ProxyRefusing | FindingKind::TlsFailure) => {
            (Health::Trouble, finding.evidence.clone())
        }
        (Some(finding), ..) => (Health::Trouble, format!("No client is stalled now. {}", first_sentence(finding))),
        (_, _, Some((topic, partition))) => {
            (Health::Trouble, format!("No client is known to be stalled, but {topic}/{partition} has no leader."))
        }
        (_, Some(finding), _) => (Health::Blind, first_sentence(finding)),
        _ if summary.clients == 0 && filtered => (Health::Waiting, "Nothing matches these filters.".to_owned()),
        _ if summary.clients == 0 => (Health::Waiting, "No Kafka client has been seen yet.".to_owned()),
        _ if summary.stalls + summary.waits == 0 => {
            (Health::Calm, format!("Nothing is wrong: {} seen, and no stall.", counted(summary.clients, "client")))
        }
        _ => (
            Health::Calm,
            format!(
                "Nothing is wrong now. Earlier: {} in {}.",
                stalls_and_waits(summary.stalls, summary.waits),
                counted(summary.incidents, "incident")
            ),
        ),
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
pub fn unexplained(incident: &Incident) -> (String, String) {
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
