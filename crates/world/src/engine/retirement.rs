//! Decides when members and agents are [retired](crate::state::Retired), and recalls those that an
//! operation or an event is about to touch.

use itertools::Itertools;
use mwa_map::DeclarationId;
use mwa_protocol::{
    Access, AgentName, BasedOn, NodeName, Operation, Problem, RecordedSearch, Revision, Write,
    event::{Body, Input},
};

use super::Engine;
use crate::{
    IndexStore,
    index::Index,
    state::{SlotId, World},
};

/// Fewer nodes without a fact and agents than this are not worth a look at the whole world.
const FEWEST: usize = 256;
/// The most members, and the most agents, that one flush retires. Writes wait meanwhile.
const MOST_AT_ONCE: usize = 5000;

/// How the last look for something to retire ended.
#[derive(Default)]
pub(super) struct Sweep {
    revision: Revision,
    factless: usize,
    has_left: bool,
}

impl<S: IndexStore> Engine<S> {
    /// A sweep visits every slot, so it waits until the world has changed by a share of its size.
    pub(super) fn is_sweep_due(&self) -> bool {
        let Some(world) = &self.world else { return false };
        let (factless, slots, last) = (world.count_factless(), world.slots.len(), &self.sweep);
        let has_changed = factless > last.factless + FEWEST.max(slots / 8)
            || world.revision.0 > last.revision.0 + slots.max(factless) as u64;
        // While replay is behind the index, a new row would move the index's end back.
        world.revision >= self.index.indexed && (last.has_left || factless >= FEWEST && has_changed)
    }

    /// Whether so much has gone since the last sweep that the next, if it waited, would fall behind.
    pub(super) fn is_sweep_urgent(&self) -> bool {
        let factless = self.world.as_ref().map_or(0, World::count_factless);
        factless > self.sweep.factless + MOST_AT_ONCE / 2 && self.is_sweep_due()
    }

    /// Moves unset members and departed agents from memory to the index, as a
    /// [`flush`](Self::flush) does when there may be many.
    pub fn retire(&mut self) {
        let Some(world) = &mut self.world else { return };
        let (members, has_left) = world.retire_members(MOST_AT_ONCE);
        members.iter().for_each(|member| self.index.keep_member(world, member));
        let departed = world.departed_agents();
        for name in departed.iter().sorted().take(MOST_AT_ONCE) {
            if let Some(agent) = world.agents.remove(name) {
                self.index.keep_agent(world, name, &agent);
                world.retired.agents += 1;
            }
        }
        let has_left = has_left || departed.len() > MOST_AT_ONCE;
        self.sweep = Sweep { revision: world.revision, factless: world.count_factless(), has_left };
    }

    /// Brings everything back into memory, so that two states can be compared.
    pub fn recall_everything(&mut self) -> Result<(), Problem> {
        self.recall(|recall| {
            let agents = recall.index.retired_agents(recall.world, std::ops::Bound::Unbounded);
            let names: Vec<_> = agents.map_ok(|(name, _)| name).try_collect()?;
            names.iter().try_for_each(|name| recall.agent(name))?;
            recall.all_members()
        })
    }

    pub(super) fn recall(
        &mut self,
        what: impl FnOnce(&mut Recall<'_, S>) -> Result<(), Problem>,
    ) -> Result<(), Problem> {
        match self.world.as_mut().filter(|world| world.has_retired()) {
            Some(world) => what(&mut Recall { world, index: &self.index }),
            None => Ok(()),
        }
    }
}

pub(super) struct Recall<'a, S> {
    world: &'a mut World,
    index: &'a Index<S>,
}

fn listed(based_on: &Option<BasedOn>) -> impl Iterator<Item = &NodeName> {
    based_on.iter().flat_map(BasedOn::keys)
}

fn read(inputs: &[Input]) -> impl Iterator<Item = &NodeName> {
    inputs.iter().map(|input| &input.node)
}

impl<S: IndexStore> Recall<'_, S> {
    /// What the rules look up by name to decide or answer this. Reads of the past and lists ask the
    /// index instead.
    pub fn for_operation(&mut self, operation: &Operation) -> Result<(), Problem> {
        if let Access::Act(agent) | Access::Hear(agent) = operation.access() {
            self.agent(agent)?;
        }
        match operation {
            Operation::Write(write) => self.for_write(write),
            Operation::Retract(it) => {
                self.nodes(listed(&it.based_on).chain(it.read.keys()).chain([&it.node]))?;
                self.run(it.run)
            }
            Operation::Transact(all) => {
                let writes = all.writes.iter().map(|it| (&it.node, &it.based_on));
                let steps = writes.chain(all.retractions.iter().map(|it| (&it.node, &it.based_on)));
                self.nodes(steps.flat_map(|(node, based_on)| listed(based_on).chain([node])))?;
                self.nodes(all.read.keys().chain(all.untied.keys()))?;
                self.run(all.run)
            }
            Operation::Fail(it) => {
                self.nodes(it.based_on.keys().chain(it.untied.keys()).chain([&it.node]))?;
                self.run(it.run)
            }
            Operation::RecordSearch(it) => self.run(it.run),
            Operation::Resume(it) => self.nodes(&it.node),
            Operation::Register(it) => self.nodes(&it.produces),
            Operation::NextWork(it) => self.nodes(&it.nodes),
            Operation::GetImpact(it) => self.nodes([&it.node]),
            Operation::GetEstimate(it) => self.nodes(it.changed.iter().chain(&it.removed)),
            Operation::GetCost(it) => {
                let selected = it.family.as_ref().and_then(|it| self.world.selected(it).ok());
                self.nodes(&selected)?;
                let id = selected.and_then(|name| self.world.id(name.as_str()));
                id.map_or(Ok(()), |id| self.members(id, Revision::UNSET))
            }
            _ => Ok(()),
        }
    }

    pub fn for_write(&mut self, write: &Write) -> Result<(), Problem> {
        let others = write.read.keys().chain(write.untied.keys());
        self.nodes(listed(&write.based_on).chain(others).chain([&write.node]))?;
        self.run(write.run)
    }

    /// What a cached run of this node may have read or written.
    pub fn for_cache(&mut self, id: SlotId) -> Result<(), Problem> {
        let (world, mut nodes) = (&*self.world, Vec::new());
        for key in world.producer_settings(id).filter_map(|(_, it)| world.next_cache_key(it, id)) {
            nodes.extend(self.index.cached_nodes(key)?);
        }
        self.nodes(&nodes)
    }

    /// What `apply` looks up by name or goes through, unless that cannot be idle.
    pub fn for_event(&mut self, body: &Body) -> Result<(), Problem> {
        match body {
            Body::Upgraded { .. } | Body::ClockSetBack { .. } | Body::MapChanged { .. } => {
                self.all_members()
            }
            Body::Registered { agent, watches, produces, .. } => {
                self.agent(agent)?;
                self.nodes(watches.iter().chain(produces))?;
                let unsettled = self.world.unsettled.iter().take_while(|_| !produces.is_empty());
                let asked =
                    unsettled.map(|&(_, id)| id).filter(|&id| self.world[id].is_outstanding());
                Vec::from_iter(asked).into_iter().try_for_each(|id| self.for_redo(id))
            }
            Body::VersionApproved { agent, .. } => self.agent(agent),
            Body::Written(written) => {
                self.agent(&written.agent)?;
                written.episodes.iter().try_for_each(|episode| {
                    let run = episode.run.as_ref().map(|run| &run.node);
                    self.nodes(read(&episode.inputs).chain(run).chain([&episode.node]))?;
                    RecordedSearch::of(&episode.node, &episode.value).map_or(Ok(()), |search| {
                        self.nodes(search.hits.iter().map(|hit| &hit.node).chain(&search.node))
                    })
                })
            }
            Body::Judged(verdict) => {
                self.nodes(read(verdict.inputs.as_deref().unwrap_or_default()))
            }
            Body::Rested { inputs, .. } => self.nodes(read(inputs)),
            Body::Routed { update, .. } => {
                update.iter().flat_map(|it| it.to.keys()).try_for_each(|agent| self.agent(agent))
            }
            Body::RedoRequested { nodes, .. } => nodes.iter().try_for_each(|node| {
                self.world.id(node.as_str()).map_or(Ok(()), |id| self.for_redo(id))
            }),
            Body::RedoFailed { node, inputs, .. } => self.nodes(read(inputs).chain([node])),
            Body::Resumed { agent, node, .. } => {
                self.nodes([node])?;
                // A person's request gives every member of the node's cycle its laps back.
                let id = self.world.id(node.as_str()).filter(|_| agent.is_user());
                id.and_then(|id| self.world.cycle_of(id)).map_or(Ok(()), |_| self.all_members())
            }
            Body::Claimed { claim } => self.nodes(&claim.node),
            Body::Erased { nodes } => self.nodes(nodes),
            Body::Created { .. }
            | Body::DebounceEnded { .. }
            | Body::ChainStopped { .. }
            | Body::Released { .. }
            | Body::Looked { .. } => Ok(()),
        }
    }

    /// A `redo` lists the members that have gone since the standing fact read their family.
    pub fn for_redo(&mut self, id: SlotId) -> Result<(), Problem> {
        let changed = self.world[id].inputs().iter().filter(|it| self.world.has_changed(it));
        let changed = Vec::from_iter(changed.copied());
        changed.into_iter().try_for_each(|it| self.members(it.slot, it.revision.next()))
    }

    pub fn nodes<'n>(
        &mut self,
        nodes: impl IntoIterator<Item = &'n NodeName>,
    ) -> Result<(), Problem> {
        let (mut nodes, mut needed, mut restored) = (nodes.into_iter(), Vec::new(), Vec::new());
        while let Some(node) = needed.pop().or_else(|| nodes.next().cloned()) {
            if let Some(mut member) = self.index.retired_member(self.world, &node)? {
                needed.append(&mut member.needs);
                restored.push(member.id);
                self.world.restore(member);
            }
        }
        if !restored.is_empty() {
            self.world.rejoin(&restored);
        }
        Ok(())
    }

    /// The node of a run, which may have gone since its claim ran out.
    fn run(&mut self, token: Option<Revision>) -> Result<(), Problem> {
        let Some(token) = token.filter(|it| !self.world.claims.contains_key(it)) else {
            return Ok(());
        };
        match self.index.event(token)?.map(|event| event.body) {
            Some(Body::Claimed { claim }) => self.nodes(&claim.node),
            _ => Ok(()),
        }
    }

    fn agent(&mut self, name: &AgentName) -> Result<(), Problem> {
        if let Some(agent) = self.index.retired_agent(self.world, name)? {
            self.world.agents.insert(name.clone(), agent);
            self.world.retired.agents -= 1;
        }
        Ok(())
    }

    /// If `id` is a family or a group, its members that last changed at `from` or later.
    fn members(&mut self, id: SlotId, from: Revision) -> Result<(), Problem> {
        let retired = self.index.retired_members(self.world, &self.world[id], from)?;
        self.nodes(retired.values())
    }

    fn all_members(&mut self) -> Result<(), Problem> {
        for declaration in Vec::from_iter(self.world.retired.members.keys().copied()) {
            let whole = self.world.id(&self.world.map.declaration(DeclarationId(declaration)).base);
            whole.map_or(Ok(()), |whole| self.members(whole, Revision::UNSET))?;
        }
        self.world.retired.members.clear();
        Ok(())
    }
}
