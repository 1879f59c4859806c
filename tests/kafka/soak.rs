//! The soak's short form. `cargo bench --bench soak` is the long one, which also judges memory.

use std::time::Duration;

use crate::harness::soak::{Kind, soak};
use crate::turn;

#[test]
fn every_acknowledged_record_survives_moves_and_kills_once_and_in_order() {
    let _turn = turn();
    let outcome = soak(Duration::from_secs(45), &[Kind::Rewriting, Kind::Forward]);
    println!("{outcome:#?}");
    assert!(outcome.broker_kills >= 2 && outcome.visitors_records > 0);
    assert!(outcome.routes.iter().all(|route| route.proxy_kills >= 2 && route.acknowledged > 1000));
}
