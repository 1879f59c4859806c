//! One connection of the app. Like a broker, it takes one request at a time.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use bytes::Bytes;
use kafka_protocol::messages::{ApiKey, ProduceRequest};
use socket2::SockRef;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

use super::broker::Broker;
use super::door::drop_packets;
use super::frames::{MAX_FRAME_BYTES, Request, read_frame};
use super::ledger::Batches;
use super::scene::{StandIn, State};
use super::stage::Stage;
use crate::system::logging::warn_limited;
use crate::track::{Connection, Tcp};
use crate::wire::HostPort;

struct Queued {
    frame: Bytes,
    request: Option<Request>,
    batches: Batches,
    _room: OwnedSemaphorePermit,
}

struct Session {
    stage: Rc<Stage>,
    stand_in: StandIn,
    /// The stopwatch sees just what the app does.
    watched: RefCell<Connection>,
    wrote_with_acks_0: Cell<bool>,
}

pub async fn run(stage: Rc<Stage>, stand_in: StandIn, socket: TcpStream) {
    if let Err(error) = serve(stage, stand_in, socket).await {
        warn_limited("stand-in", format_args!("closed a connection of the app: {error:#}"));
    }
}

async fn serve(stage: Rc<Stage>, stand_in: StandIn, socket: TcpStream) -> Result<()> {
    let (Ok(local), Ok(peer), Ok(())) = (socket.local_addr(), socket.peer_addr(), socket.set_nodelay(true)) else {
        return Ok(());
    };
    let host = stage.advertise.clone().unwrap_or_else(|| local.ip().to_canonical().to_string());
    let (endpoint, now) =
        (stage.tracker.endpoint(&HostPort { host: host.clone(), port: local.port() }, None), stage.clock.now());
    stage.tracker.dialled(endpoint, true, now, now);
    let watched = Connection::new(Arc::clone(&stage.tracker), peer.ip(), endpoint).with_tcp(|| Some(Tcp::Acknowledged));
    let session = Session { stage, stand_in, watched: watched.into(), wrote_with_acks_0: Cell::new(false) };
    let ((from_app, mut to_app), (queue, queued)) = (socket.into_split(), mpsc::unbounded_channel());
    let Session { stage, watched, .. } = &session;

    let answering = async {
        tokio::select! {
            biased;
            () = stage.until(|scene| scene.state_of(stand_in) != State::Up) => {}
            ended = session.answer(queued, host, &mut to_app) => return ended,
        }
        match stage.scene().state_of(stand_in) {
            State::Gone => stage.tracker.dialled(endpoint, false, stage.clock.now(), stage.clock.now()),
            state => {
                (state == State::Dark).then(|| drop_packets(to_app.as_ref())).transpose()?;
                stage.until(|scene| scene.state_of(stand_in) == State::Up).await;
                // A host that has started afresh resets its old connections.
                SockRef::from(to_app.as_ref()).set_linger(Some(Duration::ZERO))?;
            }
        }
        Ok(())
    };
    let mut answering = std::pin::pin!(answering);
    let listened = tokio::select! {
        ended = &mut answering => {
            watched.borrow_mut().broker_closed(stage.clock.now());
            return ended;
        }
        listened = session.listen(from_app, queue) => listened,
    };
    watched.borrow_mut().client_closed(stage.clock.now());
    // Nobody waits for such writes, so the app may leave before they have been passed on.
    if session.wrote_with_acks_0.get() {
        answering.await?;
    }
    listened
}

impl Session {
    /// It goes on while nothing answers, to see what the app sends into the silence.
    async fn listen(&self, mut from_app: OwnedReadHalf, queue: mpsc::UnboundedSender<Queued>) -> Result<()> {
        let room = Arc::new(Semaphore::new(2 * MAX_FRAME_BYTES as usize));
        while let Some(frame) = read_frame(&mut from_app).await? {
            self.watched.borrow_mut().client_sent(0, &frame, self.stage.clock.now());
            let (request, mut batches) = (Request::of(&frame), Batches::default());
            if let Some(request) = request.as_ref().filter(|request| request.api == ApiKey::Produce) {
                let write: ProduceRequest = request.decode()?;
                self.wrote_with_acks_0.set(self.wrote_with_acks_0.get() || write.acks == 0);
                batches = Batches::sent(&self.stage.ledger, &request.app, &write);
            }
            let _room = Arc::clone(&room).acquire_many_owned(u32::try_from(frame.len() + size_of::<Queued>())?).await?;
            let _unheard = queue.send(Queued { frame, request, batches, _room });
        }
        Ok(())
    }

    async fn answer(
        &self,
        mut queued: mpsc::UnboundedReceiver<Queued>,
        host: String,
        to_app: &mut OwnedWriteHalf,
    ) -> Result<()> {
        let mut broker = Broker::dial(Rc::clone(&self.stage), self.stand_in, host).await?;
        while let Some(Queued { frame, request, batches, .. }) = queued.recv().await {
            let answer = match &request {
                Some(request) => broker.take(request, batches).await,
                None => broker.exchange(&frame).await.map(Some),
            };
            let answer = match answer {
                Err(error) if error.is::<super::broker::HangUp>() => break,
                answer => answer.context("the cluster's answer could not be passed on")?,
            };
            let Some(answer) = answer else { continue };
            self.watched.borrow_mut().broker_sent(0, &answer, self.stage.clock.now());
            if to_app.write_all(&answer).await.is_err() {
                break;
            }
        }
        Ok(())
    }
}
