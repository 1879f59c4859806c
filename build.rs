//! Adds the commit to the version that `--version` prints, where the source says which it is.

use std::path::Path;
use std::process::Command;

const COMMIT_DIGITS: usize = 7;

fn main() {
    println!("cargo::rerun-if-changed=src");
    let commit = of_package().or_else(of_checkout).map_or(String::new(), |commit| format!(" ({commit})"));
    println!("cargo::rustc-env=LEADERLENS_VERSION={}{commit}", env!("CARGO_PKG_VERSION"));
}

/// `cargo package` notes where it was made from.
fn of_package() -> Option<String> {
    let note: serde_json::Value = serde_json::from_slice(&std::fs::read(".cargo_vcs_info.json").ok()?).ok()?;
    let modified = if note["git"]["dirty"] == true { "-modified" } else { "" };
    Some(format!("{}{modified}", note["git"]["sha1"].as_str()?.get(..COMMIT_DIGITS)?))
}

fn of_checkout() -> Option<String> {
    // A repository further up is another project's.
    let history = git(&["rev-parse", "--git-path", "logs/HEAD"]).filter(|_| Path::new(".git").exists())?;
    if Path::new(&history).exists() {
        println!("cargo::rerun-if-changed={history}");
    }
    git(&["describe", "--always", "--exclude=*", "--dirty=-modified", &format!("--abbrev={COMMIT_DIGITS}")])
}

fn git(arguments: &[&str]) -> Option<String> {
    let output = Command::new("git").args(arguments).output().ok().filter(|output| output.status.success())?;
    Some(String::from_utf8(output.stdout).ok()?.trim().to_owned())
}
