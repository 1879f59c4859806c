//! The whole proxy with a panicking observer. Only unit tests have the tripwires, so this test
//! runs its own executable as the proxy.

use std::net::TcpStream;
use std::process::{Child, Command, Stdio};

use crate::frames::{Records, produce, produced, request, response};
use crate::support::peer::{Broker, Link, Peer};
use crate::support::process::blocked_stream;
use crate::support::proxy::{Scrape, http_get};
use crate::support::{free_ports, wait_for};

const FLAGS: &str = "TEST_PROXY_FLAGS";

struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _already_gone = (self.0.kill(), self.0.wait());
    }
}

#[test]
fn a_panic_while_observing_costs_no_byte_even_when_stderr_is_blocked() {
    if let Ok(flags) = std::env::var(FLAGS) {
        super::execute(super::parse(&flags.split(' ').map(Into::into).collect::<Vec<_>>()).unwrap()).unwrap();
        return;
    }
    let (port, broker) = (free_ports(2), Broker::start());
    let (full, _unread) = blocked_stream();
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", std::thread::current().name().unwrap(), "--nocapture"]);
    command.env(FLAGS, format!("leaderlens run --forward {port}={} --admin {}", broker.address, port + 1));
    let _proxy = Running(command.stdout(Stdio::null()).stderr(full).spawn().unwrap());

    let _links = ["panics-in-request", "healthy"].map(|id| {
        let client = Peer::new(wait_for("the listener", || TcpStream::connect(("127.0.0.1", port)).ok()));
        let mut link = Link { client, broker: broker.accept() };
        for size in [100, 1 << 20, 100] {
            let batch = produce("orders", -1, &[(0, Records { size, ..Records::default() })]);
            link.exchange(&request(9, 1, id, &batch), &response(9, 1, &produced("orders", &[(0, 6)])));
        }
        link
    });
    let scrape = Scrape::parse(&http_get(&format!("127.0.0.1:{}", port + 1), "/metrics", "Host: localhost").2);
    assert_eq!(scrape.sum("observer_faults_total", &[]), 1.0);
    assert_eq!(scrape.sum("unobserved_connections", &[("reason", "fault")]), 1.0);
    assert_eq!(scrape.sum("partition_errors_total", &[("client_id", "healthy")]), 3.0);
}
