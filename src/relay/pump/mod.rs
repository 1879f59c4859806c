//! Moves bytes both ways until the connection ends, and passes on how it ended.

mod buffer;
mod flow;
mod leg;
#[cfg(target_os = "linux")]
mod splice;
mod tap;

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::Poll;
use std::time::Duration;

pub use leg::Leg;
pub use tap::Tap;
use tokio::time::timeout;

use self::flow::{End, Flow};
use super::rewrite::Holder;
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

/// `legs` are the client's and the broker's. Once `closing` is ready, the connection is closed at
/// the first moment when nothing is in flight.
pub async fn run(mut legs: [Leg; 2], tap: &Tap<'_>, holder: Option<Holder<'_>>, closing: impl Future<Output = ()>) {
    let [client, broker] = &mut legs;
    let clean = {
        let ((from_client, to_client), (from_broker, to_broker)) = (client.split(), broker.split());
        let mut requests = Flow { side: Side::Client, reader: from_client, writer: to_broker, tap, holder: None };
        let mut responses = Flow { side: Side::Broker, reader: from_broker, writer: to_client, tap, holder };
        let (mut requests, mut responses) = (pin!(requests.run()), pin!(responses.run()));
        let drained = async {
            closing.await;
            // Needs no waker: only the two flows can make the connection quiet, and they share this task.
            poll_fn(|_| if tap.is_quiet() { Poll::Ready(()) } else { Poll::Pending }).await;
        };
        let both = async {
            tokio::select! {
                end = &mut requests => finish(end, responses, tap).await,
                end = &mut responses => finish(end, requests, tap).await,
            }
        };
        tokio::select! {
            biased;
            clean = both => clean,
            () = drained => true,
        }
    };
    tap.closed(Side::Client);
    if !clean {
        Box::pin(async {
            tokio::join!(socket::flush_and_reset(client.socket()), socket::flush_and_reset(broker.socket()))
        })
        .await;
    }
}

/// Sees out the other direction after one has ended. Returns whether both ended with a FIN.
async fn finish(first: End, mut other: Pin<&mut impl Future<Output = End>>, tap: &Tap<'_>) -> bool {
    // After a failed write, the peer that failed may still have left something to be read.
    if matches!(first, End::ReadFailed | End::Unpatchable) {
        return false;
    }
    loop {
        let moved = tap.slices_moved();
        match timeout(HALF_CLOSED_IDLE, &mut other).await {
            Ok(second) => return first == End::Fin && second == End::Fin,
            Err(_) if tap.slices_moved() == moved => return false,
            Err(_) => {}
        }
    }
}
