//! Whatever happens in whatever order, the figures add up and every stall ends.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::{blame, phases};
use crate::event::{Body, Role};
use crate::frames::Records;
use crate::sim::{GROUP, Sim, TRANSACTION};

const ERRORS: [i16; 8] = [0, 0, 0, 6, 6, 74, 19, 29];

proptest! {
    #![proptest_config(ProptestConfig { cases: 60, rng_seed: RngSeed::Fixed(951), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn figures_add_up(steps in prop::collection::vec((0..15u8, 0..6usize, 0..8usize, prop_oneof![0..3i64, 0..200i64, 0..3000i64]), 1..300)) {
        let sim = Sim::new();
        // Links 0 to 2 produce and 3 to 5 fetch.
        let connect = |index: usize| sim.connect("c", index as i32 % 3 + 1);
        let mut links: Vec<_> = (0..6).map(connect).collect();
        let (mut batch, mut epoch, mut errors_sent) = (sim.batch(), 0, 0);
        for (action, index, choice, wait) in steps {
            sim.wait(wait);
            let (link, partition, error, leader) = (&mut links[index], choice as i32 % 2, ERRORS[choice], choice as i32 % 4);
            match action {
                0..=3 if index < 3 => {
                    batch = if action < 2 { batch } else { Records { producer: choice as i64 % 3 - 1, ..sim.batch_from(sim.ms() - wait * i64::from(action - 2)) } };
                    link.produce_to(&[(partition, batch)]);
                }
                0..=3 => link.fetch(i32::from(action), &[(partition, wait % 2)], &[1 - partition][..choice / 4]),
                4..=7 if link.unanswered() > 0 => {
                    errors_sent += u64::from(error != 0);
                    if index < 3 { link.answer(error) } else { link.fetched(&[(partition, error)]) }
                }
                8 => {
                    epoch += choice as i32 / 4;
                    errors_sent += 2 * u64::from(leader == 0);
                    connect(index).metadata(&[(if leader == 0 { -1 } else { leader }, epoch); 2]);
                }
                9 => std::mem::replace(link, connect(index)).broker_closes(),
                10 => std::mem::replace(link, connect(index)).client_closes(),
                11..=13 => {
                    let (mut link, error) = (connect(index), [0, 0, 16, 15, 14, 51, 27, 0][choice]);
                    errors_sent += u64::from(if action == 13 { leader == 0 } else { (14..=16).contains(&error) });
                    match action {
                        11 => link.commit(error),
                        12 => link.end_txn(error),
                        _ => link.find([GROUP, TRANSACTION][index % 2], if leader == 0 { -1 } else { leader }),
                    }
                    if choice == 7 { link.send_commit(); link.broker_closes() } else { link.client_closes() }
                }
                _ => _ = sim.dial(index as i32 % 3 + 1, choice < 4),
            }
        }
        links.into_iter().for_each(|link| link.client_closes());
        let _reachable = [1, 2, 3].map(|broker| sim.dial(broker, true));
        sim.connect("c", 1).metadata(&[(1, epoch + 1); 2]);
        sim.wait(130_000);

        let stalls = sim.stalls();
        for stall in &stalls {
            for parts in [&phases(stall)[..], &blame(stall)] {
                prop_assert!(parts.iter().all(|part| *part >= 0.0) && parts.iter().sum::<f64>() == stall.duration_ms, "{stall:#?}");
            }
        }
        prop_assert_eq!([Role::Produce, Role::Fetch].map(|role| sim.open(role)), [[0, 0]; 2]);
        let (mut announced, mut reported_errors) = (std::collections::HashSet::new(), 0);
        for event in sim.events() {
            match event.body {
                Body::StallOpened(opened) => drop(announced.insert(opened.head.stall_id)),
                Body::StallDismissed(dismissed) => prop_assert!(announced.remove(&dismissed.stall_id)),
                Body::Stall(stall) => drop(announced.remove(&stall.head.stall_id)),
                Body::Errors(errors) => reported_errors += errors.count,
                _ => {}
            }
        }
        prop_assert_eq!((announced.len(), sim.errors(), reported_errors), (0, errors_sent, errors_sent));
        for role in sim.tracker.client_snapshots(sim.now()).iter().flat_map(|client| &client.roles) {
            let durations = || stalls.iter().filter(|stall| stall.head.role == role.role && stall.is_billed()).map(|stall| stall.duration_ms);
            prop_assert!((durations().fold(0.0, f64::max)..=durations().sum()).contains(&(sim.paused(role.role).stalled_nanos as f64 / 1e6)));
            let pauses: Vec<_> = sim.overview().pauses.items.into_iter().filter(|pause| pause.role == role.role).collect();
            prop_assert_eq!(pauses.iter().map(|pause| pause.duration_ms).sum::<f64>(), sim.paused(role.role).stalled_nanos as f64 / 1e6);
            for pause in pauses {
                prop_assert!((pause.charges.iter().map(|charge| charge.ms).sum::<f64>() - pause.duration_ms).abs() < 1e-6, "{pause:#?}");
            }
        }
    }
}
