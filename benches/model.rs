//! The model's scoreboard, and how true to the lab it is: `cargo bench --bench model [-- --seeds 0..2000 --score-only]`.
#![allow(clippy::unwrap_used, reason = "a benchmark fails by panicking")]

#[path = "../tests/diagnosis/model/mod.rs"]
mod model;
#[path = "../tests/diagnosis/scoring/mod.rs"]
mod scoring;
#[path = "../tests/support/mod.rs"]
mod support;

use std::process::ExitCode;
use std::time::Instant;

use leaderlens::internals::Line;
use scoring::saved::{self, Run};
use scoring::tables;

/// The saved runs that are laid out as the model is.
const FIRST_SHAPE: [u64; 2] = [1, 4];
const RUNS_OF_EACH: u64 = 15;

fn main() -> ExitCode {
    let option = |name: &str| std::env::args().skip_while(|argument| argument != name).nth(1);
    if let Some(seed) = option("--show") {
        let (truth, log) = model::run(seed.parse().unwrap());
        eprintln!("{}", serde_json::to_string(&truth).unwrap());
        log.iter()
            .for_each(|(origin, event)| println!("{}", serde_json::to_string(&Line::new(origin, event)).unwrap()));
        return ExitCode::SUCCESS;
    }
    let seeds = option("--seeds").unwrap_or("0..1000".to_owned());
    let (first, end) = seeds.split_once("..").expect("write the seeds as FIRST..END");
    let (seeds, began) = (first.parse::<u64>().unwrap()..end.parse().unwrap(), Instant::now());
    let score = model::score(seeds.clone());
    let runs = seeds.count();
    println!("{runs} runs, at {:.0} a minute on one core.", runs as f64 * 60.0 / began.elapsed().as_secs_f64());
    let never_wrong = tables::print(&[("Model".to_owned(), &score)]);

    if std::env::args().any(|argument| argument == "--score-only") {
        return if never_wrong { ExitCode::SUCCESS } else { ExitCode::FAILURE };
    }
    let labs = FIRST_SHAPE.map(|seed| Run::read(&saved::fixture(seed)));
    let comparisons =
        Vec::from_iter(labs.iter().flat_map(|lab| model::calibration::compare(&lab.truth, |_| true, RUNS_OF_EACH)));
    println!("\n| Fault | App | Longest wait in the lab | In the model: median | Range |\n|---|---|--:|--:|--:|");
    for comparison in &comparisons {
        let [real, median, least, most] =
            [comparison.real, comparison.median(), comparison.modelled[0], *comparison.modelled.last().unwrap()]
                .map(|micros| micros as f64 / 1e6);
        let mark = if comparison.is_within_a_fifth() { "" } else { ": **missed**" };
        println!(
            "| {:?} | {} | {real:.1} s | {median:.1} s{mark} | {least:.1} to {most:.1} s |",
            comparison.fault, comparison.app
        );
    }
    let close = comparisons.iter().filter(|comparison| comparison.is_within_a_fifth()).count();
    println!("\n{close} of {} are within 20%.", comparisons.len());
    if never_wrong && close == comparisons.len() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
