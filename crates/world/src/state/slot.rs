//! What the world keeps for one node.

use std::collections::{BTreeMap, BTreeSet};

use mwa_protocol::{AgentName, Digest, NodeName, Revision, Time, Value, is_default};
use serde::{Deserialize, Serialize};

use super::{Author, Debounce, NodeCost, Position, Runs, Version};
use crate::scoring::Lesson;

/// Slots are made only while an event is applied, so replay gives the same ids. None is used twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct SlotId(pub usize);

/// A plain node, a member of a family, or a family as a whole (under its bare name), on which a
/// fan-in rests. A group is a family of some of the members, and a producer's version has a slot too.
///
/// Most of a slot is empty most of the time, and a snapshot leaves that out.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Slot {
    pub name: NodeName,
    /// An index into the map's declarations; none once the node has been removed from the map.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub declaration: Option<usize>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub family: Option<Box<Family>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub member_of: Option<SlotId>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub groups: Vec<SlotId>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub version: Option<Box<Version>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub debounce: Option<Debounce>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cost: Option<Box<NodeCost>>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub parents: Vec<SlotId>,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub children: BTreeSet<SlotId>,
    /// Slots whose standing fact has this one as an input.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub dependants: BTreeSet<SlotId>,
    /// Slots to assess again when this one next changes. Each asks anew if it still cares, and
    /// some may have been retired.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub awaited_by: BTreeSet<SlotId>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fact: Option<Box<Standing>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_change: Option<Box<Change>>,
    /// The last erasure that changed its standing fact, or a member's.
    #[serde(default, skip_serializing_if = "is_default")]
    pub erased_at: Revision,
    /// The last event after which it read differently.
    pub touched_at: Revision,
    pub chain: Chain,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub conflict: Option<Revision>,
    /// Conflicts on other nodes in which the standing fact is a rival.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub clashes_in: Vec<Revision>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub beaten: Vec<Beaten>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub bars: Vec<Bar>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub lesson: Lesson,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub claim: Option<Revision>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub redo: RedoState,
    #[serde(default, skip_serializing_if = "is_default")]
    pub runs: Runs,
    /// A `redo` lapsed unanswered, so the next answer may be to that one and not to the next.
    #[serde(default, skip_serializing_if = "is_default")]
    pub answer_overdue: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stale: Option<Staleness>,
    /// Unset and about to be produced.
    #[serde(default, skip_serializing_if = "is_default")]
    pub expected: bool,
    /// Stale, being judged or expected, so whatever is below it waits.
    #[serde(default, skip_serializing_if = "is_default")]
    pub blocking: bool,
    /// It blocks because it has failed, or something that it waits for has.
    #[serde(default, skip_serializing_if = "is_default")]
    pub stuck: bool,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Family {
    /// Unset members too, unless they are retired.
    pub members: BTreeSet<SlotId>,
    pub digest: Digest,
    /// The last revision at which either digest changed.
    pub revision: Revision,
    pub stale: BTreeSet<SlotId>,
    pub set: usize,
    pub expected: usize,
    pub blocking: usize,
    /// The members that are expected. Without them the family as a whole is stale.
    pub gaps: BTreeSet<SlotId>,
    /// The members that are stuck, each with the value that `partial_digest` leaves out.
    pub stuck: BTreeMap<SlotId, Digest>,
    /// As a `partial` node sees it: of a stuck member, only that it is missing.
    pub partial_digest: Digest,
    pub is_group: bool,
    /// The members that the holder of the family's claim has changed. Nothing follows from them yet.
    pub withheld: BTreeSet<SlotId>,
}

/// Has a family's partial digest show a member as missing in place of its value, or undoes that.
pub(crate) fn toggle_stuck(partial: Digest, member: &NodeName, value: Digest) -> Digest {
    partial
        .toggle_member(member.as_str(), value)
        .toggle_member(member.as_str(), Digest::of(b"missing"))
}

/// Following `through` always ends at a slot with a changed input, or at a family with a gap.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Staleness {
    pub through: SlotId,
    /// `through` has changed, rather than being stale itself.
    pub changed: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Standing {
    pub position: Position,
    pub valid_from: Time,
    /// A person ruled for it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ruled: bool,
    /// The value before it, if the inputs had not changed in between.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replaced: Option<Digest>,
    /// It brought back the value that its predecessor had replaced.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reverts: bool,
    /// Its supports have changed, and the log has yet to say what it rests on now.
    #[serde(default, skip_serializing_if = "is_default")]
    pub inputs_pending: bool,
    /// It is adrift because a run no longer writes it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub was_swept: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub has_unsupported_items: bool,
    /// Edits of a `merge` list since it was last logged whole.
    #[serde(default, skip_serializing_if = "is_default")]
    pub edits: u32,
    /// The failed members that it was made without.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub missing: Vec<NodeName>,
    /// The earlier answer that the cache repeated for it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cached: Option<Revision>,
}

/// An input, with the value that was read.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct SlotInput {
    pub slot: SlotId,
    pub revision: Revision,
    pub digest: Digest,
    /// A parent that the author did not list.
    #[serde(default, skip_serializing_if = "is_default")]
    pub assumed: bool,
    /// A family without its stuck members.
    #[serde(default, skip_serializing_if = "is_default")]
    pub partial: bool,
}

/// The last time that the node was set or unset.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Change {
    pub revision: Revision,
    pub valid_from: Time,
    pub agent: AgentName,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

/// The causal chain that last changed a node, and how often it has done so.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Chain {
    /// The change that started it.
    pub root: Revision,
    #[serde(default, skip_serializing_if = "is_default")]
    pub laps: u32,
}

/// A value that lost a conflict, or that a run displaced. An ordinary update makes the node forget it.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Beaten {
    /// With the supports that it still has.
    pub position: Position,
    /// Those who backed it when it lost.
    pub losers: Vec<Author>,
    /// The defeat stops counting when one of these changes.
    pub inputs: Vec<SlotInput>,
    pub conflict: Revision,
    pub reason: String,
    pub comeback: Comeback,
}

/// When a beaten value with a fresh support is judged again.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum Comeback {
    /// It lost to a fact on another node, or under the rules of format 1.
    Never,
    /// Also if the winner falls.
    IfWinnerIsStale,
    /// It lost although the winner was stale.
    IfWinnerFalls,
    /// It was stale when it lost, or has not met the value that stands now.
    WhenFresh,
    /// It lost no conflict. The last one to be displaced stands again when the fact falls.
    Displaced,
}

/// A retracted value that may not come back.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Bar {
    pub value: Digest,
    pub by: AgentName,
    pub reason: String,
    /// The bar lifts when one of these changes.
    pub inputs: Vec<SlotInput>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) enum RedoState {
    #[default]
    Idle,
    /// Sent and unanswered. `superseded` says that something it depends on has changed since.
    Outstanding { superseded: bool },
    /// The last one came to nothing, and another would end the same way.
    Failed { agent: AgentName, reason: String, inputs: Vec<SlotInput> },
    /// The chain has used up its laps.
    Stopped,
}

impl Slot {
    pub fn new(name: NodeName) -> Self {
        Self {
            name,
            declaration: None,
            family: None,
            member_of: None,
            groups: Vec::new(),
            version: None,
            debounce: None,
            cost: None,
            parents: Vec::new(),
            children: BTreeSet::new(),
            dependants: BTreeSet::new(),
            awaited_by: BTreeSet::new(),
            fact: None,
            last_change: None,
            erased_at: Revision::UNSET,
            touched_at: Revision::UNSET,
            chain: Chain::default(),
            conflict: None,
            clashes_in: Vec::new(),
            beaten: Vec::new(),
            bars: Vec::new(),
            lesson: Lesson::default(),
            claim: None,
            redo: RedoState::Idle,
            runs: Runs::default(),
            answer_overdue: false,
            stale: None,
            expected: false,
            blocking: false,
            stuck: false,
        }
    }

    pub fn position(&self) -> Option<&Position> {
        self.fact.as_ref().map(|fact| &fact.position)
    }

    pub fn value(&self) -> Option<&Value> {
        self.position().map(|position| &position.value)
    }

    pub fn digest(&self) -> Digest {
        match (&self.family, &self.version) {
            (Some(family), _) => family.digest,
            (_, Some(version)) => version.digest,
            _ => self.value().map_or(Digest::UNSET, Value::digest),
        }
    }

    /// With `partial`, as a `partial` node sees a family.
    pub fn digest_as(&self, partial: bool) -> Digest {
        self.family.as_ref().filter(|_| partial).map_or(self.digest(), |it| it.partial_digest)
    }

    pub fn is_stale_as(&self, partial: bool) -> bool {
        match self.family.as_ref().filter(|_| partial) {
            Some(family) => {
                family.stale.iter().chain(&family.gaps).any(|it| !family.stuck.contains_key(it))
            }
            None => self.is_stale(),
        }
    }

    /// What a reader puts in `based_on`.
    pub fn revision(&self) -> Revision {
        match (&self.family, &self.version) {
            (Some(family), _) => family.revision,
            (_, Some(version)) => version.revision,
            _ => self.position().map_or(Revision::UNSET, |position| position.revision),
        }
    }

    pub fn changed_at(&self) -> Revision {
        self.last_change.as_ref().map_or(Revision::UNSET, |change| change.revision)
    }

    pub fn inputs(&self) -> &[SlotInput] {
        self.position().map_or(&[], |position| &position.inputs)
    }

    pub fn members(&self) -> impl Iterator<Item = SlotId> {
        self.family.iter().flat_map(|family| family.members.iter().copied())
    }

    /// A member's whole family, and its groups.
    pub fn families(&self) -> impl Iterator<Item = SlotId> {
        self.member_of.into_iter().chain(self.groups.iter().copied())
    }

    pub fn is_group(&self) -> bool {
        self.family.as_ref().is_some_and(|family| family.is_group)
    }

    /// Whether it is a member or a group, and so a reason for the member below it to exist.
    pub fn is_keyed(&self) -> bool {
        self.member_of.is_some() || self.is_group()
    }

    /// Its parents, then its inputs. A slot that is both comes twice.
    pub fn sources(&self) -> impl Iterator<Item = SlotId> {
        self.parents.iter().copied().chain(self.inputs().iter().map(|input| input.slot))
    }

    /// The slots that are stale whenever this one is.
    pub fn resting_on_it(&self) -> impl Iterator<Item = SlotId> {
        self.dependants.iter().copied().chain(self.families())
    }

    /// Whatever follows it: by the map, by recorded inputs, or because its runs write there.
    pub fn successors(&self) -> impl Iterator<Item = SlotId> {
        self.children.iter().chain(self.runs.beside.keys()).copied().chain(self.resting_on_it())
    }

    pub fn is_set(&self) -> bool {
        self.fact.is_some() || self.family.as_ref().is_some_and(|family| family.set > 0)
    }

    pub fn is_stale(&self) -> bool {
        self.stale.is_some()
    }

    pub fn has_changed_input(&self) -> bool {
        self.stale.is_some_and(|staleness| staleness.changed)
    }

    /// The conflicts in which it takes part.
    pub fn conflicts(&self) -> impl Iterator<Item = Revision> {
        self.conflict.into_iter().chain(self.clashes_in.iter().copied())
    }

    pub fn is_contested(&self) -> bool {
        self.conflicts().next().is_some()
    }

    pub fn is_outstanding(&self) -> bool {
        matches!(self.redo, RedoState::Outstanding { .. })
    }
}

impl RedoState {
    pub fn failed_inputs(&self) -> &[SlotInput] {
        match self {
            Self::Failed { inputs, .. } => inputs,
            _ => &[],
        }
    }
}

impl Chain {
    /// As part of the chain `root`, if that is the newer one.
    pub fn joining(self, root: Revision) -> Self {
        if root > self.root { Self { root, laps: 0 } } else { self }
    }
}
