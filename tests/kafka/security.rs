//! TLS and SASL against real brokers.

use crate::harness::cluster::{Cluster, Extras, Listener, PASSWORD, USER};
use crate::harness::driver::{Client, Pace};
use crate::harness::namespace;
use crate::support::certificates::Authority;
use crate::support::peer::Peer;
use crate::support::proxy::Proxy;
use crate::support::{free_ports, sleep_ms, wait_until};
use crate::{java, turn};

pub fn sasl(protocol: &str, mechanism: &str) -> Vec<String> {
    let login = match mechanism {
        "PLAIN" => format!("plain.PlainLoginModule required username=\"{USER}\" password=\"{PASSWORD}\";"),
        "OAUTHBEARER" => {
            format!("oauthbearer.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub=\"{USER}\";")
        }
        _ => format!("scram.ScramLoginModule required username=\"{USER}\" password=\"{PASSWORD}\";"),
    };
    vec![
        format!("security.protocol={protocol}"),
        format!("sasl.mechanism={mechanism}"),
        format!("sasl.jaas.config=org.apache.kafka.common.security.{login}"),
    ]
}

/// Each client produces through a leader move, and for long enough to authenticate again.
pub fn assert_observed(cluster: &mut Cluster, proxy: &Proxy, bootstrap: &str, clients: &[(&str, Vec<String>)]) {
    let start = |(id, settings): &(&str, Vec<String>)| {
        Client {
            settings: &settings.iter().map(String::as_str).collect::<Vec<_>>(),
            ..java(cluster, id, bootstrap, "secret")
        }
        .produce(Pace::steady(1, 10))
    };
    let mut producers: Vec<_> = clients.iter().map(start).collect();
    producers.iter().for_each(|producer| producer.wait_for_progress(1));
    // Clients that have just started open further connections, so the first try may see those.
    wait_until("sessions to be renewed without reconnecting", || {
        let connections = proxy.metric("connections_accepted_total", &[]);
        sleep_ms(4500);
        proxy.metric("connections_accepted_total", &[]) <= connections + clients.len() as f64
    });
    let leader = cluster.operator.describe("secret")[0].leader;
    cluster.operator.move_leader("secret", 0, leader % 3 + 1);
    for (producer, (id, _)) in producers.iter_mut().zip(clients) {
        producer.wait_for_progress(1);
        assert!(producer.finish().iter().all(|message| message.ok));
        proxy.wait_for_event("stall", |stall| {
            stall["client_id"] == *id
                && stall["error"] == "NOT_LEADER_OR_FOLLOWER"
                && stall["to_broker"] == leader % 3 + 1
        });
    }
    assert_eq!(proxy.metric("unobserved_frames_total", &[]), 0.0, "{}", proxy.log());
    // Each session is renewed at least twice. On a busy machine a broker really cuts one that is renewed late.
    assert!(proxy.metric("stalls_total", &[("cause", "connection")]) <= clients.len() as f64, "{}", proxy.log());
    let everything = proxy.log() + &std::fs::read_to_string(proxy.events_file()).unwrap() + &proxy.get("/metrics").1;
    assert!(!everything.contains(PASSWORD));
}

#[test]
fn sasl_ssl_and_mutual_tls_are_observed_decrypted_and_rehearsed() {
    let _turn = turn();
    namespace::inside(|| {
        let mut cluster = Cluster::start_with(Extras { secure: true, ..Extras::default() });
        cluster.operator.create("secret", &[&[1, 2, 3]]);
        let (ca, identity) = (
            cluster.authority.file.display().to_string(),
            cluster.authority.issue("app", &["localhost", "127.0.0.1"]).display().to_string(),
        );
        let trust = ["ssl.truststore.type=PEM".to_owned(), format!("ssl.truststore.location={ca}")];
        let (sasl_ssl, mutual) = (cluster.bootstrap(Listener::Sasl), cluster.bootstrap(Listener::MutualTls));

        let listen = free_ports(8);
        let proxy =
            Proxy::start(&format!("--bootstrap {sasl_ssl} --listen {listen} --broker-tls-ca {ca} --log-level trace"));
        let clients =
            ["PLAIN", "SCRAM-SHA-512", "OAUTHBEARER"].map(|mechanism| (mechanism, sasl("SASL_PLAINTEXT", mechanism)));
        assert_observed(&mut cluster, &proxy, &format!("127.0.0.1:{listen}"), &clients);

        let listen = free_ports(8);
        let proxy = Proxy::start(&format!(
            "--bootstrap {mutual} --listen {listen} --broker-tls-ca {ca} --broker-tls-cert {identity} --client-tls-cert {identity} --client-tls-ca {ca}"
        ));
        let own = [
            "security.protocol=SSL".to_owned(),
            "ssl.keystore.type=PEM".to_owned(),
            format!("ssl.keystore.location={identity}"),
        ];
        assert_observed(
            &mut cluster,
            &proxy,
            &format!("127.0.0.1:{listen}"),
            &[("mutual", [&own[..], &trust].concat())],
        );

        // The client is configured for the brokers, and the proxy learns their name from its SNI or a flag.
        let ports = [1, 2, 3].map(|node| cluster.port(node, Listener::Sasl).to_string()).join(",");
        let proxy = Proxy::start(&format!(
            "--transparent 15001 --redirect-ports {ports} --broker-tls-ca {ca} --broker-tls-name localhost --client-tls-cert {identity}"
        ));
        assert_observed(
            &mut cluster,
            &proxy,
            &sasl_ssl,
            &[("unchanged", [&sasl("SASL_SSL", "SCRAM-SHA-512")[..], &trust].concat())],
        );
        drop(proxy);

        crate::key_log::assert_a_key_log_shows_what_the_proxy_sees(&mut cluster, &identity);
        crate::rehearsal::assert_transactions_and_groups_come_through(&mut cluster);

        let stranger = Authority::new(cluster.folder(), "stranger").file.display().to_string();
        let expired = cluster.authority.issue_until("expired", &["localhost"], 2001).display().to_string();
        cluster.authority.issue_until("broker", &["localhost"], 2001);
        cluster.stop_node(3);
        cluster.start_node(3);
        for (flags, cause) in [
            (
                format!("--bootstrap localhost:{} --broker-tls-ca {ca}", cluster.port(3, Listener::Sasl)),
                "its certificate has expired",
            ),
            (format!("--bootstrap {mutual} --broker-tls-ca {stranger}"), "unknown authority"),
            (
                format!("--bootstrap {} --broker-tls-ca {ca}", mutual.replace("localhost", "127.0.0.1")),
                "another host name",
            ),
            (
                format!("--bootstrap {mutual} --broker-tls-ca {ca} --broker-tls-cert {expired}"),
                "our own certificate has expired",
            ),
            (format!("--bootstrap {mutual} --broker-tls-ca {ca}"), "did not accept our certificate, or wanted one"),
        ] {
            let listen = free_ports(8);
            let proxy = Proxy::start(&format!("{flags} --listen {listen}"));
            assert!(Peer::connect(listen).ending().is_err());
            assert!(proxy.wait_for_log("TLS with").contains(cause), "{}", proxy.log());
        }
    });
}
