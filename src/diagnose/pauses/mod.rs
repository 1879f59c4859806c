//! What stalls add up to: the pauses of each client, and the totals of clients, partitions and incidents.

pub mod answers;
pub mod counters;
pub mod delivery;
pub mod distribution;
pub mod incident;
pub mod log;
pub mod pause;
pub mod rows;
pub mod tally;
