//! Before the first Metadata, one client may call a topic by its id and another by its name. Once the two are
//! known to be one, what was begun under the id must go on under the name.

use std::hash::Hash;

use foldhash::HashMap;

use super::Client;
use crate::track::shared::Context;
use crate::track::topics::{Merged, PartitionKey};

impl Client {
    #[cold]
    pub(super) fn merge_topics(&mut self, merged: &Merged, cx: &mut Context<'_>) {
        merged.values().for_each(|topic| cx.cluster().keep_whole(*topic));
        let renamed = |key: &PartitionKey| Some(PartitionKey { topic: *merged.get(&key.topic)?, ..*key });
        self.stalls.rename(renamed);
        for role in &mut self.roles {
            let before = role.uses.len();
            let moved = Vec::from_iter(role.uses.iter().filter_map(|(key, usage)| Some((renamed(key)?, *usage))));
            role.forget_uses(|key, _| renamed(key).is_some());
            role.uses.extend(moved);
            cx.shared.use_budget.release(before - role.uses.len());
        }
        rename(&mut self.positions.readings, renamed);
        for connection in self.connections.values_mut() {
            rename(&mut connection.session, renamed);
            for topic in connection.in_flight.iter_mut().flat_map(|flight| &mut flight.topics) {
                *topic = *merged.get(topic).unwrap_or(topic);
            }
        }
    }
}

fn rename<K: Hash + Eq, V>(map: &mut HashMap<K, V>, renamed: impl Fn(&K) -> Option<K>) {
    let moved: Vec<(K, V)> = map.extract_if(|key, _| renamed(key).is_some()).collect();
    map.extend(moved.into_iter().filter_map(|(key, value)| Some((renamed(&key)?, value))));
}
