//! What an event did. The index, push and the graph take it from here, and work nothing out again.

use std::collections::{BTreeMap, BTreeSet};

use mwa_map::{Declaration, HarnessMap};
use mwa_protocol::{
    AgentName, Change, Conflict, ConflictStatus, Declared, EndCause, Link, NodeKind, NodeName,
    Notice, Revision, Status, UnroutedChange,
    event::{Body, Episode, FactRef, Outcome},
};

use super::Pass;
use crate::{
    NewWork, few,
    state::{Agent, PendingConflict, Slot, SlotId, SlotInput, World},
};

#[derive(Default)]
pub(crate) struct Report {
    /// The index adds those that depend on the past.
    pub changes: Vec<Change>,
    /// Slots that now read differently.
    pub touched: BTreeSet<SlotId>,
    /// Slots whose current validity window began, or gained authority.
    pub windows: BTreeSet<SlotId>,
    /// What slots rested on before the event, where that may have changed.
    pub old_inputs: BTreeMap<SlotId, Vec<SlotInput>>,
    /// By node, the changes that push has to look up in the graph.
    pub unrouted: BTreeMap<NodeName, UnroutedChange>,
    pub opened: Vec<Revision>,
    pub closed: Vec<Conflict>,
    pub notices: Vec<(AgentName, Notice)>,
    /// Waiting episodes have a new status.
    pub judged: bool,
    pub work: NewWork,
}

impl Report {
    pub fn link(&mut self, link: Link) {
        self.changes.push(Change::Linked(link));
    }

    pub fn relink(&mut self, old: &BTreeSet<Link>, new: &BTreeSet<Link>) {
        self.changes.extend(old.difference(new).cloned().map(Change::Unlinked));
        self.changes.extend(new.difference(old).cloned().map(Change::Linked));
    }
}

/// Nodes and the links between them and from agents, to compare before and after an event.
#[derive(Default)]
pub(super) struct Structure {
    nodes: BTreeMap<NodeName, (NodeKind, Option<Declared>)>,
    links: BTreeSet<Link>,
}

impl Structure {
    /// The part that `body` can change.
    pub fn of(world: &World, body: &Body) -> Self {
        let mut structure = Self::default();
        match body {
            Body::Created { .. } | Body::MapChanged { .. }
                if world.map_revision != Revision::UNSET =>
            {
                world.map.declarations().iter().for_each(|it| structure.add_declared(world, it));
                world.named.iter().for_each(|it| structure.add_named(world, it));
                for id in world.ids() {
                    structure.links.extend(informs(world, id, world[id].inputs()));
                }
                world.agents.iter().for_each(|(name, it)| structure.add_agent(world, name, it));
            }
            Body::Registered { agent: name, .. } => {
                world
                    .agents
                    .get(name)
                    .into_iter()
                    .for_each(|it| structure.add_agent(world, name, it));
            }
            _ => {}
        }
        structure
    }

    fn add_declared(&mut self, world: &World, declaration: &Declaration) {
        let kind = if declaration.family { NodeKind::Family } else { NodeKind::Plain };
        self.nodes.insert(declaration.name.clone(), (kind, Some(declared(declaration))));
        self.links.extend(declaration.children.iter().map(|&child| Link::Affects {
            parent: declaration.name.clone(),
            child: world.map.declaration(child).name.clone(),
        }));
    }

    fn add_named(&mut self, world: &World, name: &NodeName) {
        let map = &world.map;
        let family = map.select(name).ok().map(|(id, _)| map.declaration(id));
        match family {
            None => _ = self.nodes.insert(name.clone(), (NodeKind::Group, None)),
            // The member `review[file]` of the family `review[file]` shares its node.
            Some(family) if family.name == *name => self.add_declared(world, family),
            Some(family) => {
                self.nodes.insert(name.clone(), (NodeKind::Member, None));
                let (member, family) = (|| name.clone(), family.name.clone());
                self.links.insert(Link::MemberOf { member: member(), family });
                let groups = map.groups_of(name).into_iter();
                self.links.extend(groups.map(|group| Link::InGroup { member: member(), group }));
            }
        }
    }

    fn add_agent(&mut self, world: &World, name: &AgentName, agent: &Agent) {
        let watches = |node| Link::Watches { agent: name.clone(), node: world.shown(node) };
        let produces = |node| Link::Produces { agent: name.clone(), node: world.shown(node) };
        self.links.extend(agent.watches.iter().map(watches));
        self.links.extend(agent.produces.iter().map(produces));
        self.links.extend(agent.entities.iter().map(|watch| Link::WatchesEntity {
            agent: name.clone(),
            entity: watch.entity.clone(),
            hops: watch.hops,
        }));
    }
}

/// The nodes that come into the graph with a member: its groups, and its family if it is built in.
fn containers(map: &HarnessMap, member: &NodeName) -> Vec<NodeName> {
    let family = map.find(member).filter(|_| member.is_built_in());
    let mut nodes = map.groups_of(member);
    nodes.extend(family.map(|id| map.declaration(id).name.clone()));
    nodes
}

/// From those of `inputs` that the map has.
fn informs(world: &World, reader: SlotId, inputs: &[SlotInput]) -> BTreeSet<Link> {
    let nodes = inputs.iter().map(|input| &world[input.slot]);
    let nodes = nodes.filter(|slot| slot.declaration.is_some() && slot.version.is_none());
    let link =
        |slot| Link::Informs { input: world.graph_name(slot), reader: world[reader].name.clone() };
    few(nodes.map(link))
}

impl World {
    /// A whole family has its declared name.
    pub(crate) fn graph_name(&self, slot: &Slot) -> NodeName {
        if slot.is_group() { slot.name.clone() } else { self.shown(&slot.name) }
    }
}

fn declared(declaration: &Declaration) -> Declared {
    Declared {
        impact: declaration.impact.as_str().to_owned(),
        strategy: declaration.strategy.as_str().to_owned(),
        description: declaration.description.clone(),
    }
}

impl Pass<'_> {
    pub(super) fn report_structure(&mut self, old: &Structure, body: &Body) {
        match body {
            Body::MapChanged { .. } => {
                let World { named, map, .. } = &mut *self.world;
                named.retain(|name| map.select(name).is_ok() || map.find_group(name).is_some());
                named.extend(Vec::from_iter(named.iter().flat_map(|it| containers(map, it))));
                for id in self.world.ids() {
                    self.name_inputs(&informs(self.world, id, self.world[id].inputs()));
                }
            }
            Body::Registered { watches, produces, .. } => {
                for node in watches.iter().chain(produces) {
                    if self.is_undeclared(node) {
                        self.name(node);
                    }
                }
            }
            _ => {}
        }
        self.report_readers();
        self.report_difference(old, Structure::of(self.world, body));
    }

    /// Links nodes to the inputs that they have gained.
    fn report_readers(&mut self) {
        let old_inputs = std::mem::take(&mut self.report.old_inputs);
        for (&id, old) in &old_inputs {
            let (world, new) = (&*self.world, self.world[id].inputs());
            if old.iter().map(|it| it.slot).eq(new.iter().map(|it| it.slot)) {
                continue;
            }
            let (old, new) = (informs(world, id, old), informs(world, id, new));
            self.name_inputs(new.difference(&old));
            if !self.has_new_map() {
                self.report.relink(&old, &new);
            }
        }
        self.report.old_inputs = old_inputs;
    }

    fn report_difference(&mut self, old: &Structure, new: Structure) {
        let changes = &mut self.report.changes;
        let removed = old.nodes.keys().filter(|name| !new.nodes.contains_key(*name));
        changes.extend(removed.cloned().map(Change::NodeRemoved));
        let nodes = new.nodes.into_iter().filter(|(name, node)| old.nodes.get(name) != Some(node));
        changes.extend(nodes.map(|(name, (kind, declared))| Change::Node { name, kind, declared }));
        self.report.relink(&old.links, &new.links);
    }

    fn name_inputs<'a>(&mut self, links: impl IntoIterator<Item = &'a Link>) {
        for link in links {
            match link {
                Link::Informs { input, .. } if self.is_undeclared(input) => self.name(input),
                _ => {}
            }
        }
    }

    /// The whole structure is then compared, so no part of it is reported by itself.
    fn has_new_map(&self) -> bool {
        self.world.map_revision == self.world.revision
    }

    fn is_undeclared(&self, name: &NodeName) -> bool {
        name.is_built_in() || !matches!(self.world.map.select(name), Ok((_, None)))
    }

    /// Brings a node that the map does not declare into the graph, unless it is there.
    fn name(&mut self, node: &NodeName) {
        if node.split().1.is_some() && self.world.named.insert(node.clone()) {
            containers(&self.world.map, node).iter().for_each(|container| self.name(container));
            let mut new = Structure::default();
            new.add_named(self.world, node);
            if self.is_undeclared(node) && !self.has_new_map() {
                self.report_difference(&Structure::default(), new);
            }
        }
    }

    /// What an episode does without changing the standing fact.
    pub(super) fn report_episode(&mut self, id: SlotId, written: &Episode) {
        if self.world[id].fact.is_none() {
            self.name(&written.node);
        }
        let own = self.fact_ref(id, self.world.revision);
        match written.outcome {
            Outcome::Agreed { fact, .. } if fact != Revision::UNSET => {
                self.report.link(Link::Supports { episode: own, fact });
            }
            Outcome::Backdated { valid_to } => self.report.changes.extend([
                Change::Asserted {
                    fact: own.clone(),
                    valid_from: written.valid_from.unwrap_or(self.world.time),
                    replaces: Revision::UNSET,
                    is_value_logged: true,
                    value: None,
                },
                Change::Ended { fact: own, valid_to, by: EndCause::Backdated },
            ]),
            Outcome::Contested { conflict, ref against, .. } => {
                for episode in against.iter().cloned() {
                    self.report.link(Link::RivalIn { episode, conflict });
                }
            }
            _ => {}
        }
    }

    /// The slot has just been set or unset. `replaces` stood there before.
    pub(super) fn report_replacement(&mut self, id: SlotId, replaces: Revision, by: EndCause) {
        let Some(time) = self.world[id].last_change.as_ref().map(|it| it.valid_from) else {
            return;
        };
        if replaces != Revision::UNSET {
            let fact = self.fact_ref(id, replaces);
            self.report.changes.push(Change::Ended { fact: fact.clone(), valid_to: time, by });
            if by == EndCause::Retraction {
                let episode = self.fact_ref(id, self.world.revision);
                self.report.link(Link::Retracted { episode, fact });
            }
        }
        if let Some(revision) = self.world[id].position().map(|position| position.revision) {
            self.report.changes.push(Change::Asserted {
                fact: self.fact_ref(id, revision),
                valid_from: time,
                replaces,
                is_value_logged: revision == self.world.revision,
                value: None,
            });
        }
    }

    /// To be called before a slot's inputs change.
    pub(super) fn note_inputs(&mut self, id: SlotId) {
        self.report.old_inputs.entry(id).or_insert_with(|| self.world[id].inputs().to_vec());
    }

    /// A conflict that waits, with the episodes that entered it in this event.
    pub(super) fn report_waiting(&mut self, conflict: &PendingConflict) {
        let (id, now, slot) = (conflict.id, self.world.revision, &self.world[conflict.slot]);
        let status =
            if conflict.is_open() { ConflictStatus::Open } else { ConflictStatus::Escalated };
        self.report.changes.push(Change::Conflict { id, node: slot.name.clone(), status });
        // The standing fact is a rival even where only a constraint opposes the challenger.
        let standing = slot.position().filter(|_| id == now).map(|fact| fact.revision);
        let waiting = conflict.waiters.iter().map(|waiter| waiter.episode);
        let entered = waiting.filter(|&episode| id == now || episode == now);
        for rival in entered.clone().chain(standing) {
            let episode = self.fact_ref(conflict.slot, rival);
            self.report.link(Link::RivalIn { episode, conflict: id });
        }
        self.report_status(conflict, entered, conflict.status());
    }

    pub(super) fn report_status(
        &mut self,
        conflict: &PendingConflict,
        episodes: impl IntoIterator<Item = Revision>,
        status: Status,
    ) {
        for revision in episodes {
            let episode = self.fact_ref(conflict.slot, revision);
            self.report.changes.push(Change::Episode { episode, status, conflict: conflict.id });
        }
    }

    pub(super) fn fact_ref(&self, id: SlotId, revision: Revision) -> FactRef {
        FactRef { node: self.world[id].name.clone(), revision }
    }
}
