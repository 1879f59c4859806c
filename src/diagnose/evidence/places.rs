//! A set of partitions, with a bit for each.

use std::collections::BTreeMap;

use itertools::Itertools;

use crate::event::{Name, Place};

const BLOCK: i32 = u64::BITS as i32;

#[derive(Debug, Default)]
pub struct Places {
    /// Under the first partition that each stands for. None is empty.
    blocks: BTreeMap<Place, u64>,
    count: usize,
}

fn locate((topic, number): &Place) -> (Place, u64) {
    let offset = number.rem_euclid(BLOCK);
    ((topic.clone(), number - offset), 1 << offset)
}

impl Places {
    pub fn len(&self) -> usize {
        self.count
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    pub fn contains(&self, place: &Place) -> bool {
        let (first, bit) = locate(place);
        self.blocks.get(&first).is_some_and(|block| block & bit != 0)
    }

    pub fn insert(&mut self, place: &Place) {
        let (first, bit) = locate(place);
        let block = self.blocks.entry(first).or_default();
        self.count += usize::from(*block & bit == 0);
        *block |= bit;
    }

    pub fn remove(&mut self, place: &Place) {
        let (first, bit) = locate(place);
        let Some(block) = self.blocks.get_mut(&first) else { return };
        self.count -= usize::from(*block & bit != 0);
        *block &= !bit;
        if *block == 0 {
            self.blocks.remove(&first);
        }
    }

    pub fn remove_topic(&mut self, topic: &Name) {
        while let Some((first, _)) = self.blocks.range((topic.clone(), i32::MIN)..=(topic.clone(), i32::MAX)).next() {
            self.count -= self.blocks.remove(&first.clone()).map_or(0, |block| block.count_ones() as usize);
        }
    }

    /// A large topic comes several times.
    pub fn topics(&self) -> impl Iterator<Item = &Name> {
        self.blocks.keys().map(|(topic, _)| topic)
    }

    /// In order.
    pub fn iter(&self) -> impl Iterator<Item = Place> {
        self.blocks.iter().flat_map(|((topic, first), block)| {
            let offsets = (0..BLOCK).filter(move |offset| block >> offset & 1 == 1);
            offsets.map(move |offset| (topic.clone(), first + offset))
        })
    }

    /// Keeps that many: one of each topic first, so that a filter by topic still finds it.
    pub fn keep_sample(&mut self, count: usize) {
        let all = std::mem::take(self);
        let firsts = all.iter().dedup_by(|one, next| one.0 == next.0);
        for place in firsts.chain(all.iter()) {
            if self.count >= count {
                break;
            }
            self.insert(&place);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_holds_what_a_plain_set_does() {
        let (mut places, mut plain) = (Places::default(), std::collections::BTreeSet::<Place>::new());
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let number = random.choice([i32::MIN, -1, 0, 1, 63, 64, 65, 128, i32::MAX]).unwrap();
            let place: Place = (random.choice(["a", "b", "c"]).unwrap().into(), number);
            match random.u8(..20) {
                0 => _ = (places.remove_topic(&place.0), plain.retain(|(topic, _)| *topic != place.0)),
                1..8 => _ = (places.remove(&place), plain.remove(&place)),
                _ => _ = (places.insert(&place), plain.insert(place.clone())),
            }
            assert_eq!((places.len(), places.contains(&place)), (plain.len(), plain.contains(&place)));
            assert!(places.iter().eq(plain.iter().cloned()));
        }
    }
}
