//! The settings that bound what the proxy keeps and exports.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;

use crate::support::frames::{Records, metadata, produce, produced, request, response};
use crate::support::free_ports;
use crate::support::peer::{Broker, Peer};
use crate::support::proxy::{BINARY, Proxy, Scrape};
use crate::{Forwarded, refuse};

#[test]
fn a_config_file_drops_the_partition_label_filters_topics_and_folds_client_ids() {
    let config = tempfile::NamedTempFile::new().unwrap();
    let keys = "partition-label = false\ntopics = ['ord*', 'tmp-*']\nignore-topics = 'tmp-?'\n\
                fold-client-ids = ['batch job *']\nfold-generated-ids = true\n";
    std::fs::write(&config, keys).unwrap();
    let setup = Forwarded::start(&format!("--config {}", config.path().display()));
    let mut link = setup.link();
    for (client, topic) in
        [("producer-1", "orders"), ("producer-2", "orders"), ("batch job a", "tmp-1"), ("batch job b", "audit")]
    {
        let batches = [0, 1].map(|partition| (partition, Records::default()));
        link.exchange(
            &request(9, 1, client, &produce(topic, -1, &batches)),
            &response(9, 1, &produced(topic, &[(0, 6), (1, 6)])),
        );
    }
    let scrape = setup.proxy.scrape();
    let rows = scrape.series("partition_errors_total", &[]).into_iter().map(|(labels, count)| {
        (labels["client_id"].as_str(), labels["topic"].as_str(), labels.get("partition"), count)
    });
    assert_eq!(
        rows.collect::<Vec<_>>(),
        [("batch job *", "__other__", None, 4.0), ("producer-*", "orders", None, 4.0)]
    );
}

#[test]
fn metadata_over_its_limit_goes_unobserved_but_is_still_patched() {
    let (broker, listen) = (Broker::start(), free_ports(2));
    let proxy = Proxy::start(&format!("--bootstrap {} --listen {listen} --max-metadata-size 1KiB", broker.address));
    let (mut link, brokers) = (broker.link(listen), [(1, "kafka-1", 9092)]);
    let patched = link.metadata("c", &metadata(&brokers, "big", &[(1, 1); 100]));
    assert_eq!((patched.brokers[0].port, patched.topics[0].partitions.len()), (i32::from(listen) + 1, 100));
    link.metadata("c", &metadata(&brokers, "small", &[(1, 1); 2]));
    assert_eq!(proxy.metric("unobserved_frames_total", &[("reason", "too_large")]), 1.0);
    assert_eq!(proxy.metric("known_partitions", &[]), 2.0);
    proxy.wait_for_log("over the 1024 set by --max-metadata-size");
}

#[test]
fn an_admin_request_past_the_limit_closes_the_oldest() {
    let setup = Forwarded::start("--max-admin-requests 2");
    let [mut oldest, mut second] = [(); 2].map(|()| Peer::new(TcpStream::connect(&setup.proxy.admin).unwrap()));
    assert_eq!(setup.proxy.get("/healthz").0, 200);
    assert_eq!(oldest.ending(), Ok(()));
    second.send(b"GET /healthz HTTP/1.0\r\n\r\n");
    assert_eq!(second.receive(12), b"HTTP/1.0 200");
}

#[test]
fn a_scrape_is_gzipped_only_for_those_who_ask() {
    let setup = Forwarded::start("");
    let mut link = setup.link();
    (0..20).for_each(|number| refuse(&mut link, &format!("c{number}")));
    for (offer, gzipped) in [("gzip", true), ("br, GZIP;q=0.5", true), ("gzip; q=0", false), ("identity", false)] {
        let (mut stream, mut answer) = (TcpStream::connect(&setup.proxy.admin).unwrap(), Vec::new());
        write!(stream, "GET /metrics HTTP/1.1\r\nHost: localhost\r\nAccept-Encoding: {offer}\r\n\r\n").unwrap();
        stream.read_to_end(&mut answer).unwrap();
        let (head, mut body) = answer.split_at(answer.windows(4).position(|bytes| bytes == b"\r\n\r\n").unwrap() + 4);
        let (head, mut text) = (str::from_utf8(head).unwrap(), String::new());
        assert_eq!(head.contains("content-encoding: gzip"), gzipped, "{offer}");
        assert!(head.contains(&format!("content-length: {}\r", body.len())));
        if gzipped {
            flate2::read::GzDecoder::new(body).read_to_string(&mut text)
        } else {
            body.read_to_string(&mut text)
        }
        .unwrap();
        assert!(text.ends_with("# EOF\n"));
        assert_eq!(Scrape::parse(&text).sum("partition_errors_total", &[]), 20.0);
    }
}

#[test]
fn a_drill_cannot_pass_on_a_filter_that_left_out_every_topic() {
    let mut setup = Forwarded::start("--topics odres");
    refuse(&mut setup.link(), "c");
    setup.proxy.stop();
    let gate =
        Command::new(BINARY).args(["report", "--max-stall=1ms"]).arg(setup.proxy.events_file()).output().unwrap();
    assert_eq!(gate.status.code(), Some(2));
    assert!(String::from_utf8_lossy(&gate.stderr).contains("left out every topic"));
}
