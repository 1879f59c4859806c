//! A login is read from `sasl.jaas.config` as Kafka's own parser reads it.

use std::path::Path;
use std::process::Command;

use base64::Engine;
use bytes::Bytes;
use kafka_protocol::messages::api_versions_response::ApiVersion;
use kafka_protocol::messages::{ApiVersionsResponse, RequestHeader, SaslAuthenticateRequest, SaslHandshakeResponse};
use kafka_protocol::protocol::Decodable;

use crate::harness::tools;
use crate::support::frames::response;
use crate::support::peer::Broker;
use crate::support::process::{Process, run};
use crate::support::proxy::BINARY;
use crate::support::wait_for;

/// What follows the module and its flag, as it stands in the file.
const WRITTEN: [&str; 20] = [
    r#"username="a" password="b" scope='';"#,
    r#"scope="" username="a" password="b";"#,
    "\\\n    username=\"a\" \\\n    password=\"b\";",
    "\\\r\n\tusername=\"a\"\\\r\n\tpassword=\"b\";",
    r#"username='a' password='it\\'s';"#,
    r#"username='a' password='it\'s';"#,
    r#"username="a" /* was "c"; */ password="b"; // until June"#,
    r#"username="a" // the old one\n password="b";"#,
    r#"username="a" password="b"; # a comment"#,
    r#"username=a.b-c_$9 password=x2;"#,
    r#"username=a password=12345;"#,
    r#"username=a password=p@ss;"#,
    r#"username=a password=p/ss;"#,
    r#"username="a"password="/*b*/ //c;";"#,
    r#"username="a" password="\\\\\\t\\101\\477\\q$HOME`x`";"#,
    r#"username="a" password="\u00e9\u20ac";"#,
    r#"username="a" password="first" password="second";"#,
    r#"username="a", password="b";"#,
    r#"username="a" password="b"; a.B required;"#,
    r#"username="a" password="b;"#,
];
const PIECES: [&str; 14] = ["x", "y=", "=", " ", "\"", "'", "\\\\", "\\n", "/", "*", "7", "-", "\"v\"", "k='' "];

/// What the witness sends for PLAIN with this file, in Base64.
fn token_of(file: &Path) -> String {
    let (broker, mut command) = (Broker::start(), Command::new(BINARY));
    command.args(["witness", "--admin", "0", "--bootstrap", &broker.address.to_string(), "--command-config"]).arg(file);
    let mut witness = Process::spawn(&mut command, file);
    let dialled =
        wait_for("the witness to dial or end", || broker.try_accept().map(Some).or(witness.exited().map(|_| None)));
    let Some(mut peer) = dialled else { return "refused".to_owned() };
    let offers = [17, 36].map(|key| ApiVersion::default().with_api_key(key).with_max_version(1));
    peer.frame();
    peer.send(&response(0, 1, &ApiVersionsResponse::default().with_api_keys(offers.into())));
    peer.frame();
    peer.send(&response(1, 2, &SaslHandshakeResponse::default()));
    let mut frame = Bytes::from(peer.frame()).split_off(4);
    RequestHeader::decode(&mut frame, 1).unwrap();
    base64::prelude::BASE64_STANDARD.encode(SaslAuthenticateRequest::decode(&mut frame, 1).unwrap().auth_bytes)
}

#[test]
fn a_login_is_what_kafka_makes_of_the_same_file() {
    let (folder, mut random) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(1));
    let mut noise = || String::from_iter((0..random.usize(..4)).map(|_| random.choice(PIECES).unwrap()));
    let drawn = (0..150).map(|_| format!("{} password=\"p{}\" username=\"u\";", noise(), noise()));
    let cases: Vec<String> = WRITTEN.map(str::to_owned).into_iter().chain(drawn).collect();
    let write = |(index, case): (usize, &String)| {
        let file = folder.path().join(index.to_string());
        let head = "security.protocol=SASL_PLAINTEXT\nsasl.mechanism=PLAIN\nsasl.jaas.config=";
        std::fs::write(
            &file,
            format!("{head}org.apache.kafka.common.security.plain.PlainLoginModule required {case}\n"),
        )
        .unwrap();
        file
    };
    let files: Vec<_> = cases.iter().enumerate().map(write).collect();
    let kafkas = run(tools::java("Jaas").args(&files));
    assert!(
        kafkas.lines().count() == cases.len() && kafkas.lines().filter(|line| *line != "refused").count() > 30,
        "{kafkas}"
    );
    for ((case, file), expected) in cases.iter().zip(&files).zip(kafkas.lines()) {
        assert_eq!(token_of(file), expected, "{case}");
    }
}
