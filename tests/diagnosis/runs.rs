//! Today's diagnosis on the model and on saved runs. It must do no worse than it has done.

use crate::model;

#[test]
fn a_seed_always_gives_the_same_run() {
    let told = |seed| {
        let (truth, log) = model::run(seed);
        serde_json::to_string(&(truth, Vec::from_iter(log.iter().map(|(_, event)| format!("{event:?}"))))).unwrap()
    };
    assert_eq!(told(1), told(1));
    assert_ne!(told(1), told(2));
}
