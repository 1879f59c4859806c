//! Real clients, each a tiny program that times its own messages.
//!
//! A driver takes `produce|consume BOOTSTRAP TOPIC CLIENT_ID [KEY=VALUE...]`. A producer sends one
//! message for each input line `PARTITION NUMBER TIMESTAMP` (0 lets the client stamp it), and
//! flushes at the end of input. Every driver prints `PARTITION NUMBER SENT DONE ok|failed` for each
//! message, in microseconds since the epoch.

use std::io::Write;
use std::path::Path;
use std::process::{ChildStdin, Command};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use super::cluster::Cluster;
use super::tools;
use crate::support::process::{Process, Signal};
use crate::support::{unix_micros, wait_until};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Library {
    Java,
    Librdkafka,
    FranzGo,
    Sarama,
    KafkaPython,
    Aiokafka,
    KafkaJs,
    KafkaGo,
}

impl Library {
    pub const ALL: [Self; 8] = [
        Self::Java,
        Self::Librdkafka,
        Self::FranzGo,
        Self::Sarama,
        Self::KafkaPython,
        Self::Aiokafka,
        Self::KafkaJs,
        Self::KafkaGo,
    ];
    /// Those whose drivers take every setting and pace of the accuracy suites.
    pub const TIMED: [Self; 5] = [Self::Java, Self::Librdkafka, Self::FranzGo, Self::Sarama, Self::KafkaPython];
    pub const CONSUMERS: [Self; 3] = [Self::Java, Self::Librdkafka, Self::FranzGo];

    pub fn name(self) -> &'static str {
        ["java", "librdkafka", "franz-go", "sarama", "kafka-python", "aiokafka", "kafkajs", "kafka-go"][self as usize]
    }

    pub fn is_idempotent_by_default(self) -> bool {
        matches!(self, Self::Java | Self::FranzGo | Self::KafkaPython)
    }

    /// One that announces no name is known only by its default client id, so this holds that.
    pub fn client_id(self, app: &str) -> String {
        match self {
            Self::KafkaGo => format!("{app}@(github.com/segmentio/kafka-go)"),
            _ => app.to_owned(),
        }
    }

    fn command(self) -> Command {
        let mut command = match self {
            Self::Java => return tools::java("Driver"),
            Self::KafkaJs => return tools::node_driver(),
            Self::FranzGo | Self::Sarama | Self::KafkaGo => tools::go_driver(),
            Self::Librdkafka | Self::KafkaPython | Self::Aiokafka => tools::python_driver(),
        };
        command.arg(self.name());
        command
    }
}

/// When a producer is handed messages.
#[derive(Debug, Clone, Copy)]
pub struct Pace {
    pub first_partition: i32,
    pub partitions: i32,
    /// Between rounds. A round is `burst` messages for each partition.
    pub interval: Duration,
    pub burst: u32,
    /// Stamps each message with a time up to this far in the past, as a stream processor would.
    pub event_time_lag: Option<Duration>,
}

impl Pace {
    pub fn steady(partitions: i32, interval_ms: u64) -> Self {
        Self {
            first_partition: 0,
            partitions,
            interval: Duration::from_millis(interval_ms),
            burst: 1,
            event_time_lag: None,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Message {
    pub partition: i32,
    /// Counts up from 0 in each partition.
    pub number: u64,
    pub sent: i64,
    pub done: i64,
    pub ok: bool,
}

pub struct Client<'a> {
    pub library: Library,
    pub id: &'a str,
    pub bootstrap: &'a str,
    pub topic: &'a str,
    pub settings: &'a [&'a str],
    /// For its output.
    pub folder: &'a Path,
}

/// The Java client with its default settings.
pub fn java<'a>(cluster: &'a Cluster, id: &'a str, bootstrap: &'a str, topic: &'a str) -> Client<'a> {
    Client { library: Library::Java, id, bootstrap, topic, settings: &[], folder: cluster.folder() }
}

impl Client<'_> {
    pub fn produce(&self, pace: Pace) -> Driver {
        let mut process = self.spawn("produce");
        let (feeding, stopped) = mpsc::channel();
        let (input, output) = (process.take_stdin(), self.folder.join(format!("{}.out", self.id)));
        std::thread::spawn(move || feed(input, &output, pace, &stopped));
        Driver { process, feeding: Some(feeding), first_partition: pace.first_partition }
    }

    /// Reads every partition from its beginning.
    pub fn consume(&self) -> Driver {
        Driver { process: self.spawn("consume"), feeding: None, first_partition: 0 }
    }

    fn spawn(&self, role: &str) -> Process {
        Process::spawn(
            self.library
                .command()
                .args([role, self.bootstrap, self.topic, &self.library.client_id(self.id)])
                .args(self.settings),
            &self.folder.join(self.id),
        )
    }
}

fn feed(mut input: ChildStdin, output: &Path, pace: Pace, stopped: &mpsc::Receiver<()>) {
    let (mut number, mut next, mut random) = (0, Instant::now(), fastrand::Rng::with_seed(1));
    while stopped.recv_timeout(next.saturating_duration_since(Instant::now())) == Err(RecvTimeoutError::Timeout) {
        next += pace.interval;
        // Input would pile up while the driver starts.
        if number > 0 && output.metadata().is_ok_and(|file| file.len() == 0) {
            continue;
        }
        let mut lines = String::new();
        for _ in 0..pace.burst {
            let timestamp =
                pace.event_time_lag.map_or(0, |lag| unix_micros() / 1000 - random.i64(0..lag.as_millis() as i64));
            lines.extend(
                (pace.first_partition..)
                    .take(pace.partitions as usize)
                    .map(|partition| format!("{partition} {number} {timestamp}\n")),
            );
            number += 1;
        }
        if input.write_all(lines.as_bytes()).is_err() {
            return;
        }
    }
}

pub struct Driver {
    pub process: Process,
    feeding: Option<Sender<()>>,
    first_partition: i32,
}

impl Driver {
    /// In the order in which they were acknowledged or received.
    pub fn messages(&self) -> Vec<Message> {
        parse_messages(&self.process.stdout())
    }

    /// Waits until each partition has had a success of a message that is sent from now on.
    #[track_caller]
    pub fn wait_for_progress(&self, partitions: i32) {
        let since = unix_micros();
        wait_until("a client to make progress", || self.has_progressed(partitions, since));
    }

    pub fn has_progressed(&self, partitions: i32, since: i64) -> bool {
        // Only the end of the output: reading it all would take CPU from the clients being timed.
        let output = self.process.stdout();
        let tail = output.get(output.len().saturating_sub(20_000)..).filter(|tail| tail.len() < output.len());
        let messages = parse_messages(tail.and_then(|tail| tail.split_once('\n')).map_or(&output, |(_cut, rest)| rest));
        (self.first_partition..self.first_partition + partitions).all(|partition| {
            messages.iter().any(|message| message.partition == partition && message.ok && message.sent >= since)
        })
    }

    /// Has a Java consumer leave its group and end.
    pub fn leave(&mut self) {
        self.process.signal(Signal::TERM);
        self.process.wait();
    }

    /// Lets a producer flush and end.
    #[track_caller]
    pub fn finish(&mut self) -> Vec<Message> {
        drop(self.feeding.take());
        assert!(self.process.wait().success(), "{}", self.process.stderr());
        self.messages()
    }
}

pub fn parse_messages(output: &str) -> Vec<Message> {
    let parse = |line: &str| {
        let fields: Vec<&str> = line.strip_suffix('\n')?.split(' ').collect();
        let [partition, number, sent, done, outcome] = fields[..] else { panic!("a driver printed {line:?}") };
        Some(Message {
            partition: partition.parse().unwrap(),
            number: number.parse().unwrap(),
            sent: sent.parse().unwrap(),
            done: done.parse().unwrap(),
            ok: outcome == "ok",
        })
    };
    output.split_inclusive('\n').filter_map(parse).collect()
}
