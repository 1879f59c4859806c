//! The drill and the witness, on one cluster that has plain and secured listeners and an authorizer.

use std::path::PathBuf;
use std::process::Command;

use base64::Engine;
use serde_json::Value;

use crate::harness::cluster::{Cluster, Extras, Listener, PASSWORD, USER};
use crate::harness::driver::{Client, Driver, Pace, java};
use crate::harness::operator::Partition;
use crate::harness::{node, tools};
use crate::security::sasl;
use crate::support::process::{Process, Signal, run};
use crate::support::proxy::{BINARY, Proxy};
use crate::support::{free_ports, sleep_ms, unix_micros, wait_for, wait_until};
use crate::turn;

const AUTHORIZER: &str = "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer\nallow.everyone.if.no.acl.found=true\nsuper.users=User:ANONYMOUS\n";

struct Scene {
    cluster: Cluster,
    proxy: Proxy,
    app: Driver,
    bootstrap: String,
}

impl Scene {
    /// A properties file for the SASL_SSL listener.
    fn properties(&self, name: &str, login: &[String]) -> PathBuf {
        let (file, cluster) = (self.cluster.folder().join(format!("{name}.properties")), &self.cluster);
        let (bootstrap, ca) = (cluster.bootstrap(Listener::Sasl), cluster.authority.file.display());
        let text = format!("bootstrap.servers={bootstrap}\nssl.truststore.location={ca}\n{}", login.join("\n"));
        std::fs::write(&file, text).unwrap();
        file
    }

    fn plain(&self) -> String {
        format!("--bootstrap {}", self.cluster.bootstrap(Listener::Direct))
    }

    fn secured(&self) -> String {
        format!("--command-config {}", self.properties("scram", &sasl("SASL_SSL", "SCRAM-SHA-512")).display())
    }

    fn start(&self, arguments: &str) -> Process {
        let mut command = Command::new(BINARY);
        command
            .args(arguments.split(' '))
            .env("XDG_STATE_HOME", self.cluster.folder())
            .env("LEADERLENS_ADMIN", &self.proxy.admin);
        Process::spawn(&mut command, &self.cluster.folder().join(unix_micros().to_string()))
    }

    /// Returns what it printed, stdout first.
    #[track_caller]
    fn drill(&self, flags: &str, code: i32) -> (String, String) {
        let mut drill = self.start(&format!("drill --calm-for 2s {flags}"));
        assert_eq!(drill.wait().code(), Some(code), "{}{}", drill.stdout(), drill.stderr());
        (drill.stdout(), drill.stderr())
    }

    fn layout(&mut self) -> Vec<(i32, Vec<i32>)> {
        self.cluster
            .operator
            .describe("orders")
            .into_iter()
            .map(|Partition { leader, replicas, .. }| (leader, replicas))
            .collect()
    }

    fn wait_for_layout(&mut self, expected: &[(i32, Vec<i32>)]) {
        wait_until(&format!("the layout {expected:?}"), || self.layout() == expected);
    }

    /// Returns a drill that has moved the leaders, and is waiting.
    fn drill_halfway(&mut self) -> Process {
        self.app.wait_for_progress(3);
        wait_until("calm", || self.proxy.api("summary")["open_stalls"] == 0);
        let (before, drill) =
            (self.layout(), self.start(&format!("drill {} --topic orders --execute --calm-for 1m", self.plain())));
        wait_until("the leaders to move", || self.layout().iter().zip(&before).all(|(now, then)| now.0 != then.0));
        drill
    }
}

#[test]
fn the_drill_and_the_witness_work_plain_and_secured() {
    let _turn = turn();
    let mut cluster = Cluster::start_with(Extras { secure: true, settings: AUTHORIZER.into(), ..Extras::default() });
    cluster.operator.create("orders", &[&[1, 2, 3], &[2, 3, 1], &[3, 1, 2]]);
    // One leader is not its partition's first replica, and must be restored all the same.
    cluster.operator.reassign("orders", 2, &[1, 2, 3]);
    cluster.operator.create("unused", &[&[1, 2]]);
    cluster.operator.create("single", &[&[1]]);
    let listen = free_ports(8);
    let proxy =
        Proxy::start(&format!("--bootstrap {} --listen {listen} --witness", cluster.bootstrap(Listener::Direct)));
    let bootstrap = format!("127.0.0.1:{listen}");
    let app = java(&cluster, "payments", &bootstrap, "orders").produce(Pace::steady(3, 50));
    app.wait_for_progress(3);
    let mut scene = Scene { cluster, proxy, app, bootstrap };

    the_drill_measures_and_restores(&mut scene);
    an_interrupted_drill_is_undone(&mut scene);
    a_writer_with_acks_1_stops_it(&mut scene);
    a_record_is_kept_from_a_login_that_cannot_see_its_topic(&mut scene);
    assert_eq!(scene.proxy.metric("findings_raised_total", &[("kind", "flapping_broker")]), 0.0);
    scene.app.wait_for_progress(3);
    assert!(scene.app.messages().iter().all(|message| message.ok));
    the_witness_logs_in_and_tells_a_hang(&mut scene);
    what_is_not_allowed_is_done_without_or_refused(&mut scene);
}

fn the_drill_measures_and_restores(scene: &mut Scene) {
    let (plain, before) = (scene.plain(), scene.layout());
    let (plan, _) = scene.drill(&format!("{plain} --topic orders --broker 3"), 0);
    assert!(plan.contains("move 1 leader") && plan.contains("orders/2: from broker 3 to broker 1"), "{plan}");
    assert!(
        scene.drill(&format!("{plain} --topic single,orders --execute"), 2).1.contains("single/0 has only one replica")
    );
    assert_eq!((scene.layout(), &scene.proxy.api("summary")["leader_changes"]), (before.clone(), &0.into()));

    let (text, _) = scene.drill(&format!("{plain} --topic orders --execute --max-stall 30s"), 0);
    println!("{text}");
    assert!(text.starts_with("Client payments: ") && text.contains("To change: "), "{text}");
    scene.wait_for_layout(&before);

    let (json, said) =
        scene.drill(&format!("{} --topic orders --execute --format json --max-errors 0", scene.secured()), 1);
    let report: Value = serde_json::from_str(&json).unwrap();
    assert!(said.contains("--max-errors 0 is exceeded") && report["summary"]["leader_changes"] == 6, "{said}{json}");
    assert!(report["faults"]["items"].as_array().unwrap().iter().all(|fault| fault["kind"] == "leader_move"), "{json}");
    scene.wait_for_layout(&before);

    assert!(
        scene
            .drill(&format!("{plain} --topic unused --execute --timeout 1s"), 2)
            .1
            .contains("no client was seen using those topics")
    );
}

fn an_interrupted_drill_is_undone(scene: &mut Scene) {
    let (plain, mut before) = (scene.plain(), scene.layout());
    let mut drill = scene.drill_halfway();
    drill.signal(Signal::INT);
    assert_eq!(drill.wait().code(), Some(2));
    scene.wait_for_layout(&before);

    scene.drill_halfway().kill();
    assert!(scene.drill(&format!("{plain} --topic orders --execute"), 2).1.contains("--restore"));
    scene.cluster.operator.reassign("orders", 0, &[3, 2, 1]);
    before[0] = (2, vec![3, 2, 1]);
    // Until every broker has heard of it.
    sleep_ms(1000);
    assert!(scene.drill(&format!("{plain} --restore"), 0).1.contains("orders/0 was changed by someone else"));
    scene.wait_for_layout(&before);
    assert!(scene.drill(&format!("{plain} --restore"), 0).1.contains("No drill on this cluster was left unfinished"));
}

fn a_writer_with_acks_1_stops_it(scene: &mut Scene) {
    scene.cluster.operator.create("risky", &[&[1, 2]]);
    let writer = Client { settings: &["acks=1"], ..java(&scene.cluster, "clicks", &scene.bootstrap, "risky") };
    let (writer, flags) = (writer.produce(Pace::steady(1, 50)), format!("{} --topic risky", scene.plain()));
    scene.proxy.wait_for_event("client", |client| client["acks"] == 1);
    let said = scene.drill(&format!("{flags} --execute"), 2).1;
    assert!(
        said.contains("client clicks has written to risky with acks 0 or 1") && said.contains("Nothing was"),
        "{said}"
    );
    assert!(scene.drill(&flags, 0).0.contains("It would refuse"));
    assert!(!scene.drill(&format!("{} --topic orders", scene.plain()), 0).0.contains("It would refuse"));
    assert!(scene.drill(&format!("{flags} --execute --allow-record-loss"), 0).1.contains("proxies are unseen"));
    drop(writer);
}

fn a_record_is_kept_from_a_login_that_cannot_see_its_topic(scene: &mut Scene) {
    scene.cluster.operator.hide_topic(USER, "risky");
    let mut drill =
        scene.start(&format!("drill {} --topic risky --execute --calm-for 1m --allow-record-loss", scene.plain()));
    wait_until("the leader to move", || scene.cluster.operator.describe("risky")[0].leader == 2);
    drill.kill();
    assert!(scene.drill(&format!("{} --restore", scene.secured()), 2).1.contains("TOPIC_AUTHORIZATION_FAILED"));
    assert!(scene.drill(&format!("{} --restore", scene.plain()), 0).1.contains("replica order of 1 partition"));
    wait_until("the leader to be back", || scene.cluster.operator.describe("risky")[0].leader == 1);
}

fn start_witness(scene: &Scene, name: &str, login: &[String]) -> (Process, PathBuf) {
    let (properties, log) = (scene.properties(name, login), scene.cluster.folder().join(format!("{name}.jsonl")));
    (
        scene.start(&format!(
            "witness --topics ord*,absent --command-config {} --events {}",
            properties.display(),
            log.display()
        )),
        log,
    )
}

#[track_caller]
fn wait_to_hear(witness: &Process, text: &str) {
    wait_until(&format!("the witness to say {text:?}"), || witness.stderr().contains(text));
}

/// What a witness says of them once it has logged in.
fn of_the_controllers() -> &'static str {
    if node::has_zookeeper() { "offers no DescribeQuorum" } else { "leads the quorum" }
}

fn the_witness_logs_in_and_tells_a_hang(scene: &mut Scene) {
    let (token, now) = (scene.cluster.folder().join("token"), unix_micros() / 1_000_000);
    let parts = [
        r#"{"alg":"none"}"#.to_owned(),
        format!(r#"{{"sub":"{USER}","iat":{now},"exp":{}}}"#, now + 3600),
        String::new(),
    ];
    std::fs::write(&token, parts.map(|part| base64::prelude::BASE64_URL_SAFE_NO_PAD.encode(part)).join(".") + "\n")
        .unwrap();
    let from_file = [
        sasl("SASL_SSL", "OAUTHBEARER"),
        vec![format!("sasl.oauthbearer.token.endpoint.url=file://{}", token.display())],
    ];
    let wrong: Vec<String> =
        sasl("SASL_SSL", "SCRAM-SHA-512").iter().map(|line| line.replace(PASSWORD, "hunter2")).collect();
    for (name, login, said) in [
        ("oauth", from_file.concat(), of_the_controllers()),
        ("scram", sasl("SASL_SSL", "SCRAM-SHA-512"), of_the_controllers()),
        ("wrong", wrong, "the SCRAM-SHA-512 login failed"),
    ] {
        let (witness, _) = start_witness(scene, name, &login);
        wait_to_hear(&witness, said);
        assert!(!witness.stderr().contains(PASSWORD) && !witness.stderr().contains("hunter2"));
    }

    let (mut witness, log) = start_witness(scene, "plain", &sasl("SASL_SSL", "PLAIN"));
    wait_to_hear(&witness, of_the_controllers());
    scene.cluster.signal_node(3, Signal::STOP);
    wait_to_hear(&witness, if tools::is_kafka_3() { "offers no DescribeCluster" } else { "broker 3 is fenced" });
    wait_to_hear(&witness, "is the new leader of 1 partition of orders");
    wait_until("the proxy's own witness", || {
        scene.proxy.api("witness")["verdict"].as_str().unwrap().contains("Broker 3 has not answered since")
    });
    scene.cluster.signal_node(3, Signal::CONT);
    scene.cluster.operator.wait_until_in_sync("orders");
    witness.signal(Signal::TERM);
    assert!(witness.wait().success());

    let merged =
        run(Command::new(BINARY).args(["report", "--format", "json"]).arg(scene.proxy.events_file()).arg(&log));
    let faults = &serde_json::from_str::<Value>(&merged).unwrap()["faults"]["items"];
    let named = faults
        .as_array()
        .unwrap()
        .iter()
        .filter(|fault| !fault["candidates"].to_string().contains("_move"))
        .map(|fault| format!("{} {}", fault["kind"], fault["broker"]));
    assert_eq!(named.collect::<Vec<_>>(), [r#""broker_hang" 3"#], "{faults:#}");
    assert!(!std::fs::read_to_string(log).unwrap().contains("absent"));
}

fn what_is_not_allowed_is_done_without_or_refused(scene: &mut Scene) {
    ["ALTER", "DESCRIBE"].into_iter().for_each(|operation| scene.cluster.operator.deny(USER, operation));
    let (before, flags) = (scene.layout(), format!("drill {} --topic orders", scene.secured()));
    wait_for("the ACL to hold", || {
        let mut rehearsal = scene.start(&flags);
        (!rehearsal.wait().success())
            .then(|| assert!(rehearsal.stderr().contains("needs Alter and Describe"), "{}", rehearsal.stderr()))
    });
    assert!(scene.drill(&format!("{} --topic orders --execute", scene.secured()), 2).1.contains("Nothing was changed"));
    assert_eq!(scene.layout(), before);

    let (witness, _) = start_witness(scene, "denied", &sasl("SASL_SSL", "PLAIN"));
    let denied = "DescribeQuorum gives CLUSTER_AUTHORIZATION_FAILED";
    wait_to_hear(&witness, if node::has_zookeeper() { of_the_controllers() } else { denied });
    scene.cluster.operator.move_leader("orders", 1, 1);
    wait_to_hear(&witness, "broker 1 is the new leader");
    assert_eq!(witness.stderr().matches("cannot see").count(), 1);
}
