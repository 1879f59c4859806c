//! What `run --sockets` takes to watch 200 busy connections.

use std::time::{Duration, Instant};

use crate::contender::{Contender, pinned};
use crate::statistics::at_most;
use crate::support::peer::{Broker, Link};
use crate::support::proxy::BINARY;
use crate::support::sleep_ms;

pub fn watching(rounds: usize) {
    let broker = Broker::start();
    let flags = format!("--sockets --kafka-ports {}", broker.port());
    let mut watcher = Contender::leaderlens("sockets", broker.port(), pinned(BINARY), &flags);
    watcher.stop_polling();
    watcher.poll("/metrics", Duration::from_secs(15));
    let mut links: Vec<Link> = (0..200).map(|_| broker.link(broker.port())).collect();
    sleep_ms(2000);
    let (began, before) = (Instant::now(), watcher.cpu());
    while began.elapsed().as_secs() < 6 * rounds as u64 {
        links.iter_mut().for_each(|link| link.exchange(&[0; 500], &[0; 60]));
        sleep_ms(100);
    }
    let percent = (watcher.cpu() - before) / began.elapsed().as_micros() as f64 * 100.0;
    println!("% of a core: {}. Peak MB: {}", at_most(percent, 1.0), at_most(watcher.megabytes("VmHWM"), 16.0));
    let summary = watcher.proxy().api("summary");
    assert_eq!((&summary["clients"], &summary["pauses"]), (&1.into(), &0.into()));
}
