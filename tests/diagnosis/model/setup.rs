//! What a seed draws: the topology, the timings and the client. Times are in microseconds.

use fastrand::Rng;

use crate::scoring::truth::{SECOND, Usage};

pub const MILLI: i64 = 1000;

#[derive(Debug, Clone)]
pub struct Setup {
    pub brokers: i32,
    /// The topic is on the first this many.
    pub hosting: i32,
    pub partitions: i32,
    pub session_timeout: i64,
    pub replica_lag: i64,
    pub round_trip: i64,
    /// Between the controller's decision and a broker's acting on it, at most.
    pub propagation: i64,
    pub start_takes: i64,
    /// Between ApiVersions and the first request.
    pub login_round_trips: u32,
    pub client: Profile,
}

#[derive(Debug, Clone)]
pub struct Profile {
    pub software: &'static str,
    pub usage: Usage,
    /// Between two records of one partition.
    pub interval: i64,
    pub acks: i16,
    pub idempotent: bool,
    pub in_flight: usize,
    pub request_timeout: i64,
    /// Each is the first, and the longest that it doubles up to.
    pub backoff: (i64, i64),
    pub reconnect_backoff: (i64, i64),
    pub metadata_age: i64,
    pub retries_at_once_on_a_hint: bool,
}

impl Profile {
    pub const JAVA: Self = Self {
        software: "apache-kafka-java",
        usage: Usage::Steady,
        interval: 400 * MILLI,
        acks: -1,
        idempotent: true,
        in_flight: 5,
        request_timeout: 30 * SECOND,
        backoff: (100 * MILLI, SECOND),
        reconnect_backoff: (50 * MILLI, SECOND),
        metadata_age: 300 * SECOND,
        retries_at_once_on_a_hint: true,
    };

    pub const LIBRDKAFKA: Self = Self {
        software: "librdkafka",
        idempotent: false,
        in_flight: 1_000_000,
        request_timeout: 60 * SECOND,
        reconnect_backoff: (100 * MILLI, 10 * SECOND),
        retries_at_once_on_a_hint: false,
        ..Self::JAVA
    };

    fn drawn(random: &mut Rng) -> Self {
        let mut one_of = |millis: &[i64]| *random.choice(millis).unwrap() * MILLI;
        let (request_timeout, backoff) =
            (one_of(&[5000, 10_000, 20_000, 30_000, 60_000]), one_of(&[100, 100, 250, 1000]));
        let (metadata_age, interval) = (one_of(&[6000, 300_000, 300_000, 600_000]), one_of(&[50, 100, 200, 400]));
        let usage =
            *random.choice(&[Usage::Steady, Usage::Steady, Usage::Steady, Usage::Sparse, Usage::Consumer]).unwrap();
        let (like, acks) =
            (if random.bool() { Self::JAVA } else { Self::LIBRDKAFKA }, if random.u8(..5) == 0 { 1 } else { -1 });
        Self {
            usage,
            interval: if usage == Usage::Sparse { random.i64(2 * SECOND..6 * SECOND) } else { interval },
            acks,
            idempotent: like.idempotent && acks == -1,
            request_timeout,
            backoff: (backoff, backoff * random.i64(1..=5)),
            metadata_age,
            ..like
        }
    }
}

impl Setup {
    /// As the lab's first shape is, with Kafka's defaults.
    pub fn of_the_lab(client: Profile) -> Self {
        Self {
            brokers: 3,
            hosting: 3,
            partitions: 6,
            session_timeout: 9 * SECOND,
            replica_lag: 30 * SECOND,
            round_trip: MILLI / 5,
            propagation: 900 * MILLI,
            start_takes: 7 * SECOND,
            login_round_trips: 0,
            client,
        }
    }

    pub fn drawn(random: &mut Rng) -> Self {
        let brokers = random.i32(3..=5);
        Self {
            brokers,
            hosting: random.i32(3..=brokers),
            partitions: random.i32(3..=12),
            session_timeout: random.i64(3 * SECOND..=18 * SECOND),
            replica_lag: random.i64(10 * SECOND..=30 * SECOND),
            // As likely in each decade from 0.1 to 150 ms.
            round_trip: (100.0 * 1500_f64.powf(random.f64())) as i64,
            propagation: random.i64(10 * MILLI..=900 * MILLI),
            start_takes: random.i64(3 * SECOND..=20 * SECOND),
            login_round_trips: *random.choice(&[0, 0, 2, 3]).unwrap(),
            client: Profile::drawn(random),
        }
    }
}
