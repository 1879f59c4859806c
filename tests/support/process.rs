//! A child process whose output goes to files, and which never outlives its owner.

use std::fs::{self, File};
use std::io::Write;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdin, Command, ExitStatus, Stdio};

pub use rustix::process::Signal;
use rustix::process::{Pid, kill_process};

pub struct Process {
    child: Child,
    stdout: PathBuf,
    stderr: PathBuf,
}

impl Process {
    /// Output goes to `PREFIX.out` and `PREFIX.err`.
    pub fn spawn(command: &mut Command, prefix: &Path) -> Self {
        let [stdout, stderr] = ["out", "err"].map(|suffix| PathBuf::from(format!("{}.{suffix}", prefix.display())));
        command.stdin(Stdio::piped()).stdout(File::create(&stdout).unwrap()).stderr(File::create(&stderr).unwrap());
        let child = command
            .spawn()
            .unwrap_or_else(|error| panic!("cannot run {:?}: {error}; is it installed?", command.get_program()));
        Self { child, stdout, stderr }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn take_stdin(&mut self) -> ChildStdin {
        self.child.stdin.take().unwrap()
    }

    pub fn stdout(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.stdout).unwrap()).into_owned()
    }

    pub fn stderr(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.stderr).unwrap()).into_owned()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn exited(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().unwrap()
    }

    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        drop(self.child.stdin.take());
        super::wait_for("a process to end", || self.exited())
    }

    /// Returns the moment that it has ended.
    pub fn end_with(&mut self, signal: Signal) {
        if self.exited().is_none() {
            self.signal(signal);
        }
        self.child.wait().unwrap();
    }

    pub fn kill(&mut self) {
        let _already_gone = self.child.kill();
        self.child.wait().unwrap();
    }

    /// A figure of `/proc/PID/status` in KiB, such as `VmHWM`, the peak resident size.
    pub fn memory_kib(&self, field: &str) -> u64 {
        self.try_memory_kib(field).unwrap()
    }

    /// `None` once the process has ended.
    pub fn try_memory_kib(&self, field: &str) -> Option<u64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.id())).ok()?;
        status.lines().find_map(|line| line.strip_prefix(field)?.trim_matches([':', ' ', '\t', 'k', 'B']).parse().ok())
    }

    pub fn open_files(&self) -> usize {
        self.descriptors().len()
    }

    /// What each descriptor is, such as `socket:[1234]` or a path.
    pub fn descriptors(&self) -> Vec<String> {
        let entries = fs::read_dir(format!("/proc/{}/fd", self.id())).unwrap();
        entries.filter_map(|entry| Some(fs::read_link(entry.ok()?.path()).ok()?.display().to_string())).collect()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            let log = fs::read_to_string(&self.stderr).unwrap_or_default();
            let lines: Vec<&str> = log.lines().collect();
            eprintln!(
                "--- the end of {}\n{}",
                self.stderr.display(),
                lines[lines.len().saturating_sub(25)..].join("\n")
            );
        }
    }
}

/// Runs a command to its end and returns what it printed.
#[track_caller]
pub fn run(command: &mut Command) -> String {
    let output = command
        .output()
        .unwrap_or_else(|error| panic!("cannot run {:?}: {error}; is it installed?", command.get_program()));
    let stdout = String::from_utf8_lossy(&output.stdout).into_owned();
    assert!(output.status.success(), "{command:?} failed:\n{stdout}{}", String::from_utf8_lossy(&output.stderr));
    stdout
}

/// A stream on which every write blocks, for as long as the second end is kept.
pub fn blocked_stream() -> (OwnedFd, UnixStream) {
    let (full, unread) = UnixStream::pair().unwrap();
    full.set_nonblocking(true).unwrap();
    while (&full).write(&[b'.'; 4096]).is_ok() {}
    full.set_nonblocking(false).unwrap();
    (full.into(), unread)
}
