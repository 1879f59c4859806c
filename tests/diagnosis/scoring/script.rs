//! How each fault is brought about and undone, on a real cluster and in the model alike.

use super::faults::Fault;
use super::truth::{Billing, Injected};

/// What the network does to packets.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Cut {
    /// All to and from its host.
    Host(i32),
    /// Its own fetches from the other brokers.
    Fetches(i32),
    FromCluster(i32),
    FromApps(i32),
    /// Those of the apps' connections to it that are open now.
    Connections(i32),
    /// It answers the apps' packets to that broker with resets.
    Resets(i32),
    /// A fifth of those to and from the apps.
    Loss,
}

/// Of the replicas of the apps' partitions, as a change to how they were made.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Layout {
    Usual,
    Rotated,
    LedByOthers(i32),
    /// It is the only replica of the first partition that it leads.
    OnlyReplica(i32),
    /// The first partition that it leads has a spare broker in its place, or else one replica fewer.
    Without(i32),
}

impl Layout {
    pub fn of(self, usual: &[Vec<i32>], brokers: &[i32]) -> Vec<Vec<i32>> {
        let mut layout = usual.to_vec();
        let led_by = |broker| usual.iter().position(|replicas| replicas[0] == broker);
        match self {
            Self::Usual => {}
            Self::Rotated => layout.iter_mut().for_each(|replicas| replicas.rotate_left(1)),
            Self::LedByOthers(broker) => {
                layout.iter_mut().for_each(|replicas| replicas.sort_by_key(|id| *id == broker))
            }
            Self::OnlyReplica(broker) => layout[led_by(broker).unwrap()] = vec![broker],
            Self::Without(broker) => {
                let replicas = &mut layout[led_by(broker).unwrap()];
                replicas.extend(brokers.iter().find(|spare| !replicas.contains(spare)));
                replicas.remove(0);
            }
        }
        layout
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Act {
    /// It hands its leaders over first.
    Stop(i32),
    Kill(i32),
    /// It is over once the broker is listed.
    Start(i32),
    Readdress(i32),
    /// Starts a broker with a new id, and gives it the replicas of this one.
    Replace(i32),
    Freeze(i32),
    Thaw(i32),
    Refuse(i32),
    StopRefusing(i32),
    KillController,
    StartController,
    Throttle,
    StopThrottling,
    LayOut(Layout),
    MoveCoordinators,
    /// Waits for every replica to be in sync.
    CatchUp,
    Elect,
    /// Kafka does not by itself elect a last replica that has crashed, as it may have lost records.
    Revive(i32),
    Cut(Cut),
    Mend,
    ForgetName(i32),
    RestoreNames,
    KillSidecars,
    StartSidecars,
    FreezePods,
    ThawPods,
    StartApp,
}

pub trait Stage: Sized {
    fn now(&self) -> i64;
    fn wait(&mut self, millis: u64);
    fn act(&mut self, act: Act);
    /// Waits until the apps have got through again, and a little longer.
    fn settle(&mut self);
    /// Whether every partition is laid out and led as it was made.
    fn is_as_usual(&mut self) -> bool;
    fn injected(&mut self) -> &mut Vec<Injected>;

    fn note(&mut self, fault: Fault, billing: Billing, broker: Option<i32>, play: impl FnOnce(&mut Self)) {
        let (start, index) = (self.now(), self.injected().len());
        self.injected().push(Injected { fault, billing, broker, span: start..start });
        play(self);
        self.injected()[index].span.end = self.now();
    }

    /// `meanwhile` fills the time for which the fault lasts, and is told the usual milliseconds.
    fn inject(&mut self, fault: Fault, broker: i32, mut meanwhile: impl FnMut(&mut Self, u64)) {
        use Act::*;
        use Fault as F;
        let layout = match fault {
            F::DeadFollower => Some(Layout::LedByOthers(broker)),
            F::LostLastReplica => Some(Layout::OnlyReplica(broker)),
            _ => None,
        };
        if let Some(layout) = layout {
            self.rearrange(layout);
        }
        let cut = Act::Cut;
        // What is done, for how many seconds, and what undoes it. Each lasts past the timeouts that decide its course.
        let (doing, seconds, undoing): (&[Act], _, &[Act]) = match fault {
            F::Move => (&[LayOut(Layout::Rotated), Elect], 0, &[]),
            F::Reassignment => (&[LayOut(Layout::Without(broker))], 0, &[]),
            F::CoordinatorMove => (&[MoveCoordinators, Elect], 0, &[]),
            F::Restart => (&[Stop(broker)], 0, &[Start(broker)]),
            F::RestartAtNewAddress => (&[Stop(broker), Readdress(broker)], 0, &[Start(broker)]),
            F::Crash | F::DeadFollower | F::SidecarStartsInOutage | F::AppStartsInOutage => {
                (&[Kill(broker)], 12, &[Start(broker)])
            }
            F::LostLastReplica => (&[Kill(broker)], 12, &[Start(broker), Revive(broker)]),
            F::Replacement => (&[Kill(broker)], 12, &[Replace(broker)]),
            F::Hang => (&[Freeze(broker)], 20, &[Thaw(broker)]),
            F::PowerLoss => (&[cut(self::Cut::Host(broker)), Kill(broker)], 35, &[Mend, Start(broker)]),
            F::ShortPause => (&[Freeze(broker)], 4, &[Thaw(broker)]),
            F::Slow => (&[], 0, &[]),
            F::Refusal => (&[Refuse(broker)], 6, &[StopRefusing(broker)]),
            F::StuckFollower => (&[cut(self::Cut::Fetches(broker))], 48, &[Mend]),
            F::Isolation => (&[cut(self::Cut::FromCluster(broker))], 40, &[Mend]),
            F::LostQuorum => (&[KillController, Kill(broker)], 30, &[StartController, Start(broker)]),
            F::ControllerRestart => (&[KillController], 0, &[StartController]),
            F::Quota => (&[Throttle], 8, &[StopThrottling]),
            F::BlackHole => (&[cut(self::Cut::Connections(broker))], 15, &[Mend]),
            F::Resets => (&[cut(self::Cut::Resets(broker))], 2, &[Mend]),
            F::Firewall => (&[cut(self::Cut::FromApps(broker))], 35, &[Mend]),
            F::PacketLoss => (&[cut(self::Cut::Loss)], 20, &[Mend]),
            F::NameGone => (&[ForgetName(broker)], 12, &[RestoreNames]),
            F::ProxyKilled => (&[KillSidecars], 3, &[StartSidecars]),
            F::FrozenPod => (&[FreezePods], 6, &[ThawPods]),
        };
        let kind = fault.nature().kind;
        let has_broker =
            kind.starts_with("broker_") || matches!(kind, "follower_lag" | "network_path") && fault != F::PacketLoss;
        let mut play = |stage: &mut Self| {
            doing.iter().for_each(|act| stage.act(*act));
            stage.opening_moves(fault, broker);
            meanwhile(stage, seconds * 1000);
            undoing.iter().for_each(|act| stage.act(*act));
        };
        self.note(fault, Billing::Lead, has_broker.then_some(broker), |stage| match fault {
            F::LostQuorum | F::LostLastReplica => stage.note(F::Crash, Billing::Supporting, Some(broker), play),
            F::Replacement => stage.note(F::Reassignment, Billing::Supporting, None, play),
            _ => play(stage),
        });
    }

    /// The part of a fault that takes time to play.
    fn opening_moves(&mut self, fault: Fault, broker: i32) {
        let mut hold = |doing: Act, millis: u64, undoing: Act, rest: u64| {
            self.act(doing);
            self.wait(millis);
            self.act(undoing);
            self.wait(rest);
        };
        match fault {
            Fault::Slow => (0..4).for_each(|_| hold(Act::Freeze(broker), 1300, Act::Thaw(broker), 700)),
            // A name is not looked up for as long as a connection lasts.
            Fault::NameGone => hold(Act::Cut(Cut::Resets(broker)), 3000, Act::Mend, 0),
            Fault::SidecarStartsInOutage => {
                self.wait(1000);
                self.note(Fault::ProxyKilled, Billing::Supporting, None, |stage| {
                    [Act::KillSidecars, Act::StartSidecars].into_iter().for_each(|act| stage.act(act));
                });
            }
            Fault::AppStartsInOutage => {
                self.wait(1000);
                self.act(Act::StartApp);
            }
            _ => {}
        }
    }

    fn rearrange(&mut self, layout: Layout) {
        self.note(Fault::Move, Billing::Supporting, None, |stage| {
            [Act::LayOut(layout), Act::CatchUp, Act::Elect].into_iter().for_each(|act| stage.act(act));
        });
        self.settle();
    }

    /// Puts the cluster back as it was, which may move leaders once more.
    fn clear_up(&mut self) {
        self.act(Act::CatchUp);
        self.settle();
        if !self.is_as_usual() {
            self.rearrange(Layout::Usual);
        }
    }
}
