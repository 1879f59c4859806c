//! Today's diagnosis on the model and on saved runs of the lab. A change that betters a figure lowers its bound here.

use std::collections::BTreeMap;

use crate::model;
use crate::scoring::faults::Fault;
use crate::scoring::saved::{Run, fixture};
use crate::scoring::score::{Score, View};

/// How many faults were costly, how many of them got no sharp answer, and how many a wrong one.
type Figures = [u32; 3];

fn figures(score: &Score) -> Figures {
    let grades = score.totals();
    [grades.iter().sum(), grades[1..].iter().sum(), grades[3]]
}

fn is_no_worse(figures: Figures, bounds: Figures) -> bool {
    figures[0] == bounds[0] && figures[1] <= bounds[1] && figures[2] <= bounds[2]
}

#[test]
fn a_seed_always_gives_the_same_run() {
    let told = |seed| serde_json::to_string(&model::run(seed).0).unwrap();
    assert_eq!(told(1), told(1));
    assert_ne!(told(1), told(2));
}

#[test]
fn the_models_runs_are_read_no_worse() {
    let halves = std::thread::scope(|scope| {
        [0..100, 100..200].map(|seeds| scope.spawn(|| figures(&model::score(seeds)))).map(|half| half.join().unwrap())
    });
    let figures = std::array::from_fn(|index| halves[0][index] + halves[1][index]);
    assert!(is_no_worse(figures, [174, 45, 7]), "{figures:?}");
}

#[test]
fn saved_runs_are_read_no_worse() {
    let (mut run, mut scores) = (Run::read(&fixture(13)), BTreeMap::new());
    run.truth.apps.retain(|app| app.name == "java");
    run.score(&fixture(13), &mut scores);
    let views = [View::Alone, View::Witnessed, View::Captured].map(|view| figures(&scores[&view]));
    let bounds = [[24, 6, 0], [24, 1, 0], [23, 8, 2]];
    assert!(views.iter().zip(bounds).all(|(figures, bounds)| is_no_worse(*figures, bounds)), "{views:?}");
}

#[test]
fn the_models_pauses_are_those_of_the_lab() {
    let is_wanted = |fault| [Fault::DeadFollower, Fault::PowerLoss, Fault::ShortPause].contains(&fault);
    let comparisons = model::calibration::compare(&Run::read(&fixture(1)).truth, is_wanted, 3);
    assert_eq!(comparisons.len(), 6);
    for comparison in comparisons {
        assert!(comparison.is_within_a_fifth(), "{:?} of {}", comparison.fault, comparison.app);
    }
}
