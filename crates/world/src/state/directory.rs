//! Who watches and who produces what, arranged so that a write meets only the agents it concerns.

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet},
};

use mwa_map::{DeclarationId, HarnessMap};
use mwa_protocol::{AgentName, EntityWatch, NodeName};
use rustc_hash::FxHashSet;
use serde::{Deserialize, Serialize};

use super::{Producer, SlotId, World, topology::slot_name};
use crate::Short;

/// An agent that has registered or has been sent a notice. Whole families go by their bare name.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Agent {
    pub watches: BTreeSet<NodeName>,
    pub entities: Vec<EntityWatch>,
    pub produces: BTreeSet<NodeName>,
    pub seq: u64,
    /// For each name that it has ever produced with settings.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub producers: BTreeMap<NodeName, Producer>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Directory {
    /// By declaration, then by the name registered.
    pub watchers: BTreeMap<usize, Interested>,
    producers: Interested,
    /// Declarations from which the map leads to one that is, or has been, watched.
    routed: BTreeSet<usize>,
}

type Interested = BTreeMap<NodeName, BTreeSet<AgentName>>;

fn withdraw(interested: &mut Interested, name: &NodeName, agent: &AgentName) {
    if interested.get_mut(name).is_some_and(|agents| agents.remove(agent) && agents.is_empty()) {
        interested.remove(name);
    }
}

impl Directory {
    pub fn add(&mut self, map: &HarnessMap, name: &AgentName, agent: &Agent) {
        for node in &agent.produces {
            self.producers.entry(node.clone()).or_default().insert(name.clone());
        }
        for node in &agent.watches {
            let Ok((watched, _)) = map.select(node) else { continue };
            let watchers = self.watchers.entry(watched.0).or_default();
            watchers.entry(node.clone()).or_default().insert(name.clone());
            let mut pending = vec![watched];
            while let Some(id) = pending.pop() {
                if self.routed.insert(id.0) {
                    pending.extend(&map.declaration(id).parents);
                }
            }
        }
    }

    pub fn remove(&mut self, map: &HarnessMap, name: &AgentName, agent: &Agent) {
        for node in &agent.produces {
            withdraw(&mut self.producers, node, name);
        }
        for node in &agent.watches {
            let Ok((DeclarationId(watched), _)) = map.select(node) else { continue };
            let Some(watchers) = self.watchers.get_mut(&watched) else { continue };
            withdraw(watchers, node, name);
            if watchers.is_empty() {
                self.watchers.remove(&watched);
            }
        }
    }
}

impl World {
    pub fn is_registered(&self, name: &AgentName) -> bool {
        let agent = self.agents.get(name);
        agent.is_some_and(|agent| {
            !(agent.watches.is_empty() && agent.entities.is_empty() && agent.produces.is_empty())
        })
    }

    /// Those registered for the node itself, then those for its family.
    pub(super) fn producer_sets(&self, id: SlotId) -> impl Iterator<Item = &BTreeSet<AgentName>> {
        let slots = std::iter::once(id).chain(self[id].member_of);
        slots.filter_map(|slot| self.directory.producers.get(&self[slot].name))
    }

    pub fn producers(&self, id: SlotId) -> BTreeSet<AgentName> {
        self.producer_sets(id).flatten().cloned().collect()
    }

    pub fn has_producer(&self, id: SlotId) -> bool {
        self.producer_sets(id).next().is_some()
    }

    pub fn produces(&self, agent: &AgentName, id: SlotId) -> bool {
        self.producer_sets(id).any(|agents| agents.contains(agent))
    }

    /// Whether somebody produces this very node, not merely its family.
    pub fn is_produced_by_name(&self, id: SlotId) -> bool {
        self.directory.producers.contains_key(&self[id].name)
    }

    /// How a registered name is shown: a whole family as it is declared.
    pub fn shown(&self, registered: &NodeName) -> NodeName {
        let family = self.family_named(registered);
        family.map_or(registered, |id| &self.map.declaration(id).name).clone()
    }

    /// The agents that a change of `node` concerns, each with its watched nodes that the change
    /// reaches. Along edges between families the change keeps to its key, or to its group's.
    pub fn watchers_below(
        &self,
        node: &NodeName,
        source: DeclarationId,
    ) -> BTreeMap<AgentName, Vec<NodeName>> {
        let mut concerned = BTreeMap::<_, Vec<_>>::new();
        for (id, key) in self.reached(source, node.split().1) {
            let Some(watchers) = self.directory.watchers.get(&id.0) else { continue };
            let mut tell = |agents: &BTreeSet<AgentName>, affected: NodeName| {
                for agent in agents {
                    let nodes = concerned.entry(agent.clone()).or_default();
                    if nodes.last() != Some(&affected) {
                        nodes.push(affected.clone());
                    }
                }
            };
            let member = |key| match id == source {
                true => Some(node.clone()),
                false => slot_name(&self.map, id, Some(key)),
            };
            match key.as_deref().and_then(member) {
                None => watchers.iter().for_each(|(name, agents)| tell(agents, self.shown(name))),
                Some(member) => {
                    let names = [self.map.declaration(id).base.as_str(), member.as_str()];
                    let sets = names.into_iter().filter_map(|name| watchers.get(name));
                    sets.for_each(|agents| tell(agents, member.clone()));
                }
            }
        }
        concerned
    }

    /// The watched declarations at or below `source`, with the key if every path there keeps it.
    fn reached<'a>(
        &self,
        source: DeclarationId,
        key: Option<&'a str>,
    ) -> Short<(DeclarationId, Option<Cow<'a, str>>)> {
        let mut reached = Short::new();
        let mut seen = FxHashSet::default();
        let mut pending = Short::from_iter([(source, key.map(Cow::Borrowed))]);
        while let Some((id, key)) = pending.pop() {
            let declaration = self.map.declaration(id);
            let key = key.filter(|_| declaration.family);
            if !self.directory.routed.contains(&id.0)
                || !declaration.children.is_empty() && !seen.insert((id.0, key.clone()))
            {
                continue;
            }
            if self.directory.watchers.contains_key(&id.0) {
                reached.push((id, key.clone()));
            }
            pending.extend(declaration.children.iter().map(|&child| {
                match declaration.grouping(child).zip(key.as_deref()) {
                    Some((grouping, key)) => (child, grouping.group_of(key).ok().map(Cow::Owned)),
                    None => (child, key.clone()),
                }
            }));
        }
        reached.sort_unstable_by_key(|&(id, _)| id);
        reached.dedup_by(|(id, key), (earlier, kept)| {
            kept.take_if(|kept| id == earlier && key.as_ref() != Some(kept));
            id == earlier
        });
        reached
    }
}
