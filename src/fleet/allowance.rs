//! Limits how many bytes of events are being read at once. A fleet that starts gets megabytes from every sidecar.

use std::sync::Arc;

use parking_lot::{Condvar, Mutex};

const MAX_BYTES: u64 = 8 << 20;
/// A calm sidecar's answer, which must not queue behind the large ones.
const SMALL_BYTES: u64 = 32 << 10;

#[derive(Default)]
pub struct Allowance {
    lent: Mutex<u64>,
    returned: Condvar,
}

/// Dropping it gives the bytes back.
pub struct Share(Arc<Allowance>, u64);

impl Allowance {
    /// Waits until they fit, or nothing else is being read.
    pub fn take(self: &Arc<Self>, bytes: u64) -> Share {
        let (mut lent, bytes) = (self.lent.lock(), bytes.min(MAX_BYTES));
        self.returned.wait_while(&mut lent, |lent| bytes > SMALL_BYTES && *lent + bytes > MAX_BYTES);
        let bytes = if bytes > SMALL_BYTES { bytes } else { 0 };
        *lent += bytes;
        Share(Arc::clone(self), bytes)
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        if self.1 > 0 {
            *self.0.lent.lock() -= self.1;
            self.0.returned.notify_all();
        }
    }
}
