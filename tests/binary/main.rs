//! The real binary, driven by librdkafka and by sockets played by hand.
#![allow(clippy::unwrap_used, reason = "tests fail by panicking")]

#[path = "../support/mod.rs"]
mod support;

mod architecture;
mod bootstrap;
mod bystanders;
mod captures;
mod command_line;
mod drill;
mod failing_outputs;
mod fleet;
mod librdkafka;
mod limits;
mod manual;
mod merging;
mod never_calm;
mod observing;
mod old_outages;
mod ports;
#[cfg(target_os = "linux")]
mod rehearsal;
mod relaying;
mod reporting;
mod restarting;
mod rewriting;
mod shutdown;
#[cfg(target_os = "linux")]
mod sockets;
mod stores;
mod tls;
mod traces;
mod witness;

use support::frames::{Records, produce, produced, request, response};
use support::free_ports;
use support::peer::{Broker, Link};
use support::proxy::Proxy;

/// A proxy that forwards `port` to one broker.
struct Forwarded {
    proxy: Proxy,
    broker: Broker,
    port: u16,
}

impl Forwarded {
    fn start(flags: &str) -> Self {
        let port = free_ports(2);
        let broker = Broker::start_at(("127.0.0.1", port + 1));
        Self { proxy: Proxy::start(&format!("--forward {port}={} {flags}", broker.address)), broker, port }
    }

    fn link(&self) -> Link {
        self.broker.link(self.port)
    }
}

fn produce_request(client: &str, size: usize) -> Vec<u8> {
    request(9, 1, client, &produce("orders", -1, &[(0, Records { size, ..Records::default() })]))
}

fn produce_response(error: i16) -> Vec<u8> {
    response(9, 1, &produced("orders", &[(0, error)]))
}

fn refuse(link: &mut Link, client: &str) {
    link.exchange(&produce_request(client, 100), &produce_response(6));
}

const REFUSALS: &[(&str, &str)] =
    &[("topic", "orders"), ("partition", "0"), ("api", "Produce"), ("error", "NOT_LEADER_OR_FOLLOWER")];

/// The binary under a `ulimit`, such as `-n 40`.
fn limited(ulimit: &str) -> std::process::Command {
    let mut shell = std::process::Command::new("sh");
    shell.args(["-c", &format!("ulimit {ulimit} && exec \"$0\" \"$@\""), support::proxy::BINARY]);
    shell
}
