//! SIGTERM.

use std::io::Write;

use kafka_protocol::messages::JoinGroupRequest;

use crate::support::frames::request;
use crate::support::peer::{Link, read_frame};
use crate::support::process::Signal;
use crate::support::{sleep_ms, wait_until};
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
    sleep_ms(700);
    setup.link().exchange(&produce_request("c", 100), &produce_response(0));
    assert_eq!(setup.proxy.process.wait().code(), Some(0));
    assert_eq!(setup.proxy.events("stall")[0]["outcome"], "recovered");
}

#[test]
fn everybody_is_served_for_as_long_as_a_slow_write_is_waited_for() {
    let mut setup = Forwarded::start("--grace-period 0s");
    let (mut idle, Link { mut client, mut broker }) = (setup.link(), setup.link());
    client.pass(&produce_request("c", 100), &mut broker);
    sleep_ms(200);
    terminate(&setup);
    idle.exchange(&produce_request("other", 100), &produce_response(0));
    setup.link().exchange(&produce_request("newcomer", 100), &produce_response(0));
    broker.pass(&produce_response(6), &mut client);
    assert_eq!([client.ending(), idle.client.ending()], [Ok(()), Ok(())]);
    assert_eq!(setup.proxy.process.wait().code(), Some(0));
    assert_eq!(setup.proxy.events("stall")[0]["outcome"], "open");
}

#[test]
fn a_request_that_the_broker_holds_on_purpose_is_not_waited_for() {
    let mut setup = Forwarded::start("--grace-period 0s");
    let Link { mut client, mut broker } = setup.link();
    client.pass(&request(9, 1, "c", &JoinGroupRequest::default()), &mut broker);
    setup.proxy.stop();
    assert!(!setup.proxy.log().contains("still in flight"));
}

#[test]
fn a_client_that_is_never_idle_gets_an_answer_to_every_write_that_reached_the_broker() {
    let mut setup = Forwarded::start("--grace-period 0s");
    let Link { mut client, mut broker } = setup.link();
    let broker = std::thread::spawn(move || {
        let written = std::iter::from_fn(|| {
            read_frame(&mut broker.0).ok()?;
            sleep_ms(2);
            Some(broker.0.write_all(&produce_response(0)).is_ok())
        });
        written.count()
    });
    let mut answered = 0;
    client.send(&produce_request("c", 100));
    while client.0.write_all(&produce_request("c", 100)).is_ok() && read_frame(&mut client.0).is_ok() {
        answered += 1;
        if answered == 20 {
            setup.proxy.process.signal(Signal::TERM);
        }
    }
    answered += std::iter::from_fn(|| read_frame(&mut client.0).ok()).count();
    assert_eq!((setup.proxy.process.wait().code(), answered), (Some(0), broker.join().unwrap()));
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
