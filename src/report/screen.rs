//! An overview for people: what happened, who felt it and what to do, and then the details.

use super::document::{Block, as_markdown, as_text};
use super::tables;
use crate::diagnose::view::{Health, Overview};
use crate::diagnose::{moment, stalls_and_waits};
use crate::event::CAPTURE_ROUTE;
use crate::event::{Finding, Timestamp};
use crate::text::{counted, span};

const SKEWS_TOLD: usize = 3;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Grouping {
    ByApp,
    ByClient,
}

pub struct Screen {
    /// How many findings and incidents, and how many rows of each table.
    pub paragraphs: usize,
    pub rows: usize,
    /// A live view leaves out the findings that have cleared, and the incidents.
    pub live: bool,
    pub grouping: Grouping,
}

impl Screen {
    pub fn text(&self, overview: &Overview, colour: bool) -> String {
        let text = as_text(self.blocks(overview));
        let code = match overview.summary.health {
            Health::Stalled => 31,
            Health::Trouble | Health::Blind | Health::Waiting => 33,
            Health::Calm => 32,
        };
        match self.word(overview.summary.health).filter(|_| colour) {
            Some(word) => text.replacen(word, &format!("\x1b[1;{code}m{word}\x1b[0m"), 1),
            None => text,
        }
    }

    pub fn markdown(&self, overview: &Overview) -> String {
        as_markdown(self.blocks(overview))
    }

    /// Looking back, what happened matters more than how things stood at the end.
    fn word(&self, health: Health) -> Option<&'static str> {
        match health {
            Health::Stalled => Some("STALLED"),
            Health::Blind => Some("BLIND"),
            Health::Waiting => Some("WAITING"),
            Health::Trouble => self.live.then_some("ATTENTION"),
            Health::Calm => self.live.then_some("CALM"),
        }
    }

    fn blocks(&self, overview: &Overview) -> Vec<Block> {
        let sections = [
            ("What happened", self.headline(overview)),
            ("Before and after", tables::comparison(overview, self.rows)),
            ("Who felt it", tables::apps(overview, self.grouping, self.rows)),
            ("Records at risk", tables::records_at_risk(overview, self.rows)),
            ("Faults", tables::faults(overview, self.rows)),
            ("Findings", self.findings(overview)),
            ("Incidents", self.incidents(overview)),
            ("Waits on coordinators, topics and logins", tables::waits(overview, self.rows)),
            ("Partitions", tables::partitions(overview, self.rows)),
        ];
        let sections = sections.into_iter().filter(|(_, blocks)| !blocks.is_empty());
        sections
            .flat_map(|(title, blocks)| {
                [Block::Heading(title.to_owned())].into_iter().chain(blocks).chain([Block::Gap])
            })
            .collect()
    }

    fn headline(&self, overview: &Overview) -> Vec<Block> {
        let (summary, labelled) =
            (&overview.summary, |label: &str, words: String| Block::Paragraph(Some(label.to_owned()), words));
        let mut blocks = vec![Block::Paragraph(self.word(summary.health).map(str::to_owned), summary.verdict.clone())];
        blocks.extend(summary.next_step.clone().map(|step| labelled("Next", step)));
        blocks.extend(overview.witness.as_ref().map(|witness| labelled("Witness", witness.verdict.clone())));
        blocks.extend(summary.fleet.as_ref().map(|fleet| {
            let missed = (fleet.missed_events > 0).then(|| {
                format!(" It missed {}, so its totals are lower than theirs.", counted(fleet.missed_events, "event"))
            });
            let sidecars = counted(fleet.sidecars, "sidecar");
            labelled("Fleet", format!("{} of {sidecars} up to date.{}", fleet.following, missed.unwrap_or_default()))
        }));
        blocks.extend(summary.clock_skews.iter().take(SKEWS_TOLD).map(|skew| {
            let (by, way) =
                (span(skew.ahead_ms.unsigned_abs() as f64), if skew.ahead_ms > 0 { "ahead" } else { "behind" });
            labelled("Clock", format!("That of {} is {by} {way}, and its times are corrected.", skew.instance))
        }));
        blocks.push(Block::Paragraph(None, self.scope(overview)));
        blocks
    }

    fn scope(&self, Overview { summary, witness, .. }: &Overview) -> String {
        let Some(first) = summary.first.filter(|_| summary.clients > 0 || witness.is_some()) else {
            return match summary.health {
                _ if summary.filter != Default::default() => {
                    "Client ids and topics must match exactly, and times are UTC.".to_owned()
                }
                Health::Trouble | Health::Blind => "The log has the details.".to_owned(),
                _ if summary.routes.iter().any(|route| route.starts_with(CAPTURE_ROUTE)) => {
                    "No packet so far has held a client's request.".to_owned()
                }
                _ if self.live => {
                    format!("Point an app at the proxy, which is listening: {}.", summary.routes.join("; "))
                }
                _ => "No client sent a request through the proxy while these events were logged.".to_owned(),
            };
        };
        let (from, to) = (
            summary.filter.since.map_or(first, |since| since.max(first)),
            summary.filter.until.map_or(summary.now, |until| until.min(summary.now)),
        );
        let counts = [
            counted(summary.leader_changes, "leader change"),
            counted(summary.errors.values().fold(0, |sum: u64, count| sum.saturating_add(*count)), "error"),
            stalls_and_waits(summary.stalls, summary.waits),
        ];
        format!("From {} to {}: {}.", moment(from, Timestamp::default()), moment(to, from), counts.join(", "))
    }

    /// The headline has told of the one whose next step it gives.
    fn findings(&self, Overview { findings, summary, .. }: &Overview) -> Vec<Block> {
        let is_told = |finding: &Finding| summary.verdict.contains(&finding.evidence);
        let wanted = |finding: &&Finding| {
            !finding.kind.is_benign() && (!self.live || (finding.cleared.is_none() && !is_told(finding)))
        };
        let findings: Vec<&Finding> = findings.items.iter().filter(wanted).collect();
        let paragraph = |finding: &&Finding| {
            let state = if finding.cleared.is_some() { " (cleared)" } else { "" };
            Block::Paragraph(
                Some(format!("{}{state}", finding.kind)),
                format!("{} Next: {}", finding.evidence, finding.next_step),
            )
        };
        findings
            .iter()
            .take(self.paragraphs)
            .map(paragraph)
            .chain(tables::rest(findings.len(), self.paragraphs, "finding"))
            .collect()
    }

    fn incidents(&self, Overview { incidents, summary, .. }: &Overview) -> Vec<Block> {
        if self.live {
            return Vec::new();
        }
        let paragraphs = incidents.items.iter().take(self.paragraphs).map(|incident| {
            let label = format!("Incident {} at {}", incident.incident_id, moment(incident.start, summary.now));
            Block::Paragraph(Some(label), incident.story.clone())
        });
        paragraphs.chain(tables::rest(incidents.total, self.paragraphs, "incident")).collect()
    }
}
