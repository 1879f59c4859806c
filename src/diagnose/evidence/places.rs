//! A set of partitions that names each topic once.

use std::collections::{BTreeMap, BTreeSet};

use crate::event::{Name, Place};

#[derive(Debug, Default)]
pub struct Places {
    by_topic: BTreeMap<Name, BTreeSet<i32>>,
    count: usize,
}

impl Places {
    pub fn len(&self) -> usize {
        self.count
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    pub fn contains(&self, (topic, number): &Place) -> bool {
        self.by_topic.get(topic).is_some_and(|numbers| numbers.contains(number))
    }

    pub fn insert(&mut self, (topic, number): &Place) {
        self.count += usize::from(match self.by_topic.get_mut(topic) {
            Some(numbers) => numbers.insert(*number),
            None => self.by_topic.entry(topic.clone()).or_default().insert(*number),
        });
    }

    pub fn remove(&mut self, (topic, number): &Place) {
        let Some(numbers) = self.by_topic.get_mut(topic) else { return };
        self.count -= usize::from(numbers.remove(number));
        if numbers.is_empty() {
            self.by_topic.remove(topic);
        }
    }

    pub fn remove_topic(&mut self, topic: &Name) {
        self.count -= self.by_topic.remove(topic).map_or(0, |numbers| numbers.len());
    }

    pub fn topics(&self) -> impl Iterator<Item = &Name> {
        self.by_topic.keys()
    }

    /// In order.
    pub fn iter(&self) -> impl Iterator<Item = Place> {
        self.by_topic.iter().flat_map(|(topic, numbers)| numbers.iter().map(|number| (topic.clone(), *number)))
    }

    /// Keeps that many: one of each topic first, so that a filter by topic still finds it.
    pub fn keep_sample(&mut self, count: usize) {
        let all = std::mem::take(self);
        let firsts = all.by_topic.iter().filter_map(|(topic, numbers)| Some((topic.clone(), *numbers.first()?)));
        for place in firsts.chain(all.iter()) {
            if self.count >= count {
                break;
            }
            self.insert(&place);
        }
    }
}
