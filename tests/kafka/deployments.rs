//! The files in `configs/`, as far as they can be run without a container engine or a service manager.

use std::net::TcpStream;
use std::os::unix::net::UnixDatagram;
use std::path::Path;
use std::process::Command;

use serde_json::Value;

use crate::harness::namespace;
use crate::support::peer::Broker;
use crate::support::process::{Process, run};
use crate::support::proxy::{BINARY, Proxy, http_get};
use crate::support::{PATIENCE, wait_until};

const INSTALLED: &str = "/usr/local/bin/leaderlens";
const STATE: &str = "/var/lib/leaderlens";

fn config(name: &str) -> String {
    std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("configs").join(name)).unwrap()
}

/// Lays out what the Dockerfile does, over the system's own folders.
fn install_as_in_the_image() {
    for folder in ["/usr/local/bin", "/var/lib"] {
        run(Command::new("mount").args(["-t", "tmpfs", "image", folder]));
    }
    run(Command::new("install").args(["-d", "-m", "777", STATE]));
    run(Command::new("install").args([BINARY, INSTALLED]));
    let dockerfile = config("Dockerfile");
    let capability = dockerfile.lines().find_map(|line| line.strip_prefix("RUN setcap ")).unwrap();
    run(Command::new("setcap").args(capability.split(' ')));
}

/// Starts a manifest's containers of ours, each with its arguments and its capabilities, and not as root.
fn start_containers(manifest: &str, admin_addresses: &[&str]) -> Vec<Process> {
    let manifest = config(manifest);
    let containers = Vec::from_iter(manifest.split("image: leaderlens:").skip(1));
    assert_eq!(containers.len(), admin_addresses.len());
    let start = |(container, admin): (&str, &&str)| {
        assert!(container.starts_with(concat!(env!("CARGO_PKG_VERSION"), " ")), "the image's tag is not this version");
        assert!(container.contains("name: LEADERLENS_ADMIN_TOKEN"));
        let arguments = container.lines().find_map(|line| line.trim().strip_prefix("args: ")).unwrap();
        let arguments: Vec<String> = serde_json::from_str(&arguments.replace("[::]:9892", admin)).unwrap();
        let mut command = Command::new("setpriv");
        command.args(if namespace::has_many_users() {
            ["--reuid=9892", "--regid=9892", "--clear-groups"].as_slice()
        } else {
            &["--securebits=+noroot"]
        });
        let granted = if container.contains("add: [NET_ADMIN]") { ",+net_admin" } else { "" };
        command.args(["--inh-caps=-all", &format!("--bounding-set=-all{granted}")]);
        command.args(container.contains("allowPrivilegeEscalation: false").then_some("--no-new-privs"));
        command
            .arg(INSTALLED)
            .args(&arguments)
            .env("LEADERLENS_ADMIN_TOKEN", "s3cret")
            .env("XDG_STATE_HOME", "/var/lib");
        let mut process = Process::spawn(&mut command, &Path::new(STATE).join(&arguments[0]));
        wait_until("the container to listen", || {
            assert_eq!(process.exited(), None, "{}", process.stderr());
            process.stderr().contains("admin on http://")
        });
        process
    };
    containers.into_iter().zip(admin_addresses).map(start).collect()
}

fn get(address: &str, path: &str, token: &str) -> (u16, String) {
    let (status, _, body) = http_get(address, path, &format!("Host: pod\r\nAuthorization: Bearer {token}"));
    (status, body)
}

#[test]
fn each_pod_serves_both_families_behind_a_token_and_keeps_a_log() {
    namespace::inside(|| {
        install_as_in_the_image();
        let _hosts = namespace::replace_file("/etc/hosts", "127.0.0.2 kafka\n");
        // A host may keep IPv6 sockets to IPv6 by default.
        std::fs::write("/proc/sys/net/ipv6/bindv6only", "1").unwrap();
        let broker = Broker::start_at("127.0.0.2:9092");
        for (pod, dialled) in [("pod-rewriting.yaml", "127.0.0.1:19092"), ("pod-transparent.yaml", "127.0.0.2:9092")] {
            let _pod = start_containers(pod, &["[::]:9892"]);
            for address in ["127.0.0.1:9892", "[::1]:9892"] {
                let statuses = [("/readyz", ""), ("/healthz", ""), ("/metrics", ""), ("/metrics", "s3cret")];
                assert_eq!(statuses.map(|(path, token)| get(address, path, token).0), [200, 200, 401, 200]);
            }
            let _link = (TcpStream::connect(dialled).unwrap(), broker.accept());
            let metrics = get("[::1]:9892", "/metrics", "s3cret").1;
            let accepted =
                |line: &str| line.starts_with("leaderlens_connections_accepted_total") && line.ends_with(" 1");
            assert!(metrics.lines().any(accepted), "{pod}: {metrics}");
            let log = Path::new(STATE).join("events.jsonl");
            wait_until("the event log", || std::fs::read_to_string(&log).unwrap().contains("run_started"));
            std::fs::remove_file(log).unwrap();
        }
    });
}

#[test]
fn the_pod_with_nothing_in_the_path_sees_its_neighbour_without_privilege() {
    namespace::inside(|| {
        install_as_in_the_image();
        let (broker, _pod) = (Broker::start_at("127.0.0.2:9093"), start_containers("pod-sockets.yaml", &["[::]:9892"]));
        let _link = (TcpStream::connect("127.0.0.2:9093").unwrap(), broker.accept());
        wait_until("the app to show", || {
            get("127.0.0.1:9892", "/api/v1/clients", "s3cret").1.contains(r#""encrypted":true"#)
        });
    });
}

#[test]
fn the_fleets_manifest_follows_the_witness_and_every_sidecar_behind_one_name() {
    namespace::inside(|| {
        install_as_in_the_image();
        let hosts = "127.0.0.2 kafka\n127.0.0.3 leaderlens-witness\n127.0.0.5 leaderlens-sidecars\n127.0.0.6 leaderlens-sidecars\n";
        let _hosts = namespace::replace_file("/etc/hosts", hosts);
        let _sidecars = [5, 6].map(|host| {
            Proxy::start(&format!(
                "--forward 1909{host}=kafka:9092 --admin 127.0.0.{host}:9892 --admin-token s3cret --instance pod-{host}"
            ))
        });
        let _pods = start_containers("fleet.yaml", &["127.0.0.3:9892", "0.0.0.0:9893"]);
        wait_until("the fleet to follow all three", || {
            let summary: Value = serde_json::from_str(&get("127.0.0.1:9893", "/api/v1/summary", "s3cret").1).unwrap();
            summary["fleet"]["following"] == 3
        });
    });
}

#[test]
fn systemd_accepts_the_unit_and_is_told_when_the_ports_listen() {
    namespace::inside(|| {
        install_as_in_the_image();
        let unit = concat!(env!("CARGO_MANIFEST_DIR"), "/configs/leaderlens.service");
        let verified = Command::new("systemd-analyze").args(["verify", unit]).output().unwrap();
        // A key that it does not know is only a warning.
        assert_eq!((verified.status.code(), &*String::from_utf8_lossy(&verified.stderr)), (Some(0), ""));

        let path = Path::new(STATE).join("notify");
        let systemd = UnixDatagram::bind(&path).unwrap();
        systemd.set_read_timeout(Some(PATIENCE)).unwrap();
        let unit = config("leaderlens.service");
        let mut words = unit.lines().find_map(|line| line.strip_prefix("ExecStart=")).unwrap().split(' ');
        let mut command = Command::new(words.next().unwrap());
        command.args(words).env("NOTIFY_SOCKET", path).env("XDG_STATE_HOME", "/var/lib");
        command.env("LEADERLENS_CONFIG", concat!(env!("CARGO_MANIFEST_DIR"), "/configs/transparent.toml"));
        let _service = Process::spawn(&mut command, &Path::new(STATE).join("service"));
        let mut message = [0; 64];
        let length = systemd.recv(&mut message).unwrap();
        assert_eq!(&message[..length], b"READY=1\n");
        assert!(["127.0.0.1:15001", "127.0.0.1:9892"].iter().all(|address| TcpStream::connect(address).is_ok()));
    });
}
