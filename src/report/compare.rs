//! Sets two runs side by side, for each app and each kind of fault.

use std::collections::{BTreeMap, BTreeSet};

use crate::diagnose::view::{Change, Comparison, FaultCost, Overview};
use crate::diagnose::{ClientKey, FaultKind};
use crate::event::Party;
use crate::text::span;

/// With fewer on either side, no order of the figures is rare enough to mean anything.
pub const MIN_FAULTS: usize = 3;
/// One run in twenty gets this far in one direction by chance.
const SIGNIFICANT_Z: f64 = 1.645;
/// Scheduling alone moves a pause by this much.
const NOISE_MS: f64 = 15.0;

/// What one fault cost one client.
#[derive(Default, Clone)]
struct Sample {
    charged_ms: BTreeMap<Party, f64>,
    overhead_ms: Option<f64>,
}

impl Sample {
    fn millis(&self) -> f64 {
        self.charged_ms.values().fold(0.0, |sum, millis| sum + millis)
    }
}

/// A fault's cost to each app's worst client.
struct Costs<'a> {
    overview: &'a Overview,
    worst: BTreeMap<(&'a str, u64), Sample>,
}

impl<'a> Costs<'a> {
    fn of(overview: &'a Overview) -> Self {
        let mut stalls = BTreeMap::<_, Vec<_>>::new();
        for view in &overview.stalls.items {
            stalls.entry(ClientKey::new(&view.instance, &view.stall.head.client)).or_default().push(&view.stall);
        }
        let mut samples = BTreeMap::<(&str, u64, &ClientKey), Sample>::new();
        for pause in &overview.pauses.items {
            let within =
                stalls.get(&pause.key).into_iter().flatten().filter(|stall| {
                    (pause.start..=pause.end.unwrap_or(overview.summary.now)).contains(&stall.head.start)
                });
            let overhead = within.filter_map(|stall| stall.overhead_ms).reduce(f64::max);
            for (fault, charge) in pause.charges.iter().filter_map(|charge| Some((charge.fault_id?, charge))) {
                let sample = samples.entry((&pause.app, fault, &pause.key)).or_default();
                *sample.charged_ms.entry(charge.party).or_default() += charge.ms;
                sample.overhead_ms = sample.overhead_ms.into_iter().chain(overhead).reduce(f64::max);
            }
        }
        let mut worst = BTreeMap::<_, Sample>::new();
        for ((app, fault, _), sample) in samples {
            let known = worst.entry((app, fault)).or_default();
            *known = if sample.millis() > known.millis() { sample } else { known.clone() };
        }
        Self { overview, worst }
    }

    fn pairs(&self) -> impl Iterator<Item = (&'a str, FaultKind)> {
        let kinds: BTreeMap<u64, FaultKind> =
            self.overview.faults.items.iter().map(|fault| (fault.fault_id, fault.kind)).collect();
        self.worst.keys().filter_map(move |(app, fault)| Some((*app, *kinds.get(fault)?)))
    }

    /// A fault that did not pause an app which was there cost it nothing.
    fn samples(&self, app: &str, kind: FaultKind) -> Vec<Sample> {
        let was_there = self.overview.apps.items.iter().any(|known| known.app == app);
        let faults = self.overview.faults.items.iter().filter(|fault| was_there && fault.kind == kind);
        faults.map(|fault| self.worst.get(&(app, fault.fault_id)).cloned().unwrap_or_default()).collect()
    }
}

/// Both overviews must list everything. What got worse comes first.
pub fn compare(before: &Overview, after: &Overview) -> Vec<Comparison> {
    let runs = [before, after].map(Costs::of);
    let pairs: BTreeSet<_> = runs.iter().flat_map(Costs::pairs).collect();
    let one = |(app, kind): (&str, FaultKind)| {
        let samples = runs.each_ref().map(|run| run.samples(app, kind));
        let [before, after] = samples.each_ref().map(|samples| summed_up(samples));
        let [earlier, later] = samples.map(|samples| samples.iter().map(Sample::millis).collect::<Vec<_>>());
        Comparison { app: app.to_owned(), kind, before, after, change: change(&earlier, &later) }
    };
    let mut comparisons: Vec<Comparison> = pairs.into_iter().map(one).collect();
    comparisons.sort_by_key(|comparison| (comparison.change != Change::Worse, comparison.change));
    comparisons
}

/// One line for each median pause that grew by more than `percent`. `None` if no pair has enough faults.
pub fn worse_than(comparisons: &[Comparison], percent: f64) -> Option<Vec<String>> {
    let judged: Vec<_> = comparisons.iter().filter(|comparison| comparison.change != Change::TooFew).collect();
    let line = |Comparison { app, kind, before, after, .. }: &Comparison| {
        let (before, after) = (before.median_pause_ms?, after.median_pause_ms?);
        (after > before * (1.0 + percent / 100.0) && after > before + NOISE_MS).then(|| {
            format!(
                "--no-worse-than {percent}% is exceeded: at each {kind}, {app} pauses for {}, and paused for {} before",
                span(after),
                span(before)
            )
        })
    };
    (!judged.is_empty()).then(|| judged.into_iter().filter_map(line).collect())
}

fn summed_up(samples: &[Sample]) -> FaultCost {
    let mut mean_charged_ms = BTreeMap::new();
    for (party, millis) in samples.iter().flat_map(|sample| &sample.charged_ms) {
        *mean_charged_ms.entry(*party).or_default() += millis / samples.len() as f64;
    }
    FaultCost {
        faults: samples.len(),
        median_pause_ms: median(samples.iter().map(Sample::millis).collect()),
        longest_pause_ms: samples.iter().map(Sample::millis).reduce(f64::max),
        mean_charged_ms,
        median_overhead_ms: median(samples.iter().filter_map(|sample| sample.overhead_ms).collect()),
    }
}

fn median(mut figures: Vec<f64>) -> Option<f64> {
    figures.sort_by(f64::total_cmp);
    Some(f64::midpoint(*figures.get(figures.len().checked_sub(1)? / 2)?, *figures.get(figures.len() / 2)?))
}

/// Mann and Whitney's test: how often a later figure is above an earlier one, against chance.
fn change(before: &[f64], after: &[f64]) -> Change {
    if before.len().min(after.len()) < MIN_FAULTS {
        return Change::TooFew;
    }
    let lead = |later: &f64, earlier: &f64| {
        if (later - earlier).abs() <= NOISE_MS { 0.0 } else { 0.5_f64.copysign(later - earlier) }
    };
    let excess: f64 = after.iter().flat_map(|later| before.iter().map(move |earlier| lead(later, earlier))).sum();
    let (m, n) = (before.len() as f64, after.len() as f64);
    match excess / (m * n * (m + n + 1.0) / 12.0).sqrt() {
        SIGNIFICANT_Z.. => Change::Worse,
        z if z <= -SIGNIFICANT_Z => Change::Better,
        _ => Change::Unclear,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sim::Sim;

    /// The leader moves to and fro, and each time the client waits this long before it tries the new one.
    fn drill(moves: i32, backoff_ms: i64) -> Overview {
        let sim = Sim::new();
        let mut links = sim.producer("payments");
        for round in 0..moves {
            let batch = sim.batch();
            links[0].produce(batch);
            links[0].refuse_with_hint(2 - round % 2, round + 2);
            sim.wait(backoff_ms);
            links.reverse();
            links[0].succeed(batch, 0);
            for _ in 0..40 {
                sim.wait(500);
                links[0].succeed(sim.batch(), 0);
            }
        }
        sim.overview()
    }

    #[test]
    fn a_longer_backoff_is_worse_at_each_move_and_two_moves_are_too_few() {
        let slower = compare(&drill(3, 100), &drill(3, 1000));
        let [Comparison { kind, before, after, change, .. }] = &slower[..] else { panic!("{slower:#?}") };
        assert_eq!((*kind, *change), (FaultKind::LeaderMove, Change::Worse));
        assert_eq!(
            (before.median_pause_ms, after.median_pause_ms, after.mean_charged_ms[&Party::Client].round()),
            (Some(100.0), Some(1000.0), 1000.0)
        );
        assert_eq!([50.0, 1000.0].map(|percent| worse_than(&slower, percent).unwrap().len()), [1, 0]);
        assert_eq!(worse_than(&compare(&drill(3, 100), &drill(2, 1000)), 50.0), None);
    }

    #[test]
    fn a_change_is_told_only_from_enough_faults_that_agree() {
        let slow = [900.0, 1000.0, 1100.0];
        assert_eq!(change(&slow, &[100.0, 120.0, 90.0]), Change::Better);
        assert_eq!(change(&[100.0, 120.0, 90.0], &slow), Change::Worse);
        assert_eq!(change(&slow, &[100.0, 120.0, 1050.0]), Change::Unclear);
        assert_eq!(change(&[100.0, 101.0, 102.0], &[110.0, 111.0, 112.0]), Change::Unclear);
        assert_eq!(change(&slow, &[100.0, 120.0]), Change::TooFew);
    }
}
