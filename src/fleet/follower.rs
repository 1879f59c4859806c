//! Asks one sidecar for its events, again and again.

use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError, Sender, SyncSender};
use std::time::Duration;

use super::allowance::{Allowance, Share};
use super::merge::News;
use crate::fleet::sidecar::Sidecar;

const POLL_EVERY: Duration = Duration::from_millis(400);
/// It is no run's cursor, so it stands for the beginning of whichever is there.
const FROM_THE_START: &str = "start";

/// It stops when the returned end is dropped.
pub fn start(
    sidecar: Sidecar,
    news: SyncSender<(News, Option<Share>)>,
    allowance: Arc<Allowance>,
) -> std::io::Result<Sender<()>> {
    let (running, stopped) = mpsc::channel();
    std::thread::Builder::new().name("sidecar".into()).spawn(move || {
        // Spread out, so that they are not all asked at once.
        let (admin, mut cursor, mut wait) =
            (sidecar.admin, FROM_THE_START.to_owned(), POLL_EVERY.mul_f64(fastrand::f64()));
        let mut is_heard = news.send((News::Found(admin), None)).is_ok();
        while is_heard && stopped.recv_timeout(wait) == Err(RecvTimeoutError::Timeout) {
            let mut share = None;
            let answer = sidecar
                .events(Some(&cursor), |bytes| share = Some(allowance.take(bytes)))
                .inspect(|page| cursor.clone_from(&page.cursor));
            (is_heard, wait) =
                (news.send((News::Asked(admin, answer.map_err(|error| error.to_string())), share)).is_ok(), POLL_EVERY);
        }
        let _nobody_to_tell = news.send((News::Left(admin), None));
    })?;
    Ok(running)
}
