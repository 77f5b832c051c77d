//! The slots that are in memory, by name.

use std::{
    collections::{BTreeMap, btree_map::Range},
    ops::Bound,
};

use foldhash::HashMap;
use mwa_protocol::NodeName;
use serde::{Deserialize, Serialize, Serializer};

use super::SlotId;

/// Lists need the order. A write looks up ten names, which is much quicker by hash.
#[derive(Clone, Default, Deserialize)]
#[serde(from = "BTreeMap<NodeName, SlotId>")]
pub(crate) struct Names {
    ordered: BTreeMap<NodeName, SlotId>,
    hashed: HashMap<NodeName, SlotId>,
}

impl Names {
    pub fn get(&self, name: &str) -> Option<SlotId> {
        self.hashed.get(name).copied()
    }

    pub fn insert(&mut self, name: NodeName, id: SlotId) {
        self.hashed.insert(name.clone(), id);
        self.ordered.insert(name, id);
    }

    pub fn remove(&mut self, name: &NodeName) {
        self.hashed.remove(name);
        self.ordered.remove(name);
        if self.hashed.len() < self.hashed.capacity() / 8 {
            self.hashed.shrink_to_fit();
        }
    }

    pub fn onwards(&self, start: Bound<&str>) -> Range<'_, NodeName, SlotId> {
        self.ordered.range::<str, _>((start, Bound::Unbounded))
    }
}

impl From<BTreeMap<NodeName, SlotId>> for Names {
    fn from(ordered: BTreeMap<NodeName, SlotId>) -> Self {
        Self { hashed: ordered.iter().map(|(name, &id)| (name.clone(), id)).collect(), ordered }
    }
}

impl Serialize for Names {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.ordered.serialize(serializer)
    }
}
