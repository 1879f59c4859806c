//! `rehearse`, between librdkafka and its mock of a single broker.

use std::collections::BTreeMap;
use std::net::TcpStream;
use std::process::Command;
use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::mocking::MockCluster;
use rdkafka::producer::{BaseProducer, BaseRecord, DefaultProducerContext, Producer};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};
use serde_json::Value;
use tempfile::TempDir;

use crate::support::process::{Process, Signal};
use crate::support::proxy::BINARY;
use crate::support::{PATIENCE, free_ports, wait_for, wait_until};

struct Rehearsal {
    process: Process,
    mock: MockCluster<'static, DefaultProducerContext>,
    bootstrap: String,
    _folder: TempDir,
}

impl Rehearsal {
    fn start(flags: &str, command: &[&str]) -> Self {
        let (mock, folder) = (MockCluster::new(1).unwrap(), tempfile::tempdir().unwrap());
        mock.create_topic("orders", 1, 1).unwrap();
        let (bootstrap, mut rehearse) = (format!("127.0.0.1:{}", free_ports(4)), Command::new(BINARY));
        rehearse.args(["rehearse", "--bootstrap", &mock.bootstrap_servers(), "--listen", &bootstrap]);
        rehearse.args(flags.split_whitespace()).args(["--calm-for", "2s", "--"]).args(command);
        let process = Process::spawn(&mut rehearse, &folder.path().join("rehearse"));
        wait_until("the rehearsal to listen", || process.stderr().contains("Listening"));
        Self { process, mock, bootstrap, _folder: folder }
    }

    /// Writes until the rehearsal ends, and returns how many extra copies the cluster then has.
    fn produce(&mut self, settings: &[(&str, &str)]) -> usize {
        let mut config = ClientConfig::from_iter(settings.iter().map(|(key, value)| ((*key).into(), (*value).into())));
        let producer: BaseProducer =
            config.set("bootstrap.servers", &self.bootstrap).set("client.id", "pay<i>").create().unwrap();
        for number in (0..3000).take_while(|_| self.process.exited().is_none()) {
            producer.send(BaseRecord::<(), _>::to("orders").partition(0).payload(&number.to_string())).unwrap();
            producer.poll(Duration::ZERO);
            std::thread::sleep(Duration::from_millis(50));
        }
        producer.purge(rdkafka::producer::PurgeConfig::default().queue().inflight());
        let mut direct = ClientConfig::new();
        let reader: BaseConsumer =
            direct.set("bootstrap.servers", self.mock.bootstrap_servers()).set("group.id", "none").create().unwrap();
        let (mut whole, mut copies) = (TopicPartitionList::new(), BTreeMap::<_, usize>::new());
        whole.add_partition_offset("orders", 0, Offset::Beginning).unwrap();
        reader.assign(&whole).unwrap();
        for _ in 0..reader.fetch_watermarks("orders", 0, PATIENCE).unwrap().1 {
            *copies.entry(reader.poll(PATIENCE).unwrap().unwrap().payload().unwrap().to_vec()).or_default() += 1;
        }
        copies.values().map(|count| count - 1).sum()
    }

    fn ending(&mut self) -> (Option<i32>, String) {
        (self.process.wait().code(), self.process.stderr())
    }
}

#[test]
fn each_fault_costs_what_the_apps_settings_make_it_and_the_copies_are_those_in_the_log() {
    let mut rehearsal =
        Rehearsal::start("--broker-session-timeout 1s --format json --max-written-twice 0 --max-pause 1s", &[]);
    let copies = rehearsal.produce(&[("socket.timeout.ms", "2000"), ("compression.type", "lz4")]);
    let ((code, log), printed) = (rehearsal.ending(), rehearsal.process.stdout());
    assert!(
        code == Some(1) && log.contains("--max-written-twice 0 is exceeded") && log.contains("the hang paused pay<i>"),
        "{log}"
    );
    let rows = serde_json::from_str::<Value>(&printed).unwrap()["rehearsal"].as_array().unwrap().clone();
    assert!(rows.iter().map(|row| &row["fault"]).eq(["move", "restart", "crash", "hang", "black-hole"]), "{printed}");
    for (row, (least_ms, has_copies)) in
        rows.iter().zip([(0.0, false), (0.0, false), (1000.0, true), (2000.0, true), (2000.0, true)])
    {
        let [pause, own, twice] = ["pause_ms", "own_ms", "records_written_twice"].map(|key| row[key].as_f64().unwrap());
        assert!(pause > least_ms && own <= pause - least_ms.min(999.0) + 1.0 && (twice > 0.0) == has_copies, "{row}");
        assert!(row["app"] == "pay<i>" && row["recovered"] == true && row["records_given_up"] == 0, "{row}");
    }
    assert_eq!(rows.iter().map(|row| row["records_written_twice"].as_u64().unwrap()).sum::<u64>(), copies as u64);
}

#[test]
fn an_app_that_gives_records_up_is_worse_than_its_baseline() {
    let baseline = tempfile::NamedTempFile::new().unwrap();
    let row = r#""fault":"crash","app":"pay<i>","pause_ms":60000,"own_ms":0,"recovered":true,"records_written_twice":0,
        "records_given_up":0,"uncounted_losses":"none","advised_settings":[]"#;
    std::fs::write(&baseline, format!("\u{feff}{{\"rehearsal\":[{{{row}}}]}}\r\n")).unwrap();
    let flags = format!(
        "--faults Crash --broker-session-timeout 2s --no-worse-than 10 --baseline {}",
        baseline.path().display()
    );
    let mut rehearsal = Rehearsal::start(&flags, &[]);
    assert_eq!(rehearsal.produce(&[("message.timeout.ms", "500")]), 0);
    let ((code, log), screen) = (rehearsal.ending(), rehearsal.process.stdout());
    assert!(
        code == Some(1) && log.contains("it gives up records, and did not before") && !log.contains("its pause is"),
        "{log}"
    );
    assert!(screen.contains("60.0 s → ") && screen.contains(" or more"), "{screen}");
}

#[test]
fn a_failed_command_or_an_app_that_never_sends_proves_nothing() {
    for (command, cause) in
        [("exit 3", "sh failed with exit status: 3"), ("true", "ended before"), ("sleep 60", "no app wrote or read")]
    {
        let (code, log) = Rehearsal::start("--timeout 500ms", &["sh", "-c", command]).ending();
        assert!(code == Some(2) && log.contains(cause), "{log}");
    }
    let remote = Command::new(BINARY)
        .args(["rehearse", "--bootstrap", "127.0.0.1:1", "--listen", "0.0.0.0:1"])
        .output()
        .unwrap();
    assert!(remote.status.code() == Some(2) && String::from_utf8_lossy(&remote.stderr).contains("--allow-remote"));
}

#[test]
fn an_interrupt_ends_the_app_and_all_that_it_started() {
    let mut rehearsal =
        Rehearsal::start("", &["sh", "-c", "sleep 60 & echo started $! for $KAFKA_BOOTSTRAP_SERVERS.; wait"]);
    let told = format!(" for {}.", rehearsal.bootstrap);
    let grandchild = wait_for("the app to start", || {
        Some(rehearsal.process.stderr().split_once("started ")?.1.split_once(&told)?.0.to_owned())
    });
    rehearsal.process.signal(Signal::INT);
    let (code, log) = rehearsal.ending();
    assert!(code == Some(2) && log.contains("the rehearsal was interrupted"), "{log}");
    assert_eq!(std::fs::read(format!("/proc/{grandchild}/cmdline")).unwrap_or_default(), b"");
    assert!(TcpStream::connect(&rehearsal.bootstrap).is_err());
}
