//! Ctrl-C, a plain kill and a closed terminal. One that comes early is kept until it is asked for.

use anyhow::{Result, bail};
use tokio::signal::unix::{Signal, SignalKind, signal};

pub struct Interrupts {
    signals: [Signal; 3],
    count: u32,
    work: &'static str,
}

impl Interrupts {
    pub fn catch(work: &'static str) -> Result<Self> {
        Ok(Self {
            signals: [
                signal(SignalKind::interrupt())?,
                signal(SignalKind::terminate())?,
                signal(SignalKind::hangup())?,
            ],
            count: 0,
            work,
        })
    }

    pub async fn unless_interrupted<T>(&mut self, work: impl Future<Output = T>) -> Result<T> {
        self.within(1, work).await
    }

    /// For work that the first interrupt must not stop.
    pub async fn unless_interrupted_twice<T>(&mut self, work: impl Future<Output = T>) -> Result<T> {
        self.within(2, work).await
    }

    async fn within<T>(&mut self, interrupts: u32, work: impl Future<Output = T>) -> Result<T> {
        let ([interrupt, terminate, hang_up], mut work) = (&mut self.signals, std::pin::pin!(work));
        while self.count < interrupts {
            tokio::select! {
                biased;
                _ = interrupt.recv() => {}
                _ = terminate.recv() => {}
                // A terminal that closes can send several, and none of them is somebody insisting.
                _ = hang_up.recv(), if self.count == 0 && interrupts == 1 => {}
                done = &mut work => return Ok(done),
            }
            self.count += 1;
        }
        bail!("{} was interrupted", self.work)
    }
}
