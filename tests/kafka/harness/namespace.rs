//! Runs a test in network and mount namespaces of its own, where it may load firewall rules.

use std::io::Write;
use std::process::{Command, Stdio};

use super::tools;
use crate::support::process::run;

const INSIDE: &str = "LEADERLENS_TEST_NAMESPACE";

/// Runs the calling test again under `unshare`, and `test` in that second run.
pub fn inside(test: impl FnOnce()) {
    if std::env::var_os(INSIDE).is_some() {
        run(Command::new("ip").args(["link", "set", "lo", "up"]));
        return test();
    }
    tools::classpath(); // Maven cannot be reached from inside.
    let (name, root) = (std::thread::current().name().unwrap().to_owned(), rustix::process::geteuid().is_root());
    let mut unshare = Command::new("unshare");
    unshare.arg(if root { "-nm" } else { "-Urnm" }).arg(std::env::current_exe().unwrap()).args([
        "--exact",
        &name,
        "--nocapture",
    ]);
    let output = run(unshare.env(INSIDE, if root { "root" } else { "user" }));
    assert!(output.contains("1 passed"), "{output}");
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
