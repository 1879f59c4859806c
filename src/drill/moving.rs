//! Moves leaders by putting another replica first and holding a preferred election, and moves them back.

use anyhow::{Result, bail};
use kafka_protocol::ResponseError::{ElectionNotNeeded, PreferredLeaderNotAvailable};
use tokio::time::{Instant, sleep};

use super::admin::{Admin, PATIENCE, RETRY_AFTER};
use super::plan::{Move, topics_of};
use crate::event::Place;
use crate::text::counted;
use crate::wire::{BrokerId, ErrorCode};

type Orders = Vec<(Place, Vec<BrokerId>)>;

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
        self.reorder(&orders).await?;
        self.elect(orders).await
    }

    /// Returns a sentence for each thing that it left alone.
    pub async fn restore(&mut self, moves: &[Move]) -> Result<Vec<String>> {
        let (reassigning, metadata) = (self.reassigning().await?, self.metadata(Some(&topics_of(moves))).await?);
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
        let elected = self.elect(to_elect).await;
        self.reorder(&originals).await?;
        elected.map(|()| left_alone)
    }

    async fn reorder(&mut self, orders: &Orders) -> Result<()> {
        if orders.is_empty() {
            return Ok(());
        }
        let outcomes = self
            .ask_controller("AlterPartitionReassignments", async |connection| connection.reassign(orders).await)
            .await?;
        all_succeeded("reorder the replicas", outcomes.into_iter().filter(|(_, error)| error.is_error()).collect())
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
