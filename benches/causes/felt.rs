//! Holds the time in reported pauses against what each app's own timers say.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use leaderlens::internals::{Diagnosis, Filter, Thresholds};

use crate::harness::driver::Message;
use crate::harness::pauses::{self, FELT_MICROS};
use crate::scoring::saved::{Run, Timing, read_log};
use crate::scoring::truth::{COSTLY, SECOND};
use crate::support::spans::Spans;

const TARGET: f64 = 0.97;

pub fn of_producer(messages: &[Message]) -> Timing {
    let waits = || messages.iter().map(|message| message.sent..message.done);
    Timing {
        late: waits().map(|wait| wait.start + COSTLY..wait.end).collect(),
        felt: waits().filter(|wait| wait.end - wait.start > FELT_MICROS).collect(),
    }
}

/// A record waits for its consumer from when it was acknowledged. One is made `every` so many microseconds.
pub fn of_consumer(received: &[Message], fed: &[Message], every: i64) -> Timing {
    let readable: HashMap<_, _> =
        fed.iter().map(|message| ((message.partition, message.number), message.done)).collect();
    let wait = |message: &Message| Some(*readable.get(&(message.partition, message.number))?..message.done);
    let waits = || received.iter().filter_map(wait);
    let gaps = pauses::of_consumer(received, fed).into_iter().map(|pause| pause.span);
    let gaps = gaps.filter(|gap| gap.end - gap.start > every + FELT_MICROS);
    Timing {
        late: waits().map(|wait| wait.start + COSTLY..wait.end).collect(),
        felt: waits().filter(|wait| wait.end - wait.start > FELT_MICROS).chain(gaps).collect(),
    }
}

/// In seconds.
#[derive(Default, Clone, Copy)]
struct Sums {
    late: f64,
    found: f64,
    reported: f64,
    felt: f64,
    in_calm: f64,
}

/// For each app, through its sidecar and from a capture.
#[derive(Default)]
pub struct Table(BTreeMap<String, [Sums; 2]>);

fn paused(folder: &Path, log: &str) -> Spans {
    let mut diagnosis = Diagnosis::new(Thresholds::default(), Filter::default());
    read_log(folder, log).iter().for_each(|(origin, event)| diagnosis.feed(origin, event));
    diagnosis.conclude();
    let pauses = diagnosis.view(&Filter::default(), usize::MAX).pauses().items.into_iter();
    pauses.map(|pause| pause.start.0 * 1000..pause.start.0 * 1000 + (pause.duration_ms * 1000.0) as i64).collect()
}

impl Table {
    pub fn add(&mut self, Run { truth, timings, .. }: &Run, folder: &Path) {
        let whole = Spans(vec![truth.span.clone()]);
        let first_fault = truth.injected.first().map_or(truth.span.end, |injected| injected.span.start - SECOND);
        let calm = Spans::from_iter(std::iter::once(truth.span.start..first_fault));
        for name in truth.apps.iter().map(|app| &app.name) {
            let Some(own) = timings.get(name) else { continue };
            let views = [
                (name.clone(), own),
                (format!("{name}.captured"), timings.get(&format!("{name}-twin")).unwrap_or(own)),
            ];
            for (sums, (log, timing)) in self.0.entry(name.clone()).or_default().iter_mut().zip(views) {
                let (reported, late) = (paused(folder, &log).within(&whole), timing.late.within(&whole));
                sums.late += late.seconds();
                sums.found += late.within(&reported).seconds();
                sums.reported += reported.seconds();
                sums.felt += reported.within(&timing.felt).seconds();
                sums.in_calm += reported.within(&calm).seconds();
            }
        }
    }

    /// Returns whether every app meets the targets.
    pub fn print(&self) -> bool {
        println!("\n| App | Late, s | Found | Felt | In calm, s | Found in a capture | Felt | In calm, s |");
        println!("|---|--:|--:|--:|--:|--:|--:|--:|");
        for (app, views) in &self.0 {
            let cells = views.map(|sums| {
                let (found, felt) = (100.0 * sums.found / sums.late, 100.0 * sums.felt / sums.reported);
                format!("{found:.1}% | {felt:.1}% | {:.1}", sums.in_calm.abs())
            });
            println!("| {app} | {:.0} | {} |", views[0].late, cells.join(" | "));
        }
        let is_met = |sums: &Sums| {
            sums.found >= TARGET * sums.late && sums.felt >= TARGET * sums.reported && sums.in_calm == 0.0
        };
        self.0.values().flatten().all(is_met)
    }
}
