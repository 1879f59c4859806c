//! A contained panic in the whole proxy. Nothing from outside can cause one, so this test runs its
//! own executable as the proxy, with a thread that panics.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::process::{Child, Command, Stdio};

use crate::frames::{Records, produce, produced, request, response};
use crate::support::peer::{Broker, Link, Peer};
use crate::support::process::blocked_stream;
use crate::support::{free_ports, wait_for};

const FLAGS: &str = "TEST_PROXY_FLAGS";

struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _already_gone = (self.0.kill(), self.0.wait());
    }
}

#[test]
fn a_panic_holds_up_no_thread_even_when_stderr_is_blocked() {
    if let Ok(flags) = std::env::var(FLAGS) {
        std::thread::spawn(|| {
            std::io::stdin().lines().next();
            assert!(std::panic::catch_unwind(|| panic!("a bug")).is_err());
            println!("survived");
        });
        super::execute(super::parse(&flags.split(' ').map(Into::into).collect::<Vec<_>>()).unwrap()).unwrap();
        return;
    }
    let (port, broker) = (free_ports(2), Broker::start());
    let (full, _unread) = blocked_stream();
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", std::thread::current().name().unwrap(), "--nocapture"]);
    command.env(FLAGS, format!("leaderlens run --forward {port}={} --admin {}", broker.address, port + 1));
    let mut proxy = Running(command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(full).spawn().unwrap());
    let client = Peer::new(wait_for("the listener", || TcpStream::connect(("127.0.0.1", port)).ok()));
    let mut link = Link { client, broker: broker.accept() };

    writeln!(proxy.0.stdin.take().unwrap()).unwrap();
    let output = BufReader::new(proxy.0.stdout.take().unwrap());
    let survived = std::thread::spawn(|| output.lines().any(|line| line.unwrap().ends_with("survived")));
    wait_for("the panic to pass", || survived.is_finished().then_some(()));
    assert!(survived.join().unwrap());
    let batch = produce("orders", -1, &[(0, Records::default())]);
    link.exchange(&request(9, 1, "app", &batch), &response(9, 1, &produced("orders", &[(0, 6)])));
}
