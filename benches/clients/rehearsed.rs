//! Each library in a rehearsal of its own, in front of one single broker.

use std::process::Command;

use serde_json::Value;

use crate::cluster::{CLIENT_PORT, Cluster, Login, client_name};
use crate::harness::driver::{Client, Library, Pace};
use crate::network::Network;
use crate::support::process::Process;
use crate::support::proxy::BINARY;
use crate::support::{free_ports, sleep_ms, wait_until};
use crate::{Cost, Costs, PACE_MS, PARTITIONS};

pub fn record(faults: &[&str]) -> Costs {
    let scratch = tempfile::tempdir().unwrap();
    let (folder, mut network) = (scratch.path(), Network::start(0, scratch.path()));
    let mut cluster = Cluster::start(1, Login::None, &mut network, folder);
    let running = Library::ALL.map(|library| {
        let (id, bootstrap, mut command) =
            (library.name(), &format!("127.0.0.1:{}", free_ports(4)), Command::new(BINARY));
        cluster.operator.create(id, &[&[1][..]; PARTITIONS as usize]);
        command.args(["rehearse", "--bootstrap", &format!("{}:{CLIENT_PORT}", client_name(1)), "--listen", bootstrap]);
        command.args(["--format", "json", "--faults", &faults.join(",")]);
        let rehearsal = Process::spawn(&mut command, &folder.join(format!("{id}-rehearsal")));
        wait_until("the rehearsal to listen", || rehearsal.stderr().contains("Listening"));
        let driver = Client { library, id, bootstrap, topic: id, settings: &[], folder }
            .produce(Pace::steady(PARTITIONS, PACE_MS));
        driver.wait_for_progress(PARTITIONS);
        (id, rehearsal, driver)
    });
    let mut costs = Costs::new();
    for (id, mut rehearsal, _driver) in running {
        while rehearsal.exited().is_none() {
            sleep_ms(500);
        }
        assert!(rehearsal.wait().success(), "{id}: {}", rehearsal.stderr());
        for row in serde_json::from_str::<Value>(&rehearsal.stdout()).unwrap()["rehearsal"].as_array().unwrap() {
            eprintln!("{row}");
            let by_fault = costs.entry(id.to_owned()).or_default();
            by_fault.entry(row["fault"].as_str().unwrap().to_owned()).or_default().push(Cost {
                pause_ms: row["pause_ms"].as_f64().unwrap(),
                lost: row["records_given_up"].as_u64().unwrap(),
                doubled: row["records_written_twice"].as_u64().unwrap(),
                uncounted_losses: row["uncounted_losses"].as_str().unwrap().to_owned(),
                advised: serde_json::from_value(row["advised_settings"].clone()).unwrap(),
            });
        }
    }
    costs
}
