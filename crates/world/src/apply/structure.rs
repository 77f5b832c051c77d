//! Reports the nodes of the graph and the links between them, by comparing before and after an event.

use std::collections::{BTreeMap, BTreeSet};

use itertools::{EitherOrBoth, Itertools};
use mwa_map::{Declaration, HarnessMap};
use mwa_protocol::{AgentName, Change, Declared, Link, NodeKind, NodeName, Revision, event::Body};

use super::Pass;
use crate::{
    few,
    state::{Agent, SharedMap, Slot, SlotId, SlotInput, World},
};

/// Some nodes, with the links between them and from agents.
#[derive(Default)]
pub(super) struct Structure {
    nodes: BTreeMap<NodeName, (NodeKind, Option<Declared>)>,
    links: BTreeSet<Link>,
    /// Around a map change: the map, and how the graph names each input of a standing fact.
    map: Option<SharedMap>,
    inputs: BTreeMap<SlotId, NodeName>,
}

impl Structure {
    /// The part that `body` can change, if any, apart from the members and readers of a new map.
    pub fn of(world: &World, body: &Body) -> Option<Self> {
        match body {
            Body::Created { .. } if world.map_revision == Revision::UNSET => Some(Self::default()),
            Body::Created { .. } | Body::MapChanged { .. } => Some(Self::of_map(world)),
            Body::Registered { agent: name, .. } => {
                let (mut structure, agent) = (Self::default(), world.agents.get(name));
                agent.into_iter().for_each(|it| structure.add_agent(world, name, it));
                Some(structure)
            }
            _ => None,
        }
    }

    fn of_map(world: &World) -> Self {
        let read = world.slots.iter().filter(|(_, slot)| !slot.dependants.is_empty());
        let inputs = read.filter_map(|(id, slot)| Some((id, world.input_name(slot)?))).collect();
        let mut structure = Self { map: Some(world.map.clone()), inputs, ..Self::default() };
        world.map.declarations().iter().for_each(|it| structure.add_declared(&world.map, it));
        world.agents.iter().for_each(|(name, it)| structure.add_agent(world, name, it));
        structure
    }

    fn add_declared(&mut self, map: &HarnessMap, declaration: &Declaration) {
        let kind = if declaration.family { NodeKind::Family } else { NodeKind::Plain };
        self.nodes.insert(declaration.name.clone(), (kind, Some(declared(declaration))));
        self.links.extend(declaration.children.iter().map(|&child| Link::Affects {
            parent: declaration.name.clone(),
            child: map.declaration(child).name.clone(),
        }));
    }

    fn add_named(&mut self, map: &HarnessMap, name: &NodeName) {
        match family_of(map, name) {
            None => _ = self.nodes.insert(name.clone(), (NodeKind::Group, None)),
            // The member `review[file]` of the family `review[file]` shares its node.
            Some(family) if family.name == *name => self.add_declared(map, family),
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

fn family_of<'a>(map: &'a HarnessMap, name: &NodeName) -> Option<&'a Declaration> {
    map.select(name).ok().map(|(id, _)| map.declaration(id))
}

/// Whether both maps have it as a member of the same family and groups.
fn is_same_member(maps: [&HarnessMap; 2], name: &NodeName) -> bool {
    let [old, new] = maps.map(|map| Some((&family_of(map, name)?.name, map.groups_of(name))));
    old == new && old.is_some_and(|(family, _)| family != name)
}

/// The nodes that come into the graph with a member: its groups, and its family if it is built in.
fn containers(map: &HarnessMap, member: &NodeName) -> Vec<NodeName> {
    let family = map.find(member).filter(|_| member.is_built_in());
    let mut nodes = map.groups_of(member);
    nodes.extend(family.map(|id| map.declaration(id).name.clone()));
    nodes
}

fn informs(
    reader: &Slot,
    inputs: &[SlotInput],
    name_of: impl Fn(SlotId) -> Option<NodeName>,
) -> BTreeSet<Link> {
    let names = inputs.iter().filter_map(|input| name_of(input.slot));
    few(names.map(|input| Link::Informs { input, reader: reader.name.clone() }))
}

impl World {
    /// None for an input that the graph has no node for.
    fn input_name(&self, slot: &Slot) -> Option<NodeName> {
        (slot.declaration.is_some() && slot.version.is_none()).then(|| self.graph_name(slot))
    }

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
    pub(super) fn report_structure(&mut self, old: Option<Structure>, body: &Body) {
        let Some(mut old) = old else { return self.report_readers() };
        if let Body::Registered { watches, produces, .. } = body {
            watches.iter().chain(produces).for_each(|node| self.name_if_undeclared(node));
        }
        let mut new = Structure::of(self.world, body).unwrap_or_default();
        match old.map.take() {
            Some(old_map) => {
                self.add_moved_members(&old_map, &mut old, &mut new);
                self.add_moved_readers(&mut old, &mut new);
            }
            None => self.report_readers(),
        }
        self.report_difference(&old, new);
    }

    /// Adds the members and groups that a new map shows differently, and no others.
    fn add_moved_members(
        &mut self,
        old_map: &HarnessMap,
        old: &mut Structure,
        new: &mut Structure,
    ) {
        let World { named, map, .. } = &mut *self.world;
        let old_named = named.clone();
        named.retain(|name| map.select(name).is_ok() || map.find_group(name).is_some());
        named.extend(Vec::from_iter(named.iter().flat_map(|it| containers(map, it))));
        new.inputs.values().for_each(|input| self.name_if_undeclared(input));

        let World { named, map, .. } = &*self.world;
        for name in old_named.iter().merge_join_by(named, Ord::cmp) {
            if !matches!(name, EitherOrBoth::Both(name, _) if is_same_member([old_map, map], name))
            {
                name.map_any(|name| old.add_named(old_map, name), |name| new.add_named(map, name));
            }
        }
    }

    /// Adds the links to the facts whose inputs a new map has changed or names differently.
    fn add_moved_readers(&self, old: &mut Structure, new: &mut Structure) {
        let (world, old_inputs) = (&*self.world, &self.report.old_inputs);
        let inputs = old.inputs.keys().chain(new.inputs.keys());
        let renamed = inputs.filter(|id| old.inputs.get(id) != new.inputs.get(id));
        let readers = renamed.flat_map(|&id| &world[id].dependants).chain(old_inputs.keys());
        for id in BTreeSet::from_iter(readers.copied()) {
            let reader = &world[id];
            let before = old_inputs.get(&id).map_or(reader.inputs(), Vec::as_slice);
            for (side, inputs) in [(&mut *old, before), (&mut *new, reader.inputs())] {
                side.links.extend(informs(reader, inputs, |id| side.inputs.get(&id).cloned()));
            }
        }
    }

    /// Links nodes to the inputs that they have gained.
    fn report_readers(&mut self) {
        let old_inputs = std::mem::take(&mut self.report.old_inputs);
        for (&id, old) in &old_inputs {
            let (world, new) = (&*self.world, self.world[id].inputs());
            if old.iter().map(|it| it.slot).eq(new.iter().map(|it| it.slot)) {
                continue;
            }
            let name_of = |id| world.input_name(&world[id]);
            let [old, new] = [old, new].map(|inputs| informs(&world[id], inputs, name_of));
            for link in new.difference(&old) {
                if let Link::Informs { input, .. } = link {
                    self.name_if_undeclared(input);
                }
            }
            self.report.relink(&old, &new);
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

    fn name_if_undeclared(&mut self, node: &NodeName) {
        if self.is_undeclared(node) {
            self.name(node);
        }
    }

    /// What it changes is then reported together, and no node by itself.
    fn has_new_map(&self) -> bool {
        self.world.map_revision == self.world.revision
    }

    fn is_undeclared(&self, name: &NodeName) -> bool {
        name.is_built_in() || !matches!(self.world.map.select(name), Ok((_, None)))
    }

    /// Brings a node that the map does not declare into the graph, unless it is there.
    pub(super) fn name(&mut self, node: &NodeName) {
        if node.split().1.is_some() && self.world.named.insert(node.clone()) {
            containers(&self.world.map, node).iter().for_each(|container| self.name(container));
            let mut new = Structure::default();
            new.add_named(&self.world.map, node);
            if self.is_undeclared(node) && !self.has_new_map() {
                self.report_difference(&Structure::default(), new);
            }
        }
    }
}
