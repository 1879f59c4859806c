//! Kafka's error codes: their names, and what each means for a stall.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, LazyLock};

use kafka_protocol::ResponseError::{self, *};

#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ErrorCode(pub i16);

impl ErrorCode {
    pub const NONE: Self = Self(0);
    pub const OFFSET_OUT_OF_RANGE: Self = Self(1);
    pub const UNKNOWN_TOPIC_OR_PARTITION: Self = Self(3);
    pub const LEADER_NOT_AVAILABLE: Self = Self(5);
    pub const NOT_LEADER_OR_FOLLOWER: Self = Self(6);
    pub const NOT_ENOUGH_REPLICAS: Self = Self(19);
    pub const UNSUPPORTED_VERSION: Self = Self(35);
    /// The broker already has the batch: to the producer, a success.
    pub const DUPLICATE_SEQUENCE_NUMBER: Self = Self(46);
    pub const CONCURRENT_TRANSACTIONS: Self = Self(51);
    pub const FENCED_LEADER_EPOCH: Self = Self(74);

    /// Kafka's spelling. A storm names one error thousands of times, so the text is shared.
    pub fn name(self) -> Arc<str> {
        static NAMES: LazyLock<Vec<Arc<str>>> =
            LazyLock::new(|| (0..256).map(|code| ErrorCode(code).to_string().into()).collect());
        let known = usize::try_from(self.0).ok().and_then(|code| NAMES.get(code));
        known.map_or_else(|| self.to_string().into(), Arc::clone)
    }

    /// By its code, or by its name in any case, including the names that Kafka has since changed.
    pub fn named(text: &str) -> Option<Self> {
        static AS_LOGGED: LazyLock<HashMap<String, ErrorCode>> =
            LazyLock::new(|| (-1..256).map(ErrorCode).map(|code| (code.to_string(), code)).collect());
        AS_LOGGED.get(text).copied().or_else(|| Self::loosely_named(text))
    }

    fn loosely_named(text: &str) -> Option<Self> {
        let letters = |name: &str| name.chars().filter(char::is_ascii_alphanumeric).collect::<String>().to_uppercase();
        let wanted = letters(text);
        match wanted.strip_suffix("EXCEPTION").unwrap_or(&wanted) {
            "NOTLEADER" | "NOTLEADERFORPARTITION" => Some(Self::NOT_LEADER_OR_FOLLOWER),
            "GROUPLOADINPROGRESS" => Some(Self(CoordinatorLoadInProgress.code())),
            "GROUPCOORDINATORNOTAVAILABLE" => Some(Self(CoordinatorNotAvailable.code())),
            "NOTCOORDINATORFORGROUP" => Some(Self(NotCoordinator.code())),
            name => text
                .trim()
                .parse()
                .ok()
                .map(Self)
                .or_else(|| (-1..256).map(Self).find(|code| letters(&code.to_string()) == name)),
        }
    }

    pub fn is_any(self, errors: &[ResponseError]) -> bool {
        errors.iter().any(|error| error.code() == self.0)
    }

    pub fn is_error(self) -> bool {
        self != Self::NONE
    }

    /// The broker does not lead the partition, or does not know yet that it does.
    pub fn is_leadership(self) -> bool {
        self.is_any(&[
            UnknownTopicOrPartition,
            LeaderNotAvailable,
            NotLeaderOrFollower,
            ReplicaNotAvailable,
            KafkaStorageError,
            ListenerNotFound,
            FencedLeaderEpoch,
            UnknownLeaderEpoch,
            OffsetNotAvailable,
            UnknownTopicId,
            RebootstrapRequired,
        ])
    }

    /// What a topic gives between being asked for and being ready.
    pub fn means_no_such_topic_yet(self) -> bool {
        self.is_any(&[UnknownTopicOrPartition, LeaderNotAvailable, UnknownTopicId])
    }

    pub fn is_authorization(self) -> bool {
        self.is_any(&[
            TopicAuthorizationFailed,
            GroupAuthorizationFailed,
            ClusterAuthorizationFailed,
            TransactionalIdAuthorizationFailed,
        ])
    }

    pub fn is_too_few_replicas(self) -> bool {
        self.is_any(&[NotEnoughReplicas, NotEnoughReplicasAfterAppend])
    }

    /// The leader could not get the write replicated: a timeout, or too few replicas in sync.
    pub fn is_replication(self) -> bool {
        self.is_any(&[RequestTimedOut]) || self.is_too_few_replicas()
    }

    /// The broker is not the coordinator, or cannot do a coordinator's work just now.
    pub fn is_coordinator(self) -> bool {
        self.is_replication()
            || self.is_any(&[CoordinatorLoadInProgress, CoordinatorNotAvailable, NotCoordinator, NetworkException])
    }

    /// A transaction before this one is still being completed, which takes a moment in normal use.
    pub fn awaits_transaction(self) -> bool {
        self.is_any(&[ConcurrentTransactions, UnstableOffsetCommit])
    }

    /// Groups and transactions meet it when all is well.
    pub fn is_routine(self) -> bool {
        self.awaits_transaction()
            || self.is_any(&[
                RebalanceInProgress,
                MemberIdRequired,
                UnknownMemberId,
                IllegalGeneration,
                StaleMemberEpoch,
                FencedMemberEpoch,
                GroupIdNotFound,
            ])
    }

    /// Whether a client tries again. Kafka calls the two sequence errors and the offset reset
    /// fatal, yet clients recover from them: they follow any refusal of a pipelined batch.
    pub fn is_retried(self) -> bool {
        self.is_leadership()
            || self.is_any(&[OffsetOutOfRange, OutOfOrderSequenceNumber, ConcurrentTransactions, UnknownProducerId])
            || ResponseError::try_from_code(self.0).is_some_and(|error| error.is_retriable())
    }
}

/// Kafka's own spelling, such as `NOT_LEADER_OR_FOLLOWER`.
impl fmt::Display for ErrorCode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let camel_case = match ResponseError::try_from_code(self.0) {
            None => return f.write_str("NONE"),
            Some(ResponseError::Unknown(code)) => return write!(f, "ERROR_{code}"),
            Some(error) => format!("{error:?}"),
        };
        for (index, letter) in camel_case.chars().enumerate() {
            let separator = if index > 0 && letter.is_ascii_uppercase() { "_" } else { "" };
            write!(f, "{separator}{}", letter.to_ascii_uppercase())?;
        }
        Ok(())
    }
}
