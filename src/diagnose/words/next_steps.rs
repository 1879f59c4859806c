//! The next step for each kind of finding. What a client should set is for `advice` to say.

use crate::diagnose::advice;
use crate::event::{BlindReason, FindingKind};

pub fn next_step(kind: FindingKind) -> String {
    use FindingKind::*;
    match kind {
        TopicCreation => "None.",
        OfflinePartition => "Run kafka-topics.sh --describe --unavailable-partitions, and restore a replica. An unclean election is a last resort that loses data.",
        MetadataLag => {
            "Check that exactly one controller is active and that events do not wait long in its queue: \
             kafka-metadata-quorum.sh describe --status, or ZooKeeper's latency. Restart no more brokers."
        }
        StaleClient => "Look at that client and its library version; restarting it makes it fetch Metadata afresh.",
        SlowRetry => advice::NOTHING,
        FlappingBroker => "Check that broker's GC pauses, disk and network, and broker.session.timeout.ms.",
        ElectionStorm => "Find the unstable broker: start with the one that lost leadership most often.",
        IsrShrink => "Look for slow or dead followers, and compare the ISR with min.insync.replicas.",
        LeaderImbalance => "In a calm window, run kafka-leader-election.sh --election-type preferred --all-topic-partitions.",
        SuspectedDataLoss => {
            "Check the controller's log and UncleanLeaderElectionsPerSec for an unclean election, and \
             unclean.leader.election.enable on the topic. With acks=1, any election can lose acknowledged records; use acks=all."
        }
        RetryStorm => advice::AGAINST_A_STORM,
        MisroutedWrite => "Those records may be lost, and the producer was not told. Use acks=1 or acks=all where that matters.",
        RecordsGivenUp => "Look in the app's log for the sends that failed, and check whether it sends them again.",
        ProxyRefusing => "The proxy is what keeps these clients out. Do what its message says, or take it out of the path.",
        TlsFailure => "Check the port, the certificates and the --broker-tls flags; the proxy's log has each failure.",
        LoginRefused => "If other brokers take the same login, check this one's credentials store and log. Otherwise check the client's credentials.",
        CoordinatorWait => "Check that broker, and that __consumer_offsets and __transaction_state have leaders and enough replicas in sync.",
        StuckConsumer => "Look at that consumer's log for an error that repeats. Restarting it makes it start again from its committed offsets.",
        OpenTransaction => "Find the producer that has not ended its transaction: kafka-transactions.sh describe-producers, and find-hanging.",
        LongRebalance => "Find the member that has not joined: kafka-consumer-groups.sh --describe --members. One that was killed holds the group until its session.timeout.ms is over.",
        RecordsSkipped => "Those records were never read. Compare the consumer's lag with the topic's retention.ms and retention.bytes.",
        MissingTopic => "Check the topic's name, that it exists, and that the client may describe it.",
        TransientElection | PreferredElection | BrokerLoss | BrokerHang | BrokerIsolated | FollowerLag | SlowBroker | NoElection
        | NetworkPath | BrokerRefusing | ProxyStarved | UnclearFault => "See the fault that raised it.",
        BlindSpot => "See the proxy's log.",
    }
    .to_owned()
}

pub fn to_regain_sight(reason: BlindReason) -> &'static str {
    use BlindReason::*;
    match reason {
        UnknownApi | UnknownVersion => "Upgrade leaderlens, or pin the client to an older protocol version.",
        TooLarge => {
            "If it is Metadata, raise --max-metadata-size; otherwise have the client ask for fewer partitions at once."
        }
        Corrupt | Unpaired | NotKafka | Http => {
            "Check that both ends speak Kafka on this port; if they do, report it as a bug."
        }
        AcksZero => "Use acks=1 or acks=all to make this producer observable.",
        Tls => "To see inside, give a capture --key-log, or set --broker-tls and have the client speak plaintext.",
        OtherCluster => "Run one proxy per cluster.",
        Fault => "Reconnect the client, and report it as a bug with the proxy's log.",
        Bypass => "Make the broker advertise the proxy's address, or use --bootstrap or --transparent.",
        Sidecar => {
            "Check that sidecar, its --admin address and its token. What it still holds is caught up once it answers."
        }
        LostPackets => {
            "Capture with a larger buffer and only Kafka's ports, as in tcpdump -B 65536 'port 9092', and give every file of a ring."
        }
        SnapLength => "Capture whole packets, with tcpdump -s 0.",
        OneDirection => {
            "Capture both directions: tcpdump -i any, with 'port 9092' rather than 'dst port' or 'src port'."
        }
        OneBroker => "Capture on the client's host, which sees its retries at the other brokers.",
        Encrypted => {
            "Give the brokers' ports in --kafka-ports, so that their waits are timed and other TLS is left out."
        }
        Memory => {
            "Raise --max-memory, and the pod's limit with it; or follow less, with --topics or --fold-client-ids."
        }
        Limit => "Raise that limit.",
        Filtered => "Check those patterns: each matches a whole name, and * stands for any text.",
        DroppedEvents => "Give the event log a disk with room and speed. Metrics are unaffected.",
    }
}
