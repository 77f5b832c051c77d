//! The standing state of one world. It holds no history, so its size follows what stands.

mod clock;
mod conflict;
mod correction;
mod cost;
mod cycle;
mod directory;
mod entity;
mod evidence;
#[cfg(debug_assertions)]
mod invariants;
mod lineage;
mod names;
mod producer;
mod readiness;
mod retired;
mod routing;
mod run;
mod search;
mod slot;
mod slots;
mod support;
mod topology;

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::{Deref, Index, IndexMut},
    sync::Arc,
};

use mwa_map::{Declaration, DeclarationId, HarnessMap};
use mwa_protocol::{AgentName, Claim, NodeName, Revision, Time};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

#[cfg(test)]
pub(crate) use self::slots::SLOT_VISITS;
pub use self::support::Supporters;
pub(crate) use self::{
    clock::ClockSetbacks,
    conflict::{Challenger, PendingConflict, Waiter},
    correction::Correction,
    cost::{Account, Costs, NodeCost, Totals},
    cycle::{BackwardInputs, Cycle, KnownCycles},
    directory::{Agent, Directory},
    entity::{Entities, KnownEntity, Mention, Predicate, holds_one},
    producer::{Debounce, Producer, Version, version_digest},
    retired::{Retired, RetiredMember},
    run::{OwnChange, Runs, SUSPECT_LAPSES, Unfinished},
    search::{Searches, search_key},
    slot::*,
    slots::Slots,
    support::*,
};
use crate::scoring::TrackRecord;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct World {
    pub revision: Revision,
    pub time: Time,
    pub setbacks: ClockSetbacks,
    /// The format whose rules hold, and the revision at which they began to.
    pub format: u32,
    pub rules_from: Revision,
    /// The last write or retraction that somebody sent.
    pub last_write: Revision,
    pub map: SharedMap,
    pub map_revision: Revision,
    /// The last change to the map or to a registration.
    pub routes_revision: Revision,
    pub slots: Slots,
    pub retired: Retired,
    pub names: names::Names,
    /// The nodes that the graph has besides the declared ones: members that an episode, an input or
    /// a registration has named, with their groups and built-in families.
    pub named: BTreeSet<NodeName>,
    pub routing: routing::Routing,
    pub facts: usize,
    pub backward_inputs: BackwardInputs,
    #[serde(skip)]
    pub known_cycles: KnownCycles,
    pub conflicts: BTreeMap<Revision, PendingConflict>,
    pub agents: BTreeMap<AgentName, Agent>,
    pub directory: Directory,
    pub claims: BTreeMap<Revision, Claim>,
    pub skills: BTreeMap<String, Revision>,
    pub expiries: BTreeSet<(Time, Revision)>,
    pub track_record: TrackRecord,
    pub ready: BTreeSet<Rank>,
    /// Slots with an unclaimed `redo` that are no longer ready.
    pub overtaken: BTreeSet<Rank>,
    /// Slots that are owed a `redo`, or whose chain is to be stopped.
    pub due: BTreeSet<Rank>,
    /// Slots with a `redo` out that have been in hand when several claims ran out.
    pub suspects: BTreeSet<Rank>,
    /// Slots that are owed a [`Correction`].
    pub corrections: BTreeSet<Rank>,
    /// Slots whose last `redo` came to nothing, or whose chain is stopped.
    pub halted: BTreeSet<SlotId>,
    pub unsettled: BTreeSet<Rank>,
    pub entities: Entities,
    pub searches: Searches,
    /// Slots that wait only for a person to let a new version run.
    pub held: BTreeSet<SlotId>,
    /// Slots with a [`Debounce`], by when it ends.
    pub debounced: BTreeSet<(Time, SlotId)>,
    pub last_erasure: Revision,
    pub costs: Costs,
}

/// A slot's place in dependency order: its declaration's index, then its id.
pub(crate) type Rank = (usize, SlotId);

impl World {
    pub fn empty(map: HarnessMap) -> Self {
        Self {
            revision: Revision::UNSET,
            time: Time::default(),
            setbacks: ClockSetbacks::default(),
            format: 1,
            rules_from: Revision::UNSET,
            last_write: Revision::UNSET,
            map: map.into(),
            map_revision: Revision::UNSET,
            routes_revision: Revision::UNSET,
            slots: Slots::default(),
            retired: Retired::default(),
            names: Default::default(),
            named: BTreeSet::new(),
            routing: Default::default(),
            facts: 0,
            backward_inputs: BackwardInputs::default(),
            known_cycles: KnownCycles::default(),
            conflicts: BTreeMap::new(),
            agents: BTreeMap::new(),
            directory: Directory::default(),
            claims: BTreeMap::new(),
            skills: BTreeMap::new(),
            expiries: BTreeSet::new(),
            track_record: TrackRecord::default(),
            ready: BTreeSet::new(),
            overtaken: BTreeSet::new(),
            due: BTreeSet::new(),
            corrections: BTreeSet::new(),
            suspects: BTreeSet::new(),
            halted: BTreeSet::new(),
            unsettled: BTreeSet::new(),
            entities: Entities::default(),
            searches: Searches::default(),
            held: BTreeSet::new(),
            debounced: BTreeSet::new(),
            last_erasure: Revision::UNSET,
            costs: Costs::default(),
        }
    }

    pub fn id(&self, name: &str) -> Option<SlotId> {
        self.names.get(name)
    }

    pub fn slot(&self, name: &str) -> Option<&Slot> {
        self.id(name).map(|id| &self[id])
    }

    pub fn standing(&self, name: &str) -> Option<&Standing> {
        self.slot(name)?.fact.as_deref()
    }

    /// Of the slots that are in memory.
    pub fn ids(&self) -> impl Iterator<Item = SlotId> + use<> {
        Vec::from_iter(self.slots.iter().map(|(id, _)| id)).into_iter()
    }

    pub fn declaration(&self, id: SlotId) -> Option<&Declaration> {
        self[id].declaration.map(|index| self.map.declaration(DeclarationId(index)))
    }

    pub fn rank(&self, id: SlotId) -> Rank {
        (self[id].declaration.unwrap_or(usize::MAX), id)
    }

    pub fn is_settled(&self) -> bool {
        self.unsettled.is_empty() && !self.needs_look()
    }

    pub fn claim_on(&self, slot: &Slot) -> Option<&Claim> {
        self.claims.get(&slot.claim?)
    }

    pub fn conflict_on(&self, slot: &Slot) -> Option<&PendingConflict> {
        self.conflicts.get(&slot.conflict?)
    }

    /// Whether runs and supports are in force. Events of format 1 are applied without them.
    pub fn has_runs(&self) -> bool {
        self.format >= 2
    }

    /// That of its highest supporter.
    pub fn authority_of(&self, position: &Position) -> i64 {
        position.supporters.keys().map(|agent| self.map.authority(agent)).max().unwrap_or(i64::MIN)
    }

    /// The authority of the standing fact. A person's ruling lends it `user`'s while it is fresh.
    pub fn authority_on(&self, slot: &Slot) -> i64 {
        let Some(fact) = &slot.fact else { return i64::MIN };
        let ruled = (fact.ruled && !slot.is_stale()).then(|| self.map.authority(&AgentName::USER));
        self.authority_of(&fact.position).max(ruled.unwrap_or(i64::MIN))
    }
}

impl Index<SlotId> for World {
    type Output = Slot;

    fn index(&self, id: SlotId) -> &Slot {
        &self.slots[id]
    }
}

impl IndexMut<SlotId> for World {
    fn index_mut(&mut self, id: SlotId) -> &mut Slot {
        &mut self.slots[id]
    }
}

/// A compiled map that a snapshot stores as its document.
#[derive(Clone)]
pub(crate) struct SharedMap(Arc<HarnessMap>);

impl From<HarnessMap> for SharedMap {
    fn from(map: HarnessMap) -> Self {
        Self(Arc::new(map))
    }
}

impl Deref for SharedMap {
    type Target = HarnessMap;

    fn deref(&self) -> &HarnessMap {
        &self.0
    }
}

impl Serialize for SharedMap {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.document().serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for SharedMap {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(HarnessMap::from_log(&serde_json::Value::deserialize(deserializer)?).into())
    }
}
