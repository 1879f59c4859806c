//! TLS in a capture: its waits without a key, and everything with one.

use std::io::{Read, Write};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio_rustls::rustls::crypto::CryptoProvider;
use tokio_rustls::rustls::crypto::aws_lc_rs::{ALL_CIPHER_SUITES, default_provider};
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{
    self, ALL_VERSIONS, ClientConfig, ClientConnection, Connection, HandshakeKind, RootCertStore, ServerConfig,
    ServerConnection, SupportedCipherSuite,
};

use super::{Seen, seen};
use crate::frames::{metadata, produce, produced, request, response};
use crate::security::KeyLog;
use crate::support::certificates::Authority;
use crate::support::packets::{BROKER, BROKERS, CLIENT, DataLink, Packet, Tap, Tcp, pcap};

#[derive(Debug, Default)]
struct Lines(Mutex<String>);

impl rustls::KeyLog for Lines {
    fn log(&self, label: &str, random: &[u8], secret: &[u8]) {
        *self.0.lock() += &format!("{label} {} {}\r\n", hex::encode(random), hex::encode_upper(secret));
    }
}

struct Peers {
    client: Arc<ClientConfig>,
    server: Arc<ServerConfig>,
    secrets: Arc<Lines>,
}

struct Link {
    tcp: Tcp,
    ends: [Connection; 2],
}

impl Peers {
    fn with(suite: SupportedCipherSuite) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let authority = Authority::new(folder.path(), "ca");
        let identity = authority.issue("broker", &["kafka-1", "kafka-2", "kafka-3"]);
        let provider = Arc::new(CryptoProvider { cipher_suites: vec![suite], ..default_provider() });
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_file(&authority.file).unwrap()).unwrap();
        let client = ClientConfig::builder_with_provider(Arc::clone(&provider)).with_protocol_versions(ALL_VERSIONS);
        let (mut client, secrets) =
            (client.unwrap().with_root_certificates(roots).with_no_client_auth(), Arc::<Lines>::default());
        client.key_log = secrets.clone();
        let server = ServerConfig::builder_with_provider(provider).with_protocol_versions(ALL_VERSIONS).unwrap();
        let (certificate, key) = (CertificateDer::from_pem_file(&identity), PrivateKeyDer::from_pem_file(&identity));
        let server = server.with_no_client_auth().with_single_cert(vec![certificate.unwrap()], key.unwrap()).unwrap();
        Self { client: client.into(), server: server.into(), secrets }
    }

    fn usual() -> Self {
        Self::with(ALL_CIPHER_SUITES[0])
    }

    /// It has sent its hello.
    fn dial(&self, tap: &mut Tap, broker: u16, port: u16) -> Link {
        let client = ClientConnection::new(Arc::clone(&self.client), format!("kafka-{broker}").try_into().unwrap());
        let ends = [client.unwrap().into(), ServerConnection::new(Arc::clone(&self.server)).unwrap().into()];
        let mut link =
            Link { tcp: tap.dial(Tcp::between(&format!("10.0.1.7:{port}"), &format!("10.0.0.{broker}:9092"))), ends };
        link.flush(tap, CLIENT);
        link
    }

    fn connect(&self, tap: &mut Tap, broker: u16, port: u16) -> Link {
        let mut link = self.dial(tap, broker, port);
        [BROKER, CLIENT, BROKER, CLIENT].into_iter().for_each(|side| link.flush(tap, side));
        link
    }
}

impl Link {
    fn flush(&mut self, tap: &mut Tap, side: usize) {
        let mut bytes = Vec::new();
        while self.ends[side].write_tls(&mut bytes).unwrap() > 0 {}
        tap.send(&mut self.tcp, side, &bytes);
        let (mut rest, other) = (&bytes[..], &mut self.ends[1 - side]);
        while !rest.is_empty() {
            other.read_tls(&mut rest).unwrap();
            other.process_new_packets().unwrap();
            let _would_block = other.reader().read_to_end(&mut Vec::new());
        }
    }

    fn send(&mut self, tap: &mut Tap, side: usize, plain: &[u8]) {
        self.ends[side].writer().write_all(plain).unwrap();
        self.flush(tap, side);
    }

    /// The answer comes after `millis`.
    fn exchange(&mut self, tap: &mut Tap, [asked, answered]: [usize; 2], millis: u64) {
        self.send(tap, CLIENT, &vec![0; asked]);
        tap.wait(millis);
        self.send(tap, BROKER, &vec![0; answered]);
    }

    fn write(&mut self, tap: &mut Tap, batch: crate::frames::Records, error: i16) {
        self.tcp.correlation += 1;
        self.send(tap, CLIENT, &request(12, self.tcp.correlation, "payments", &produce("orders", -1, &[(0, batch)])));
        tap.wait(10);
        self.send(tap, BROKER, &response(12, self.tcp.correlation, &produced("orders", &[(0, error)])));
    }

    fn calm(&mut self, tap: &mut Tap, millis: u64) {
        for _ in 0..millis / 50 {
            self.write(tap, tap.batch(), 0);
            tap.wait(40);
        }
    }

    fn metadata(&mut self, tap: &mut Tap, leader: i32) {
        self.tcp.correlation += 1;
        self.send(
            tap,
            CLIENT,
            &request(12, self.tcp.correlation, "payments", &kafka_protocol::messages::MetadataRequest::default()),
        );
        self.send(tap, BROKER, &response(12, self.tcp.correlation, &metadata(&BROKERS, "orders", &[(leader, leader)])));
    }
}

/// As `Tap::of_a_move`. The second connection to each broker resumes the first's session, and one key is updated.
fn a_move(peers: &Peers) -> Vec<Packet> {
    let tap = &mut Tap::default();
    for broker in [1, 2] {
        peers.connect(tap, broker, 30_000 + broker).metadata(tap, 1);
    }
    let [mut old, mut new] = [1, 2].map(|broker| peers.connect(tap, broker, 40_000 + broker));
    assert_eq!(old.ends[CLIENT].handshake_kind(), Some(HandshakeKind::Resumed));
    old.calm(tap, 1500);
    let _only_in_tls13 = old.ends[CLIENT].refresh_traffic_keys();
    old.calm(tap, 1500);
    let batch = tap.batch();
    old.write(tap, batch, 6);
    tap.wait(290);
    old.metadata(tap, 2);
    tap.wait(290);
    new.write(tap, batch, 0);
    new.calm(tap, 3000);
    std::mem::take(&mut tap.packets)
}

/// The file is empty until the packet of that millisecond.
fn opened(packets: &[Packet], secrets: &str, written_at_ms: u64) -> Seen {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    let (keys, mut secrets) = (KeyLog::open(file.path()).unwrap(), Some(secrets));
    let (pipeline, events) = crate::fuzzing::sniff_with(&pcap(DataLink::RAW, packets), Some(keys), |index| {
        secrets
            .take_if(|_| packets[index].ms() >= written_at_ms)
            .into_iter()
            .for_each(|text| file.write_all(text.as_bytes()).unwrap());
    });
    Seen::of(&pipeline, events)
}

#[test]
fn with_its_keys_a_move_reads_as_in_the_clear_in_every_suite_and_no_secret_comes_out() {
    let suites = ALL_CIPHER_SUITES.iter().filter(|suite| !format!("{suite:?}").contains("_RSA_"));
    assert_eq!(suites.clone().count(), 6);
    for suite in suites {
        let peers = Peers::with(*suite);
        let (packets, secrets) = (a_move(&peers), peers.secrets.0.lock().clone());
        for written_at_ms in [0, 1000] {
            let seen = opened(&packets, &secrets, written_at_ms);
            seen.is_the_move();
            assert_eq!(
                (seen.faults(), seen.overview.errors.items[0].counts.not_leader),
                (vec![("leader_move", Some(1))], 1)
            );
            let written = format!("{:?}{:?}", seen.events, seen.overview).to_lowercase();
            assert!(secrets.lines().all(|line| !written.contains(&line[line.len() - 32..].to_lowercase())));
        }
    }
}

#[test]
fn after_a_gap_of_any_size_the_records_are_found_again() {
    for peers in [Peers::usual(), Peers::with(*ALL_CIPHER_SUITES.iter().find(|it| it.tls13().is_none()).unwrap())] {
        let (whole, secrets) = (a_move(&peers), peers.secrets.0.lock().clone());
        let inside = whole.iter().position(|packet| packet.ms() == 500 && packet.carried == 1400).unwrap() + 1;
        // Inside a record, over many, and over the update of the key.
        for is_lost in [
            &(|index, _| index == inside) as &dyn Fn(usize, u64) -> bool,
            &|_, ms| (500..800).contains(&ms),
            &|_, ms| (1400..1700).contains(&ms),
        ] {
            let kept = whole.iter().enumerate().filter(|(index, packet)| !is_lost(*index, packet.ms()));
            let seen = opened(&Vec::from_iter(kept.map(|(_, packet)| packet.clone())), &secrets, 0);
            assert_eq!((seen.stalls(), seen.blind()), (vec![(600.0, "recovered")], vec!["lost_packets"]));
        }
    }
}

#[test]
fn a_connection_with_no_key_or_a_wrong_one_is_followed_by_its_rhythm() {
    let peers = Peers::usual();
    let tap = &mut Tap::default();
    let mut link = peers.connect(tap, 1, 40_001);
    link.calm(tap, 7000);
    held(&mut link, tap, 4000);
    let secrets = peers.secrets.0.lock().clone();
    let wrong = Vec::from_iter(secrets.lines().map(|line| format!("{}00000000", &line[..line.len() - 8]))).join("\n");
    for secrets in ["", &wrong] {
        let seen = opened(&tap.packets, secrets, 0);
        assert_eq!((seen.stalls(), seen.blind()), (vec![(4000.0, "slow")], vec!["tls"]));
    }
}

/// Two writes go out, and the answer comes that long after the first.
fn held(link: &mut Link, tap: &mut Tap, millis: u64) {
    link.send(tap, CLIENT, &[0; 500]);
    tap.wait(400);
    link.exchange(tap, [500, 60], millis - 400);
    link.calm(tap, 1000);
}

fn waits(seen: &Seen) -> Vec<String> {
    let told = seen.overview.waits.items.iter().map(|it| &it.stall).map(|it| {
        format!("{} {} {} {:.0} {}", it.head.role, it.head.subject(), it.head.cause, it.duration_ms / 100.0, it.bound)
    });
    told.collect()
}

#[test]
fn writes_that_go_unanswered_are_a_wait_on_the_broker_that_the_hello_named() {
    let tap = &mut Tap::default();
    let mut link = Peers::usual().connect(tap, 1, 40_001);
    link.calm(tap, 2000);
    held(&mut link, tap, 12_000);
    let whole = seen(&tap.packets);
    assert_eq!(waits(&whole), ["produce broker kafka-1:9092 slow 120 lower"]);
    assert!(
        whole.overview.summary.verdict.contains("(encrypted) paused for at least 12.0 s"),
        "{}",
        whole.overview.summary.verdict
    );
    // Nor does it take the handshake, or more of a packet than its beginning.
    let late = tap.packets.iter().filter(|packet| packet.ms() >= 500).map(|packet| packet.snapped_at(100));
    assert_eq!(waits(&seen(&Vec::from_iter(late))), ["produce broker 10.0.0.1:9092 slow 120 lower"]);
}

#[test]
fn a_long_poll_a_join_acks_0_and_an_idle_connection_raise_nothing() {
    let look_alikes: [fn(&mut Link, &mut Tap); 4] = [
        |link, tap| {
            [5; 400].into_iter().chain([5000, 10_000, 500, 5]).for_each(|millis| link.exchange(tap, [90, 60], millis))
        },
        |link, tap| {
            link.calm(tap, 3000);
            link.exchange(tap, [300, 200], 45_000);
        },
        |link, tap| {
            for second in 1..=100 {
                link.send(tap, CLIENT, &[0; 500]);
                tap.wait(1000);
                (second % 10 == 0).then(|| link.exchange(tap, [80, 900], 2));
            }
        },
        |link, tap| {
            link.calm(tap, 3000);
            tap.wait(600_000);
            link.send(tap, BROKER, &[0; 2]);
            tap.fin(&mut link.tcp, BROKER);
        },
    ];
    for (index, play) in look_alikes.into_iter().enumerate() {
        let tap = &mut Tap::default();
        play(&mut Peers::usual().connect(tap, 1, 40_001), tap);
        let seen = seen(&tap.packets);
        let mut findings = seen.findings();
        findings.dedup();
        assert_eq!((waits(&seen), seen.faults(), findings), (vec![], vec![], vec!["blind_spot"]), "{index}");
    }
}

#[test]
fn a_fetch_past_any_long_poll_and_lone_writes_that_wait_together_are_waits() {
    let (peers, tap) = (Peers::usual(), &mut Tap::default());
    let mut link = peers.connect(tap, 1, 40_001);
    [500; 20].into_iter().chain([30_000, 500]).for_each(|millis| link.exchange(tap, [90, 60], millis));
    assert_eq!(waits(&seen(&tap.packets)), ["fetch broker kafka-1:9092 slow 295 lower"]);

    let tap = &mut Tap::default();
    let mut links = [1, 2].map(|broker| peers.connect(tap, broker, 40_000 + broker));
    links.iter_mut().for_each(|link| link.calm(tap, 2000));
    links.iter_mut().for_each(|link| link.send(tap, CLIENT, &[0; 500]));
    tap.wait(9000);
    links.iter_mut().for_each(|link| link.send(tap, BROKER, &[0; 60]));
    assert_eq!(seen(&tap.packets).stalls(), [(9000.0, "slow"); 2]);
}

#[test]
fn writes_that_wait_at_two_brokers_may_wait_for_a_third_and_nobody_is_charged_for_what_no_election_shows() {
    let (peers, tap) = (Peers::usual(), &mut Tap::default());
    let mut links = [1, 2, 3].map(|broker| peers.connect(tap, broker, 40_000 + broker));
    links.iter_mut().for_each(|link| link.calm(tap, 2000));
    let [first, second, sound] = &mut links;
    [&mut *first, &mut *second].into_iter().for_each(|link| link.send(tap, CLIENT, &[0; 500]));
    sound.calm(tap, 30_000);
    [first, second].into_iter().for_each(|link| link.send(tap, BROKER, &[0; 60]));
    let overview = seen(&tap.packets).overview;
    let [fault] = &overview.faults.items[..] else { panic!("{:#?}", overview.faults) };
    assert!(fault.cause.contains("stopped replicating"), "{}", fault.cause);
    assert!(overview.pauses.items[0].charges.iter().all(|charge| charge.party.label() == "unknown"));
}

#[test]
fn a_reset_and_refused_dials_are_a_wait_for_no_longer_than_a_broker_surely_goes_unreplaced() {
    let tap = &mut Tap::default();
    let mut link = Peers::usual().connect(tap, 1, 40_001);
    link.calm(tap, 3000);
    tap.reset(&mut link.tcp, BROKER);
    for port in 50_000..50_060 {
        tap.wait(500);
        tap.refuse(Tcp::between(&format!("10.0.1.7:{port}"), "10.0.0.1:9092"));
    }
    let seen = seen(&tap.packets);
    assert_eq!(waits(&seen), ["produce broker kafka-1:9092 connection 70 lower"]);
    assert!(seen.overview.summary.verdict.contains("kafka-1:9092"), "{}", seen.overview.summary.verdict);
}

#[test]
fn a_hello_that_is_never_answered_accuses_its_broker_and_pauses_nobody() {
    let (peers, tap) = (Peers::usual(), &mut Tap::default());
    let mut used = peers.connect(tap, 1, 40_001);
    used.calm(tap, 2000);
    let _unneeded = peers.dial(tap, 2, 40_002);
    used.calm(tap, 10_000);
    let seen = seen(&tap.packets);
    assert_eq!((waits(&seen), seen.faults().len()), (vec![], 1));
}
