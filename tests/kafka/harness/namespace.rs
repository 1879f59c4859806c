//! Runs a test in network and mount namespaces of its own, where it may load firewall rules.

use std::io::Write;
use std::process::{Command, ExitCode, Stdio};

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
    drop((tools::classpath(), tools::go_driver(), tools::python_driver()));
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
    run(Command::new("mount").arg("--bind").arg(file.path()).arg(path));
    file
}
