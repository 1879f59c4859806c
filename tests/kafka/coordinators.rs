//! A transactional producer and a committing consumer, whose coordinator is killed.

use crate::harness::tcpdump::Viewpoint;
use crate::harness::wide::{self, COMMITTING, Fault, TRANSACTIONAL};
use crate::support::spans::Spans;
use crate::support::wait_until;
use crate::turn;

#[test]
fn a_killed_coordinator_is_waited_on_and_a_rebalance_is_not() {
    let _turn = turn();
    let recordings = wide::record(
        &[TRANSACTIONAL, COMMITTING],
        Viewpoint::Proxy,
        &[Fault::KillCoordinator],
        10_000,
        |_, app, proxy| {
            wait_until(&format!("{} to be shown as stalled", app.name), || proxy.api("summary")["health"] == "stalled");
        },
    );
    for recording in recordings {
        let ((_, fault), report) = (&recording.faults[1], &recording.report);
        let waits = report["waits"]["items"].as_array().unwrap();
        assert_eq!(recording.waits_in_calm(), 0, "{waits:#?}");
        // Whether the producer is in a write or in a commit when the broker dies is chance.
        assert!(
            recording.app == TRANSACTIONAL.name || waits.iter().any(|wait| wait["resource"] == "group"),
            "{waits:#?}"
        );
        // A consumer's feeder waits for the dead broker too, so no record may have been waiting.
        let felt = recording.without_progress().within(&Spans(vec![fault.clone()]));
        let longest = Spans(felt.0.into_iter().max_by_key(|span| span.end - span.start).into_iter().collect());
        let found = longest.within(&recording.reported());
        assert!(
            longest.seconds() > 2.0 && found.seconds() > 0.8 * longest.seconds(),
            "{}: {found:?} of {longest:?}",
            recording.app
        );
        assert_eq!(report["summary"]["records_unacknowledged"], 0);
    }
}
