//! Hosts, each a network namespace, around a router that can cut, lose and delay their packets. The router is the
//! namespace that the benchmark has made for itself, and nothing leads out of it.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::fd::AsFd;
use std::path::Path;
use std::process::Command;

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use tempfile::NamedTempFile;

use crate::harness::namespace;
use crate::support::process::Process;
use crate::support::wait_until;

const ROUTER: &str = "10.77.0.1";
pub const CLUSTER_HOSTS: &str = "10.77.1.0/24";
pub const APP_HOSTS: &str = "10.77.2.0/24";

pub struct Host {
    name: String,
    pub address: String,
    namespace: File,
}

impl Host {
    pub fn new(name: &str, address: String) -> Self {
        shell(&format!(
            "ip netns add {name}
             ip link add {name} up type veth peer name eth0 netns {name}
             ip address add {ROUTER}/32 dev {name}
             ip -n {name} link set lo up
             ip -n {name} link set eth0 up"
        ));
        let namespace = File::open(format!("/run/netns/{name}")).unwrap();
        let host = Self { name: name.to_owned(), address, namespace };
        host.take_address();
        host
    }

    /// Its old address leads nowhere from now on.
    pub fn readdress(&mut self, address: String) {
        shell(&format!("ip route delete {}/32; ip -n {} address flush dev eth0", self.address, self.name));
        self.address = address;
        self.take_address();
    }

    fn take_address(&self) {
        let Self { name, address, .. } = self;
        shell(&format!(
            "ip route add {address}/32 dev {name}
             ip -n {name} address add {address}/32 dev eth0
             ip -n {name} route replace default via {ROUTER} dev eth0 onlink"
        ));
    }

    /// What `work` starts runs on this host.
    pub fn run<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        let inside = || {
            move_into_link_name_space(self.namespace.as_fd(), Some(LinkNameSpaceType::Network)).unwrap();
            work()
        };
        std::thread::scope(|scope| scope.spawn(inside).join().unwrap())
    }
}

pub struct Network {
    /// Each name's address.
    pub names: BTreeMap<String, String>,
    hosts_file: NamedTempFile,
    _no_name_server: NamedTempFile,
    _delay: Option<Process>,
}

impl Network {
    /// The round trip is added between the apps and everything else.
    pub fn start(round_trip_ms: u64, folder: &Path) -> Self {
        shell("mount -t tmpfs namespaces /run");
        for (setting, value) in [("ip_forward", "1"), ("conf/all/rp_filter", "0"), ("conf/default/rp_filter", "0")] {
            std::fs::write(format!("/proc/sys/net/ipv4/{setting}"), value).unwrap();
        }
        Self {
            names: BTreeMap::from([("localhost".to_owned(), "127.0.0.1".to_owned())]),
            hosts_file: namespace::replace_file("/etc/hosts", ""),
            _no_name_server: namespace::replace_file(
                "/etc/nsswitch.conf",
                "passwd: files\ngroup: files\nhosts: files\n",
            ),
            _delay: (round_trip_ms > 0).then(|| delay(round_trip_ms, folder)),
        }
    }

    /// Lines keep their length, and the file is not emptied first, so that no lookup meets half a change.
    pub fn publish_names(&self, except: Option<&str>) {
        let line = |(name, address): (&String, &String)| {
            format!("{}{address:16}{name:24}\n", if Some(name.as_str()) == except { '#' } else { ' ' })
        };
        let text: String = self.names.iter().map(line).collect();
        std::os::unix::fs::FileExt::write_all_at(self.hosts_file.as_file(), text.as_bytes(), 0).unwrap();
    }

    /// Each rule is for nftables.
    pub fn cut(&self, rules: &[String]) {
        let chain = format!("type filter hook forward priority 0; iifname delay accept; {};", rules.join("; "));
        namespace::load(&["nft", "-f", "-"], &format!("table inet cuts {{ chain forward {{ {chain} }}; }}"));
    }

    pub fn mend(&self) {
        namespace::load(&["nft", "-f", "-"], "delete table inet cuts");
    }
}

/// Not every kernel has netem, so the apps' packets take a detour through a program that holds them.
fn delay(round_trip_ms: u64, folder: &Path) -> Process {
    let mut relay = Command::new("python3");
    relay.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/kafka/harness/python/delay.py"));
    let relay = Process::spawn(relay.args(["delay", &(round_trip_ms / 2).to_string()]), &folder.join("delay"));
    wait_until("the delay to be ready", || relay.stdout().contains("ready"));
    shell(&format!(
        "ip link set delay up txqueuelen 10000
         ip route add default dev delay table 100
         ip rule add priority 10 iif delay lookup main
         ip rule add priority 11 iif lo lookup main
         ip rule add priority 20 from {APP_HOSTS} lookup 100
         ip rule add priority 21 to {APP_HOSTS} lookup 100"
    ));
    relay
}

fn shell(script: &str) {
    namespace::load(&["sh", "-e"], script);
}
