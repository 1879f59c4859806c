//! A rehearsal's costs for people, and beside those of an earlier one.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::costs::{Cost, Uncounted};
use crate::report::{Block, Table};
use crate::text::{counted, decode_all, span};

/// Clients' own jitter moves a pause by this much.
const NOISE_MS: f64 = 500.0;

/// This is also its JSON.
#[derive(Serialize, Deserialize)]
pub struct Costs {
    pub rehearsal: Vec<Cost>,
}

impl Cost {
    fn pause(&self) -> String {
        match self.pause_ms {
            millis if !self.recovered => format!("over {}", span(millis)),
            0.0 => "none".to_owned(),
            millis => span(millis),
        }
    }

    fn given_up(&self) -> String {
        match (self.records_given_up, self.uncounted_losses) {
            (0, Uncounted::None) => "0".to_owned(),
            (0, uncounted) => uncounted.to_string(),
            (count, _) => format!("{count} or more"),
        }
    }

    fn loses_records(&self) -> bool {
        self.records_given_up > 0 || self.uncounted_losses == Uncounted::Some
    }
}

impl Costs {
    pub fn read(path: &Path) -> Result<Self> {
        let read = || -> Result<Self> { Ok(serde_json::from_str(&decode_all(&std::fs::read(path)?)?)?) };
        read().with_context(|| {
            format!("cannot read --baseline {}, which must be the output of `rehearse --format json`", path.display())
        })
    }

    pub fn set_beside(&mut self, baseline: &Self) {
        for cost in &mut self.rehearsal {
            let alike =
                baseline.rehearsal.iter().filter(|before| (before.fault, &before.app) == (cost.fault, &cost.app));
            let worst = alike.max_by(|a, b| a.pause_ms.total_cmp(&b.pause_ms));
            cost.before = worst.map(|before| Box::new(Cost { before: None, ..before.clone() }));
        }
    }

    /// A line for each way in which it is worse. `None` if the two have no app and fault in common.
    pub fn worse_than_before(&self, percent: f64) -> Option<Vec<String>> {
        let pairs = Vec::from_iter(self.rehearsal.iter().filter_map(|cost| Some((cost, cost.before.as_deref()?))));
        let lines = |(now, before): &(&Cost, &Cost)| {
            let is_slower = now.pause_ms > (before.pause_ms * (1.0 + percent / 100.0)).max(before.pause_ms + NOISE_MS);
            let ways = [
                (
                    is_slower || (before.recovered && !now.recovered),
                    format!("its pause is {}, and was {}", now.pause(), before.pause()),
                ),
                (now.loses_records() && !before.loses_records(), "it gives up records, and did not before".to_owned()),
                (
                    now.records_written_twice > 0 && before.records_written_twice == 0,
                    "it writes records twice, and did not before".to_owned(),
                ),
            ];
            let whose = format!("--no-worse-than {percent}% is exceeded by {} at the {}", now.app, now.fault);
            ways.into_iter().filter(|(is_so, _)| *is_so).map(move |(_, way)| format!("{whose}: {way}"))
        };
        (!pairs.is_empty()).then(|| pairs.iter().flat_map(lines).collect())
    }

    /// Why a limit on records could be kept only by chance.
    pub fn uncounted(&self) -> Option<String> {
        let stuck = self.rehearsal.iter().find(|cost| !cost.recovered);
        stuck.map(|cost| format!("{} did not recover from the {}", cost.app, cost.fault))
    }

    /// A line for each limit that is exceeded.
    pub fn over_limits(&self, pause: Option<Duration>, given_up: Option<u64>, twice: Option<u64>) -> Vec<String> {
        let paused = self.rehearsal.iter().filter_map(|cost| {
            let limit = pause.filter(|limit| !cost.recovered || cost.pause_ms > limit.as_secs_f64() * 1000.0)?;
            Some(format!(
                "--max-pause {limit:?} is exceeded: the {} paused {} for {}",
                cost.fault,
                cost.app,
                cost.pause()
            ))
        });
        let line = |flag: &str, limit: Option<u64>, what: &str, count: fn(&Cost) -> u64| {
            let (limit, total) = (limit?, self.rehearsal.iter().map(count).sum::<u64>());
            (total > limit).then(|| format!("{flag} {limit} is exceeded: {} {what}", counted(total, "record")))
        };
        let lost = line("--max-unacknowledged", given_up, "given up", |cost| cost.records_given_up);
        paused
            .chain(lost)
            .chain(line("--max-written-twice", twice, "written twice", |cost| cost.records_written_twice))
            .collect()
    }

    pub fn blocks(&self) -> Vec<Block> {
        let row = |cost: &Cost| {
            let both = |figure: fn(&Cost) -> String| {
                cost.before.iter().map(|before| figure(before) + " → ").collect::<String>() + &figure(cost)
            };
            let own = if cost.pause_ms > 0.0 { span(cost.own_ms) } else { "-".to_owned() };
            let twice = both(|cost| cost.records_written_twice.to_string());
            Vec::from_iter(
                [cost.fault.to_string(), cost.app.clone(), both(Cost::pause), own, twice, both(Cost::given_up)]
                    .map(Into::into),
            )
        };
        let header = vec!["Fault", "App", "Pause", "Its own", "Written twice", "Given up"];
        let table = Table { header, text_columns: 2, rows: self.rehearsal.iter().map(row).collect() };
        let mut blocks = vec![Block::Heading("What each fault cost".to_owned()), Block::Table(table), Block::Gap];
        if self.rehearsal.iter().any(|cost| cost.uncounted_losses != Uncounted::None) {
            let why = "Not every loss can be counted here. \"some\" means that the app's timestamps show records that it dropped unsent. \
                \"unknown\" means that they do not rule that out, that it did not recover, or that it writes with acks 0 or 1, which a real election can drop.";
            blocks.extend([Block::Paragraph(None, why.to_owned()), Block::Gap]);
        }
        let mut advised = Vec::from_iter(self.rehearsal.iter().filter(|cost| cost.advice.is_some()));
        advised.sort_by(|a, b| a.app.cmp(&b.app).then(b.own_ms.total_cmp(&a.own_ms)));
        advised.dedup_by_key(|cost| &cost.app);
        let advice = |cost: &Cost| {
            Some(Block::Paragraph(Some(format!("For {}, at the {}", cost.app, cost.fault)), cost.advice.clone()?))
        };
        blocks.extend(advised.into_iter().filter_map(advice));
        blocks
    }
}
