//! Runs a test in network and mount namespaces of its own, where it may load firewall rules.

use std::io::Write;
use std::net::TcpStream;
use std::os::fd::AsFd;
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, ExitCode, Stdio};

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use super::tools;
use crate::support::process::run;

const INSIDE: &str = "LEADERLENS_TEST_NAMESPACE";

/// Runs the calling test again under `unshare`, and `test` in that second run.
pub fn inside(test: impl FnOnce()) {
    let Some(mut again) = enter() else { return test() };
    let output = run(again.args(["--exact", std::thread::current().name().unwrap(), "--nocapture"]));
    assert!(output.contains("1 passed"), "{output}");
}

/// The same for a whole program. Returns how the second run ended, and `None` in that run.
pub fn run_program_inside() -> Option<ExitCode> {
    let mut again = enter()?;
    let status = again.args(std::env::args().skip(1)).status().unwrap();
    Some(if status.success() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// The command that runs this program inside, unless it is there already.
fn enter() -> Option<Command> {
    if std::env::var_os(INSIDE).is_some() {
        run(Command::new("ip").args(["link", "set", "lo", "up"]));
        return None;
    }
    // No registry can be reached from inside.
    drop((tools::classpath(), tools::go_driver(), tools::python_driver(), tools::node_driver()));
    let (mut unshare, root) = (Command::new("unshare"), rustix::process::geteuid().is_root());
    unshare.arg(if root { "-nm" } else { "-Urnm" }).arg(std::env::current_exe().unwrap());
    unshare.env(INSIDE, if root { "root" } else { "user" });
    Some(unshare)
}

/// Whether other uids can be used. An unprivileged namespace has only one.
pub fn has_many_users() -> bool {
    std::env::var(INSIDE).is_ok_and(|kind| kind == "root")
}

/// Feeds `rules` to a command such as `nft -f -`.
pub fn load(command: &[&str], rules: &str) {
    assert!(std::env::var_os(INSIDE).is_some(), "firewall rules belong in a namespace");
    let mut child = Command::new(command[0]).args(&command[1..]).stdin(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(rules.as_bytes()).unwrap();
    assert!(child.wait().unwrap().success(), "{command:?} refused:\n{rules}");
}

/// Puts `contents` in the place of a system file, for this test and what it starts.
pub fn replace_file(path: &str, contents: &str) -> tempfile::NamedTempFile {
    assert!(std::env::var_os(INSIDE).is_some(), "mounts belong in a namespace");
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, contents).unwrap();
    std::fs::set_permissions(&file, PermissionsExt::from_mode(0o644)).unwrap();
    run(Command::new("mount").arg("--bind").arg(file.path()).arg(path));
    file
}

/// A network namespace behind a bridge of this one, as a container engine makes it.
pub struct Container(std::fs::File);

impl Container {
    /// Its addresses are in 10.`network`.0.0/24 and fd00:`network`::/64.
    pub fn behind(bridge: &str, network: u8) -> Self {
        let name = format!("container{network}");
        let script = format!(
            "set -e; mountpoint -q /run/netns || mount -t tmpfs namespaces /run
             ip netns add {name}
             ip link add {bridge} type bridge
             ip link add veth{network} master {bridge} up type veth peer name eth0 netns {name}
             ip address add 10.{network}.0.1/24 dev {bridge}
             ip address add fd00:{network}::1/64 dev {bridge} nodad
             ip link set {bridge} up
             ip -n {name} address add 10.{network}.0.2/24 dev eth0
             ip -n {name} address add fd00:{network}::2/64 dev eth0 nodad
             ip -n {name} link set eth0 up
             ip -n {name} route add default via 10.{network}.0.1
             ip -n {name} route add default via fd00:{network}::1"
        );
        load(&["sh"], &script);
        Self(std::fs::File::open(format!("/run/netns/{name}")).unwrap())
    }

    pub fn connect(&self, address: &str) -> TcpStream {
        self.open(|| TcpStream::connect(address).unwrap())
    }

    /// A socket stays in the namespace in which it was made.
    pub fn open<Socket: Send>(&self, make: impl FnOnce() -> Socket + Send) -> Socket {
        let inside = || {
            move_into_link_name_space(self.0.as_fd(), Some(LinkNameSpaceType::Network)).unwrap();
            make()
        };
        std::thread::scope(|scope| scope.spawn(inside).join().unwrap())
    }
}
