//! An overview for people: the worst thing first, then the faults, the apps and their errors.

use super::document::{Block, as_markdown, as_text};
use super::tables;
use crate::diagnose::view::{Health, Overview};

/// How many apps' advice is given.
const APPS_ADVISED: usize = 3;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Grouping {
    ByApp,
    ByClient,
}

pub struct Screen {
    /// How many of each table.
    pub rows: usize,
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
            ("Faults", tables::faults(overview, self.rows)),
            ("Pauses", tables::pauses(overview, self.grouping, self.rows)),
            ("Records at risk", tables::records_at_risk(overview, self.rows)),
            ("Errors and retries", tables::retries(overview, self.grouping, self.rows)),
            ("Errors by client and partition", tables::errors(overview, self.rows)),
            ("Settings to change", self.advice(overview)),
        ];
        let sections = sections.into_iter().filter(|(_, blocks)| !blocks.is_empty());
        sections
            .flat_map(|(title, blocks)| {
                [Block::Heading(title.to_owned())].into_iter().chain(blocks).chain([Block::Gap])
            })
            .collect()
    }

    fn headline(&self, Overview { summary, .. }: &Overview) -> Vec<Block> {
        let lines = [("Lost", &summary.loss), ("Basis", &summary.basis), ("Next", &summary.next_step)];
        let lines = lines.into_iter().filter_map(|(label, text)| Some((label, text.as_ref()?)));
        let notes = summary.notes.iter().map(|note| (&*note.label, &note.text));
        let rest = lines.chain(notes).map(|(label, text)| Block::Paragraph(Some(label.to_owned()), text.clone()));
        let verdict = Block::Paragraph(self.word(summary.health).map(str::to_owned), summary.verdict.clone());
        [verdict].into_iter().chain(rest).collect()
    }

    /// The headline has given one app's already. Tuning can wait until an outage is over.
    fn advice(&self, Overview { apps, summary, .. }: &Overview) -> Vec<Block> {
        let advised = apps.items.iter().filter_map(|app| Some((&app.app, app.worst.advice.as_ref()?)));
        let untold =
            advised.filter(|(_, advice)| !summary.next_step.as_ref().is_some_and(|step| step.contains(*advice)));
        let shown = untold.take(if self.live { 0 } else { APPS_ADVISED });
        shown.map(|(app, advice)| Block::Paragraph(Some(format!("For {app}")), advice.clone())).collect()
    }
}
