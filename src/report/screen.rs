//! An overview as text, 80 columns wide: the verdict first, then the worst of everything.

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use super::table::table;
use crate::diagnose::stalls_and_waits;
use crate::diagnose::view::{Health, Overview, Page};
use crate::event::{Finding, OTHER, Party};
use crate::text::{counted, printable, span};

const WIDTH: usize = 80;

pub struct Screen {
    /// How many findings and incidents, and how many rows of each table.
    pub paragraphs: usize,
    pub rows: usize,
    /// A live view leaves out the findings that have cleared.
    pub live: bool,
    pub colour: bool,
}

/// Wraps a paragraph, indenting all but its first line.
pub fn wrapped(text: &str, indent: &str) -> String {
    textwrap::fill(
        &printable(text),
        textwrap::Options::new(WIDTH).subsequent_indent(indent).word_splitter(textwrap::WordSplitter::NoHyphenation),
    ) + "\n"
}

/// Keeps both ends of a long name: generated ones differ only at the end.
fn fit(name: &str, width: usize) -> String {
    let name = printable(name);
    if name.width() <= width {
        return name.into_owned();
    }
    let within = |mut room: usize| {
        move |letter: &char| room.checked_sub(letter.width().unwrap_or(0)).inspect(|left| room = *left).is_some()
    };
    let tail: Vec<char> = name.chars().rev().take_while(within(width / 2 - 1)).collect();
    name.chars().take_while(within(width - width / 2)).chain(['…']).chain(tail.into_iter().rev()).collect()
}

fn or_dash(millis: Option<f64>) -> String {
    millis.map_or("-".to_owned(), span)
}

fn rest(total: usize, shown: usize, noun: &str) -> String {
    if total > shown { format!("... and {}\n", counted(total - shown, &format!("more {noun}"))) } else { String::new() }
}

impl Screen {
    pub fn render(&self, overview: &Overview) -> String {
        let sections = [
            self.verdict(overview),
            overview
                .witness
                .as_ref()
                .map_or(String::new(), |witness| wrapped(&format!("Witness: {}", witness.verdict), "  ")),
            self.findings(overview),
            self.incidents(overview),
            self.faults(overview),
            self.advice(overview),
            self.clients(overview),
            self.waits(overview),
            self.partitions(overview),
        ];
        sections.into_iter().filter(|section| !section.is_empty()).collect::<Vec<_>>().join("\n")
    }

    fn verdict(&self, Overview { summary, witness, .. }: &Overview) -> String {
        let word = summary.health.label().to_uppercase();
        let mut text = wrapped(&format!("{word}: {}", summary.verdict), "");
        if self.colour {
            let code = match summary.health {
                Health::Stalled => 31,
                Health::Trouble | Health::Blind | Health::Waiting => 33,
                Health::Calm => 32,
            };
            text = text.replacen(&word, &format!("\x1b[1;{code}m{word}\x1b[0m"), 1);
        }
        let second = |time: crate::event::Timestamp| format!("{}Z", time.to_string().get(..19).unwrap_or_default());
        text + &wrapped(
            &match (summary.clients, summary.first) {
                (0, _) if summary.filter != Default::default() => {
                    "Client ids and topics must match exactly, and times are UTC.".to_owned()
                }
                (0, _) if summary.health == Health::Trouble => "The proxy's log has the details.".to_owned(),
                (0, _) if self.live => {
                    format!("Point an app at the proxy, which is listening: {}.", summary.routes.join("; "))
                }
                (0, Some(first)) if witness.is_some() => {
                    format!(
                        "{} to {}: {}.",
                        second(first),
                        second(summary.now),
                        counted(summary.leader_changes, "leader change")
                    )
                }
                (0, _) | (_, None) => {
                    "No client sent a request through the proxy while these events were logged.".to_owned()
                }
                (_, Some(first)) => {
                    let counts = [
                        counted(summary.errors.values().sum::<u64>(), "error"),
                        counted(summary.leader_changes, "leader change"),
                        stalls_and_waits(summary.stalls, summary.waits),
                    ];
                    format!("{} to {}: {}.", second(first), second(summary.now), counts.join(", "))
                }
            },
            "",
        )
    }

    fn findings(&self, overview: &Overview) -> String {
        let wanted = |finding: &&Finding| !finding.kind.is_benign() && (finding.cleared.is_none() || !self.live);
        let findings: Vec<&Finding> = overview.findings.items.iter().filter(wanted).collect();
        let paragraph = |finding: &&Finding| {
            let state = if finding.cleared.is_some() { " (cleared)" } else { "" };
            wrapped(&format!("{}{state}: {} Next: {}", finding.kind, finding.evidence, finding.next_step), "  ")
        };
        findings.iter().take(self.paragraphs).map(paragraph).collect::<String>()
            + &rest(findings.len(), self.paragraphs, "finding")
    }

    fn incidents(&self, Overview { incidents: Page { total, items }, .. }: &Overview) -> String {
        let shown = if self.live { 1 } else { self.paragraphs };
        let paragraphs = items.iter().take(shown).map(|incident| {
            wrapped(
                &format!(
                    "Incident {}, {}: {}",
                    incident.incident_id,
                    incident.kind.map_or("unexplained", |kind| kind.label()),
                    incident.story
                ),
                "  ",
            )
        });
        paragraphs.collect::<String>() + &rest(*total, shown, "incident")
    }

    fn clients(&self, Overview { clients, summary, .. }: &Overview) -> String {
        if clients.items.is_empty() {
            return String::new();
        }
        let shown = || clients.items.iter().take(self.rows);
        let rows = shown().map(|client| {
            let (id, blame) = (&client.key.name.client_id, client.blame_ms);
            let charged = |parties: &[Party]| {
                parties.iter().filter_map(|party| client.charged_ms.get(party)).fold(0.0, |sum, millis| sum + millis)
            };
            // An older proxy has no charges.
            let [cluster, own, unknown] = if client.charged_ms.is_empty() {
                [blame.cluster, blame.client, blame.unknown]
            } else {
                [
                    charged(&[Party::Cluster]),
                    charged(&[Party::Client]),
                    charged(&[Party::Unknown, Party::Network, Party::Proxy]),
                ]
            };
            let twins = || shown().filter(|other| other.key.name.client_id == *id).count() > 1;
            let place = if summary.instances.len() > 1 { &client.key.instance } else { &client.key.name.client_host };
            let stalled = client
                .longest_gap_ms
                .filter(|_| client.stalled_ms == 0.0)
                .map_or_else(|| span(client.stalled_ms), |gap| format!("<{}", span(gap)));
            let stalled = match client.oldest_open_stall_ms {
                Some(age) => format!("{stalled}+{}", span(age)),
                // Clients past the limit have no stalls because none are followed.
                None if &**id == OTHER && client.stalls == 0 => "-".to_owned(),
                None => stalled,
            };
            let name = fit(
                &if twins() { format!("{id}@{place}") } else { id.to_string() },
                if summary.open_stalls > 0 { 16 } else { 20 },
            );
            [
                name,
                stalled,
                span(cluster),
                span(own),
                span(unknown),
                stall_count(client.stalls + client.waits, client.open_stalls),
                or_dash(client.overhead_ms.map(|overhead| overhead.p99)),
            ]
        });
        table(["CLIENT", "STALLED", "CLUSTER", "OWN", "OTHER", "STALLS", "P99 COST"], 1, rows)
            + &rest(clients.total, self.rows, "client")
    }

    /// Costliest first.
    fn faults(&self, Overview { faults, .. }: &Overview) -> String {
        let mut listed: Vec<_> = faults.items.iter().collect();
        listed.sort_by(|a, b| b.cost_ms.total_cmp(&a.cost_ms));
        let shown = if self.live { self.paragraphs } else { self.rows };
        let rows = listed.iter().take(shown).map(|fault| {
            let lasted = fault.end.map_or("ongoing".to_owned(), |end| span(end.since(fault.start).as_millis() as f64));
            let began = fault.start.to_string().get(11..19).unwrap_or_default().to_owned();
            [
                fault.kind.to_string(),
                fault.broker.map_or("-".to_owned(), |id| id.to_string()),
                began,
                lasted,
                span(fault.worst_client_ms),
                span(fault.cost_ms),
            ]
        });
        if listed.is_empty() {
            String::new()
        } else {
            table(["FAULT", "BROKER", "BEGAN", "LASTED", "WORST CLIENT", "ALL CLIENTS"], 1, rows)
                + &rest(faults.total, shown, "fault")
        }
    }

    /// For the longest pause that a setting would have shortened.
    fn advice(&self, Overview { pauses, .. }: &Overview) -> String {
        let advised = pauses
            .items
            .iter()
            .find_map(|pause| Some((&pause.key.name.client_id, pause.advice.as_ref()?)))
            .filter(|_| !self.live);
        advised.map_or(String::new(), |(client, advice)| wrapped(&format!("Client {client}: {advice}"), "  "))
    }

    fn waits(&self, Overview { waits, .. }: &Overview) -> String {
        let rows = waits.items.iter().take(self.rows).map(|view| {
            let (stall, head) = (&view.stall, &view.stall.head);
            let on = format!(
                "{} {}",
                head.resource.map_or("", |kind| kind.label()),
                head.name.as_deref().unwrap_or_default()
            );
            let broker = stall.failing_broker().map_or("-".to_owned(), |id| id.to_string());
            [fit(&head.client.client_id, 20), fit(&on, 28), broker, stall.outcome.to_string(), span(stall.duration_ms)]
        });
        if waits.items.is_empty() {
            String::new()
        } else {
            table(["CLIENT", "WAITED ON", "BROKER", "OUTCOME", "FOR"], 2, rows) + &rest(waits.total, self.rows, "wait")
        }
    }

    fn partitions(&self, Overview { partitions, .. }: &Overview) -> String {
        let troubled = partitions.items.iter().filter(|partition| {
            partition.stalls + partition.errors + partition.leader_changes + partition.open_stalls as u64 > 0
                || partition.leader.is_none()
        });
        let rows: Vec<_> = troubled
            .take(self.rows)
            .map(|partition| {
                let name = partition
                    .partition
                    .map_or(partition.topic.to_string(), |index| format!("{}/{index}", partition.topic));
                let leader = partition
                    .leader
                    .map_or(if partition.leaders.is_empty() { "-" } else { "none" }.to_owned(), |leader| {
                        leader.to_string()
                    });
                [
                    fit(&name, 28),
                    leader,
                    partition.leader_changes.to_string(),
                    partition.errors.to_string(),
                    stall_count(partition.stalls, partition.open_stalls),
                    span(partition.stalled_ms),
                ]
            })
            .collect();
        if rows.is_empty() {
            String::new()
        } else {
            table(["PARTITION", "LEADER", "MOVES", "ERRORS", "STALLS", "STALLED"], 1, rows)
        }
    }
}

/// Open stalls follow the plus sign.
fn stall_count(ended: u64, open: usize) -> String {
    if open > 0 { format!("{ended}+{open}") } else { ended.to_string() }
}
