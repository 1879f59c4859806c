//! The proxy side by side with HAProxy and nginx: `cargo bench --bench relay [-- SECTION...]`.
//!
//! With no section it runs `workloads`; `all` runs every one. `--rounds N` sets how many
//! seconds each figure is measured for, in interleaved rounds. The proxy under test has the first core, and the load the second.
#![allow(clippy::unwrap_used, reason = "a benchmark fails by panicking")]

#[path = "../../tests/kafka/harness/mod.rs"]
mod harness;
#[path = "../../tests/support/mod.rs"]
mod support;

mod contender;
mod counting;
mod load;
mod real_kafka;
mod scale;
mod side_by_side;
mod workload;

/// Takes the number of rounds.
type Section = fn(usize);

const SECTIONS: [(&str, Section); 8] = [
    ("kafka", real_kafka::producer_performance),
    ("workloads", side_by_side::plaintext),
    ("tls", side_by_side::tls),
    ("page", side_by_side::open_page),
    ("storm", scale::storm),
    ("memory", scale::memory),
    ("growth", scale::growth),
    ("counts", counting::system_calls_and_allocations),
];

fn main() {
    let arguments: Vec<String> = std::env::args().collect();
    let rounds = arguments
        .iter()
        .skip_while(|argument| *argument != "--rounds")
        .nth(1)
        .map_or(5, |rounds| rounds.parse().unwrap());
    let named = |name: &str| arguments.iter().any(|argument| argument == name || argument == "all");
    let by_default = |name: &str| name == "workloads" && !SECTIONS.iter().any(|(name, _)| named(name));
    let files = rustix::process::getrlimit(rustix::process::Resource::Nofile).maximum;
    rustix::process::setrlimit(
        rustix::process::Resource::Nofile,
        rustix::process::Rlimit { current: files, maximum: files },
    )
    .unwrap();
    for (name, section) in SECTIONS.into_iter().filter(|(name, _)| named(name) || by_default(name)) {
        println!("\n## {name}\n");
        section(rounds);
    }
}

/// Of one figure over the rounds.
#[derive(Default, Clone)]
pub struct Samples(Vec<f64>);

impl Samples {
    pub fn quantile(&self, quantile: f64) -> f64 {
        let mut sorted = self.0.clone();
        sorted.sort_by(f64::total_cmp);
        sorted[((sorted.len() - 1) as f64 * quantile).round() as usize]
    }

    pub fn median(&self) -> f64 {
        self.quantile(0.5)
    }
}

/// The median, and half the range between the quartiles as a share of it.
impl std::fmt::Display for Samples {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let spread = 50.0 * (self.quantile(0.75) - self.quantile(0.25)) / self.median();
        write!(f, "{:.*} ±{spread:.0}%", usize::from(self.median() < 100.0), self.median())
    }
}

pub fn against(ratio: f64, target: f64) -> String {
    format!("{ratio:.2}× ({target}×{})", if ratio > target { ": **missed**" } else { "" })
}
