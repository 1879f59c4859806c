//! Each client's pauses in words, with their charges and what to change.

use std::collections::BTreeMap;

use super::wrapped;
use crate::diagnose::PauseKind;
use crate::diagnose::view::{Overview, PauseView};
use crate::diagnose::{NOTHING_TO_CHANGE, moment};
use crate::event::Outcome;
use crate::text::{counted, span};

const PAUSES_PER_CLIENT: usize = 4;

/// For the `most` clients that were paused longest.
pub fn pauses_by_client(overview: &Overview, most: usize) -> String {
    let mut clients = BTreeMap::<_, Vec<&PauseView>>::new();
    overview.pauses.items.iter().for_each(|pause| clients.entry(&pause.key).or_default().push(pause));
    let total = |pauses: &[&PauseView]| pauses.iter().map(|pause| pause.duration_ms).sum::<f64>();
    let mut clients: Vec<_> = clients.into_iter().collect();
    clients.sort_by(|(_, a), (_, b)| total(b).total_cmp(&total(a)));
    let mut text = if clients.is_empty() { "No client paused.\n\n".to_owned() } else { String::new() };
    for (client, pauses) in clients.iter().take(most) {
        let is_shared =
            clients.iter().any(|(other, _)| other != client && other.name.client_id == client.name.client_id);
        let place = if is_shared { format!(" on {}", client.instance) } else { String::new() };
        let longest = pauses.iter().map(|pause| pause.duration_ms).fold(0.0, f64::max);
        let count = counted(pauses.len(), "pause");
        text += &wrapped(
            &format!("Client {}{place}: {count}, the longest {}.", client.name.client_id, span(longest)),
            "  ",
        );
        let mut shown: Vec<_> = pauses.iter().take(PAUSES_PER_CLIENT).collect();
        let advice =
            overview.clients.items.iter().find(|view| view.key == **client).and_then(|view| view.advice.as_deref());
        shown.sort_by_key(|pause| pause.start);
        text.extend(shown.into_iter().map(|pause| wrapped(&format!("  {}", describe(pause)), "    ")));
        text += &wrapped(&format!("  To change: {}", advice.unwrap_or(NOTHING_TO_CHANGE)), "    ");
        text += "\n";
    }
    if clients.len() > most {
        text += &format!("... and {}\n\n", counted(clients.len() - most, "more client"));
    }
    text
}

fn describe(pause: &PauseView) -> String {
    let ending = match (pause.outcome, pause.records_unacknowledged) {
        (_, records @ 1..) => format!(" It gave up on at least {}.", counted(records, "record")),
        (Outcome::Open, _) => " It is not over.".to_owned(),
        _ => String::new(),
    };
    let (length, longest) = (span(pause.duration_ms), span(pause.longest_wait_ms));
    let felt = match pause.kind {
        PauseKind::Stop => format!("could not {} for {length}", pause.role),
        PauseKind::Slowdown => format!("was slow to {} for {length}, with waits of up to {longest}", pause.role),
    };
    format!("At {} it {felt}: {}.{ending}", moment(pause.start, pause.start), pause.story)
}
