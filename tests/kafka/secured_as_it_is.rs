//! A secured cluster as its owners left it: stores from keytool and openssl, old certificates, and Kerberos.

use std::path::Path;
use std::process::Command;

use crate::harness::cluster::{Cluster, Extras, Listener, NODES};
use crate::harness::kdc::Kdc;
use crate::harness::{namespace, tools};
use crate::security::{assert_observed, sasl};
use crate::support::free_ports;
use crate::support::process::{Process, run};
use crate::support::proxy::{BINARY, Proxy};
use crate::turn;

fn assert_console_producer_works(bootstrap: &str, properties: &Path) {
    let (class, flag) = match tools::is_kafka_3() {
        true => ("kafka.tools.ConsoleProducer", "--producer.config"),
        false => ("org.apache.kafka.tools.ConsoleProducer", "--command-config"),
    };
    let mut command = tools::java(class);
    command.args(["--sync", "--topic", "console", "--bootstrap-server", bootstrap, flag]).arg(properties);
    let mut producer = Process::spawn(&mut command, properties);
    std::io::Write::write_all(&mut producer.take_stdin(), b"hello\n").unwrap();
    assert!(producer.wait().success(), "{}", producer.stderr());
}

#[test]
fn the_console_producers_file_works_unchanged_and_kerberos_passes_the_transparent_route() {
    let _turn = turn();
    namespace::inside(|| {
        let folder = tempfile::tempdir().unwrap();
        run(Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/stores/make")).arg(folder.path()));
        let (stores, kdc) = (folder.path().display(), Kdc::start(folder.path(), &["kafka/localhost", "app"]));
        // The SASL listener's certificate is self-signed and `CA:TRUE`; the others' is version 1.
        let settings = format!(
            "ssl.keystore.location={stores}/broker.pem\nssl.truststore.location={stores}/ca.crt\n\
             listener.name.sasl.ssl.keystore.location={stores}/self-signed.pem\n\
             sasl.enabled.mechanisms=SCRAM-SHA-512,GSSAPI\nsasl.kerberos.service.name=kafka\n\
             listener.name.sasl.gssapi.sasl.jaas.config={}\n",
            kdc.login("kafka/localhost")
        );
        let mut cluster = Cluster::start_with(Extras { secure: true, settings, ..Extras::default() });
        ["secret", "console"].into_iter().for_each(|topic| cluster.operator.create(topic, &[&[1, 2, 3]]));

        let own_anchor = format!("ssl.truststore.type=PEM\nssl.truststore.location={stores}/self-signed.pem");
        let scram = sasl("SASL_SSL", "SCRAM-SHA-512").join("\n");
        let mutual = format!(
            "security.protocol=SSL\nssl.truststore.location={stores}/trust.jks\nssl.keystore.location={stores}/app.jks\n\
             ssl.keystore.password=store-secret\nssl.key.password=key-secret"
        );
        let one_way = format!(
            "security.protocol=SSL\nssl.truststore.type=PKCS12\nssl.truststore.location={stores}/trust.p12\n\
             ssl.truststore.password=store-secret"
        );
        for (name, listener, properties) in [
            ("ssl", Listener::Tls, one_way),
            ("mutual", Listener::MutualTls, mutual),
            ("scram", Listener::Sasl, format!("{scram}\n{own_anchor}")),
        ] {
            let (bootstrap, file) = (cluster.bootstrap(listener), folder.path().join(format!("{name}.properties")));
            std::fs::write(&file, format!("bootstrap.servers={bootstrap}\nlinger.ms=1\n{properties}\n")).unwrap();
            assert_console_producer_works(&bootstrap, &file);

            let listen = free_ports(8);
            let flags = format!("--command-config {} --listen {listen}", file.display());
            let mut check = Command::new(BINARY);
            let printed = run(check
                .args(["run", "--check", "--handshake"])
                .args(flags.split(' '))
                .env("XDG_STATE_HOME", folder.path()));
            assert_eq!(printed.matches("completed a TLS handshake").count(), 3, "{printed}");
            let changes = printed.split_once("the rest:\n").unwrap().1;
            let app = properties.lines().chain(changes.lines()).map(str::to_owned).collect();
            assert_observed(&mut cluster, &Proxy::start(&flags), &format!("127.0.0.1:{listen}"), &[(name, app)]);
        }

        let ports = NODES.map(|node| cluster.port(node, Listener::Sasl).to_string()).join(",");
        let proxy = Proxy::start(&format!(
            "--transparent 15001 --redirect-ports {ports} --command-config {stores}/scram.properties --broker-tls-name localhost"
        ));
        let kerberos = vec![
            "security.protocol=SASL_PLAINTEXT".to_owned(),
            "sasl.mechanism=GSSAPI".to_owned(),
            "sasl.kerberos.service.name=kafka".to_owned(),
            format!("sasl.jaas.config={}", kdc.login("app")),
        ];
        let bootstrap = cluster.bootstrap(Listener::Sasl);
        assert_observed(&mut cluster, &proxy, &bootstrap, &[("kerberos", kerberos)]);
        assert!(kdc.log().contains("app@LEADERLENS.TEST for kafka/localhost@LEADERLENS.TEST"), "{}", kdc.log());
    });
}
