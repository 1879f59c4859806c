//! Counts what a capture holds, to say so when that is not what was looked for.

use std::collections::BTreeMap;

use super::segment::{Other, Segment};
use crate::text::counted;

const MAX_KINDS: usize = 1024;
const PORTS_NAMED: usize = 5;

#[derive(Debug, Default)]
pub struct Census {
    pub packets: u64,
    /// Those that the snap length cut.
    pub snapped: u64,
    /// Each segment counts under the lower of its ports, which is most often the server's.
    ports: BTreeMap<u16, u64>,
    others: BTreeMap<Other, u64>,
}

impl Census {
    pub fn count(&mut self, decoded: &Result<Segment<'_>, Other>) {
        self.packets += 1;
        self.snapped += u64::from(matches!(decoded, Ok(Segment { snapped: 1.., .. }) | Err(Other::HeadersCut)));
        match decoded {
            Ok(segment) => add(&mut self.ports, segment.from.port().min(segment.to.port())),
            Err(other) => add(&mut self.others, *other),
        }
    }

    /// Such as "12 packets: TCP on port 443 (10), UDP (2)".
    pub fn describe(&self) -> String {
        let mut ports: Vec<_> = self.ports.iter().collect();
        ports.sort_by_key(|(_, count)| std::cmp::Reverse(**count));
        let more = ports.len().checked_sub(PORTS_NAMED).filter(|more| *more > 0);
        let tcp = ports.iter().take(PORTS_NAMED).map(|(port, count)| format!("TCP on port {port} ({count})"));
        let others = self.others.iter().map(|(other, count)| format!("{} ({count})", name(*other)));
        let kinds: Vec<String> =
            tcp.chain(more.map(|more| format!("TCP on {}", counted(more, "other port")))).chain(others).collect();
        if kinds.is_empty() {
            "no packet".to_owned()
        } else {
            format!("{}: {}", counted(self.packets, "packet"), kinds.join(", "))
        }
    }
}

fn add<Kind: Ord>(counts: &mut BTreeMap<Kind, u64>, kind: Kind) {
    if counts.len() < MAX_KINDS || counts.contains_key(&kind) {
        *counts.entry(kind).or_default() += 1;
    }
}

fn name(other: Other) -> String {
    match other {
        Other::Udp => "UDP".to_owned(),
        Other::Icmp => "ICMP".to_owned(),
        Other::Fragment => "IP fragments".to_owned(),
        Other::NotIp => "not IP".to_owned(),
        Other::UnknownProtocol => "other IP protocols".to_owned(),
        Other::HeadersCut => "TCP that is cut within its header".to_owned(),
        Other::UnknownLink(number) => format!("link type {number}, which cannot be read; use tcpdump -i any"),
    }
}
