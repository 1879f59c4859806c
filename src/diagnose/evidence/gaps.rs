//! What the events themselves say is missing from them.

use std::collections::BTreeMap;

use crate::event::{BlindReason, Sign, SignKind};

#[derive(Default)]
pub struct Gaps {
    /// The first word of anything that could have hidden a stall of a client which was being observed.
    pub hiding_stalls: Option<String>,
    /// The first word of each kind of traffic that was not observed.
    pub unobserved: BTreeMap<BlindReason, String>,
}

impl Gaps {
    pub fn note(&mut self, sign: &Sign) {
        use BlindReason::*;
        match (sign.sign, sign.reason) {
            (SignKind::ProxyRefused | SignKind::TlsFailed, _)
            | (SignKind::Blind, Some(DroppedEvents | Fault | Memory))
            | (SignKind::Blind, Some(LostPackets | SnapLength | OneDirection | OneBroker | Encrypted)) => {
                self.hiding_stalls.get_or_insert_with(|| sign.detail.clone());
            }
            (SignKind::Blind, Some(reason)) => _ = self.unobserved.entry(reason).or_insert_with(|| sign.detail.clone()),
            _ => {}
        }
    }
}
