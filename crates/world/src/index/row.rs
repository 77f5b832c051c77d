//! What the rows of the index hold.

use mwa_protocol::{
    AgentName, BasedOn, Confidence, Digest, NodeName, Revision, Status, Time, event::Episode,
};
use serde::{Deserialize, Serialize};

use crate::{
    few,
    size_cap::SizeCap,
    sorted_set,
    state::{SlotId, SlotInput, Supporters, World},
};

/// A fact lists this many of its supporters.
const LISTED_SUPPORTERS: usize = mwa_protocol::limits::LISTED;

/// An episode, apart from the other steps of its event.
#[derive(Serialize, Deserialize)]
pub(crate) struct Recorded<E = Episode> {
    pub agent: AgentName,
    pub time: Time,
    pub episode: E,
}

/// What became of a contested episode, and in which conflict.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct EpisodeVerdict {
    pub status: Status,
    pub conflict: Revision,
}

/// How a slot reads at one revision, apart from what its fact's episode holds.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct NodeState {
    pub fact: Option<FactState>,
    /// The input that makes it stale, and whether that has changed or is stale itself.
    pub stale: Option<(NodeName, bool)>,
    /// For a whole family.
    pub digest: Option<Digest>,
    /// As a `partial` node sees it.
    pub partial_digest: Option<Digest>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct FactState {
    pub revision: Revision,
    pub confidence: Confidence,
    pub supporters: Vec<AgentName>,
    pub inputs: Vec<(NodeName, Revision)>,
    pub assumed: Vec<NodeName>,
    pub missing: Vec<NodeName>,
    pub belongs_to: Vec<NodeName>,
    pub version: Option<String>,
    pub cached: Option<Revision>,
    pub contested: bool,
    pub valid_from: Time,
}

/// What holds on a node from one time until the next window.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Window {
    /// 0 while the node is unset.
    pub fact: Revision,
    pub from: Time,
    pub authority: i64,
    /// The revision at which a fact came to stand from an earlier time.
    pub overwritten: Option<Revision>,
}

pub(crate) fn supporters(supporters: &Supporters) -> Vec<AgentName> {
    supporters.keys().take(LISTED_SUPPORTERS).cloned().collect()
}

impl World {
    pub fn based_on(&self, inputs: &[SlotInput]) -> BasedOn {
        few(self.named(inputs))
    }

    fn named(&self, inputs: &[SlotInput]) -> impl Iterator<Item = (NodeName, Revision)> {
        let nodes = inputs.iter().filter(|input| self[input.slot].version.is_none());
        nodes.map(|input| (self[input.slot].name.clone(), input.revision))
    }

    fn names_of(&self, ids: impl Iterator<Item = SlotId>) -> Vec<NodeName> {
        sorted_set(ids.map(|id| &self[id].name).collect()).into_iter().cloned().collect()
    }

    /// The members that these inputs leave out, if none of the inputs has changed.
    pub fn missing(&self, inputs: &[SlotInput]) -> Vec<NodeName> {
        let partial = inputs.iter().filter(|input| input.partial);
        let families = partial.filter_map(|input| self[input.slot].family.as_ref());
        let mut names = self.names_of(families.flat_map(|family| family.stuck.keys().copied()));
        let mut cap = SizeCap::for_names();
        names.retain(|name| cap.admits_name(name));
        names
    }

    pub fn node_state(&self, id: SlotId) -> NodeState {
        let slot = &self[id];
        NodeState {
            fact: slot.fact.as_ref().map(|fact| FactState {
                revision: fact.position.revision,
                confidence: fact.position.confidence,
                supporters: supporters(&fact.position.supporters),
                inputs: self.named(&fact.position.inputs).collect(),
                assumed: self
                    .names_of(slot.inputs().iter().filter(|it| it.assumed).map(|it| it.slot)),
                missing: fact.missing.clone(),
                belongs_to: self.names_of(fact.position.owners().take(LISTED_SUPPORTERS)),
                version: self.version_of(slot).cloned(),
                cached: fact.cached,
                contested: slot.is_contested(),
                valid_from: fact.valid_from,
            }),
            stale: slot
                .stale
                .map(|staleness| (self[staleness.through].name.as_cause(), staleness.changed)),
            digest: slot.family.as_ref().map(|family| family.digest),
            partial_digest: slot.family.as_ref().map(|family| family.partial_digest),
        }
    }
}
