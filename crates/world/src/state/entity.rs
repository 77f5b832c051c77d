//! The entities and predicates that statements have named, and where those statements are.
//!
//! Nothing here decides what an event does. It names the nodes of new statements, and leads a read
//! from an entity to its own.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Bound,
};

use mwa_protocol::{
    Digest, NodeName, Revision, STATEMENTS, Statement, Time, event::Episode, fold_name,
};
use serde::{Deserialize, Serialize};

use super::{SlotId, World};

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Entities {
    /// By folded name. Entities outlast their statements, for reads of the past.
    pub by_name: BTreeMap<String, KnownEntity>,
    pub predicates: BTreeMap<String, Predicate>,
    /// The node of each statement that gives one of many plain values, by the digest of its fact.
    pub with_value: BTreeMap<Digest, SlotId>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct KnownEntity {
    /// The first spelling.
    pub name: String,
    pub mentions: BTreeMap<SlotId, Mention>,
    /// Those of them that say `same as`.
    pub same_as: BTreeSet<SlotId>,
}

/// A node on which a statement has named an entity. With this a read passes over most of a hub's
/// statements without looking at them.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Mention {
    pub since: Revision,
    /// No statement there has been valid before this.
    pub earliest: Time,
    /// False for the object of a `one` predicate, which the node's next statement replaces.
    pub lasts: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Predicate {
    /// The first spelling.
    pub name: String,
    /// As it was last used.
    pub one: bool,
    pub uses: u64,
    /// How many the world had before it.
    pub number: usize,
}

/// Whether the node holds the one object of a subject and a predicate, and so names only those two.
pub(crate) fn holds_one(node: &NodeName) -> bool {
    let names = node.as_str().strip_prefix(STATEMENTS).unwrap_or_default();
    serde_json::from_str::<[String; 2]>(names).is_ok()
}

impl World {
    pub fn note_statement(&mut self, id: SlotId, episode: &Episode) {
        let Some(statement) = Statement::of(&episode.node, &episode.value) else { return };
        let (one, entities) = (holds_one(&episode.node), &mut self.entities);
        let number = entities.predicates.len();
        let predicate = entities.predicates.entry(fold_name(&statement.predicate));
        let first = || Predicate { name: statement.predicate.clone(), one, uses: 0, number };
        let predicate = predicate.or_insert_with(first);
        (predicate.one, predicate.uses) = (one, predicate.uses + 1);
        if !one && statement.value.is_some() {
            entities.with_value.insert(episode.value.digest(), id);
        }
        let earliest = episode.valid_from.unwrap_or(self.time);
        for name in statement.entities() {
            let entity = entities.by_name.entry(fold_name(name)).or_insert_with(|| KnownEntity {
                name: name.to_owned(),
                mentions: BTreeMap::new(),
                same_as: BTreeSet::new(),
            });
            let lasts = !one || name == statement.subject;
            let first = Mention { since: self.revision, earliest, lasts };
            let mention = entity.mentions.entry(id).or_insert(first);
            mention.earliest = mention.earliest.min(earliest);
            entity.same_as.extend(statement.is_same_as().then_some(id));
        }
    }

    /// Whether it belongs to no node of the map, but to texts, statements or searches.
    pub fn is_built_in(&self, id: SlotId) -> bool {
        self[id].declaration.is_some_and(|index| index >= self.map.declarations().len())
    }

    /// The nodes in the order of their names, from `start` on. Without the built-in families, it
    /// leaps over their members, so that listing a world costs no more for all its statements.
    pub fn names_from<'a>(
        &'a self,
        start: Bound<&str>,
        with_built_ins: bool,
    ) -> impl Iterator<Item = (&'a NodeName, &'a SlotId)> + use<'a> {
        let mut names = self.names.onwards(start);
        std::iter::from_fn(move || {
            loop {
                let (name, id) = names.next()?;
                if with_built_ins || self[*id].member_of.is_none() || !self.is_built_in(*id) {
                    return Some((name, id));
                }
                // A backslash is the character after the bracket that every member has next.
                let after = format!("{}\\", name.split().0);
                names = self.names.onwards(Bound::Included(after.as_str()));
            }
        })
    }

    /// The number of facts in a built-in family.
    pub fn count_built_in(&self, family: &str) -> usize {
        let id = self.id(family).filter(|&id| self.is_built_in(id));
        id.and_then(|id| self[id].family.as_ref()).map_or(0, |family| family.set)
    }
}
