//! The tables of a screen. Each is empty if there is nothing to show.

use std::collections::BTreeMap;

use super::document::{Block, Table};
use super::screen::Grouping;
use crate::diagnose::moment;
use crate::diagnose::view::{ClientView, Comparison, FaultCost, Overview};
use crate::event::{OTHER, Party};
use crate::text::{counted, span};

pub fn rest(total: usize, shown: usize, noun: &str) -> Option<Block> {
    (total > shown)
        .then(|| Block::Paragraph(None, format!("... and {}", counted(total - shown, &format!("more {noun}")))))
}

fn listed<const N: usize>(
    header: [&'static str; N],
    text_columns: usize,
    rows: impl Iterator<Item = [String; N]>,
    total: usize,
    noun: &str,
) -> Vec<Block> {
    let rows: Vec<Vec<String>> = rows.map(Vec::from).collect();
    let more = rest(total, rows.len(), noun);
    if rows.is_empty() {
        Vec::new()
    } else {
        [Block::Table(Table { header: header.into(), text_columns, rows })].into_iter().chain(more).collect()
    }
}

fn or_dash(figure: Option<impl ToString>) -> String {
    figure.map_or("-".to_owned(), |figure| figure.to_string())
}

fn spoken(label: &str) -> String {
    label.replace('_', " ")
}

/// Such as "82% cluster".
fn largest_share(charged_ms: &BTreeMap<Party, f64>) -> Option<String> {
    let (party, millis) = charged_ms.iter().max_by(|a, b| a.1.total_cmp(b.1)).filter(|(_, millis)| **millis > 0.0)?;
    Some(format!("{:.0}% {party}", 100.0 * millis / charged_ms.values().sum::<f64>()))
}

/// An app's figures are those of its worst client.
pub fn apps(Overview { apps, clients, summary, .. }: &Overview, grouping: Grouping, most: usize) -> Vec<Block> {
    let row = |name: String, client: &ClientView| {
        // Clients past the limit have no pauses because none are followed.
        let (paused, is_followed) = (&client.paused, &*client.key.name.client_id != OTHER || client.stalls > 0);
        let bounded = client.longest_gap_ms.map(|gap| format!("at most {}", span(gap)));
        [
            name,
            or_dash(paused.open_pause_ms.or(client.oldest_open_stall_ms).map(span)),
            or_dash(is_followed.then_some(paused.pauses)),
            or_dash(paused.longest_pause_ms.or(client.longest_stall_ms).map(span).or(bounded)),
            or_dash(Some(paused.paused_ms.max(client.stalled_ms)).filter(|millis| *millis > 0.0).map(span)),
            or_dash(largest_share(&paused.charged_ms)),
        ]
    };
    let header = |first| [first, "Paused now", "Pauses", "Longest", "In all", "Whose time"];
    // An older proxy knows no apps.
    if grouping == Grouping::ByApp && apps.total > 0 {
        let rows = apps.items.iter().take(most).map(|app| match app.clients {
            1 => row(app.worst.key.name.client_id.to_string(), &app.worst),
            count => row(format!("{} (worst of {count})", app.app), &app.worst),
        });
        return without_idle_column(listed(header("App"), 1, rows, apps.total, "app"));
    }
    let shown = || clients.items.iter().take(most);
    let rows = shown().map(|client| {
        let (id, place) = (
            &client.key.name.client_id,
            if summary.instances.len() > 1 { &client.key.instance } else { &client.key.name.client_host },
        );
        let has_twin = shown().filter(|other| other.key.name.client_id == *id).count() > 1;
        row(if has_twin { format!("{id} on {place}") } else { id.to_string() }, client)
    });
    without_idle_column(listed(header("Client"), 1, rows, clients.total, "client"))
}

/// Leaves out "Paused now" where nobody is.
fn without_idle_column(mut blocks: Vec<Block>) -> Vec<Block> {
    if let Some(Block::Table(table)) = blocks.first_mut()
        && table.rows.iter().all(|row| row[1] == "-")
    {
        table.header.remove(1);
        table.rows.iter_mut().for_each(|row| drop(row.remove(1)));
    }
    blocks
}

/// The clients whose records may have been dropped or written twice.
pub fn records_at_risk(Overview { clients, .. }: &Overview, most: usize) -> Vec<Block> {
    let is_at_risk = |ClientView { delivery, paused, .. }: &&ClientView| {
        // While it is paused, it is too soon to tell.
        delivery.records_maybe_twice > Some(0)
            || delivery.records_maybe_dropped.unwrap_or(paused.open_pause_ms.is_none())
    };
    let at_risk: Vec<&ClientView> = clients.items.iter().filter(is_at_risk).collect();
    let rows = at_risk.iter().take(most).map(|ClientView { key, delivery, records_unacknowledged, .. }| {
        let dropped = match (delivery.records_maybe_dropped, records_unacknowledged) {
            (_, 1..) => format!("at least {records_unacknowledged}"),
            (Some(true), _) => "probably".to_owned(),
            (Some(false), _) => "-".to_owned(),
            (None, _) => "cannot tell".to_owned(),
        };
        [
            key.name.client_id.to_string(),
            or_dash(delivery.acks.map(|acks| if acks < 0 { "all".to_owned() } else { acks.to_string() })),
            or_dash(delivery.idempotent.map(|idempotent| if idempotent { "yes" } else { "no" })),
            dropped,
            or_dash(delivery.records_maybe_twice.filter(|twice| *twice > 0).map(|twice| format!("up to {twice}"))),
        ]
    });
    listed(["Client", "Acks", "Idempotent", "Dropped", "Written twice"], 1, rows, at_risk.len(), "client")
}

/// Costliest first.
pub fn faults(Overview { faults, summary, .. }: &Overview, most: usize) -> Vec<Block> {
    let mut ranked: Vec<_> = faults.items.iter().collect();
    ranked.sort_by(|a, b| b.cost_ms.total_cmp(&a.cost_ms));
    let rows = ranked.into_iter().take(most).map(|fault| {
        [
            spoken(fault.kind.label()),
            or_dash(fault.broker),
            moment(fault.start, summary.now),
            fault.end.map_or("not over".to_owned(), |end| span(end.since(fault.start).as_millis() as f64)),
            or_dash(Some(fault.worst_client_ms).filter(|millis| *millis > 0.0).map(span)),
        ]
    });
    listed(["Fault", "Broker", "Began", "Lasted", "Paused a client for"], 1, rows, faults.total, "fault")
}

pub fn waits(Overview { waits, .. }: &Overview, most: usize) -> Vec<Block> {
    let rows = waits.items.iter().take(most).map(|view| {
        let (stall, head) = (&view.stall, &view.stall.head);
        let on = format!("{} {}", or_dash(head.resource), head.name.as_deref().unwrap_or_default());
        [
            head.client.client_id.to_string(),
            on,
            or_dash(stall.failing_broker()),
            stall.outcome.to_string(),
            span(stall.duration_ms),
        ]
    });
    listed(["Client", "Waited on", "Broker", "Outcome", "For"], 2, rows, waits.total, "wait")
}

pub fn partitions(Overview { partitions, .. }: &Overview, most: usize) -> Vec<Block> {
    let troubled = partitions.items.iter().filter(|partition| {
        partition.stalls > 0
            || partition.errors > 0
            || partition.leader_changes > 0
            || partition.open_stalls > 0
            || partition.leader.is_none()
    });
    let rows = troubled.take(most).map(|partition| {
        [
            partition.partition.map_or(partition.topic.to_string(), |index| format!("{}/{index}", partition.topic)),
            partition.leader.map_or(if partition.leaders.is_empty() { "-" } else { "none" }.to_owned(), |leader| {
                leader.to_string()
            }),
            partition.leader_changes.to_string(),
            partition.errors.to_string(),
            or_dash(partition.longest_stall_ms.map(span)),
        ]
    });
    listed(["Worst partitions", "Leader", "Leader changes", "Errors", "Longest stall"], 1, rows, 0, "partition")
}

pub fn comparison(overview: &Overview, most: usize) -> Vec<Block> {
    let Some(comparisons) = &overview.comparison else { return Vec::new() };
    let one = |Comparison { app, kind, before, after, change }: &Comparison| {
        let row = |name: &str, cost: &FaultCost| {
            let charged = |party| or_dash(cost.mean_charged_ms.get(&party).copied().map(span));
            let [median, longest, overhead] = [cost.median_pause_ms, cost.longest_pause_ms, cost.median_overhead_ms]
                .map(|millis| or_dash(millis.map(span)));
            [
                name.to_owned(),
                cost.faults.to_string(),
                median,
                longest,
                charged(Party::Cluster),
                charged(Party::Client),
                overhead,
            ]
        };
        let header = ["Run", "Faults", "Median pause", "Longest", "Cluster's", "Its own", "Retry overhead"];
        let verdict = Block::Paragraph(
            Some(format!("{app}, at each {}", spoken(kind.label()))),
            format!("{}.", spoken(change.label())),
        );
        [verdict]
            .into_iter()
            .chain(listed(header, 1, [row("before", before), row("after", after)].into_iter(), 0, ""))
            .chain([Block::Gap])
    };
    let nothing = comparisons.is_empty().then(|| {
        Block::Paragraph(None, "No fault paused an app in either run, so there is nothing to compare.".to_owned())
    });
    comparisons
        .iter()
        .take(most)
        .flat_map(one)
        .chain(rest(comparisons.len(), most, "comparison"))
        .chain(nothing)
        .collect()
}
