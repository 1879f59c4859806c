//! The tables of a screen. Each is empty if there is nothing to show.

use std::collections::BTreeMap;

use super::document::{Block, Cell, Table};
use super::screen::Grouping;
use crate::diagnose::view::{ClientView, Comparison, ErrorCounts, FaultCost, Overview, Retries};
use crate::diagnose::{ClientKey, moment};
use crate::event::{OTHER, Party};
use crate::text::{counted, span};

/// How many apps a fault names.
const APPS_NAMED: usize = 3;

fn rest(total: usize, shown: usize, noun: &str) -> Option<Block> {
    (total > shown)
        .then(|| Block::Paragraph(None, format!("... and {}", counted(total - shown, &format!("more {noun}")))))
}

fn listed<const N: usize>(
    header: [&'static str; N],
    text_columns: usize,
    rows: impl Iterator<Item = [impl Into<Cell>; N]>,
    total: usize,
    noun: &str,
) -> Vec<Block> {
    let rows: Vec<Vec<Cell>> = rows.map(|row| row.map(Into::into).into()).collect();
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

/// With its place, if another that is shown has its id.
fn client_name<'a>(overview: &Overview, key: &ClientKey, mut shown: impl Iterator<Item = &'a ClientKey>) -> String {
    let (id, is_merged) = (&key.name.client_id, overview.summary.instances.len() > 1);
    let has_twin = shown.any(|other| other.name.client_id == *id && other != key);
    if has_twin {
        format!("{id} on {}", if is_merged { &key.instance } else { &key.name.client_host })
    } else {
        id.to_string()
    }
}

/// The rows that the tables of pauses and of retries share.
struct Senders<'a> {
    heading: &'static str,
    total: usize,
    /// Each with how many clients it has, the worst of those, and the retries of all.
    rows: Vec<(String, usize, &'a ClientView, &'a Retries)>,
}

fn senders(overview: &Overview, grouping: Grouping, most: usize) -> Senders<'_> {
    let Overview { apps, clients, .. } = overview;
    match grouping {
        Grouping::ByApp => {
            let rows = apps.items.iter().take(most).map(|app| {
                let name = if app.clients == 1 { &*app.worst.key.name.client_id } else { &app.app };
                (name.to_owned(), app.clients, &app.worst, &app.retries)
            });
            Senders { heading: "App", total: apps.total, rows: rows.collect() }
        }
        Grouping::ByClient => {
            let shown = || clients.items.iter().take(most);
            let name = |key| client_name(overview, key, shown().map(|other| &other.key));
            let rows = shown().map(|client| (name(&client.key), 1, client, &client.retries));
            Senders { heading: "Client", total: clients.total, rows: rows.collect() }
        }
    }
}

/// An app's figures are those of its worst client.
pub fn pauses(overview: &Overview, grouping: Grouping, most: usize) -> Vec<Block> {
    let Senders { heading, total, rows } = senders(overview, grouping, most);
    let rows = rows.into_iter().map(|(name, clients, client, _)| {
        // Clients past the limit have no pauses because none are followed.
        let (paused, is_followed) = (&client.paused, &*client.key.name.client_id != OTHER || client.stalls > 0);
        let bounded = client.longest_gap_ms.map(|gap| format!("at most {}", span(gap)));
        [
            if clients == 1 { name } else { format!("{name} (worst of {clients})") },
            or_dash(paused.open_pause_ms.or(client.oldest_open_stall_ms).map(span)),
            or_dash(is_followed.then_some(paused.pauses)),
            or_dash(paused.longest_pause_ms.or(client.longest_stall_ms).map(span).or(bounded)),
            or_dash(Some(paused.paused_ms.max(client.stalled_ms)).filter(|millis| *millis > 0.0).map(span)),
            or_dash(largest_share(&paused.charged_ms)),
        ]
    });
    let header = [heading, "Paused now", "Pauses", "Longest", "In all", "Whose time"];
    without_idle_column(listed(header, 1, rows, total, &heading.to_lowercase()))
}

fn spelled(counts: ErrorCounts) -> [String; 3] {
    [counts.not_leader, counts.leader_not_available, counts.other_errors].map(|count| count.to_string())
}

pub fn retries(overview: &Overview, grouping: Grouping, most: usize) -> Vec<Block> {
    let Senders { heading, rows, .. } = senders(overview, grouping, most);
    let rows = rows.into_iter().filter(|(.., worst, _)| !worst.encrypted).map(|(name, _, _, retries)| {
        let [not_leader, not_available, other] = spelled(retries.counts);
        let overhead = retries.overhead_ms.map(|it| format!("{}/{}", span(it.p50), span(it.max)));
        [name, not_leader, not_available, other, or_dash(retries.usual_latency_ms.map(span)), or_dash(overhead)]
    });
    listed([heading, "NOT_LEADER", "LEADER_NOT_AVAILABLE", "Other", "Usual", "Retry p50/max"], 1, rows, 0, "")
}

pub fn errors(overview @ Overview { errors, .. }: &Overview, most: usize) -> Vec<Block> {
    let shown = || errors.items.iter().take(most);
    let rows = shown().map(|row| {
        let [not_leader, not_available, other] = spelled(row.counts);
        let place = row.partition.map_or(row.topic.to_string(), |number| format!("{}/{number}", row.topic));
        let client = client_name(overview, &row.key, shown().map(|other| &other.key));
        [client, place, not_leader, not_available, other, or_dash(row.overhead_ms.map(|it| span(it.max)))]
    });
    let header = ["Client", "Partition", "NOT_LEADER", "LEADER_NOT_AVAILABLE", "Other", "Retry max"];
    listed(header, 2, rows, errors.total, "row")
}

/// Leaves out "Paused now" where nobody is.
fn without_idle_column(mut blocks: Vec<Block>) -> Vec<Block> {
    if let Some(Block::Table(table)) = blocks.first_mut()
        && table.rows.iter().all(|row| row[1] == "-".to_owned().into())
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

/// Those that last and the costliest, in time order.
pub fn faults(Overview { faults, summary, .. }: &Overview, most: usize) -> Vec<Block> {
    let mut shown: Vec<_> = faults.items.iter().collect();
    shown.sort_by(|a, b| a.end.is_some().cmp(&b.end.is_some()).then(b.worst_client_ms.total_cmp(&a.worst_client_ms)));
    shown.truncate(most);
    shown.sort_by_key(|fault| (fault.start, fault.fault_id));
    let rows = shown.into_iter().map(|fault| {
        let costs = fault.apps.iter().take(APPS_NAMED).map(|cost| format!("{} {}", cost.app, span(cost.paused_ms)));
        let more = (fault.apps.len() > APPS_NAMED).then(|| "and others".to_owned());
        [
            moment(fault.start, summary.now).into(),
            fault.end.map_or("not over".to_owned(), |end| span(end.since(fault.start).as_millis() as f64)).into(),
            Cell::Words(fault.cause.clone()),
            Cell::List(costs.chain(more).chain(fault.apps.is_empty().then(|| "nobody".to_owned())).collect()),
        ]
    });
    listed(["Began", "Lasted", "Fault", "Paused"], 4, rows, faults.total, "fault")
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
