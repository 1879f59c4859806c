//! How a process that runs until it is stopped deals with whatever started it.

use std::io::{self, IsTerminal};

use rustix::process::Signal;
use tokio::signal::unix::{self, SignalKind, signal};

pub enum Stop {
    Terminate,
    /// Ctrl-C.
    Interrupt,
}

pub struct Supervisor {
    terminate: unix::Signal,
    interrupt: unix::Signal,
}

impl Supervisor {
    /// Call it before the first bind, so that a signal sent on seeing a port open is already handled.
    pub fn catch_signals() -> io::Result<Self> {
        // A log rotator's SIGHUP and the SIGXFSZ of a file at its size limit would each end the process.
        // A handler stays for good once it is set. On a terminal, SIGHUP keeps its own meaning.
        let hang_up = (!io::stderr().is_terminal()).then_some(Signal::HUP);
        for stray in hang_up.into_iter().chain([Signal::XFSZ]) {
            drop(signal(SignalKind::from_raw(stray.as_raw()))?);
        }
        Ok(Self { terminate: signal(SignalKind::terminate())?, interrupt: signal(SignalKind::interrupt())? })
    }

    /// Does nothing outside a systemd unit of `Type=notify`.
    pub fn tell_of_readiness(&self) {
        if let Err(error) = sd_notify::notify(&[sd_notify::NotifyState::Ready]) {
            tracing::warn!("cannot tell systemd that leaderlens is ready: {error}; check NOTIFY_SOCKET");
        }
    }

    pub async fn stop(&mut self) -> Stop {
        tokio::select! {
            _ = self.terminate.recv() => Stop::Terminate,
            _ = self.interrupt.recv() => Stop::Interrupt,
        }
    }
}
