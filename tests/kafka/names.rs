//! Name resolution, with the proxy given an /etc/hosts of its own.

use std::process::Command;

use crate::support::free_ports;
use crate::support::peer::Broker;
use crate::support::proxy::{BINARY, Proxy};

#[test]
fn a_name_is_resolved_at_each_dial_and_each_of_its_addresses_is_tried() {
    let (listen, hosts) = (free_ports(2), tempfile::NamedTempFile::new().unwrap());
    std::fs::write(&hosts, "").unwrap();
    let mut command = Command::new("unshare");
    command.args(["-Urm", "sh", "-c", "mount --bind \"$0\" /etc/hosts && exec \"$@\""]).arg(hosts.path()).arg(BINARY);
    command.env("RESOLV_MULTI", "on");
    let _proxy = Proxy::start_with(command, &format!("--forward {listen}=kafka.test:{}", listen + 1));

    for (entries, alive) in [
        ("127.0.0.2 kafka.test\n", "127.0.0.2"),
        ("127.0.0.2 kafka.test\n127.0.0.3 kafka.test\n", "127.0.0.3"),
        ("127.0.0.4 kafka.test\n", "127.0.0.4"),
    ] {
        std::fs::write(&hosts, entries).unwrap();
        let mut link = Broker::start_at((alive, listen + 1)).link(listen);
        link.exchange(b"ping", b"pong");
    }
}
