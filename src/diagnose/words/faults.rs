//! A fault, what it rests on and what to do about it, in sentences.

use indexmap::IndexSet;

use super::phrases::{listed, moment};
use crate::diagnose::evidence::{Bytes, Proof, Seen};
use crate::diagnose::faults::FaultKind::{self, *};
use crate::diagnose::faults::{Fact, Fault};
use crate::event::{Need, Timestamp};
use crate::text::{counted, span};
use crate::wire::BrokerId;

const FACTS_TOLD: usize = 2;

/// A clause that says what happened, and not when.
pub fn cause(fault: &Fault) -> String {
    let who = fault.broker().map_or("a broker".to_owned(), |id| format!("broker {id}"));
    let with = fault.error.map_or(String::new(), |error| format!(" with {error}"));
    match fault.kind() {
        _ if fault.candidates.len() > 1 => alternatives(fault),
        LeaderMove if fault.moved == 0 => "a leader refused or was missing for a moment".to_owned(),
        BrokerRefusing if is_authorization(fault) => format!("authorization failed{with}"),
        BrokerRefusing => format!("{who} refused requests{with}"),
        Throttling => format!("{who} enforced a quota"),
        NoElection if fault.rests_on(Seen::NoQuorum) => "the controllers had no quorum".to_owned(),
        NoElection => "no leader was elected, so the controllers may have had no quorum".to_owned(),
        OfflinePartition => "partitions had no in-sync replica alive".to_owned(),
        CoordinatorMove => "a coordinator moved or was loading".to_owned(),
        Proxy if fault.rests_on(Seen::ProxyRestarted) => "the proxy restarted".to_owned(),
        Proxy if !fault.rests_on(Seen::ProxyLate) => "the proxy turned clients away".to_owned(),
        _ => alternatives(fault),
    }
}

pub fn evidence(fault: &Fault, now: Timestamp) -> String {
    let (at, length) = (moment(Timestamp(fault.span.start), now), span(fault.span.length(now.0).max(0) as f64));
    let lasting = if fault.span.is_open() { format!("for {length} so far") } else { format!("for {length}") };
    if fault.candidates.len() > 1 {
        return format!("From {at}, {lasting}, {}.", alternatives(fault));
    }
    let who = match (fault.broker(), &fault.address) {
        (Some(id), _) => format!("Broker {id}"),
        (None, Some(address)) => format!("The broker at {address}"),
        (None, None) => "A broker".to_owned(),
    };
    let back = match (fault.span.is_open(), fault.is_back) {
        (true, _) => format!(" and has been gone for {length}"),
        (false, true) => format!(" and was seen back {length} later"),
        (false, false) => " and was not seen again".to_owned(),
    };
    let (whom, with) = (who.to_lowercase(), fault.error.map_or(String::new(), |error| format!(" with {error}")));
    let what = match (fault.kind(), fault.broker()) {
        (LeaderMove, _) if fault.moved == 0 => format!("At {at} a leader refused or was missing for a moment."),
        (LeaderMove, Some(id)) => {
            format!("At {at} {} moved off broker {id}, which went on serving.", counted(fault.moved, "leader"))
        }
        (LeaderMove, None) => format!("At {at} {} moved, and no broker went away.", counted(fault.moved, "leader")),
        (BrokerRestart, _) => format!("{who} handed over and shut down at {at}{back}."),
        (BrokerCrash, _) => format!("{who} dropped its connections at {at} without handing over,{back}."),
        (BrokerHang, _) => format!("{who} stopped answering at {at}{back}."),
        (BrokerLoss | Unclear, _) => format!("{who} was gone by {at}{back}; the wire does not show how it went."),
        (BrokerIsolated, _) => {
            format!("{who} was cut off from the cluster at {at}, {lasting}, and went on taking requests.")
        }
        (BrokerSlow, _) => format!("{who} kept requests waiting for up to {} at {at}.", span(fault.longest_ms as f64)),
        (FollowerLag, _) => format!("{who} stopped replicating at {at}, and writes at other brokers waited {lasting}."),
        (BrokerRefusing, _) if is_authorization(fault) => {
            format!("From {at} a client's authorization failed{with}, {lasting}.")
        }
        (BrokerRefusing, _) => match fault.bytes {
            Some(bytes) => {
                format!("{who} closed the connection on each request of {bytes} bytes from {at}, {lasting}.")
            }
            None => format!("{who} refused clients{with} from {at}, {lasting}."),
        },
        (NoElection, _) if fault.rests_on(Seen::NoQuorum) => {
            format!("From {at} the controllers had no leader, so no broker could be replaced, {lasting}.")
        }
        (NoElection, _) => format!(
            "From {at} no successor was named for a leader that was gone, {lasting}: the controllers may have had no quorum."
        ),
        (OfflinePartition, _) => format!("From {at} partitions had no leader and no in-sync replica alive, {lasting}."),
        (StaleMetadata, _) => format!("{who} gave outdated Metadata{with} from {at}, {lasting}."),
        (CoordinatorMove, _) => format!("A coordinator moved or was loading at {at}: {whom} refused{with}, {lasting}."),
        (Throttling, None) => format!("Brokers throttled clients from {at}, {lasting}."),
        (Throttling, Some(_)) => format!("{who} throttled clients from {at}, {lasting}."),
        (NetworkPath, None) if fault.address.is_none() => {
            format!("From {at} packets were lost on the way to and from the brokers, {lasting}.")
        }
        (NetworkPath, _) => format!("From {at} the path to {whom} was cut or lost packets, {lasting}."),
        (Proxy, _) if fault.rests_on(Seen::ProxyRestarted) => format!("At {at} the proxy started again."),
        (Proxy, _) if fault.rests_on(Seen::ProxyLate) => {
            format!("From {at} the proxy or its host was frozen or starved of CPU, {lasting}.")
        }
        (Proxy, _) => format!("From {at} the proxy was turning clients away, {lasting}."),
    };
    match fault.replaced_by.filter(|_| fault.kind().gets_replaced() && fault.kind() != BrokerRestart && fault.moved > 0)
    {
        Some(replaced) => format!(
            "{what} Its {} had {} within {}.",
            counted(fault.moved, "partition"),
            if fault.moved == 1 { "a new leader" } else { "new leaders" },
            span((replaced - fault.span.start).max(0) as f64)
        ),
        None => what,
    }
}

fn is_authorization(fault: &Fault) -> bool {
    fault.error.is_some_and(|error| error.is_authorization())
}

/// Such as "one of brokers 1, 2 and 3 froze or was cut off from the cluster".
fn alternatives(fault: &Fault) -> String {
    let mut by_kind: Vec<(FaultKind, Vec<BrokerId>)> = Vec::new();
    for group in fault.candidates.chunk_by(|a, b| a.kind == b.kind) {
        by_kind.push((group[0].kind, group.iter().filter_map(|candidate| candidate.broker).collect()));
    }
    let is_of_broker = |(kind, ids): &(FaultKind, Vec<BrokerId>)| match kind {
        NetworkPath => !ids.is_empty() || fault.address.is_some(),
        Proxy | LeaderMove => !ids.is_empty(),
        _ => true,
    };
    let clauses = by_kind.chunk_by(|a, b| a.1 == b.1 && is_of_broker(a) && is_of_broker(b)).map(|group| {
        let who = match (&group[0].1[..], &fault.address) {
            _ if !is_of_broker(&group[0]) => String::new(),
            ([], Some(address)) => format!("the broker at {address} "),
            ([], None) => "a broker ".to_owned(),
            ([id], _) => format!("broker {id} "),
            (ids, _) => format!("one of brokers {} ", listed(ids.iter().map(BrokerId::to_string), "and")),
        };
        let manners = listed(group.iter().map(|(kind, _)| manner(*kind, who.is_empty()).to_owned()), "or");
        format!("{who}{manners}")
    });
    clauses.collect::<Vec<_>>().join(", or ")
}

fn manner(kind: FaultKind, is_nameless: bool) -> &'static str {
    match kind {
        LeaderMove if is_nameless => "leaders moved",
        LeaderMove => "handed leaders over",
        BrokerRestart => "shut down",
        BrokerCrash => "crashed",
        BrokerHang => "froze",
        BrokerLoss | Unclear | OfflinePartition | NoElection => "went away",
        BrokerIsolated => "was cut off from the cluster",
        BrokerSlow => "was slow",
        FollowerLag => "stopped replicating",
        BrokerRefusing => "was refusing",
        Throttling => "enforced a quota",
        StaleMetadata => "had outdated Metadata",
        CoordinatorMove => "stopped coordinating",
        NetworkPath if is_nameless => "the network lost packets",
        NetworkPath => "was out of this host's reach",
        Proxy => "the proxy's host stood still",
    }
}

/// As much of its basis as a first screen has room for. What other brokers did would only puzzle beside a sure answer.
pub fn facts(fault: &Fault) -> Vec<String> {
    let is_apt = |fact: &Fact| match (fact, fault.broker()) {
        _ if fault.candidates.len() > 1 => true,
        (Fact::Clue { broker, .. }, accused) => broker.is_none() || *broker == accused,
        (Fact::Proof(..), _) => false,
    };
    fault.basis.iter().zip(basis(fault)).filter(|(fact, _)| is_apt(fact)).map(|(_, it)| it).take(FACTS_TOLD).collect()
}

/// `None` if it asks nothing of anyone.
pub fn step_to_take(fault: &Fault) -> Option<String> {
    Some(next_step(fault)).filter(|step| !step.starts_with("None"))
}

pub fn basis(fault: &Fault) -> Vec<String> {
    let sentence = |fact: &Fact| match *fact {
        Fact::Proof(proof, id) => match proof {
            Proof::Replicated => format!("Broker {id} was replicating other brokers' writes."),
            Proof::Wrote => format!("Broker {id} answered its own writes promptly."),
            Proof::Leading => format!("Broker {id} was still counted on long after its session had run out."),
            _ => format!("Broker {id} answered other requests."),
        },
        Fact::Clue { seen, broker, longest_ms, error } => {
            let who = broker.map_or("A broker".to_owned(), |id| format!("Broker {id}"));
            let (whom, length) = (who.to_lowercase(), span(longest_ms as f64));
            let error = error.map_or("an error".to_owned(), |error| error.to_string());
            match seen {
                Seen::Silence(_, Bytes::Unacknowledged) => {
                    format!("Bytes sent to {whom} were not acknowledged, and a request waited for {length}.")
                }
                Seen::Silence(_, Bytes::Unrecorded) => format!("A request to {whom} had no answer for {length}."),
                Seen::Silence(Need::Coordinator, _) => {
                    format!(
                        "{who} had received a request that may need other brokers, and did not answer for {length}."
                    )
                }
                Seen::Silence(Need::Followers, _) => {
                    format!("{who} had received a write that needs its followers, and did not answer for {length}.")
                }
                Seen::Silence(..) => format!("{who} had received a request, and no answer came for {length}."),
                Seen::Dropped | Seen::Closed => format!("The connection to {whom} was closed from its side."),
                Seen::Undialled => format!("Dials to {whom} failed."),
                Seen::Barred => {
                    format!("Dials to {whom} went on failing for {length} after the cluster had taken it back.")
                }
                Seen::Refusal | Seen::CoordinatorRefusal | Seen::DeniedTopic => format!("{who} answered with {error}."),
                Seen::Starved => {
                    format!("{who} gave a consumer nothing for {length}, while records went to another broker.")
                }
                Seen::Throttled => format!("{who} told a client to hold off."),
                Seen::TlsFailed => "A TLS handshake failed.".to_owned(),
                Seen::WitnessIgnored => format!("{who} did not answer the witness for {length}."),
                Seen::WitnessRefused => format!("The witness could not dial {whom}."),
                Seen::LostLead => format!("{who} lost the lead of partitions."),
                Seen::Deposed => format!("{who} lost the lead and its place in the ISR."),
                Seen::LeftIsr => format!("{who} left an ISR."),
                Seen::Unlisted => format!("Metadata no longer listed {whom}."),
                Seen::Leaderless => "Metadata showed a partition with no leader.".to_owned(),
                Seen::Offline => "Metadata showed a partition with no leader and no in-sync replica alive.".to_owned(),
                Seen::StaleAnswer | Seen::Lagging => {
                    format!("{who} named leaders that had been replaced, for {length}.")
                }
                Seen::NoQuorum => "The witness found that the controllers had no leader.".to_owned(),
                Seen::ProxyLate => format!("The proxy's own timer fired {length} late."),
                Seen::ProxyRefused => "The proxy turned a client away.".to_owned(),
                Seen::ProxyRestarted => "A new run took over the listeners of the one before.".to_owned(),
            }
        }
    };
    fault.basis.iter().map(sentence).collect()
}

pub fn next_step(fault: &Fault) -> String {
    let has = |kind| fault.candidates.iter().any(|candidate| candidate.kind == kind);
    if fault.candidates.len() > 1 {
        let check = |kind| match kind {
            Proxy => "this host's CPU throttling and pauses",
            NetworkPath => "whether another host could reach the broker then",
            FollowerLag => "which broker leaves the ISR (kafka-topics.sh --describe --under-replicated-partitions)",
            BrokerRestart | BrokerCrash | BrokerHang | BrokerLoss | BrokerIsolated | BrokerSlow | Unclear => {
                "which broker's log has a gap, a start or a lost controller at that time"
            }
            LeaderMove | CoordinatorMove | NoElection | OfflinePartition => "the controller's log for elections then",
            BrokerRefusing | StaleMetadata => "the broker's log for errors then",
            Throttling => "the client's quota",
        };
        // Those nearest to the reader come first.
        let kinds = [Proxy, NetworkPath, FollowerLag].into_iter().chain(FaultKind::ALL.iter().copied());
        let checks =
            IndexSet::<_>::from_iter(kinds.filter(|kind| has(*kind)).map(check)).into_iter().map(str::to_owned);
        let is_witnessed = fault.rests_on(Seen::WitnessIgnored) || fault.rests_on(Seen::WitnessRefused);
        let witness = if is_witnessed { "" } else { " With --witness, leaderlens asks each broker itself." };
        return format!("To tell which, check {}.{witness}", listed(checks, "and"));
    }
    match fault.kind() {
        LeaderMove => "None, unless this is frequent: then review auto.leader.rebalance.enable, and elect in calm windows.",
        BrokerRestart => "None, if it was meant. Wait for a full ISR before restarting the next.",
        BrokerCrash => "Read that broker's log and its host's for a kill or lack of memory. Stop brokers with SIGTERM, so that they hand over first.",
        BrokerHang => "Check that broker's GC pauses, disk and host, and the network to it.",
        BrokerLoss | Unclear => "Read that broker's log and its host's: a shutdown, a kill and a gap each look different there.",
        BrokerIsolated => "Check the network between that broker and the controllers and other brokers. Stopping it frees the clients that still wait on it.",
        BrokerSlow => "Look at that broker's saturation (request queue, disk, GC pauses), not at leadership.",
        FollowerLag => "Check that broker's replica fetchers, its disk and its network to the other brokers. The leaders that waited for it are sound.",
        BrokerRefusing if fault.bytes.is_some() => "Compare that size with the broker's socket.request.max.bytes, and have the client send smaller requests.",
        BrokerRefusing if fault.error.is_some_and(|error| error.is_too_few_replicas()) => {
            "Compare the topic's min.insync.replicas with its replicas and its ISR: kafka-topics.sh --describe."
        }
        BrokerRefusing if is_authorization(fault) => "Check that client's ACLs, and who changed them: kafka-acls.sh --list. The brokers are sound.",
        BrokerRefusing => "Read that broker's log for why it gives that error.",
        NoElection => "Run kafka-metadata-quorum.sh describe --status, and restore a majority of the controllers. Restart no more brokers.",
        OfflinePartition => "Run kafka-topics.sh --describe --unavailable-partitions, and restore a replica. An unclean election is a last resort that loses data.",
        StaleMetadata => "Check how far that broker lags the controller: kafka-metadata-quorum.sh describe --replication.",
        CoordinatorMove => "None, if it was brief. Otherwise check the leaders of __consumer_offsets and __transaction_state.",
        Throttling => "Raise that client's quota, or have it send less: kafka-configs.sh --describe --entity-type clients.",
        NetworkPath if fault.broker().is_none() && fault.address.is_none() => "Check this host's network: drops on its interface, its conntrack table and its link.",
        NetworkPath => "Check load balancers, NAT, firewalls and DNS between this host and that broker.",
        Proxy if fault.rests_on(Seen::ProxyLate) => "Check the pod's CPU limit and throttling, and whether its host was paused or swapping.",
        Proxy => "Read the proxy's log.",
    }
    .to_owned()
}
