//! Scores one view of one run.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::charges::Parties;
use super::claims::{self, Grade, micros};
use super::faults::{Fault, Side};
use super::replay::{Log, Moment, replay};
use super::truth::{App, COSTLY, Injected, SECOND, Truth};

/// An app that has waited this long is not calm.
const NOT_CALM_AFTER: i64 = 5 * SECOND;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum View {
    Alone,
    Witnessed,
    Merged,
    Captured,
}

/// One thing said that the truth contradicts. However often it is said, it counts once for each fault and view.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Mistake {
    /// The fault that was last injected by then, and when.
    pub after: Option<(Fault, i64)>,
    pub words: String,
}

#[derive(Debug, Default)]
pub struct Score {
    /// Of each fault that cost an app in view over half a second, how often it had each grade.
    pub grades: BTreeMap<Fault, [u32; 4]>,
    /// With the apps that were in view.
    pub mistakes: Vec<(String, Mistake)>,
    pub paused_s: f64,
    pub unknown_s: f64,
}

impl Score {
    pub fn add(&mut self, truth: &Truth, view: View, apps: &[&App], logs: &[&Log]) {
        let mut judge = Judge::new(truth, view, apps);
        replay(logs, |moment, now, status| {
            judge.hear(moment, now, status);
            if moment == Moment::Final {
                self.conclude(&judge, now, status);
            }
        });
    }

    pub fn conclude(&mut self, judge: &Judge<'_>, now: i64, report: &Value) {
        let Judge { truth, view, apps, mistakes, .. } = judge;
        let is_costly = |injected: &&Injected| {
            // A capture has no proxy in it.
            let can_show = *view != View::Captured || injected.fault.nature().side != Side::Pod;
            can_show && apps.iter().any(|app| app.longest_wait(&truth.waits_begin(injected)) > COSTLY)
        };
        for injected in truth.leads().filter(is_costly) {
            let best = items(report, "faults").map(|fault| claims::grade(fault, injected, now)).min();
            let was_misread =
                mistakes.iter().any(|mistake| mistake.after == Some((injected.fault, injected.span.start)));
            let grade = if was_misread { Grade::Wrong } else { best.unwrap_or(Grade::Silent).min(Grade::Silent) };
            self.grades.entry(injected.fault).or_default()[grade as usize] += 1;
        }
        let whose = if let [app] = apps { app.name.clone() } else { "all".to_owned() };
        self.mistakes.extend(mistakes.iter().map(|mistake| (whose.clone(), mistake.clone())));
        let pauses = items(report, "pauses").filter(|pause| truth.span.contains(&micros(&pause["start"])));
        for charge in pauses.flat_map(|pause| items(pause, "charges")) {
            let seconds = charge["ms"].as_f64().unwrap() / 1000.0;
            self.paused_s += seconds;
            self.unknown_s += if charge["party"] == "unknown" { seconds } else { 0.0 };
        }
    }

    /// Sharp, open, silent and wrong.
    pub fn totals(&self) -> [u32; 4] {
        [0, 1, 2, 3].map(|grade| self.grades.values().map(|counts| counts[grade]).sum())
    }
}

pub struct Judge<'a> {
    truth: &'a Truth,
    view: View,
    apps: &'a [&'a App],
    parties: Parties<'a>,
    pub mistakes: BTreeSet<Mistake>,
}

impl<'a> Judge<'a> {
    pub fn new(truth: &'a Truth, view: View, apps: &'a [&'a App]) -> Self {
        Self { truth, view, apps, parties: Parties::of(truth), mistakes: BTreeSet::new() }
    }

    pub fn hear(&mut self, moment: Moment, now: i64, status: &Value) {
        let (truth, apps) = (self.truth, self.apps);
        let sidecar_is_away =
            |done: &Injected| done.fault.nature().side == Side::Pod && done.around(0, SECOND).contains(&now);
        if moment == Moment::Live && truth.injected.iter().any(sidecar_is_away) {
            return;
        }
        for fault in items(status, "faults") {
            self.record(micros(&fault["start"]), claims::check_fault(fault, truth, now));
        }
        for finding in items(status, "findings") {
            self.record(micros(&finding["raised"]), claims::check_finding(finding, truth, apps, now));
        }
        for pause in items(status, "pauses").filter(|pause| moment == Moment::Final || pause["end"].is_null()) {
            let app = apps.iter().find(|app| apps.len() == 1 || pause["instance"] == app.name).unwrap();
            self.record(micros(&pause["start"]), self.parties.check(pause, app));
        }
        let mut waits = apps.iter().flat_map(|app| &app.waits);
        let long_wait = waits.find(|wait| (wait.start + NOT_CALM_AFTER..wait.end).contains(&now));
        if let Some(wait) = long_wait.filter(|_| status["summary"]["health"] == "calm") {
            self.record(wait.start, Some("calm while an app waited".to_owned()));
        }
        // The candidates of a verdict that is unsure are checked with its fault.
        let verdict = status["summary"]["verdict"].as_str().unwrap().replace(": broker ", " Broker ");
        let accused = verdict.split("Broker ").skip(1).filter(|_| !verdict.contains(" or "));
        for broker in accused.filter_map(|rest| rest.split(' ').next()?.parse::<i32>().ok()) {
            let was_touched =
                |done: &Injected| done.span.start < now && done.broker.is_none_or(|touched| touched == broker);
            self.record(now, (!truth.injected.iter().any(was_touched)).then(|| format!("verdict on broker {broker}")));
        }
    }

    /// `about` is the time that it speaks of.
    fn record(&mut self, about: i64, wrong: impl IntoIterator<Item = String>) {
        if self.truth.span.contains(&about) {
            let after = self.truth.leads().filter(|lead| lead.span.start - SECOND <= about).last();
            let after = after.map(|lead| (lead.fault, lead.span.start));
            self.mistakes.extend(wrong.into_iter().map(|words| Mistake { after, words }));
        }
    }
}

fn items<'a>(status: &'a Value, list: &str) -> impl Iterator<Item = &'a Value> + use<'a> {
    status[list].as_array().unwrap().iter()
}
