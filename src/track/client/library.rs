//! What is known of a client library's ways, by the name that it gives in ApiVersions.

#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
pub enum Library {
    Java,
    Librdkafka,
    FranzGo,
    Python,
    Sarama,
    #[default]
    Unknown,
}

impl Library {
    pub fn named(software: &str) -> Self {
        let known = [
            ("apache-kafka-java", Self::Java),
            ("rdkafka", Self::Librdkafka),
            ("confluent-kafka", Self::Librdkafka),
            ("kgo", Self::FranzGo),
            ("kafka-python", Self::Python),
            ("aiokafka", Self::Python),
            ("sarama", Self::Sarama),
        ];
        let software = software.to_lowercase();
        known.into_iter().find(|(name, _)| software.contains(name)).map_or(Self::Unknown, |(_, library)| library)
    }

    /// Whether it sends a failed batch again before any newer one, under its old timestamp.
    pub fn retries_in_order(self) -> bool {
        !matches!(self, Self::Sarama | Self::Unknown)
    }

    /// Whether it fetches further only once the app has taken what came before.
    pub fn fetches_on_demand(self) -> bool {
        self == Self::Java
    }
}
