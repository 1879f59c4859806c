//! The drill against a scripted cluster, for what Apache Kafka cannot be made to do.

use std::io::Write;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::process::Command;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use kafka_protocol::messages::api_versions_response::ApiVersion;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::Decodable;
use serde_json::json;
use tempfile::TempDir;

use crate::support::frames::{metadata, response};
use crate::support::peer::read_frame;
use crate::support::process::{Process, Signal};
use crate::support::proxy::BINARY;
use crate::support::{sleep_ms, wait_until};
use crate::{Forwarded, produce_request, produce_response};

/// How many partitions each call that changes something has named.
type Changes = Vec<(ApiKey, usize)>;

struct Scene {
    address: SocketAddr,
    /// Holding it keeps those calls unanswered.
    changes: Arc<Mutex<Changes>>,
    state: TempDir,
}

impl Scene {
    fn start(partitions: usize, holds_elections: bool) -> Self {
        let (listener, changes) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::<Mutex<Changes>>::default());
        let (address, noted) = (listener.local_addr().unwrap(), Arc::clone(&changes));
        std::thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let noted = Arc::clone(&noted);
                std::thread::spawn(move || serve(socket, partitions, holds_elections, &noted));
            }
        });
        Self { address, changes, state: tempfile::tempdir().unwrap() }
    }

    fn drill(&self, flags: &str) -> Process {
        let mut command = Command::new(BINARY);
        command.args(["drill", "--bootstrap", &self.address.to_string(), "--state-dir"]).arg(self.state.path());
        Process::spawn(command.args(flags.split(' ')), &self.state.path().join("drill"))
    }

    fn record(&self) -> std::path::PathBuf {
        self.state.path().join("drill-main.json")
    }
}

fn serve(mut socket: TcpStream, partitions: usize, holds_elections: bool, changes: &Mutex<Changes>) -> Option<()> {
    let port = socket.local_addr().unwrap().port();
    loop {
        let mut frame = Bytes::from(read_frame(&mut socket).ok()?).split_off(4);
        let (key, version) = (i16::from_be_bytes([frame[0], frame[1]]), i16::from_be_bytes([frame[2], frame[3]]));
        let key = ApiKey::try_from(key).unwrap();
        let id = RequestHeader::decode(&mut frame, key.request_header_version(version)).unwrap().correlation_id;
        let answer = match key {
            ApiKey::ApiVersions => {
                let offers = [(3, 12), (45, 0), (46, 0)].into_iter().chain(holds_elections.then_some((43, 2)));
                let offers =
                    offers.map(|(key, newest)| ApiVersion::default().with_api_key(key).with_max_version(newest));
                response(version, id, &ApiVersionsResponse::default().with_api_keys(offers.collect()))
            }
            ApiKey::Metadata => {
                response(version, id, &metadata(&[(1, "127.0.0.1", port)], "orders", &vec![(1, 1); partitions]))
            }
            ApiKey::ListPartitionReassignments => response(version, id, &ListPartitionReassignmentsResponse::default()),
            ApiKey::AlterPartitionReassignments => {
                let asked = AlterPartitionReassignmentsRequest::decode(&mut frame, version).unwrap();
                changes.lock().unwrap().push((key, asked.topics[0].partitions.len()));
                response(version, id, &AlterPartitionReassignmentsResponse::default())
            }
            _ => {
                let asked = ElectLeadersRequest::decode(&mut frame, version).unwrap();
                changes.lock().unwrap().push((key, asked.topic_partitions.unwrap()[0].partitions.len()));
                response(version, id, &ElectLeadersResponse::default())
            }
        };
        socket.write_all(&answer).ok()?;
    }
}

#[test]
fn a_cluster_that_holds_no_elections_is_left_untouched_and_an_old_record_of_it_can_be_restored() {
    let scene = Scene::start(1, false);
    let mut drill = scene.drill("--topic orders --execute");
    assert_eq!(drill.wait().code(), Some(2));
    assert!(drill.stderr().contains("offers no ElectLeaders"), "{}", drill.stderr());
    assert!(scene.changes.lock().unwrap().is_empty() && !scene.record().exists());

    let saved = json!({"topic": "orders", "topic_id": "b3JkZXJzLi4uLi4uLi4uLg", "partition": 0, "replicas": [1, 2, 3], "leader": 1, "stand_in": 2});
    std::fs::write(scene.record(), json!({"v": 1, "moves": [saved]}).to_string()).unwrap();
    assert_eq!(scene.drill("--restore").wait().code(), Some(0));
    assert_eq!(*scene.changes.lock().unwrap(), [(ApiKey::AlterPartitionReassignments, 1)]);
    assert!(!scene.record().exists());
}

#[test]
fn many_leaders_move_in_batches_and_are_restored_however_often_the_terminal_hangs_up() {
    let (scene, app) = (Scene::start(2500, true), Forwarded::start(""));
    app.link().exchange(&produce_request("c", 100), &produce_response(0));
    let mut drill = scene.drill(&format!("--topic orders --execute --calm-for 1m --admin {}", app.proxy.admin));
    wait_until("the leaders to move", || drill.stderr().contains("  after "));
    let held = scene.changes.lock().unwrap();
    assert!(held.iter().map(|(_, count)| *count).eq([1000, 1000, 1000, 1000, 500, 500]), "{held:?}");
    drill.signal(Signal::HUP);
    wait_until("the restore to begin", || drill.stderr().contains("Moving them back"));
    drill.signal(Signal::HUP);
    sleep_ms(200);
    drop(held);
    assert_eq!(drill.wait().code(), Some(2));
    assert!(drill.stderr().contains("the leaders are back") && !scene.record().exists(), "{}", drill.stderr());
    assert!(
        scene.changes.lock().unwrap().iter().skip(6).map(|(_, count)| *count).eq([1000, 1000, 500, 1000, 1000, 500])
    );
}
