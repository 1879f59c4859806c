//! No peer holds up another connection, or keeps its own open after it has gone.

use std::io::Write;
use std::time::Duration;

use crate::support::bystander::always_completes;
use crate::support::peer::Link;
use crate::{Forwarded, produce_request, rewriting};

#[test]
fn whatever_other_peers_do_a_bystanders_exchange_completes() {
    for (seed, flags) in [(1, ""), (2, "--splice=false --workers 2")] {
        let setup = Forwarded::start(flags);
        always_completes(seed, || setup.link());
        let (proxy, broker, listen) = rewriting::start(&format!("--max-held-bytes 1KiB {flags}"));
        always_completes(seed + 10, || broker.link(listen));
        for proxy in [&setup.proxy, &proxy] {
            assert_eq!(proxy.metric("connections_refused_total", &[]), 0.0);
        }
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_client_that_resets_behind_a_frozen_broker_is_noticed() {
    for flags in ["", "--splice=false"] {
        let setup = Forwarded::start(flags);
        let Link { mut client, broker: _frozen } = setup.link();
        client.0.set_write_timeout(Some(Duration::from_millis(200))).unwrap();
        assert!(client.0.write_all(&produce_request("c", 64 << 20)).is_err(), "the buffers did not fill");
        client.reset();
        // Well before the minute after which any half-dead connection is ended.
        let closed =
            (0..200).any(|_| (crate::support::sleep_ms(100), setup.proxy.metric("open_connections", &[])).1 == 0.0);
        assert!(closed);
    }
}
