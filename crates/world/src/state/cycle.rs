//! Finds the cycle that a node lies on, in map edges and recorded inputs taken together.

use std::{
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
};

use mwa_protocol::{NodeName, Revision};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::{SlotId, World};

/// Counts the recorded inputs that run against dependency order, by the declarations that they
/// span. Off the map's own cycles, only a node within such a span can lie on a cycle, so most
/// nodes are cleared without a search.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct BackwardInputs(BTreeMap<usize, BTreeMap<usize, usize>>);

impl BackwardInputs {
    pub fn add(&mut self, input: usize, node: usize) {
        if input >= node {
            *self.0.entry(node).or_default().entry(input).or_default() += 1;
        }
    }

    pub fn remove(&mut self, input: usize, node: usize) {
        let Some(counts) = self.0.get_mut(&node) else { return };
        if let Some(count) = counts.remove(&input).filter(|&count| count > 1) {
            counts.insert(input, count - 1);
        }
        if counts.is_empty() {
            self.0.remove(&node);
        }
    }

    fn span(&self, index: usize) -> bool {
        self.0.range(..=index).any(|(_, counts)| counts.range(index..).next().is_some())
    }
}

pub(crate) struct Cycle {
    pub members: BTreeSet<SlotId>,
    pub has_outside_parent: bool,
}

/// Remembers the cycles found while the edges stay as they are.
#[derive(Default)]
pub(crate) struct Cycles(FxHashMap<SlotId, Option<Rc<Cycle>>>);

impl Cycles {
    pub fn of(&mut self, world: &World, id: SlotId) -> Option<Rc<Cycle>> {
        if !world.may_lie_on_cycle(id) {
            return None;
        }
        if !self.0.contains_key(&id) {
            self.search(world, id);
        }
        self.0.get(&id).cloned().flatten()
    }

    /// Labels everything that `start` reaches, so that no slot is searched twice.
    fn search(&mut self, world: &World, start: SlotId) {
        let mut graph = petgraph::graphmap::DiGraphMap::<SlotId, ()>::new();
        let mut pending = vec![graph.add_node(start)];
        while let Some(id) = pending.pop() {
            for next in world[id].successors() {
                if world.may_lie_on_cycle(next) && !self.0.contains_key(&next) {
                    if !graph.contains_node(next) {
                        pending.push(next);
                    }
                    graph.add_edge(id, next, ());
                }
            }
        }
        // Kosaraju's, because petgraph's Tarjan recurses.
        for component in petgraph::algo::kosaraju_scc(&graph) {
            let cycle = (component.len() > 1).then(|| {
                let members: BTreeSet<_> = component.iter().copied().collect();
                let mut parents = members.iter().flat_map(|&member| &world[member].parents);
                let has_outside_parent = parents.any(|parent| !members.contains(parent));
                Rc::new(Cycle { members, has_outside_parent })
            });
            self.0.extend(component.into_iter().map(|member| (member, cycle.clone())));
        }
    }
}

impl World {
    fn may_lie_on_cycle(&self, id: SlotId) -> bool {
        self.declaration(id).is_some_and(|declaration| {
            declaration.cycle.is_some() || self.backward_inputs.span(self.rank(id).0)
        })
    }

    /// The chain that a reaction on this node continues: the newest one to reach it.
    pub fn newest_chain(&self, id: SlotId) -> Revision {
        let slots = self[id].sources().chain([id]);
        slots.map(|slot| self[slot].chain.root).max().unwrap_or_default()
    }

    /// Whether the chain through this node has been round its cycle as often as the map allows.
    /// A node that a verdict below it keeps unsetting goes round too, with no edge to show for it.
    pub fn is_out_of_laps(&self, id: SlotId, cycles: &mut Cycles) -> bool {
        let chain = self[id].chain;
        chain.laps >= self.map.lap_budget()
            && (!self[id].is_set() || cycles.of(self, id).is_some())
            && self.newest_chain(id) == chain.root
    }

    /// The nodes of the cycle through `id`, in dependency order; at most a hundred.
    pub fn cycle_names(&self, id: SlotId, cycles: &mut Cycles) -> Vec<NodeName> {
        let Some(cycle) = cycles.of(self, id) else { return vec![self[id].name.clone()] };
        let nodes = cycle.members.iter().filter(|&&member| self[member].family.is_none());
        let ranks: BTreeSet<_> = nodes.map(|&member| self.rank(member)).collect();
        ranks
            .into_iter()
            .take(mwa_protocol::limits::LISTED)
            .map(|(_, member)| self[member].name.clone())
            .collect()
    }
}
