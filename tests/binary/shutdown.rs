//! SIGTERM.

use crate::support::peer::Link;
use crate::support::process::Signal;
use crate::support::wait_until;
use crate::{Forwarded, produce_request, produce_response};

fn terminate(setup: &Forwarded) {
    setup.proxy.process.signal(Signal::TERM);
    wait_until("the proxy to stop being ready", || setup.proxy.get("/readyz").0 == 503);
}

#[test]
fn an_app_that_is_flushing_can_still_reach_a_new_leader_and_the_proxy_leaves_when_it_has() {
    let mut setup = Forwarded::start("--grace-period 1h");
    let mut old = setup.link();
    old.exchange(&produce_request("c", 100), &produce_response(6));
    terminate(&setup);
    drop(old);
    crate::support::sleep_ms(700);
    setup.link().exchange(&produce_request("c", 100), &produce_response(0));
    assert_eq!(setup.proxy.process.wait().code(), Some(0));
    assert_eq!(setup.proxy.events("stall")[0]["outcome"], "recovered");
}

#[test]
fn after_the_grace_period_each_connection_closes_when_nothing_is_in_flight() {
    let mut setup = Forwarded::start("--grace-period 0s");
    let (mut idle, Link { mut client, mut broker }) = (setup.link(), setup.link());
    client.pass(&produce_request("c", 100), &mut broker);
    terminate(&setup);
    assert_eq!(idle.client.ending(), Ok(()));
    broker.pass(&produce_response(6), &mut client);
    assert_eq!(client.ending(), Ok(()));
    assert_eq!(setup.proxy.process.wait().code(), Some(0));
    assert_eq!(setup.proxy.events("stall")[0]["outcome"], "open");
}

#[test]
fn a_second_signal_ends_the_wait() {
    let mut setup = Forwarded::start("--grace-period 1h");
    let mut link = setup.link();
    link.exchange(&produce_request("c", 100), &produce_response(6));
    terminate(&setup);
    setup.proxy.process.signal(Signal::TERM);
    assert_eq!(setup.proxy.process.wait().code(), Some(0));
    assert_eq!(setup.proxy.events("stall")[0]["outcome"], "open");
}
