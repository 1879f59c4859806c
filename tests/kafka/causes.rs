//! The scoreboard over saved runs, which needs no cluster.

use std::path::Path;

use crate::harness::causes::score::{Score, Witness};

#[test]
fn the_saved_runs_meet_every_target() {
    let score = Score::of(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/causes"), Witness::Own, |_| true);
    assert!(score.costly >= 30 && score.found * 100 >= score.costly * 95, "{score:#?}");
    assert_eq!((score.innocents, score.in_calm), (0, 0), "{score:#?}");
    assert!(score.right_fault_s >= 0.95 * score.paused_s && score.wrong_party_s < 0.02 * score.paused_s, "{score:#?}");
}
