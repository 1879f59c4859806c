mod advice;
mod false_calm;
mod faults;
mod field_cases;
mod first_screen;
mod kinds;
mod logs;
mod memory;
mod pauses;
mod storms;
mod windows;
mod witnessed;

use super::view::Overview;
use super::{Diagnosis, Filter, Thresholds};
use crate::event::{Event, FindingKind, Origin};
use crate::sim::Sim;

fn origin(instance: &str) -> Origin {
    Origin { instance: instance.into(), run_id: format!("{instance}-run").into() }
}

fn feed(events: impl IntoIterator<Item = (Origin, Event)>) -> Diagnosis {
    let mut diagnosis = Diagnosis::new(Thresholds::default(), Filter::default());
    events.into_iter().for_each(|(origin, event)| diagnosis.feed(&origin, &event));
    diagnosis
}

/// What the simulated proxy makes of everything so far, once 11 s more have passed.
fn overview(sim: &Sim) -> Overview {
    sim.wait(11_000);
    sim.overview()
}

/// Runs a scenario that should raise `kind` and its near miss, which should not. Returns the
/// finding's evidence and next step.
#[track_caller]
fn raised_only_by_the_real_thing(kind: FindingKind, scenario: impl Fn(&Sim, bool)) -> (String, String) {
    let [near_miss, real] = [false, true].map(|real| {
        let sim = Sim::new();
        sim.at(-2000);
        scenario(&sim, real);
        overview(&sim).findings.items
    });
    assert!(near_miss.iter().all(|finding| finding.kind != kind), "the near miss raised it: {near_miss:#?}");
    let finding = real.iter().find(|finding| finding.kind == kind).unwrap_or_else(|| panic!("not raised: {real:#?}"));
    (finding.evidence.clone(), finding.next_step.clone())
}
