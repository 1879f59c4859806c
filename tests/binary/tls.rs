//! TLS on either leg, with rustls playing the peer.

use std::io::Write;
use std::net::TcpStream;
use std::sync::Arc;

use tokio_rustls::rustls::crypto::aws_lc_rs::default_provider;
use tokio_rustls::rustls::pki_types::CertificateDer;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};

use crate::support::certificates::{Authority, as_server};
use crate::support::peer::{Link, read_frame};
use crate::{Forwarded, REFUSALS, produce_request, produce_response};

fn as_client(stream: TcpStream, authority: &Authority) -> StreamOwned<ClientConnection, TcpStream> {
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(&authority.file).unwrap()).unwrap();
    let config = ClientConfig::builder_with_provider(default_provider().into())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(roots)
        .with_no_client_auth();
    StreamOwned::new(ClientConnection::new(Arc::new(config), "localhost".try_into().unwrap()).unwrap(), stream)
}

#[test]
fn large_frames_pass_unchanged_and_observed_with_tls_on_both_legs() {
    let folder = tempfile::tempdir().unwrap();
    let authority = Authority::new(folder.path(), "ca");
    let identity = authority.issue("both", &["localhost", "127.0.0.1"]);
    let setup = Forwarded::start(&format!(
        "--broker-tls-ca {} --client-tls-cert {}",
        authority.file.display(),
        identity.display()
    ));
    let (Link { client, broker }, frame) = (setup.link(), produce_request("c", 5 << 20));
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let mut broker = as_server(broker.0, &identity);
            assert!(read_frame(&mut broker).unwrap() == frame);
            broker.write_all(&produce_response(6)).unwrap();
        });
        let mut client = as_client(client.0, &authority);
        client.write_all(&frame).unwrap();
        assert_eq!(read_frame(&mut client).unwrap(), produce_response(6));
    });
    assert_eq!(setup.proxy.metric("partition_errors_total", REFUSALS), 1.0);
}

#[test]
fn a_brokers_bad_certificate_is_explained() {
    let folder = tempfile::tempdir().unwrap();
    let (authority, stranger) = (Authority::new(folder.path(), "ca"), Authority::new(folder.path(), "stranger"));
    let setup = Forwarded::start(&format!("--broker-tls-ca {}", authority.file.display()));
    for (identity, cause) in [
        (stranger.issue("foreign", &["127.0.0.1"]), "unknown authority"),
        (authority.issue("misnamed", &["other.example"]), "another host name"),
        (authority.issue_until("old", &["127.0.0.1"], 2001), "its certificate has expired"),
    ] {
        let Link { mut client, broker } = setup.link();
        assert!(read_frame(&mut as_server(broker.0, &identity)).is_err());
        assert!(client.ending().is_err());
        setup.proxy.wait_for_log(cause);
    }
}

#[test]
fn a_broker_that_dies_in_a_handshake_is_no_tls_failure_unless_it_goes_on_closing() {
    let folder = tempfile::tempdir().unwrap();
    let authority = Authority::new(folder.path(), "ca");
    let setup = Forwarded::start(&format!("--broker-tls-ca {}", authority.file.display()));
    let Link { mut client, broker } = setup.link();
    client.send(&produce_request("c", 100));
    read_frame(&mut as_server(broker.0, &authority.issue("broker", &["127.0.0.1"]))).unwrap();
    for refused in [[1.0, 0.0], [1.0, 1.0]] {
        let Link { mut client, broker } = setup.link();
        drop(broker);
        assert!(client.ending().is_err());
        let count = |reason| setup.proxy.metric("connections_refused_total", &[("reason", reason)]);
        assert_eq!(["broker_unreachable", "tls"].map(count), refused);
    }
    setup.proxy.wait_for_event("sign", |sign| sign["sign"] == "tls_failed");
    assert_eq!(setup.proxy.events("sign").iter().filter(|sign| sign["sign"] == "tls_failed").count(), 1);
}

#[test]
fn a_client_without_the_required_certificate_reaches_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let authority = Authority::new(folder.path(), "ca");
    let setup = Forwarded::start(&format!(
        "--client-tls-cert {} --client-tls-ca {}",
        authority.issue("proxy", &["localhost"]).display(),
        authority.file.display()
    ));
    let Link { client, mut broker } = setup.link();
    let mut client = as_client(client.0, &authority);
    assert!(client.write_all(&produce_request("c", 100)).and_then(|()| read_frame(&mut client)).is_err());
    assert_eq!(broker.ending(), Ok(()));
    setup.proxy.wait_for_log("presented no certificate");
}

#[test]
fn a_renewed_certificate_is_used_without_a_restart_and_a_broken_one_is_not() {
    let folder = tempfile::tempdir().unwrap();
    let (old, new) = (Authority::new(folder.path(), "old"), Authority::new(folder.path(), "new"));
    let file = old.issue("proxy", &["localhost"]);
    let setup = Forwarded::start(&format!("--client-tls-cert {}", file.display()));
    let is_trusted_by = |authority: &Authority| {
        let Link { client, broker: _broker } = setup.link();
        as_client(client.0, authority).write_all(b"?").is_ok()
    };
    std::fs::write(&file, "half written").unwrap();
    setup.proxy.wait_for_log("keeping the certificates in use");
    assert!(is_trusted_by(&old) && !is_trusted_by(&new));
    new.issue("proxy", &["localhost"]);
    setup.proxy.wait_for_log("loaded renewed certificate files");
    assert!(is_trusted_by(&new));
}
