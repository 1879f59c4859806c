//! The unit in `configs/`, as far as it can be run without a service manager.

use std::net::TcpStream;
use std::os::unix::net::UnixDatagram;
use std::path::Path;
use std::process::Command;

use crate::harness::{image, namespace};
use crate::support::PATIENCE;
use crate::support::certificates::Authority;
use crate::support::process::Process;

const UNIT: &str = include_str!("../../configs/leaderlens.service");

fn values(key: &str) -> impl Iterator<Item = &'static str> {
    UNIT.lines().filter_map(move |line| line.strip_prefix(key)?.strip_prefix('='))
}

#[test]
fn systemd_accepts_the_unit_which_finds_its_credentials_and_says_when_its_ports_listen() {
    namespace::inside(|| {
        image::install();
        let unit = concat!(env!("CARGO_MANIFEST_DIR"), "/configs/leaderlens.service");
        let verified = Command::new("systemd-analyze").args(["verify", unit]).output().unwrap();
        // A key that it does not know is only a warning.
        assert_eq!((verified.status.code(), &*String::from_utf8_lossy(&verified.stderr)), (Some(0), ""));

        assert_eq!(
            Vec::from_iter(values("LoadCredential").chain(values("WorkingDirectory"))),
            ["etc:/etc/leaderlens", "%d"]
        );
        let credentials = tempfile::tempdir().unwrap();
        Authority::new(credentials.path(), "etc_ca");
        let settings = include_str!("../../configs/transparent.toml").to_owned() + "broker-tls-ca = 'etc_ca.pem'";
        std::fs::write(credentials.path().join("etc_leaderlens.toml"), settings).unwrap();

        let path = Path::new(image::STATE).join("notify");
        let systemd = UnixDatagram::bind(&path).unwrap();
        systemd.set_read_timeout(Some(PATIENCE)).unwrap();
        let mut words = values("ExecStart").next().unwrap().split(' ');
        let mut command = Command::new(words.next().unwrap());
        command.args(words).env("NOTIFY_SOCKET", path).current_dir(credentials.path());
        command.envs(values("Environment").map(|variable| variable.split_once('=').unwrap()));
        let _service = Process::spawn(&mut command, &Path::new(image::STATE).join("service"));
        let mut message = [0; 64];
        let length = systemd.recv(&mut message).unwrap();
        assert_eq!(&message[..length], b"READY=1\n");
        assert!(["127.0.0.1:15001", "127.0.0.1:9892"].iter().all(|address| TcpStream::connect(address).is_ok()));
    });
}
