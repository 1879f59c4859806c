//! The proxy side by side with HAProxy and nginx: `cargo bench --bench relay [-- SECTION...]`.
//!
//! With no section it runs `workloads`; `all` runs every one. `--rounds N` sets how many seconds each
//! figure is measured for, in interleaved rounds, and `--only WORKLOAD` leaves the other workloads out.
//! The proxy under test has the first core, and the load the second.
#![allow(clippy::unwrap_used, reason = "a benchmark fails by panicking")]

#[path = "../../tests/kafka/harness/mod.rs"]
mod harness;
#[path = "../../tests/support/mod.rs"]
mod support;

mod budget;
mod contender;
mod counting;
mod frames;
mod load;
mod real_kafka;
mod scale;
mod side_by_side;
mod sockets;
mod statistics;
mod storms;
mod workload;

/// Takes the number of rounds.
type Section = fn(usize);

const SECTIONS: [(&str, Section); 12] = [
    ("kafka", real_kafka::producer_performance),
    ("workloads", side_by_side::plaintext),
    ("tls", side_by_side::tls),
    ("page", side_by_side::open_page),
    ("sockets", sockets::watching),
    ("storm", storms::bystander),
    ("figures", storms::figures),
    ("memory", scale::memory),
    ("budget", budget::peaks),
    ("growth", scale::growth),
    ("frames", frames::longest_turns),
    ("counts", counting::per_request),
];

fn main() {
    let arguments: Vec<String> = std::env::args().collect();
    let rounds = option("--rounds").map_or(5, |rounds| rounds.parse().unwrap());
    let named = |name: &str| arguments.iter().any(|argument| argument == name || argument == "all");
    let by_default = |name: &str| name == "workloads" && !SECTIONS.iter().any(|(name, _)| named(name));
    let files = rustix::process::getrlimit(rustix::process::Resource::Nofile).maximum;
    rustix::process::setrlimit(
        rustix::process::Resource::Nofile,
        rustix::process::Rlimit { current: files, maximum: files },
    )
    .unwrap();
    println!("TCP congestion control: {}", congestion_control());
    for (name, section) in SECTIONS.into_iter().filter(|(name, _)| named(name) || by_default(name)) {
        println!("\n## {name}\n");
        section(rounds);
    }
}

/// A route can choose another than the system's, so a connection is asked.
fn congestion_control() -> String {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let connection = std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    rustix::net::sockopt::tcp_congestion(connection).unwrap()
}

fn option(name: &str) -> Option<String> {
    std::env::args().skip_while(|argument| argument != name).nth(1)
}
