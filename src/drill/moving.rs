//! Moves leaders by putting another replica first and holding a preferred election, and moves them back.

use anyhow::{Result, bail};
use kafka_protocol::ResponseError::{ElectionNotNeeded, PreferredLeaderNotAvailable};
use tokio::time::{Instant, sleep};

use super::admin::{Admin, PATIENCE, RETRY_AFTER};
use super::plan::{Move, topics_of};
use crate::event::Place;
use crate::text::counted;
use crate::wire::{BrokerId, ErrorCode};

/// As many as the controller moves at once when it balances leaders. It refuses over 10,000.
const BATCH: usize = 1000;

type Order = (Place, Vec<BrokerId>);
type Orders = Vec<Order>;

/// Where a partition stands when it is to be restored.
#[derive(PartialEq)]
enum Found {
    AsTheDrillLeftIt,
    /// A failure has moved its leader again, and the drill's order is still there.
    LedByAnother,
    ChangedByOthers,
}

impl Admin {
    pub async fn move_away(&mut self, moves: &[Move]) -> Result<()> {
        let orders: Orders =
            moves.iter().map(|planned| (planned.place(), planned.preferring(planned.stand_in))).collect();
        for batch in orders.chunks(BATCH) {
            self.reorder(batch).await?;
            self.elect(batch.to_vec()).await?;
        }
        Ok(())
    }

    /// Returns a sentence for each thing that it left alone.
    pub async fn restore(&mut self, moves: &[Move]) -> Result<Vec<String>> {
        let (reassigning, metadata) = (self.reassigning().await?, self.metadata(Some(&topics_of(moves))).await?);
        // A topic that cannot be seen has not been shown to be gone.
        let is_gone = |error: ErrorCode| error == ErrorCode::UNKNOWN_TOPIC_OR_PARTITION;
        if let Some(topic) = metadata.topics.iter().find(|topic| topic.error.is_error() && !is_gone(topic.error)) {
            bail!("Metadata for {} gives {}; restoring needs Describe on the topic", topic.name, topic.error);
        }
        let (mut to_elect, mut originals, mut left_alone) = (Orders::new(), Orders::new(), Vec::new());
        for saved in moves {
            let state = saved.state_in(&metadata).filter(|_| !reassigning.contains(&saved.place()));
            let found = match state
                .filter(|state| state.replicas.as_ref().is_some_and(|order| saved.accounts_for(order)))
            {
                None => Found::ChangedByOthers,
                Some(state) if state.leader.is_some_and(|leader| ![saved.leader, saved.stand_in].contains(&leader)) => {
                    Found::LedByAnother
                }
                Some(_) => Found::AsTheDrillLeftIt,
            };
            let name = format!("{}/{}", saved.topic, saved.partition);
            match found {
                // Metadata may lag, so it is restored even if it looks untouched.
                Found::AsTheDrillLeftIt => to_elect.push((saved.place(), saved.preferring(saved.leader))),
                Found::LedByAnother => {
                    left_alone.push(format!("{name} got another leader meanwhile, which is left in place."))
                }
                Found::ChangedByOthers => {
                    left_alone.push(format!("{name} was changed by someone else meanwhile, and is left as it is."))
                }
            }
            if found == Found::LedByAnother
                || (found == Found::AsTheDrillLeftIt && saved.preferring(saved.leader) != saved.replicas)
            {
                originals.push((saved.place(), saved.replicas.clone()));
            }
        }
        self.reorder(&to_elect).await?;
        // Where there are no elections, the drill has moved no leader and only the order is left to restore.
        let mut elected = Ok(());
        if self.missing_call().await?.is_none() {
            for batch in to_elect.chunks(BATCH) {
                elected = elected.and(self.elect(batch.to_vec()).await);
            }
        }
        self.reorder(&originals).await?;
        elected.map(|()| left_alone)
    }

    async fn reorder(&mut self, orders: &[Order]) -> Result<()> {
        for batch in orders.chunks(BATCH) {
            let outcomes = self
                .ask_controller("AlterPartitionReassignments", async |connection| connection.reassign(batch).await)
                .await?;
            all_succeeded(
                "reorder the replicas",
                outcomes.into_iter().filter(|(_, error)| error.is_error()).collect(),
            )?;
        }
        Ok(())
    }

    async fn elect(&mut self, mut orders: Orders) -> Result<()> {
        let began = Instant::now();
        while !orders.is_empty() {
            let mut failed =
                self.ask_controller("ElectLeaders", async |connection| connection.elect(&orders).await).await?;
            failed.retain(|(_, error)| error.is_error() && !error.is_any(&[ElectionNotNeeded]));
            failed.sort();
            let may_pass =
                failed.iter().all(|(_, error)| error.is_any(&[PreferredLeaderNotAvailable]) || error.is_retried());
            if failed.is_empty() || !may_pass || began.elapsed() >= PATIENCE {
                return all_succeeded("elect the leader", failed);
            }
            orders.retain(|(place, _)| failed.binary_search_by(|(other, _)| other.cmp(place)).is_ok());
            sleep(RETRY_AFTER * 5).await;
        }
        Ok(())
    }
}

fn all_succeeded(action: &str, failed: Vec<(Place, ErrorCode)>) -> Result<()> {
    let Some(((topic, partition), error)) = failed.first() else { return Ok(()) };
    let others =
        if failed.len() > 1 { format!(" and {}", counted(failed.len() - 1, "more partition")) } else { String::new() };
    bail!("cannot {action} of {topic}/{partition}{others}: {error}")
}
