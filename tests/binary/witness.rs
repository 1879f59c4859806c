//! The witness against brokers played by hand, and the feed of events that the drill reads.

use std::io::{BufRead, BufReader, Read, Write};
use std::process::Command;

use bytes::Bytes;
use kafka_protocol::messages::api_versions_response::ApiVersion;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request};

use crate::command_line::assert_fails;
use crate::support::frames::{metadata, response, text};
use crate::support::peer::{Broker, Peer};
use crate::support::process::Process;
use crate::support::proxy::{BINARY, http_get};
use crate::support::{sleep_ms, wait_for};
use crate::{Forwarded, produce_request, produce_response, refuse};

/// Reads the witness's next request, which must be an `R`, and answers it if there is an answer.
fn serve<R: Request>(peer: &mut Peer, answer: Option<&(impl Encodable + HeaderVersion)>) -> R {
    let mut frame = Bytes::from(peer.frame()).split_off(4);
    let (key, version) = (i16::from_be_bytes([frame[0], frame[1]]), i16::from_be_bytes([frame[2], frame[3]]));
    assert_eq!(key, R::KEY);
    let header = RequestHeader::decode(&mut frame, R::header_version(version)).unwrap();
    assert_eq!(header.client_id.as_deref(), Some("leaderlens-witness"));
    answer.into_iter().for_each(|answer| peer.send(&response(version, header.correlation_id, answer)));
    R::decode(&mut frame, version).unwrap()
}

/// It offers Metadata and SASL, and nothing about the quorum.
fn greet(broker: &Broker) -> Peer {
    let offer = |(key, newest)| ApiVersion::default().with_api_key(key).with_max_version(newest);
    let mut peer = broker.accept();
    serve::<ApiVersionsRequest>(
        &mut peer,
        Some(&ApiVersionsResponse::default().with_api_keys([(3, 12), (17, 1), (36, 2)].map(offer).into())),
    );
    peer
}

#[test]
fn without_the_witness_the_proxy_sends_no_byte_of_its_own_even_in_trouble() {
    let route = Forwarded::start("");
    let mut link = route.link();
    refuse(&mut link, "app");
    route.proxy.wait_for_event("stall_opened", |_| true);
    assert!(!route.broker.was_dialled());
    assert_eq!(route.proxy.api("witness"), serde_json::Value::Null);
    drop(link.client);
    assert_eq!(link.broker.ending(), Ok(()));
}

#[test]
fn it_asks_the_broker_behind_our_own_listener_about_topics_in_use_and_creates_none() {
    let route = Forwarded::start("--witness");
    let answer = metadata(&[(1, "127.0.0.1", route.port)], "orders", &[(1, 1)]);
    let first: MetadataRequest = serve(&mut greet(&route.broker), Some(&answer));
    assert_eq!((first.topics, first.allow_auto_topic_creation), (Some(Vec::new()), false));
    let mut witness = greet(&route.broker);
    refuse(&mut route.link(), "app");
    let asked = wait_for("a question about a topic", || {
        serve::<MetadataRequest>(&mut witness, Some(&answer)).topics.unwrap().pop()
    });
    assert_eq!(asked.name.as_deref().map(|name| name.as_str()), Some("orders"));
    route.proxy.wait_for_log("offers no DescribeQuorum");
    assert_eq!(route.proxy.metric("witness_unavailable", &[("source", "quorum")]), 1.0);
    assert_eq!(route.proxy.api("clients")["total"], 1);
}

#[test]
fn an_answer_of_hostile_size_or_none_leaves_relaying_alone() {
    for (size, cause) in [(u32::MAX >> 1, "over the limit"), (1 << 20, "did not answer in time")] {
        let route = Forwarded::start("--witness");
        let mut witness = greet(&route.broker);
        serve::<MetadataRequest>(&mut witness, None::<&MetadataResponse>);
        let mut link = route.link();
        witness.send(&size.to_be_bytes());
        link.exchange(&produce_request("app", 100), &produce_response(0));
        route.proxy.wait_for_log(cause);
        link.exchange(&produce_request("app", 100), &produce_response(0));
        assert!(route.proxy.process.memory_kib("VmHWM") < 100 << 10);
    }
}

#[test]
fn a_token_comes_from_its_endpoint_once_and_appears_in_no_output() {
    let (broker, endpoint, folder) = (Broker::start(), Broker::start(), tempfile::tempdir().unwrap());
    let (properties, log) = (folder.path().join("client.properties"), folder.path().join("events"));
    let settings = format!(
        "bootstrap.servers={}\nsecurity.protocol=SASL_PLAINTEXT\nsasl.mechanism=OAUTHBEARER\n\
         sasl.oauthbearer.token.endpoint.url=http://{}/token\n\
         sasl.jaas.config=a.B required clientId='id' clientSecret='hunter2' scope='a b' extension_pool='p-1';",
        broker.address, endpoint.address
    );
    std::fs::write(&properties, settings).unwrap();
    let mut command = Command::new(BINARY);
    command
        .args(["witness", "--topics", "orders", "--command-config"])
        .arg(&properties)
        .arg("--events")
        .arg(&log)
        .env("NO_PROXY", "*");
    let witness = Process::spawn(&mut command, &log);

    let mut http = BufReader::new(endpoint.accept().0);
    let head: Vec<String> = (&mut http).lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
    assert!(head.iter().any(|line| line.ends_with("Basic aWQ6aHVudGVyMg==")), "{head:?}");
    let mut form = [0; 39];
    http.read_exact(&mut form).unwrap();
    assert_eq!(&form, b"grant_type=client_credentials&scope=a+b");
    http.into_inner().write_all(b"HTTP/1.0 200 OK\r\n\r\n{\"access_token\":\"sesame\",\"expires_in\":600}").unwrap();

    for reply in ["", r#"{"status":"invalid_token"}"#] {
        let mut peer = greet(&broker);
        serve::<SaslHandshakeRequest>(
            &mut peer,
            Some(&SaslHandshakeResponse::default().with_mechanisms(vec![text("OAUTHBEARER")])),
        );
        let login: SaslAuthenticateRequest =
            serve(&mut peer, Some(&SaslAuthenticateResponse::default().with_auth_bytes(reply.into())));
        assert_eq!(login.auth_bytes, "n,,\x01pool=p-1\x01auth=Bearer sesame\x01\x01");
        if reply.is_empty() {
            serve::<MetadataRequest>(
                &mut peer,
                Some(&metadata(&[(1, "127.0.0.1", broker.port())], "orders", &[(1, 1)])),
            );
        }
    }
    let output =
        wait_for("the refusal", || Some(witness.stderr()).filter(|said| said.contains("did not accept the token")));
    let output = output + &std::fs::read_to_string(log).unwrap();
    assert!(!endpoint.was_dialled() && !output.contains("hunter2") && !output.contains("sesame"), "{output}");
}

#[test]
fn the_feed_begins_with_a_recap_goes_on_from_its_cursor_and_says_what_it_missed() {
    let route = Forwarded::start("");
    let mut link = route.link();
    refuse(&mut link, "app");
    route.proxy.wait_for_event("stall_opened", |_| true);
    let read = |query: &str| {
        let (_, head, body) = http_get(&route.proxy.admin, &format!("/api/v1/events{query}"), "Host: localhost");
        let cursor = head.lines().find_map(|line| line.strip_prefix("leaderlens-cursor: ")).unwrap().to_owned();
        (format!("?cursor={cursor}"), head.contains("leaderlens-missed: true"), body)
    };
    let (cursor, missed, recap) = read("");
    assert!(
        !missed
            && recap.contains(r#""type":"stall_opened""#)
            && recap.lines().all(|line| line.contains(r#""recap":true"#))
    );
    link.exchange(&produce_request("app", 100), &produce_response(0));
    route.proxy.wait_for_event("stall", |_| true);
    let (next, missed, events) = read(&cursor);
    assert!(!missed && events.contains(r#""type":"stall""#) && !events.contains("recap"), "{events}");
    assert!(!read(&next).2.contains(r#""type":"stall""#));
    assert!(read(&format!("{next}0")).1);
    assert!(read("?cursor=another-7").2.starts_with(r#"{"v":1,"type":"run_started""#));
}

#[test]
fn a_drill_around_a_command_reports_its_span_and_fails_on_a_gate_or_with_the_command() {
    let route = Forwarded::start("");
    let (mut link, flag) = (route.link(), route.proxy.folder.path().join("go"));
    let drill = |flags: &str, script: &str| {
        let mut command = Command::new(BINARY);
        command.args(["drill", "--calm-for", "2s", "--admin", &route.proxy.admin]).args(flags.split_whitespace());
        command.args(["--", "sh", "-c", script]).arg(&flag);
        Process::spawn(&mut command, &flag.with_extension(flags.len().to_string()))
    };
    refuse(&mut link, "before");
    link.exchange(&produce_request("before", 100), &produce_response(0));
    route.proxy.wait_for_event("stall", |_| true);
    let waiting = "echo noise; while [ ! -e $0 ]; do sleep 0.1; done";
    let mut drills = [
        drill("--format json --max-stall 100ms", waiting),
        drill("--max-stall 1m", waiting),
        drill("", &format!("{waiting}; false")),
    ];
    drills
        .iter()
        .for_each(|drill| crate::support::wait_until("the command to run", || drill.stderr().contains("noise")));
    refuse(&mut link, "during");
    sleep_ms(200);
    link.exchange(&produce_request("during", 100), &produce_response(0));
    std::fs::write(&flag, "").unwrap();

    assert_eq!(drills.each_mut().map(|drill| drill.wait().code().unwrap()), [1, 0, 2]);
    let report: serde_json::Value = serde_json::from_str(&drills[0].stdout()).unwrap();
    assert_eq!((&report["pauses"]["total"], &report["pauses"]["items"][0]["client_id"]), (&1.into(), &"during".into()));
    assert!(drills[1].stdout().starts_with("Client during: 1 pause"), "{}", drills[1].stdout());
    let nobody = crate::support::free_ports(1).to_string();
    assert_fails(Command::new(BINARY).args(["drill", "--admin", &nobody, "--", "true"]), "no answer from a proxy");
}
