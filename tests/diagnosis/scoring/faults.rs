//! Each fault that can be injected, and what is true of it, in the report's own words.

use serde::{Deserialize, Serialize};

macro_rules! faults {
    ($($(#[$doc:meta])* $fault:ident: $side:ident, $kind:literal $(| $vaguer:literal)* $(, at first $($early:literal)|+)?;)*) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
        pub enum Fault { $($(#[$doc])* $fault,)* }

        impl Fault {
            pub const ALL: &[Self] = &[$(Self::$fault,)*];

            pub fn nature(self) -> Nature {
                match self {
                    $(Self::$fault => Nature {
                        side: Side::$side,
                        kind: $kind,
                        vaguer: &[$($vaguer,)*],
                        while_it_lasts: &[$($($early,)+)?],
                    },)*
                }
            }
        }
    };
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Side {
    Cluster,
    Network,
    Pod,
}

pub struct Nature {
    pub side: Side,
    pub kind: &'static str,
    /// Also true of its broker, and less to the point.
    pub vaguer: &'static [&'static str],
    /// True only of what has happened so far.
    pub while_it_lasts: &'static [&'static str],
}

faults! {
    Move: Cluster, "leader_move";
    Reassignment: Cluster, "leader_move";
    CoordinatorMove: Cluster, "coordinator_move" | "leader_move";
    Restart: Cluster, "broker_restart" | "broker_loss", at first "leader_move";
    RestartAtNewAddress: Cluster, "broker_restart" | "broker_loss", at first "leader_move";
    Crash: Cluster, "broker_crash" | "broker_loss";
    /// It leads none of the apps' partitions.
    DeadFollower: Cluster, "broker_crash" | "broker_loss";
    /// It dies, and a broker with a new id gets its replicas.
    Replacement: Cluster, "broker_crash" | "broker_loss";
    SidecarStartsInOutage: Cluster, "broker_crash" | "broker_loss";
    AppStartsInOutage: Cluster, "broker_crash" | "broker_loss";
    Hang: Cluster, "broker_hang" | "broker_loss", at first "broker_slow";
    PowerLoss: Cluster, "broker_hang" | "broker_loss", at first "broker_slow";
    /// Too short for it to be fenced.
    ShortPause: Cluster, "broker_hang" | "broker_slow";
    Slow: Cluster, "broker_slow" | "broker_hang";
    Refusal: Cluster, "broker_refusing";
    StuckFollower: Cluster, "follower_lag";
    /// Cut off from the cluster, and not from clients.
    Isolation: Cluster, "broker_isolated" | "broker_loss" | "follower_lag" | "stale_metadata" | "broker_refusing" | "broker_slow";
    LostQuorum: Cluster, "no_election";
    /// With every broker up, no app should notice.
    ControllerRestart: Cluster, "no_election";
    LostLastReplica: Cluster, "offline_partition";
    Quota: Cluster, "throttling";
    /// Only the connections that were open.
    BlackHole: Network, "network_path";
    Resets: Network, "network_path";
    Firewall: Network, "network_path";
    PacketLoss: Network, "network_path";
    NameGone: Network, "network_path";
    ProxyKilled: Pod, "proxy";
    FrozenPod: Pod, "proxy";
}

impl Fault {
    /// Whether leaders, and so coordinators, can move in it.
    pub fn moves_leaders(self) -> bool {
        let nature = self.nature();
        nature.kind.ends_with("_move") || nature.vaguer.contains(&"broker_loss") || self == Self::LostQuorum
    }

    /// Whether the other brokers' writes can wait for it.
    pub fn holds_up_writes(self) -> bool {
        self.nature().side == Side::Cluster
            && !self.nature().kind.ends_with("_move")
            && !matches!(self, Self::Quota | Self::Refusal)
    }
}
