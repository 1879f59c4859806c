//! The batches that a stall has held up, and which of them the client gave up on.

use crate::wire::Batch;

/// Past this, the oldest and the newest are kept.
const MAX_BATCHES: usize = 16;

#[derive(Debug, Default)]
pub struct HeldBatches {
    /// In the order in which they were first sent.
    batches: Vec<Batch>,
    /// Counted once, however often a batch is sent and even if it has grown.
    pub records: u64,
    /// Whether one has been sent again under its old timestamp.
    pub any_repeated: bool,
}

pub fn records(batch: &Batch) -> u64 {
    batch.records.try_into().unwrap_or(0)
}

impl HeldBatches {
    pub fn add(&mut self, batch: Batch) {
        if let Some(earlier) = self.batches.iter_mut().find(|earlier| batch.repeats(earlier)) {
            self.records += records(&batch).saturating_sub(records(earlier));
            earlier.records = earlier.records.max(batch.records);
            earlier.span_ms = earlier.span_ms.max(batch.span_ms);
            return;
        }
        self.records += records(&batch);
        if self.batches.len() >= MAX_BATCHES {
            self.batches.remove(MAX_BATCHES / 2);
        }
        self.batches.reserve_exact(1);
        self.batches.push(batch);
    }

    pub fn has(&self, batch: &Batch) -> bool {
        self.batches.iter().any(|earlier| batch.repeats(earlier))
    }

    /// Whether the producer has started its sequence afresh since the first.
    pub fn renumbered_by(&self, batch: &Batch) -> bool {
        let numbering = |batch: &Batch| (batch.producer_id, batch.producer_epoch);
        self.batches.first().is_some_and(|first| first.producer().is_some() && numbering(first) != numbering(batch))
    }

    /// How many records at least a client that retries in order has passed over, to send `acknowledged`.
    pub fn passed_over_by(&self, acknowledged: &Batch) -> u64 {
        let lost = |held: &Batch| {
            let later_by = acknowledged.base_timestamp.saturating_sub(held.base_timestamp);
            let same_numbering =
                (held.producer_id, held.producer_epoch) == (acknowledged.producer_id, acknowledged.producer_epoch);
            match later_by {
                // A broker takes a later sequence only if it has the earlier one.
                _ if held.producer().is_some() && same_numbering && acknowledged.base_sequence > held.base_sequence => {
                    0
                }
                _ if held.base_timestamp <= 0 => records(held),
                ..=0 => 0,
                _ if later_by > held.span_ms.into() && held.span_ms < u16::MAX => records(held),
                // The client has dropped the batch's first records, and built a new one of the others.
                _ => 1,
            }
        };
        let before: Vec<u64> = self.batches.iter().take_while(|held| !acknowledged.repeats(held)).map(lost).collect();
        let unlisted = self.records.saturating_sub(self.batches.iter().map(records).sum());
        before.iter().sum::<u64>()
            + if before.get(MAX_BATCHES / 2).is_some_and(|lost| *lost > 0) { unlisted } else { 0 }
    }
}
