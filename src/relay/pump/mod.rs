//! Moves bytes both ways until the connection ends, and passes on how it ended.

mod buffer;
mod flow;
#[cfg(target_os = "linux")]
mod splice;
mod state;
mod transport;

use std::future::pending;
use std::pin::{Pin, pin};
use std::time::Duration;

pub use state::SessionState;
use tokio::time::{sleep, timeout};
pub use transport::Transport;

use self::flow::{End, Flow};
use super::choice::Choice;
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

pub enum Outcome {
    Over,
    /// The broker has answered nothing within the choice's limit. The client is still there, and has sent only these.
    Unanswered(Vec<u8>),
}

/// `unanswered` is what the client has sent to an earlier broker.
pub async fn run(
    client: &mut Transport,
    mut broker: Transport,
    state: &SessionState<'_>,
    choice: &Choice<'_>,
    unanswered: Vec<u8>,
) -> Outcome {
    let end = {
        let ((from_client, to_client), (from_broker, to_broker)) = (client.split(), broker.split());
        let mut requests = Flow::new(Side::Client, from_client, to_broker, state);
        let mut responses = Flow::new(Side::Broker, from_broker, to_client, state);
        let (mut requests, mut responses) = (pin!(requests.run(unanswered)), pin!(responses.run(Vec::new())));
        let both = async {
            tokio::select! {
                end = &mut requests => {
                    // The client dials again at once, while a frozen broker keeps this connection half open.
                    choice.pass_over_if_silent_for(state.silent_for());
                    state.take_opening();
                    finish(end, responses, state).await
                }
                end = &mut responses => finish(end, requests, state).await,
            }
        };
        tokio::select! {
            biased;
            end = both => Ok(end),
            opening = unanswered_opening(state, choice) => Err(opening),
        }
    };
    state.closed(Side::Client);
    let (client, broker) = (client.socket(), broker.socket());
    let end = match end {
        Ok(end) => end,
        Err(opening) => {
            socket::reset(broker);
            return Outcome::Unanswered(opening);
        }
    };
    match end {
        End::Fin => {}
        End::Abandoned => [client, broker].into_iter().for_each(socket::reset),
        _ => drop(
            Box::pin(async { tokio::join!(socket::flush_and_reset(client), socket::flush_and_reset(broker)) }).await,
        ),
    }
    Outcome::Over
}

/// Returns only if the connection's opening requests are better sent to another broker.
async fn unanswered_opening(state: &SessionState<'_>, choice: &Choice<'_>) -> Vec<u8> {
    while let Some(limit) = choice.limit().filter(|_| state.is_opening()) {
        match limit.saturating_sub(state.silent_for().unwrap_or_default()) {
            Duration::ZERO => {
                choice.pass_over_if_silent_for(state.silent_for());
                return state.take_opening();
            }
            // A client that has yet to send is looked at often enough to add little to the limit.
            left => Box::pin(sleep(left.min(limit / 10))).await,
        }
    }
    pending().await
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
