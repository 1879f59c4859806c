//! What the Dockerfile lays out, and what a container engine makes of a container's spec, in a test's own namespaces.

use std::path::Path;
use std::process::Command;

use serde_json::Value;

use super::namespace;
use crate::support::process::{Process, run};
use crate::support::proxy::BINARY;
use crate::support::wait_until;

pub const INSTALLED: &str = "/usr/local/bin/leaderlens";
pub const STATE: &str = "/var/lib/leaderlens";

/// It hides the system's own folders of those names.
pub fn install() {
    for folder in ["/usr/local/bin", "/var/lib"] {
        run(Command::new("mount").args(["-t", "tmpfs", "image", folder]));
    }
    run(Command::new("install").args(["-d", "-m", "777", STATE]));
    run(Command::new("install").args([BINARY, INSTALLED]));
    let dockerfile = include_str!("../../../configs/Dockerfile");
    let capability = dockerfile.lines().find_map(|line| line.strip_prefix("RUN setcap ")).unwrap();
    run(Command::new("setcap").args(capability.split(' ')));
}

/// Runs what follows as a user who is not root.
pub fn unprivileged() -> Command {
    let mut command = Command::new("setpriv");
    command.args(match namespace::has_many_users() {
        true => ["--reuid=9892", "--regid=9892", "--clear-groups"].as_slice(),
        false => &["--securebits=+noroot"],
    });
    command
}

/// Starts a container with its arguments, variables and capabilities. Each pod would have an address of its own,
/// so `admin` stands for that.
pub fn start(container: &Value, admin: &str, secret: impl Fn(&Value) -> String) -> Process {
    assert_eq!(container["image"], concat!("leaderlens:", env!("CARGO_PKG_VERSION")));
    let (mut command, security) = (unprivileged(), &container["securityContext"]);
    let granted = if security["capabilities"]["add"][0] == "NET_ADMIN" { ",+net_admin" } else { "" };
    command.args(["--inh-caps=-all", &format!("--bounding-set=-all{granted}")]);
    command.args((security["allowPrivilegeEscalation"] == false).then_some("--no-new-privs"));
    let arguments = container["args"].as_array().unwrap().iter();
    command.arg(INSTALLED).args(arguments.map(|argument| argument.as_str().unwrap().replace("[::]:9892", admin)));
    for variable in container["env"].as_array().unwrap() {
        let value =
            variable["value"].as_str().map_or_else(|| secret(&variable["valueFrom"]["secretKeyRef"]), str::to_owned);
        command.env(variable["name"].as_str().unwrap(), value);
    }
    let output = Path::new(STATE).join(container["name"].as_str().unwrap());
    let mut process = Process::spawn(command.env("XDG_STATE_HOME", "/var/lib"), &output);
    wait_until("the container to listen", || {
        assert_eq!(process.exited(), None, "{}", process.stderr());
        process.stderr().contains("admin on http://")
    });
    process
}
