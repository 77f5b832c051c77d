//! A value with its supports: who backs it, and on what inputs.

use std::collections::{BTreeMap, BTreeSet};

use litemap::LiteMap;
use mwa_protocol::{
    AgentName, Confidence, Digest, Item, Revision, Value,
    event::{Role, RunRef},
    is_default,
};
use serde::{Deserialize, Serialize};

use super::{SlotId, SlotInput, World};

/// In the arbiter's score an agent is one voice, however many supports it gives.
pub type Supporters = LiteMap<AgentName, Confidence>;

/// Who gives a support.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Author {
    pub agent: AgentName,
    /// The node whose run wrote it beside its own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub owner: Option<SlotId>,
}

impl Author {
    pub fn plain(agent: &AgentName) -> Self {
        Self { agent: agent.clone(), owner: None }
    }

    /// Whether one may take back what the other said. Runs for one node may, whichever agent does
    /// them, and runs for different nodes may not.
    pub fn is(&self, other: &Self) -> bool {
        match (self.owner, other.owner) {
            (Some(own), Some(other)) => own == other,
            _ => self.agent == other.agent,
        }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Support {
    pub author: Author,
    /// The owner's run that last gave it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub run: Revision,
    /// It is the answer of a run for this very node.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_answer: bool,
    pub confidence: Confidence,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub inputs: Vec<SlotInput>,
    /// The items that it backs, once a `merge` list has been edited.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub items: Option<BTreeSet<Digest>>,
}

/// A standing fact, a challenger or a beaten rival.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Position {
    pub revision: Revision,
    pub agent: AgentName,
    pub value: Value,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// The highest that any supporter has stated.
    pub confidence: Confidence,
    pub supports: Vec<Support>,
    /// Follows from `supports`.
    pub supporters: Supporters,
    /// What its staleness follows: the inputs of one support or, for a list, those of several.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub inputs: Vec<SlotInput>,
    /// It has no support left, and the last one was a run's, so it falls.
    #[serde(default, skip_serializing_if = "is_default")]
    pub abandoned: bool,
    /// When the rules last brought it back.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reopened: Revision,
}

impl Position {
    /// Adds a support, in place of the author's earlier one. Agreement never weakens.
    pub fn add_support(&mut self, mut support: Support) {
        let stated =
            self.supporters.entry(support.author.agent.clone()).or_insert(support.confidence);
        *stated = support.confidence.max(*stated);
        self.confidence = support.confidence.max(self.confidence);
        self.abandoned = false;
        match self.place_of(&support) {
            Some(place) => {
                support.confidence = support.confidence.max(self.supports[place].confidence);
                self.supports[place] = support;
            }
            None => {
                // Nearly every fact has one support for good.
                self.supports.reserve_exact(usize::from(self.supports.is_empty()));
                self.supports.push(support);
            }
        }
    }

    /// Where the support is that `new` would replace. An earlier run keeps its items in a list
    /// until the next one has ended.
    pub fn place_of(&self, new: &Support) -> Option<usize> {
        let is_replaced =
            |old: &Support| old.author == new.author && (new.items.is_none() || old.run == new.run);
        self.supports.iter().position(is_replaced)
    }

    /// Takes out the supports that `goes` picks, and says whether there were any.
    pub fn withdraw(&mut self, goes: impl Fn(&Support) -> bool) -> bool {
        let gone: Vec<_> = self.supports.extract_if(.., |support| goes(support)).collect();
        if gone.is_empty() {
            return false;
        }
        self.supporters.clear();
        for Support { author, confidence, .. } in &self.supports {
            let stated = self.supporters.entry(author.agent.clone()).or_insert(*confidence);
            *stated = (*confidence).max(*stated);
        }
        self.abandoned =
            self.supports.is_empty() && gone.iter().any(|support| support.author.owner.is_some());
        true
    }

    pub fn is_supported_by(&self, author: &Author) -> bool {
        self.supports.iter().any(|support| support.author.is(author))
    }

    pub fn is_only_supported_by(&self, author: &Author) -> bool {
        !self.supports.is_empty() && self.supports.iter().all(|support| support.author.is(author))
    }

    pub fn owners(&self) -> impl Iterator<Item = SlotId> {
        self.supports.iter().filter_map(|support| support.author.owner)
    }

    /// Whether a run gave it, or it rests on something that its author read.
    pub fn is_grounded(&self) -> bool {
        self.supports.iter().any(|support| {
            support.author.owner.is_some() || support.inputs.iter().any(|input| !input.assumed)
        })
    }

    /// Whether its supports back single items.
    pub fn is_list(&self) -> bool {
        self.supports.iter().any(|support| support.items.is_some())
    }

    /// Has each support that backs the list as a whole name its items.
    pub fn itemise(&mut self) {
        for support in self.supports.iter_mut().filter(|support| support.items.is_none()) {
            support.items = Some(item_digests(&self.value));
        }
    }
}

pub(crate) fn item_digests(list: &Value) -> BTreeSet<Digest> {
    list.items().iter().map(Item::digest).collect()
}

/// The items that any of these supports backs.
pub(crate) fn supported_items<'a>(
    supports: impl IntoIterator<Item = &'a Support>,
) -> BTreeSet<Digest> {
    supports.into_iter().flat_map(|support| support.items.iter().flatten()).copied().collect()
}

/// Each value read of each input. Two values of one input cannot both hold, so a third adds nothing.
pub(crate) fn union<'a>(inputs: impl IntoIterator<Item = &'a SlotInput>) -> Vec<SlotInput> {
    let mut by_slot = BTreeMap::<SlotId, (SlotInput, Option<SlotInput>)>::new();
    for &input in inputs {
        let (first, second) = by_slot.entry(input.slot).or_insert((input, None));
        if first.digest != input.digest {
            second.get_or_insert(input);
        }
    }
    by_slot.into_values().flat_map(|(first, second)| second.into_iter().chain([first])).collect()
}

impl World {
    /// Whose support a write gives. One beside a run's node belongs to that node.
    pub fn author(&self, agent: &AgentName, run: Option<&RunRef>) -> Author {
        let run = run.filter(|run| run.role == Role::Beside);
        Author { agent: agent.clone(), owner: run.and_then(|run| self.id(run.node.as_str())) }
    }

    pub fn has_changed(&self, input: &SlotInput) -> bool {
        self[input.slot].digest_as(input.partial) != input.digest
    }

    pub fn any_changed(&self, inputs: &[SlotInput]) -> bool {
        inputs.iter().any(|input| self.has_changed(input))
    }

    pub fn are_fresh(&self, inputs: &[SlotInput]) -> bool {
        let is_stale = |input: &SlotInput| self[input.slot].is_stale_as(input.partial);
        inputs.iter().all(|input| !self.has_changed(input) && !is_stale(input))
    }

    /// The inputs of each support that could carry the value alone.
    fn inputs_by_support<'a>(
        &self,
        position: &'a Position,
    ) -> impl Iterator<Item = &'a [SlotInput]> {
        let apart = self.has_runs() && !position.supports.is_empty() && !position.is_list();
        let supports = position.supports.iter().filter(move |_| apart);
        let together = (!apart).then_some(&position.inputs);
        supports.map(|support| &support.inputs).chain(together).map(Vec::as_slice)
    }

    /// The inputs of its first fresh support.
    pub fn fresh_inputs<'a>(&self, position: &'a Position) -> Option<&'a [SlotInput]> {
        self.inputs_by_support(position).find(|inputs| self.are_fresh(inputs))
    }

    /// The inputs of its first support that has seen none of them change.
    pub fn unchanged_inputs<'a>(&self, position: &'a Position) -> Option<&'a [SlotInput]> {
        self.inputs_by_support(position).find(|inputs| !self.any_changed(inputs))
    }

    pub fn is_fresh(&self, position: &Position) -> bool {
        self.fresh_inputs(position).is_some()
    }

    /// The standing fact of a node, its challengers and its beaten rivals.
    pub fn positions(&self, id: SlotId) -> impl Iterator<Item = &Position> {
        let slot = &self[id];
        let challengers = self.conflict_on(slot).into_iter().flat_map(|found| &found.challengers);
        let rivals = challengers.map(|challenger| &challenger.position);
        slot.position().into_iter().chain(rivals).chain(slot.beaten.iter().map(|old| &old.position))
    }

    pub fn positions_mut(&mut self, id: SlotId) -> impl Iterator<Item = &mut Position> {
        let slot = &mut self.slots[id];
        let conflict = slot.conflict.and_then(|conflict| self.conflicts.get_mut(&conflict));
        let challengers = conflict.into_iter().flat_map(|found| &mut found.challengers);
        let standing = slot.fact.iter_mut().map(|fact| &mut fact.position);
        let beaten = slot.beaten.iter_mut().map(|old| &mut old.position);
        standing.chain(challengers.map(|challenger| &mut challenger.position)).chain(beaten)
    }

    /// Those of all of a node's [positions](Self::positions).
    pub fn supports(&self, id: SlotId) -> impl Iterator<Item = &Support> {
        self.positions(id).flat_map(|position| &position.supports)
    }

    pub fn supports_mut(&mut self, id: SlotId) -> impl Iterator<Item = &mut Support> {
        self.positions_mut(id).flat_map(|position| &mut position.supports)
    }

    /// The supports that a node's runs have given to other nodes.
    pub fn supports_beside(&self, id: SlotId) -> impl Iterator<Item = &Support> {
        let supports = self[id].runs.beside.keys().flat_map(|&other| self.supports(other));
        supports.filter(move |support| support.author.owner == Some(id))
    }

    /// Every input of a node's positions and of their supports.
    pub fn all_inputs_mut(&mut self, id: SlotId) -> impl Iterator<Item = &mut SlotInput> {
        self.positions_mut(id).flat_map(|Position { supports, inputs, .. }| {
            supports.iter_mut().flat_map(|support| &mut support.inputs).chain(inputs)
        })
    }
}
