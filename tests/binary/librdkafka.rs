//! Real librdkafka clients and librdkafka's mock cluster, with the proxy between them.

use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::mocking::MockCluster;
use rdkafka::producer::{BaseProducer, BaseRecord, DefaultProducerContext, Producer};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};

use crate::REFUSALS;
use crate::support::proxy::Proxy;
use crate::support::{PATIENCE, free_ports, wait_until};

struct Setup {
    mock: MockCluster<'static, DefaultProducerContext>,
    proxy: Proxy,
    config: ClientConfig,
}

impl Setup {
    fn start() -> Self {
        let (mock, listen) = (MockCluster::new(3).unwrap(), free_ports(8));
        mock.create_topic("orders", 1, 3).unwrap();
        mock.partition_leader("orders", 0, Some(1)).unwrap();
        let proxy = Proxy::start(&format!("--bootstrap {} --listen {listen}", mock.bootstrap_servers()));
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", format!("127.0.0.1:{listen}")).set("client.id", "payments");
        Self { mock, proxy, config }
    }
}

/// Returns how long the app waited for the acknowledgement, in milliseconds.
fn send(producer: &BaseProducer, number: usize) -> f64 {
    let began = Instant::now();
    producer.send(BaseRecord::<(), _>::to("orders").partition(0).payload(&number.to_string())).unwrap();
    producer.flush(PATIENCE).unwrap();
    began.elapsed().as_secs_f64() * 1000.0
}

#[test]
fn each_leader_move_is_one_error_and_one_stall_that_the_app_felt() {
    for idempotent in ["true", "false"] {
        let mut setup = Setup::start();
        let producer: BaseProducer =
            setup.config.set("enable.idempotence", idempotent).set("retry.backoff.ms", "200").create().unwrap();
        (0..5).for_each(|number| _ = send(&producer, number));
        let felt = [2, 3, 1].map(|leader| {
            setup.mock.partition_leader("orders", 0, Some(leader)).unwrap();
            send(&producer, 0)
        });
        assert_eq!(setup.proxy.metric("partition_errors_total", REFUSALS), 3.0);
        assert_eq!(
            setup
                .proxy
                .metric("retry_overhead_seconds_count", &[("client_id", "payments"), ("cause", "leadership_error")]),
            3.0
        );
        assert_eq!(setup.proxy.metric("leader_changes_observed_total", &[("topic", "orders")]), 3.0);
        assert_eq!(
            setup.proxy.metric("retry_overhead_seconds_bucket", &[("cause", "leadership_error"), ("le", "+Inf")]),
            3.0
        );
        setup.proxy.wait_for_log("stall: client payments could not produce orders/0");

        let summary = setup.proxy.stop();
        assert!(summary.lines().any(|line| line.split_whitespace().take(2).eq(["payments", "3"])), "{summary}");
        let stalls: Vec<_> =
            setup.proxy.events("stall").into_iter().filter(|stall| stall["cause"] == "leadership_error").collect();
        assert_eq!(stalls.iter().map(|stall| stall["to_broker"].as_i64().unwrap()).collect::<Vec<_>>(), [2, 3, 1]);
        for (stall, felt) in stalls.iter().zip(felt) {
            // The backoff has 20% of jitter, and the stall lies inside the app's own wait.
            assert!((160.0..=felt).contains(&stall["duration_ms"].as_f64().unwrap()), "{felt} {stall}");
            assert_eq!(stall["producer_id"].is_i64(), idempotent == "true");
        }
    }
}

#[test]
fn a_dead_broker_is_a_stall_with_no_error() {
    let setup = Setup::start();
    let producer: BaseProducer = setup.config.create().unwrap();
    (0..10).for_each(|number| _ = send(&producer, number));
    setup.mock.broker_down(1).unwrap();
    producer.send(BaseRecord::<(), _>::to("orders").partition(0).payload("held")).unwrap();
    setup.proxy.wait_for_event("stall_opened", |_| true);
    setup.mock.partition_leader("orders", 0, Some(2)).unwrap();
    producer.flush(PATIENCE).unwrap();
    let stall = setup.proxy.wait_for_event("stall", |stall| stall["cause"] == "connection");
    assert!(
        stall["duration_ms"].as_f64() > Some(900.0) && stall["from_broker"] == 1 && stall["to_broker"] == 2,
        "{stall}"
    );
    assert_eq!(setup.proxy.metric("partition_errors_total", &[("api", "Produce")]), 0.0);
}

#[test]
fn a_consumer_reads_everything_through_a_move_and_its_stall_is_seen() {
    let mut setup = Setup::start();
    let producer: BaseProducer = setup.config.create().unwrap();
    let consumer: BaseConsumer = setup.config.set("client.id", "reader").set("group.id", "g").create().unwrap();
    let mut assignment = TopicPartitionList::new();
    assignment.add_partition_offset("orders", 0, Offset::Beginning).unwrap();
    consumer.assign(&assignment).unwrap();
    let mut read = Vec::new();
    for (number, leader) in [1, 2, 3].into_iter().enumerate() {
        setup.mock.partition_leader("orders", 0, Some(leader)).unwrap();
        send(&producer, number);
        wait_until("the record", || {
            read.extend(
                consumer
                    .poll(Duration::from_millis(50))
                    .and_then(Result::ok)
                    .map(|message| message.payload().unwrap().to_vec()),
            );
            read.len() > number
        });
    }
    assert_eq!(read, [b"0", b"1", b"2"]);
    setup.proxy.wait_for_event("stall", |stall| {
        stall["client_id"] == "reader" && stall["role"] == "fetch" && stall["to_broker"] == 3
    });
}
