//! Which of a client's settings made it wait, in its library's own words, and what changing it would save.

use crate::event::{Name, Reason, Role};
use crate::text::span;

/// The request timeouts that are worth suggesting, in milliseconds. Shorter ones fail healthy writes.
const TIMEOUTS: [f64; 2] = [5000.0, 2000.0];
/// What a retry waits for by default in most libraries.
const USUAL_BACKOFF_MS: f64 = 100.0;

/// Each pair is for a producer and for a consumer.
pub struct Library {
    /// Any of these in the name or version that it announces, or in its default client id.
    marks: &'static [&'static str],
    name: &'static str,
    timeout: [&'static str; 2],
    refresh: [&'static str; 2],
    backoff: [&'static str; 2],
}

const LIBRARIES: [Library; 8] = [
    Library {
        marks: &["apache-kafka-java"],
        name: "the Java client",
        timeout: ["request.timeout.ms"; 2],
        refresh: ["retry.backoff.ms and reconnect.backoff.max.ms"; 2],
        backoff: ["retry.backoff.ms", "retry.backoff.ms and fetch.max.wait.ms"],
    },
    Library {
        marks: &["rdkafka", "confluent-kafka", "kcat", "karafka", "waterdrop"],
        name: "librdkafka",
        timeout: ["socket.timeout.ms"; 2],
        refresh: ["topic.metadata.refresh.fast.interval.ms"; 2],
        backoff: ["retry.backoff.ms", "fetch.error.backoff.ms"],
    },
    Library {
        marks: &["kgo"],
        name: "franz-go",
        timeout: [
            "kgo.ProduceRequestTimeout and kgo.RequestTimeoutOverhead",
            "kgo.FetchMaxWait and kgo.RequestTimeoutOverhead",
        ],
        refresh: ["kgo.MetadataMinAge"; 2],
        backoff: ["kgo.RetryBackoffFn and kgo.MetadataMinAge"; 2],
    },
    Library {
        marks: &["sarama"],
        name: "sarama",
        timeout: ["Net.ReadTimeout"; 2],
        refresh: ["Metadata.Retry.Backoff"; 2],
        backoff: ["Producer.Retry.Backoff", "Consumer.Retry.Backoff"],
    },
    Library {
        marks: &["aiokafka"],
        name: "aiokafka",
        timeout: ["request_timeout_ms"; 2],
        refresh: ["retry_backoff_ms"; 2],
        backoff: ["retry_backoff_ms"; 2],
    },
    Library {
        marks: &["kafka-python"],
        name: "kafka-python",
        timeout: ["request_timeout_ms"; 2],
        refresh: ["retry_backoff_ms and reconnect_backoff_max_ms"; 2],
        backoff: ["retry_backoff_ms"; 2],
    },
    Library {
        marks: &["kafkajs"],
        name: "KafkaJS",
        timeout: ["requestTimeout"; 2],
        refresh: ["retry.initialRetryTime"; 2],
        backoff: ["retry.initialRetryTime and retry.maxRetryTime"; 2],
    },
    Library {
        marks: &["segmentio/kafka-go"],
        name: "kafka-go",
        timeout: ["WriteTimeout", "ReadBatchTimeout"],
        refresh: ["the transport's MetadataTTL", "ReadBackoffMin and ReadBackoffMax"],
        backoff: ["WriteBackoffMin and WriteBackoffMax", "ReadBackoffMin and ReadBackoffMax"],
    },
];

/// `None` if it cannot be told. A client that announces a library is not judged by its id.
pub fn library_of(software: Option<&(Name, Name)>, client_id: &str) -> Option<&'static Library> {
    let said =
        software.map_or_else(|| client_id.to_owned(), |(name, version)| format!("{name} {version}")).to_lowercase();
    LIBRARIES.iter().find(|library| library.marks.iter().any(|mark| said.contains(mark)))
}

/// One kind of the client's own waiting within a pause, in milliseconds.
pub struct OwnWait {
    pub reason: Reason,
    /// Into the pause.
    pub begins: f64,
    pub length: f64,
    pub whole_pause: f64,
}

/// `None` if no setting governs it, or if less than a tenth of the pause would be saved.
pub fn to_wait_less(library: Option<&Library>, role: Role, wait: &OwnWait) -> Option<String> {
    let (plainly, named, remains, change) = match wait.reason {
        Reason::RequestTimeout => {
            // It tries the old leader again each time, until there is a new one.
            let left = |timeout: f64| (wait.begins / timeout).ceil().max(1.0) * timeout - wait.begins;
            let timeout = TIMEOUTS.into_iter().find(|timeout| left(*timeout) < wait.length * 0.75)?;
            (
                "its request timeout",
                library.map(|library| library.timeout),
                left(timeout),
                format!("With a request timeout of {:.0} s", timeout / 1000.0),
            )
        }
        Reason::StaleMetadata => (
            "its wait before it refreshes Metadata",
            library.map(|library| library.refresh),
            USUAL_BACKOFF_MS,
            "With a refresh within 100 ms".to_owned(),
        ),
        Reason::Backoff => (
            "its retry backoff",
            library.map(|library| library.backoff),
            USUAL_BACKOFF_MS,
            "With a backoff of 100 ms".to_owned(),
        ),
        _ => return None,
    };
    let setting = library.zip(named).map_or(format!("Lower {plainly}."), |(library, named)| {
        format!("In {}, lower {}.", library.name, named[role as usize])
    });
    let would_be = wait.whole_pause - wait.length + remains.min(wait.length);
    (would_be < wait.whole_pause * 0.9).then(|| {
        format!(
            "{setting} {change} this pause would have been about {}, not {}.",
            span(would_be),
            span(wait.whole_pause)
        )
    })
}

pub fn to_wait_more(library: Option<&Library>) -> String {
    library.map_or("Raise its retry backoff.".to_owned(), |library| {
        format!("In {}, raise {}.", library.name, library.backoff[0])
    })
}

pub fn to_back_off_less(library: Option<&Library>) -> String {
    library.map_or("Lower its retry backoff.".to_owned(), |library| {
        format!("In {}, lower {}.", library.name, library.backoff[0])
    })
}
