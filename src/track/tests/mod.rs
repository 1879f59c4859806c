mod cluster_view;
mod consumers;
mod counting;
mod delivery;
mod faults;
mod forgetting;
mod interleavings;
mod own_time;
mod retries;
mod silent;
mod stuck;
mod turns;
mod waits;

use crate::event::Stall;
use crate::sim::Sim;

/// Detect, no leader, discover, backoff, retry.
fn phases(stall: &Stall) -> [f64; 5] {
    let phases = stall.phases_ms;
    [phases.detect, phases.no_leader, phases.discover, phases.backoff, phases.retry]
}

/// Cluster, client, unknown.
fn blame(stall: &Stall) -> [f64; 3] {
    [stall.blame_ms.cluster, stall.blame_ms.client, stall.blame_ms.unknown]
}

/// That of each stall of a partition, once its charges are final.
fn final_blames(sim: &Sim) -> Vec<[f64; 3]> {
    sim.wait(7000);
    sim.overview().stalls.items.iter().map(|row| blame(&row.stall)).collect()
}

/// Duration, cause, outcome, evidence and bound in one line.
fn gist(stall: &Stall) -> String {
    format!("{} {} {} {} {}", stall.duration_ms, stall.head.cause, stall.outcome, stall.evidence, stall.bound)
}
