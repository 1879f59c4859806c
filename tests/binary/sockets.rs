//! `run --sockets`, and TLS that passes a route unread.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;

use crate::support::proxy::{BINARY, Proxy};
use crate::support::{free_ports, sleep_ms, wait_until};

const HELLO: &[u8] = &[0x16, 3, 1, 0, 1, 1];

fn pass(from: &mut TcpStream, to: &mut TcpStream, bytes: &[u8]) {
    from.write_all(bytes).unwrap();
    to.read_exact(&mut bytes.to_vec()).unwrap();
}

/// A writer is answered promptly until it is known, and then two of its writes are held until that shows.
fn is_seen_to_wait(watcher: &mut Proxy, mut app: TcpStream, mut broker: TcpStream) {
    app.set_nodelay(true).unwrap();
    pass(&mut app, &mut broker, HELLO);
    for _ in 0..40 {
        pass(&mut broker, &mut app, &[0; 60]);
        sleep_ms(100);
        pass(&mut app, &mut broker, &[0; 500]);
        sleep_ms(10);
    }
    assert_eq!(watcher.api("pauses")["total"], 0);
    sleep_ms(600);
    pass(&mut app, &mut broker, &[0; 500]);
    wait_until("the pause to show", || watcher.api("summary")["health"] == "stalled");
    assert!(watcher.metric("open_pause_seconds", &[]) >= 1.0);
    pass(&mut broker, &mut app, &[0; 120]);
    wait_until("the pause to end", || !watcher.api("pauses")["items"][0]["end"].is_null());
    assert_eq!(watcher.api("pauses")["items"][0]["bound"], "lower");
    assert_ne!(watcher.api("summary")["health"], "calm");
    let screen = watcher.stop();
    assert!(
        screen.contains("paused for at least") && screen.contains("Unseen:") && !screen.contains("NOT_LEADER"),
        "{screen}"
    );
    let exits = ["--max-errors=0", "--max-unacknowledged=0", "--max-pause=1s", "--max-pause=10m"].map(|gate| {
        Command::new(BINARY).args(["report", gate]).arg(watcher.events_file()).output().unwrap().status.code()
    });
    assert_eq!(exits, [2, 2, 1, 0].map(Some));
}

#[test]
fn the_socket_table_shows_a_wait_under_the_name_of_its_process() {
    let port = free_ports(1);
    let listener = TcpListener::bind(("127.0.0.1", port)).unwrap();
    let mut watcher = Proxy::start(&format!("--sockets --kafka-ports {port}"));
    let app = TcpStream::connect(("127.0.0.1", port)).unwrap();
    is_seen_to_wait(&mut watcher, app, listener.accept().unwrap().0);
    assert_eq!(watcher.events("client")[0]["client_id"], std::fs::read_to_string("/proc/self/comm").unwrap().trim());
}

#[test]
fn tls_through_the_forward_route_shows_its_waits() {
    let (port, listener) = (free_ports(1), TcpListener::bind("127.0.0.1:0").unwrap());
    let mut proxy = Proxy::start(&format!("--forward {port}={}", listener.local_addr().unwrap()));
    let app = TcpStream::connect(("127.0.0.1", port)).unwrap();
    is_seen_to_wait(&mut proxy, app, listener.accept().unwrap().0);
}
