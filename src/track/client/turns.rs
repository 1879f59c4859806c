//! Spreads the work on a frame that touches many stalls over several turns, so that other connections
//! are served in between.

use super::Client;
use crate::track::shared::Context;

/// A step of the stall machine takes a microsecond or two.
const STEPS_PER_TURN: usize = 4;

/// Whether a turn has seen its work out.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[must_use]
pub enum Turn {
    Last,
    MoreToDo,
}

/// Takes the next turn at a frame. Its connection must take them all before it shows the client anything else.
pub type Leftover = Box<dyn FnMut(&mut Client, &mut Context<'_>) -> Turn + Send>;

/// What a frame means for each of its partitions.
pub(super) trait FrameWork: Send + 'static {
    type Partition: Send;

    fn partition(&mut self, partition: Self::Partition, client: &mut Client, cx: &mut Context<'_>);

    /// Follows the last partition.
    fn finish(self, client: &mut Client, cx: &mut Context<'_>);
}

impl Client {
    /// Does what fits in this turn, and puts the rest in `leftover`.
    #[inline]
    pub(super) fn in_turns<W: FrameWork>(
        &mut self,
        mut work: W,
        mut partitions: impl Iterator<Item = W::Partition>,
        cx: &mut Context<'_>,
    ) {
        if self.take_turn(&mut work, &mut partitions, cx) == Turn::Last {
            return work.finish(self, cx);
        }
        let (mut work, mut rest) = (Some(work), Vec::from_iter(partitions).into_iter());
        self.leftover = Some(Box::new(move |client, cx| {
            let turn = work.as_mut().map_or(Turn::Last, |work| client.take_turn(work, &mut rest, cx));
            work.take_if(|_| turn == Turn::Last).into_iter().for_each(|work| work.finish(client, cx));
            turn
        }));
    }

    #[inline]
    fn take_turn<W: FrameWork>(
        &mut self,
        work: &mut W,
        partitions: &mut impl Iterator<Item = W::Partition>,
        cx: &mut Context<'_>,
    ) -> Turn {
        while cx.steps < STEPS_PER_TURN {
            let Some(partition) = partitions.next() else { return Turn::Last };
            work.partition(partition, self, cx);
        }
        Turn::MoreToDo
    }
}
