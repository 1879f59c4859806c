//! The resumable walk that all topic-and-partition messages share.

use crate::wire::reader::{Parse, Reader};

/// How far one section of a layout has got. A section is written as straight-line code in which
/// each step is guarded by [`Stage::at`], so that a second call carries on where the first stopped.
#[derive(Debug, Default)]
pub struct Stage {
    step: u8,
    items_left: Option<usize>,
}

impl Stage {
    #[inline]
    pub fn at(&self, step: u8) -> bool {
        self.step == step
    }

    #[inline]
    pub fn advance(&mut self, reader: &mut Reader<'_>) {
        self.step += 1;
        reader.commit();
    }

    /// A step that walks an array one committed item at a time.
    #[inline]
    pub fn each<'a>(
        &mut self,
        step: u8,
        reader: &mut Reader<'a>,
        mut item: impl FnMut(&mut Reader<'a>) -> Parse<()>,
    ) -> Parse<()> {
        if !self.at(step) {
            return Ok(());
        }
        let mut left = match self.items_left {
            Some(left) => left,
            None => reader.length()?,
        };
        while left > 0 {
            self.items_left = Some(left);
            reader.commit();
            item(reader)?;
            left -= 1;
        }
        self.items_left = None;
        self.advance(reader);
        Ok(())
    }
}

/// A message of the shape `prelude [topic [partition] topic_end] epilogue`.
pub trait Layout {
    type Facts;

    fn prelude(&self, reader: &mut Reader<'_>, stage: &mut Stage, facts: &mut Self::Facts) -> Parse<()>;
    fn topic(&self, reader: &mut Reader<'_>, facts: &mut Self::Facts) -> Parse<()>;
    fn partition(&self, reader: &mut Reader<'_>, stage: &mut Stage, facts: &mut Self::Facts) -> Parse<()>;

    /// A shortcut through up to `most` partitions that are whole and ordinary, with none of the
    /// bookkeeping that resuming needs. Returns how many it took; `partition` gets the others.
    fn ordinary_partitions(&self, _: &mut Reader<'_>, _most: usize, _: &mut Self::Facts) -> usize {
        0
    }

    fn topic_end(&self, reader: &mut Reader<'_>) -> Parse<()> {
        reader.skip_tags()
    }

    fn epilogue(&self, reader: &mut Reader<'_>, _: &mut Stage, _: &mut Self::Facts) -> Parse<()> {
        reader.skip_tags()
    }
}

#[derive(Debug, Default, Clone, Copy)]
enum Place {
    #[default]
    Prelude,
    TopicCount,
    Topic,
    PartitionCount,
    Partitions,
    Epilogue,
}

#[derive(Debug, Default)]
pub struct Cursor {
    place: Place,
    topics_left: usize,
    partitions_left: usize,
    pub(super) stage: Stage,
}

pub fn walk<L: Layout>(layout: &L, reader: &mut Reader<'_>, cursor: &mut Cursor, facts: &mut L::Facts) -> Parse<()> {
    loop {
        cursor.place = match cursor.place {
            Place::Prelude => {
                layout.prelude(reader, &mut cursor.stage, facts)?;
                Place::TopicCount
            }
            Place::TopicCount => {
                cursor.topics_left = reader.length()?;
                Place::Topic
            }
            Place::Topic if cursor.topics_left == 0 => Place::Epilogue,
            Place::Topic => {
                layout.topic(reader, facts)?;
                cursor.topics_left -= 1;
                Place::PartitionCount
            }
            Place::PartitionCount => {
                cursor.partitions_left = reader.length()?;
                Place::Partitions
            }
            Place::Partitions => {
                while cursor.partitions_left > 0 {
                    let taken = if cursor.stage.at(0) {
                        layout.ordinary_partitions(reader, cursor.partitions_left, facts)
                    } else {
                        0
                    };
                    if taken == 0 {
                        layout.partition(reader, &mut cursor.stage, facts)?;
                    }
                    cursor.partitions_left -= taken.max(1);
                    cursor.stage.step = 0;
                    reader.commit();
                }
                layout.topic_end(reader)?;
                Place::Topic
            }
            Place::Epilogue => return layout.epilogue(reader, &mut cursor.stage, facts),
        };
        cursor.stage.step = 0;
        reader.commit();
    }
}
