//! Clients whose silences and old batches look like stalls, on a cluster where nothing happens.

use std::time::Duration;

use serde_json::Value;

use super::cluster::{Cluster, Listener};
use super::driver::{Client, Library, Message, Pace};
use crate::support::proxy::Proxy;
use crate::support::{free_ports, sleep_ms};

/// Returns each client's name, its messages, and the stalls that it was given.
pub fn run(cluster: &mut Cluster, libraries: &[Library], millis: u64) -> Vec<(String, Vec<Message>, Vec<Value>)> {
    cluster.operator.create("calm", &[&[1, 2, 3], &[2, 3, 1]]);
    cluster.operator.create("empty", &[&[1, 2, 3], &[2, 3, 1]]);
    let (listen, steady) = (free_ports(8), Pace::steady(2, 100));
    let mut proxy = Proxy::start(&format!("--bootstrap {} --listen {listen}", cluster.bootstrap(Listener::Direct)));
    let bootstrap = format!("127.0.0.1:{listen}");
    let habits: [(&str, Option<Pace>, &[&str]); 5] = [
        ("idle", Some(Pace::steady(2, 7000)), &[]),
        ("bursty", Some(Pace { burst: 200, ..Pace::steady(2, 2500) }), &[]),
        ("lingering", Some(steady), &["linger.ms=700"]),
        ("event-time", Some(Pace { event_time_lag: Some(Duration::from_secs(60)), ..steady }), &[]),
        ("idle-consumer", None, &[]),
    ];
    let mut drivers = Vec::new();
    for (library, (habit, pace, settings)) in libraries.iter().flat_map(|library| habits.map(|habit| (*library, habit)))
    {
        let id = format!("{}-{habit}", library.name());
        let client = Client {
            library,
            id: &id,
            bootstrap: &bootstrap,
            topic: if pace.is_some() { "calm" } else { "empty" },
            settings,
            folder: cluster.folder(),
        };
        let driver = match pace {
            Some(pace) => client.produce(pace),
            None if matches!(library, Library::Sarama | Library::KafkaPython) => continue,
            None => client.consume(),
        };
        // One at a time: many starting at once would starve the brokers, which is a real stall.
        let api = if pace.is_some() { "Produce" } else { "Fetch" };
        crate::support::wait_until("a client to begin", || {
            proxy.metric("response_bytes_total", &[("client_id", &id), ("api", api)]) > 0.0
        });
        drivers.push((id, driver));
    }
    sleep_ms(millis);
    proxy.stop();
    let stalls = [proxy.events("stall"), proxy.events("wait")].concat();
    drivers
        .into_iter()
        .map(|(id, driver)| {
            (id.clone(), driver.messages(), stalls.iter().filter(|stall| stall["client_id"] == id).cloned().collect())
        })
        .collect()
}
