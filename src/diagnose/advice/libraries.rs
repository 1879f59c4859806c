//! Each client library's settings, in its own words. Only `advice` reads it. Every piece has a case in `benches/advice`.

use crate::event::{ClientSeen, Role};

/// A way in which a client waits by its own choice.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Wait {
    Timeout,
    /// Before it sends again, or asks again who leads.
    Backoff,
}

impl Wait {
    pub fn name(self) -> &'static str {
        match self {
            Self::Timeout => "its request timeout",
            Self::Backoff => "its backoff",
        }
    }
}

type Settings = &'static [&'static str];
type Version = (u32, u32);

pub struct Piece {
    role: Role,
    wait: Wait,
    since: Option<Version>,
    settings: Settings,
}

pub struct Library {
    /// Any of these in the name or version that it announces, or in its default client id.
    marks: Settings,
    pub name: &'static str,
    pieces: &'static [Piece],
    /// A retry that comes sooner must not write a second copy. It has all that the library refuses to start without,
    /// and the default life of a record: with few requests in flight, more would expire under a short one.
    idempotence: Settings,
    acks_all: &'static str,
    /// The wire does not show how many tries a producer has, and shorter waits would use them up sooner.
    tries: Settings,
    /// A long poll must end well within the request timeout.
    fetch_wait: &'static str,
    /// Why it has no other piece.
    otherwise: &'static str,
}

const USUAL_FETCH_WAIT_MS: u32 = 500;
const UNPROVEN: &str = "no set of its settings has been shown both to shorten that and to keep every record";
const NO_PIECES: Library = Library {
    marks: &[],
    name: "",
    pieces: &[],
    idempotence: &[],
    acks_all: "",
    tries: &[],
    fetch_wait: "",
    otherwise: UNPROVEN,
};

const fn writing(wait: Wait, since: Option<Version>, settings: Settings) -> Piece {
    Piece { role: Role::Produce, wait, since, settings }
}

const LIBRARIES: [Library; 8] = [
    Library {
        marks: &["apache-kafka-java"],
        name: "the Java client",
        pieces: &[
            writing(Wait::Timeout, None, &["request.timeout.ms=5000"]),
            writing(Wait::Backoff, Some((3, 7)), &["retry.backoff.max.ms=100", "reconnect.backoff.max.ms=250"]),
        ],
        idempotence: &[
            "enable.idempotence=true",
            "max.in.flight.requests.per.connection=5",
            "delivery.timeout.ms>=120000",
        ],
        acks_all: "acks=all",
        tries: &["retries=2147483647"],
        ..NO_PIECES
    },
    Library {
        marks: &["rdkafka", "confluent-kafka", "kcat", "karafka", "waterdrop"],
        name: "librdkafka",
        pieces: &[
            writing(Wait::Timeout, None, &["socket.timeout.ms=5000"]),
            writing(Wait::Backoff, Some((2, 3)), &["retry.backoff.max.ms=100"]),
            Piece { role: Role::Fetch, wait: Wait::Timeout, since: None, settings: &["socket.timeout.ms=5000"] },
        ],
        idempotence: &["enable.idempotence=true", "max.in.flight=5", "message.timeout.ms>=300000"],
        acks_all: "acks=all",
        tries: &["retries=2147483647"],
        fetch_wait: "fetch.wait.max.ms=500",
        ..NO_PIECES
    },
    Library {
        marks: &["kgo"],
        name: "franz-go",
        pieces: &[writing(Wait::Backoff, None, &["kgo.MetadataMinAge=100ms", "kgo.RetryBackoffFn=100ms"])],
        tries: &["kgo.RecordRetries=2147483647"],
        ..NO_PIECES
    },
    Library {
        marks: &["aiokafka"],
        name: "aiokafka",
        otherwise: "its request timeout is also how long it keeps a record",
        ..NO_PIECES
    },
    Library { marks: &["kafka-python"], name: "kafka-python", ..NO_PIECES },
    Library {
        marks: &["sarama"],
        name: "sarama",
        otherwise: "it gives up after a few tries, which shorter waits use up sooner",
        ..NO_PIECES
    },
    Library {
        marks: &["kafkajs"],
        name: "KafkaJS",
        otherwise: "it gives up after a few tries, which shorter waits use up sooner",
        ..NO_PIECES
    },
    Library {
        marks: &["segmentio/kafka-go"],
        name: "kafka-go",
        otherwise: "it has no idempotence, and gives up after a few tries, which shorter waits use up sooner",
        ..NO_PIECES
    },
];

impl Library {
    /// A client that announces a library is not judged by its id.
    pub fn of(client: &ClientSeen) -> Option<&'static Self> {
        let said = client.software().unwrap_or_else(|| client.client.client_id.to_string()).to_lowercase();
        LIBRARIES.iter().find(|library| library.marks.iter().any(|mark| said.contains(mark)))
    }

    /// The piece for that client, or why there is none.
    pub fn piece(&self, client: &ClientSeen, role: Role, wait: Wait) -> Result<&Piece, String> {
        let (name, seen) = (self.name, &client.settings);
        let Some(piece) = self.pieces.iter().find(|piece| (piece.role, piece.wait) == (role, wait)) else {
            return Err(format!("in {name}, {}", if role == Role::Produce { self.otherwise } else { UNPROVEN }));
        };
        // One setting governs all of a client's requests, so it must be safe for its writes whatever it waited for.
        let writes = role == Role::Produce || seen.acks.is_some();
        match piece.since {
            Some((major, minor)) if version(client) < piece.since => {
                Err(format!("that needs {name} {major}.{minor} or later"))
            }
            _ if writes && seen.idempotent.is_none() || role == Role::Fetch && seen.fetch_wait_ms.is_none() => {
                Err("these events do not show its settings".to_owned())
            }
            _ if seen.acks == Some(0) => Err("it writes with acks=0".to_owned()),
            _ if seen.idempotent == Some(false) && self.idempotence.is_empty() => {
                Err("it has idempotence turned off, so a retry can write a record twice".to_owned())
            }
            _ => Ok(piece),
        }
    }

    /// With what makes the pieces safe, and without what the wire shows to be so already.
    pub fn whole_set<'a>(
        &self,
        client: &ClientSeen,
        role: Role,
        pieces: impl Iterator<Item = &'a Piece>,
    ) -> Vec<String> {
        let seen = &client.settings;
        let safeguards = [
            (seen.idempotent == Some(false), self.idempotence),
            (seen.acks == Some(1), std::slice::from_ref(&self.acks_all)),
            (seen.acks.is_some(), self.tries),
            (
                role == Role::Fetch && seen.fetch_wait_ms > Some(USUAL_FETCH_WAIT_MS),
                std::slice::from_ref(&self.fetch_wait),
            ),
        ];
        let safeguards = safeguards.into_iter().filter_map(|(needed, settings)| needed.then_some(settings));
        let all = safeguards.chain(pieces.map(|piece| piece.settings)).flatten();
        indexmap::IndexSet::<String>::from_iter(all.map(|setting| (*setting).to_owned())).into_iter().collect()
    }
}

/// A wrapper gives its own version and then librdkafka's, as in `2.16.2-rdkafka-2.16.0`. Confluent's `7.5.0-ccs`
/// is Kafka 3.5.
fn version(client: &ClientSeen) -> Option<Version> {
    let own = client.software_version.as_deref()?.rsplit("rdkafka-").next()?;
    let mut numbers = own.trim_start_matches('v').split(['.', '-']).map(str::parse);
    let (major, minor): Version = numbers.next()?.ok().zip(numbers.next()?.ok())?;
    let is_confluents = own.ends_with("-ccs") || own.ends_with("-ce");
    Some((if is_confluents { major.checked_sub(4)? } else { major }, minor))
}
