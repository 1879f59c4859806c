//! Whether apps fare worse behind the proxy than their twins do without it.

use std::collections::BTreeMap;

use crate::scoring::faults::{Fault, Side};
use crate::scoring::saved::Run;
use crate::scoring::truth::App;
use crate::support::spans::Spans;

/// Two apps with one library differ by this much over a run, by when their timers happen to fire.
const CHANCE: f64 = 1.1;

/// Seconds waited and records lost, behind the proxy and without it.
type Costs = [[f64; 2]; 2];

/// Returns whether they fared no worse. Faults of the proxy itself are left out.
pub fn print(runs: &[Run]) -> bool {
    let mut by_fault = BTreeMap::<Fault, Costs>::new();
    for Run { truth, twins, .. } in runs {
        let ends = truth.leads().skip(1).map(|next| next.span.start).chain([truth.span.end]);
        let is_the_proxys = |fault: Fault| fault.nature().side == Side::Pod || fault == Fault::SidecarStartsInOutage;
        for (lead, end) in truth.leads().zip(ends).filter(|(lead, _)| !is_the_proxys(lead.fault)) {
            let during = truth.waits_begin(lead).start..end;
            let cost = |app: &App| {
                let waits: Spans = app.waits.iter().filter(|wait| during.contains(&wait.start)).cloned().collect();
                [waits.seconds(), app.lost.iter().filter(|sent| during.contains(sent)).count() as f64]
            };
            for twin in twins {
                let app = truth.apps.iter().find(|app| app.name == twin.name).unwrap();
                add(by_fault.entry(lead.fault).or_default(), [cost(app), cost(twin)]);
            }
        }
    }
    if by_fault.is_empty() {
        return true;
    }
    println!(
        "\n| Fault | Waited, behind the proxy | Without it | Records lost, behind the proxy | Without it |\n|---|--:|--:|--:|--:|"
    );
    let (mut total, row) = (Costs::default(), |name: &str, [proxied, direct]: Costs| {
        println!("| {name} | {:.0} s | {:.0} s | {} | {} |", proxied[0], direct[0], proxied[1], direct[1]);
    });
    for (fault, costs) in by_fault {
        row(&format!("{fault:?}"), costs);
        add(&mut total, costs);
    }
    row("All", total);
    total[0].iter().zip(total[1]).all(|(proxied, direct)| *proxied <= direct * CHANCE)
}

fn add(sum: &mut Costs, costs: Costs) {
    sum.as_flattened_mut().iter_mut().zip(costs.as_flattened()).for_each(|(sum, cost)| *sum += cost);
}
