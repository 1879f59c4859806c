//! Moves bytes both ways until the connection ends, and passes on how it ended.

mod buffer;
mod flow;
#[cfg(target_os = "linux")]
mod splice;
mod state;
mod transport;

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::Poll;
use std::time::Duration;

pub use state::SessionState;
use tokio::time::timeout;
pub use transport::Transport;

use self::flow::{End, Flow};
use super::socket;

/// A half-closed connection that moves nothing for this long is ended. Connection tracking
/// forgets it by then, after which its sockets would leak.
const HALF_CLOSED_IDLE: Duration = Duration::from_secs(60);

/// Whose bytes they are.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Side {
    Client,
    Broker,
}

/// `transports` are the client's and the broker's. Once `closing` is ready, the connection is closed at
/// the first moment when nothing is in flight.
pub async fn run(mut transports: [Transport; 2], state: &SessionState<'_>, closing: impl Future<Output = ()>) {
    let [client, broker] = &mut transports;
    let end = {
        let ((from_client, to_client), (from_broker, to_broker)) = (client.split(), broker.split());
        let mut requests = Flow::new(Side::Client, from_client, to_broker, state);
        let mut responses = Flow::new(Side::Broker, from_broker, to_client, state);
        let (mut requests, mut responses) = (pin!(requests.run()), pin!(responses.run()));
        let drained = async {
            closing.await;
            // Needs no waker: only the two flows can make the connection quiet, and they share this task.
            poll_fn(|_| if state.is_quiet() { Poll::Ready(()) } else { Poll::Pending }).await;
        };
        let both = async {
            tokio::select! {
                end = &mut requests => finish(end, responses, state).await,
                end = &mut responses => finish(end, requests, state).await,
            }
        };
        tokio::select! {
            biased;
            end = both => end,
            () = drained => End::Fin,
        }
    };
    state.closed(Side::Client);
    let (client, broker) = (client.socket(), broker.socket());
    match end {
        End::Fin => {}
        End::Abandoned => [client, broker].into_iter().for_each(socket::reset),
        _ => drop(
            Box::pin(async { tokio::join!(socket::flush_and_reset(client), socket::flush_and_reset(broker)) }).await,
        ),
    }
}

/// Sees out the other direction after one has ended. Returns `End::Fin` only if both ended so.
async fn finish(first: End, mut other: Pin<&mut impl Future<Output = End>>, state: &SessionState<'_>) -> End {
    // After a failed write, the peer that failed may still have left something to be read.
    if !matches!(first, End::Fin | End::WriteFailed) {
        return first;
    }
    loop {
        let moved = state.slices_moved();
        match timeout(HALF_CLOSED_IDLE, &mut other).await {
            Ok(End::Fin) => return first,
            Ok(second) => return second,
            Err(_) if state.slices_moved() == moved => return End::ReadFailed,
            Err(_) => {}
        }
    }
}
