//! A stand-in's port, which takes dials as a broker in its state would.

use std::io;
use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::rc::Rc;

use anyhow::{Context, Result};
use socket2::{SockFilter, SockRef};
use tokio::net::TcpListener;

use super::scene::{StandIn, State};
use super::session;
use super::stage::Stage;
use crate::relay::{listen, listen_again, stop_listening};

/// A socket filter's instruction to keep so many bytes of a packet, which with none drops it.
const KEEP: u16 = 6;

/// Its kernel then acknowledges nothing, so the app's own TCP retransmits, probes and gives up as it would.
pub fn drop_packets(socket: &impl AsFd) -> io::Result<()> {
    SockRef::from(socket).attach_filter(&[SockFilter::new(KEEP, 0, 0, 0)])
}

pub fn open(stage: &Rc<Stage>, stand_in: StandIn) -> Result<()> {
    let listener = listen(SocketAddr::new(stage.listen.ip(), stage.port(stand_in)?), "--listen")?;
    let (listener, stage) = (TcpListener::from_std(listener)?, Rc::clone(stage));
    tokio::task::spawn_local(async move {
        let Err(error) = keep(&stage, stand_in, listener).await.context("a stand-in cannot take connections");
        stage.failure.borrow_mut().get_or_insert(error);
    });
    Ok(())
}

async fn keep(stage: &Rc<Stage>, stand_in: StandIn, mut listener: TcpListener) -> io::Result<std::convert::Infallible> {
    loop {
        let state = stage.scene().state_of(stand_in);
        let changed = stage.until(move |scene| scene.state_of(stand_in) != state);
        match state {
            State::Up | State::Frozen => tokio::select! {
                accepted = listener.accept() => match accepted {
                    Ok((socket, _)) => _ = tokio::task::spawn_local(session::run(Rc::clone(stage), stand_in, socket)),
                    Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                    Err(error) => return Err(error),
                },
                () = changed => {}
            },
            State::Gone => {
                stop_listening(&listener);
                changed.await;
                listener = listen_again(&listener)?;
            }
            State::Dark => {
                drop_packets(&listener)?;
                changed.await;
                SockRef::from(&listener).detach_filter()?;
            }
        }
    }
}
