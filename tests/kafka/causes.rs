//! The scoreboard over saved runs, which needs no cluster.

use std::path::Path;

use crate::harness::causes::score::{Score, Witness};

#[test]
fn the_saved_runs_name_the_right_faults_and_no_innocent_broker() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/causes");
    for witness in [Witness::None, Witness::Own, Witness::Standalone] {
        let score = Score::of(&folder, witness, |_| true);
        assert!(score.costly >= 30 && score.found * 100 >= score.costly * 95, "{witness:?}: {score:#?}");
        assert_eq!((score.innocents, score.in_calm), (0, 0), "{witness:?}: {score:#?}");
        assert!(score.right_fault_s >= 0.95 * score.paused_s, "{witness:?}: {score:#?}");
        assert!(score.wrong_party_s < 0.02 * score.paused_s, "{witness:?}: {score:#?}");
    }
}
