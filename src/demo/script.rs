//! What happens to the mock cluster, and when.

use std::time::Duration;

use rdkafka::error::KafkaResult;
use rdkafka::mocking::MockCluster;
use rdkafka::producer::DefaultProducerContext;

type Cluster = MockCluster<'static, DefaultProducerContext>;
/// What to say, what to do, and how long to wait afterwards.
type Step = (&'static str, fn(&Cluster) -> KafkaResult<()>, Duration);

pub const TOPIC: &str = "orders";
pub const PARTITIONS: i32 = 3;
pub const WARM_UP: Duration = Duration::from_secs(2);
/// A third of Kafka's default. A broker that is replaced much sooner has handed over.
const SESSION_TIMEOUT: Duration = Duration::from_secs(3);
const FREEZE: Duration = Duration::from_millis(3500);

pub struct Act {
    pub name: &'static str,
    pub steps: &'static [Step],
}

/// It ends as it began, so that it can be repeated. The mock crashes on a leaderless partition,
/// so there is none.
pub static SCRIPT: [Act; 4] = [
    Act {
        name: "leader moves",
        steps: &[(
            "orders/2 moves from broker 3 to broker 2",
            |cluster| cluster.partition_leader(TOPIC, 2, Some(2)),
            Duration::from_secs(5),
        )],
    },
    Act {
        name: "broker crashes",
        steps: &[
            ("broker 2 crashes, and no error code says so", |cluster| cluster.broker_down(2), SESSION_TIMEOUT),
            (
                "its two partitions move to broker 3",
                |cluster| {
                    [1, 2].into_iter().try_for_each(|partition| cluster.partition_leader(TOPIC, partition, Some(3)))
                },
                Duration::from_secs(3),
            ),
            ("broker 2 is back", |cluster| cluster.broker_up(2), Duration::from_secs(2)),
        ],
    },
    Act {
        name: "leader returns",
        steps: &[(
            "orders/1 moves back to broker 2",
            |cluster| cluster.partition_leader(TOPIC, 1, Some(2)),
            Duration::from_secs(8),
        )],
    },
    Act {
        name: "broker freezes",
        steps: &[
            (
                "broker 1 freezes, with its connections open",
                |cluster| cluster.broker_round_trip_time(1, FREEZE),
                FREEZE.saturating_sub(Duration::from_millis(100)),
            ),
            ("broker 1 thaws", |cluster| cluster.broker_round_trip_time(1, Duration::ZERO), Duration::from_secs(3)),
        ],
    },
];

pub fn cluster() -> KafkaResult<Cluster> {
    let cluster = MockCluster::new(3)?;
    cluster.create_topic(TOPIC, PARTITIONS, 3)?;
    (0..PARTITIONS).try_for_each(|partition| cluster.partition_leader(TOPIC, partition, Some(partition + 1)))?;
    Ok(cluster)
}
