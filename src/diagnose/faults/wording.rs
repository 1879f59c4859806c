//! A fault's evidence and next step, in sentences.

use super::fault::{Fault, FaultKind::*};
use crate::diagnose::phrases::moment;
use crate::event::Timestamp;
use crate::text::{counted, span};

impl Fault {
    pub fn evidence(&self, now: Timestamp) -> String {
        let (at, length) = (moment(Timestamp(self.span.start), now), span(self.span.length(now.0).max(0) as f64));
        let who = match (self.broker, &self.address) {
            (Some(id), _) => format!("Broker {id}"),
            (None, Some(address)) => format!("The broker at {address}"),
            (None, None) => "A broker".to_owned(),
        };
        let whom =
            self.client.as_ref().map_or("clients".to_owned(), |client| format!("client {}", client.name.client_id));
        let back = if self.span.is_open() {
            format!(" and has been gone for {length}")
        } else {
            format!(" and was seen back {length} later")
        };
        let lasting = if self.span.is_open() { format!("for {length} so far") } else { format!("for {length}") };
        let with = self.error.as_ref().map_or(String::new(), |error| format!(" with {error}"));
        let what = match (self.kind, self.broker) {
            (LeaderMove, _) if self.moved == 0 => format!("At {at} a leader refused or was missing for a moment."),
            (LeaderMove, Some(id)) => {
                format!("At {at} {} moved off broker {id}, which went on serving.", counted(self.moved, "leader"))
            }
            (LeaderMove, None) => format!("At {at} {} moved, and no broker went away.", counted(self.moved, "leader")),
            (BrokerRestart, _) => format!("{who} handed over and shut down at {at}{back}."),
            (BrokerCrash, _) => format!("{who} dropped its connections at {at} without handing over,{back}."),
            (BrokerHang, _) => format!("{who} stopped answering at {at}{back}."),
            (BrokerLoss, _) => format!("{who} went away at {at}{back}; the wire does not show how."),
            (BrokerSlow, None) if self.address.is_none() => format!(
                "Several brokers left requests waiting for up to {} at {at}; the wire does not show which one held the others up.",
                span(self.longest_ms as f64)
            ),
            (BrokerSlow, _) => format!(
                "{who} left a request waiting for {} at {at}, with no leader change.",
                span(self.longest_ms as f64)
            ),
            (BrokerRefusing, _) => format!("{who} refused {whom}{with} from {at}, {lasting}."),
            (NoElection, _) if self.witnessed => {
                format!("From {at} the controllers had no leader, so no broker could be replaced, {lasting}.")
            }
            (NoElection, _) => format!(
                "From {at} no successor was named for a leader that was gone, {lasting}: the controllers may have had no quorum."
            ),
            (OfflinePartition, _) => {
                format!("From {at} partitions had no leader and no in-sync replica alive, {lasting}.")
            }
            (StaleMetadata, _) => format!("{who} gave outdated Metadata{with} from {at}, {lasting}."),
            (CoordinatorMove, _) => {
                format!("A coordinator moved or was loading at {at}: {} refused{with}, {lasting}.", who.to_lowercase())
            }
            (Throttling, _) => format!("{who} throttled {whom} from {at}, {lasting}."),
            (NetworkPath, _) => format!(
                "At {at} a connection of {whom} to {} hung or was cut, with no sign that the broker itself had stopped.",
                who.to_lowercase()
            ),
            (Proxy, _) if self.longest_ms > self.span.length(now.0) => {
                format!(
                    "At {at} the proxy started again, after being down for at most {}.",
                    span(self.longest_ms as f64)
                )
            }
            (Proxy, _) => format!("From {at} the proxy was turning clients away, {lasting}."),
        };
        match self.successors_seen.filter(|_| self.kind.is_absence() && self.kind != BrokerRestart) {
            Some(seen) => format!(
                "{what} Its {} had {} within {}.",
                counted(self.moved, "partition"),
                if self.moved == 1 { "a new leader" } else { "new leaders" },
                span((seen - self.span.start).max(0) as f64)
            ),
            None => what,
        }
    }

    pub fn next_step(&self) -> &'static str {
        match self.kind {
            LeaderMove => {
                "None, unless this is frequent: then review auto.leader.rebalance.enable, and elect in calm windows."
            }
            BrokerRestart => "None, if it was meant. Wait for a full ISR before restarting the next.",
            BrokerCrash => {
                "Read that broker's log and its host's for a kill or lack of memory. Stop brokers with SIGTERM, so that they hand over first."
            }
            BrokerHang => "Check that broker's GC pauses, disk and host, and the network to it.",
            BrokerLoss => {
                "Check that broker. If it was a restart, stagger restarts: wait for a full ISR before the next."
            }
            BrokerSlow => {
                "Look at saturation (request queue, disk) on that broker and on its followers, not at leadership."
            }
            BrokerRefusing => "Read that broker's log for why it gives that error.",
            NoElection => {
                "Run kafka-metadata-quorum.sh describe --status, and restore a majority of the controllers. Restart no more brokers."
            }
            OfflinePartition => {
                "Run kafka-topics.sh --describe --unavailable-partitions, and restore a replica. An unclean election is a last resort that loses data."
            }
            StaleMetadata => {
                "Check how far that broker lags the controller: kafka-metadata-quorum.sh describe --replication."
            }
            CoordinatorMove => {
                "None, if it was brief. Otherwise check the leaders of __consumer_offsets and __transaction_state."
            }
            Throttling => {
                "Raise that client's quota, or have it send less: kafka-configs.sh --describe --entity-type clients."
            }
            NetworkPath => {
                "Check load balancers, NAT and firewalls between this host and that broker; they often forget idle connections."
            }
            Proxy => "Read the proxy's log.",
        }
    }
}
