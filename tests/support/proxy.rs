//! The real `leaderlens run`, with its log, event log and admin port at hand.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use super::process::{Process, Signal};
use super::{wait_for, wait_until};

/// Cargo names the binary only to tests and benchmarks; the playground does not start it.
pub const BINARY: &str = match option_env!("CARGO_BIN_EXE_leaderlens") {
    Some(path) => path,
    None => "leaderlens",
};

/// The real `leaderlens fleet`.
pub struct Fleet {
    pub process: Process,
    pub admin: String,
    _folder: TempDir,
}

impl Fleet {
    pub fn start(arguments: &str) -> Self {
        let (folder, mut command) = (tempfile::tempdir().unwrap(), Command::new(BINARY));
        let process = Process::spawn(
            command.args(["fleet", "--admin", "0"]).args(arguments.split_whitespace()),
            &folder.path().join("fleet"),
        );
        let admin = wait_for("the fleet to be ready", || {
            Some(process.stderr().split_once("admin on http://")?.1.split_once('\n')?.0.to_owned())
        });
        Self { process, admin, _folder: folder }
    }

    /// It shows the token `s3cret`, which a fleet without one ignores.
    pub fn api(&self, path: &str) -> Value {
        let headers = format!("Host: {}\r\nAuthorization: Bearer s3cret", self.admin);
        serde_json::from_str(&http_get(&self.admin, &format!("/api/v1/{path}"), &headers).2).unwrap()
    }
}

pub struct Proxy {
    pub process: Process,
    pub admin: String,
    pub folder: TempDir,
    command: Command,
}

impl Proxy {
    /// `flags` are split at spaces.
    pub fn start(flags: &str) -> Self {
        Self::start_with(Command::new(BINARY), flags)
    }

    pub fn start_with(mut command: Command, flags: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        std::fs::set_permissions(folder.path(), std::os::unix::fs::PermissionsExt::from_mode(0o777)).unwrap();
        command.arg("run").args(flags.split_whitespace());
        command
            .env("LEADERLENS_ADMIN", "0")
            .env("LEADERLENS_EVENTS", folder.path().join("events.jsonl"))
            .env("XDG_STATE_HOME", folder.path());
        let process = Process::spawn(&mut command, &folder.path().join("proxy"));
        let mut proxy = Self { process, admin: String::new(), folder, command };
        proxy.wait_until_ready();
        proxy
    }

    /// Kills it as `kill -9` does, and starts it again with the same flags and files.
    pub fn restart(&mut self) {
        self.restart_after(Signal::KILL);
    }

    /// Starts it again the moment that it has ended, as a supervisor does.
    pub fn restart_after(&mut self, signal: Signal) {
        self.process.end_with(signal);
        self.process = Process::spawn(&mut self.command, &self.folder.path().join("proxy"));
        self.wait_until_ready();
    }

    fn wait_until_ready(&mut self) {
        self.admin = wait_for("the proxy to be ready", || {
            assert_eq!(self.process.exited(), None, "the proxy ended: {}", self.log());
            let log = self.log();
            let address = log.split_once("admin on http://")?.1.split_once(['\n', '"'])?.0;
            Some(address.to_owned())
        });
    }

    /// Stops it as Ctrl-C does, and returns its summary table.
    pub fn stop(&mut self) -> String {
        self.process.signal(Signal::INT);
        assert_eq!(self.process.wait().code(), Some(0));
        self.process.stdout()
    }

    pub fn log(&self) -> String {
        self.process.stderr()
    }

    #[track_caller]
    pub fn wait_for_log(&self, text: &str) -> String {
        wait_for(&format!("a log line with {text:?}"), || {
            self.log().lines().find(|line| line.contains(text)).map(str::to_owned)
        })
    }

    pub fn events_file(&self) -> PathBuf {
        self.folder.path().join("events.jsonl")
    }

    pub fn events(&self, kind: &str) -> Vec<Value> {
        let text = std::fs::read_to_string(self.events_file()).unwrap();
        let whole_lines = text.split_inclusive('\n').filter(|line| line.ends_with('\n'));
        whole_lines
            .map(|line| serde_json::from_str::<Value>(line).unwrap())
            .filter(|event| event["type"] == kind)
            .collect()
    }

    #[track_caller]
    pub fn wait_for_event(&self, kind: &str, chosen: impl Fn(&Value) -> bool) -> Value {
        wait_for(&format!("a {kind} event"), || self.events(kind).into_iter().find(&chosen))
    }

    pub fn get(&self, path: &str) -> (u16, String) {
        let (status, _, body) = http_get(&self.admin, path, &format!("Host: {}", self.admin));
        (status, body)
    }

    pub fn api(&self, path: &str) -> Value {
        let (status, body) = self.get(&format!("/api/v1/{path}"));
        assert_eq!(status, 200, "{body}");
        serde_json::from_str(&body).unwrap()
    }

    pub fn scrape(&self) -> Scrape {
        Scrape::parse(&self.get("/metrics").1)
    }

    /// The sum of `leaderlens_NAME` over the series that have these labels.
    pub fn metric(&self, name: &str, labels: &[(&str, &str)]) -> f64 {
        self.scrape().sum(name, labels)
    }

    #[track_caller]
    pub fn wait_for_metric(&self, name: &str, labels: &[(&str, &str)], value: f64) {
        wait_until(&format!("{name}{labels:?} to be {value}"), || self.metric(name, labels) == value);
    }
}

/// Returns the status, the head and the body.
pub fn http_get(address: &str, path: &str, headers: &str) -> (u16, String, String) {
    let mut stream = TcpStream::connect(address).unwrap();
    stream.write_all(format!("GET {path} HTTP/1.0\r\n{headers}\r\n\r\n").as_bytes()).unwrap();
    let mut response = String::new();
    stream.read_to_string(&mut response).unwrap();
    let (head, body) = response.split_once("\r\n\r\n").unwrap();
    (head[9..12].parse().unwrap(), head.to_owned(), body.to_owned())
}

pub struct Scrape(pub Vec<(String, BTreeMap<String, String>, f64)>);

impl Scrape {
    /// Strict: it panics on a line that is not a sample, and on a series that appears twice.
    pub fn parse(text: &str) -> Self {
        let mut seen = std::collections::HashSet::new();
        assert!(!text.contains(|letter: char| letter.is_control() && letter != '\n'), "a raw control character");
        let sample = |line| {
            let (series, value) = str::rsplit_once(line, ' ').unwrap_or_else(|| panic!("not a sample: {line}"));
            assert!(seen.insert(series), "twice: {series}");
            let (name, labels) = series.split_once('{').unwrap_or((series, "}"));
            (name.strip_prefix("leaderlens_").unwrap().to_owned(), parse_labels(labels), value.parse().unwrap())
        };
        Self(text.split_terminator('\n').filter(|line| !line.starts_with('#')).map(sample).collect())
    }

    pub fn series(&self, name: &str, labels: &[(&str, &str)]) -> Vec<(&BTreeMap<String, String>, f64)> {
        let has = |found: &BTreeMap<String, String>| {
            labels.iter().all(|(key, value)| found.get(*key).is_some_and(|found| found == value))
        };
        self.0
            .iter()
            .filter(|(found, labels, _)| found == name && has(labels))
            .map(|(_, labels, value)| (labels, *value))
            .collect()
    }

    pub fn sum(&self, name: &str, labels: &[(&str, &str)]) -> f64 {
        self.series(name, labels).iter().map(|(_, value)| value).sum()
    }
}

fn parse_labels(mut text: &str) -> BTreeMap<String, String> {
    let mut labels = BTreeMap::new();
    while text != "}" {
        let (key, rest) = text.trim_start_matches(',').split_once("=\"").unwrap();
        let (mut value, mut letters) = (String::new(), rest.chars());
        loop {
            match letters.next().unwrap() {
                '"' => break,
                '\\' => value.push(letters.next().map(|escaped| if escaped == 'n' { '\n' } else { escaped }).unwrap()),
                letter => value.push(letter),
            }
        }
        labels.insert(key.to_owned(), value);
        text = letters.as_str();
    }
    labels
}
