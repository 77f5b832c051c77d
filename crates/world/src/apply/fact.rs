//! Sets, unsets and supports facts.

use std::sync::Arc;

use mwa_protocol::{
    AgentName, Digest, EndCause, Link, Problem, Revision, Time,
    event::{Effects, Input, Keeps},
};

use super::Pass;
use crate::{
    Short,
    state::{Chain, Change, Cycle, Position, SlotId, SlotInput, Standing},
};

/// Keeps the box if it can, since the processor has that memory at hand.
fn replace_boxed<T>(place: &mut Option<Box<T>>, new: Option<T>) -> Option<T> {
    match (place, new) {
        (Some(old), Some(new)) => Some(std::mem::replace(old, new)),
        (place, new) => std::mem::replace(place, new.map(Box::new)).map(|old| *old),
    }
}

impl Pass<'_> {
    /// Puts `position` on a node, or unsets it, and returns the fact that stood there. The new
    /// fact rests on nothing until [`Self::rest_on`].
    pub(super) fn replace(
        &mut self,
        id: SlotId,
        position: Option<Position>,
        change: Change,
        by: EndCause,
    ) -> Option<Standing> {
        let chain = match self.world.newest_chain(id) {
            root if !self.continues || root == Revision::UNSET => {
                self.chain_of_change(id, &change.agent)
            }
            root => self.world[id].chain.joining(root),
        };
        self.replace_in_chain(id, position, change, by, chain)
    }

    fn replace_in_chain(
        &mut self,
        id: SlotId,
        position: Option<Position>,
        change: Change,
        by: EndCause,
        chain: Chain,
    ) -> Option<Standing> {
        let (inputs, replaces) = (self.world[id].inputs().to_vec(), self.world[id].revision());
        self.note_inputs(id);
        let broken = self.world.rest_on(id, Vec::new());
        self.reassess_cycles(broken);

        let slot = &mut self.world[id];
        let before = slot.digest();
        let same_inputs = !slot.has_changed_input();
        let predecessor = slot.fact.as_deref().filter(|_| same_inputs);
        let new = position.map(|position| Standing {
            replaced: predecessor.map(|_| before),
            reverts: predecessor.and_then(|old| old.replaced) == Some(position.value.digest()),
            position: Position { inputs: Vec::new(), ..position },
            valid_from: change.valid_from,
            ruled: false,
            inputs_pending: false,
            was_swept: false,
            has_unsupported_items: false,
            edits: 0,
            missing: Vec::new(),
            cached: None,
        });
        let mut old = replace_boxed(&mut slot.fact, new);
        replace_boxed(&mut slot.last_change, Some(change));
        slot.chain = chain;

        if slot.fact.is_some() {
            slot.bars.retain(|bar| bar.by.is_user());
        }
        let (gained, lost) = (usize::from(slot.fact.is_some()), usize::from(old.is_some()));
        self.world.facts = self.world.facts + gained - lost;
        for whole in self.world[id].families().collect::<Short<_>>() {
            self.update_family(whole, id, before, gained, lost);
        }
        if let Some(old) = &mut old {
            old.position.inputs = inputs;
        }
        if lost > gained {
            self.drop_runs(id);
        }
        self.changed.push(id);
        self.to_compare.push(id);
        self.report.windows.push(id);
        self.report_replacement(id, replaces, by);
        self.touch(id);
        old
    }

    pub(super) fn change(
        &self,
        agent: &AgentName,
        reason: Option<String>,
        from: Option<Time>,
    ) -> Change {
        let valid_from = from.unwrap_or(self.world.time);
        Change { revision: self.world.revision, valid_from, agent: agent.clone(), reason }
    }

    fn update_family(
        &mut self,
        whole: SlotId,
        id: SlotId,
        before: Digest,
        gained: usize,
        lost: usize,
    ) {
        let slot = &self.world[id];
        let holder = self.world.claim_on(&self.world[whole]).map(|claim| &claim.agent);
        let is_withheld =
            holder.is_some() && holder == slot.last_change.as_ref().map(|it| &it.agent);
        let (name, after, root) = (slot.name.clone(), slot.digest(), slot.chain.root);
        let revision = self.world.revision;
        let slot = &mut self.world[whole];
        slot.chain.root = slot.chain.root.max(root);
        if let Some(family) = &mut slot.family {
            let change = Digest::UNSET
                .toggle_member(name.as_str(), before)
                .toggle_member(name.as_str(), after);
            family.digest ^= change;
            family.partial_digest ^= change;
            family.set = family.set + gained - lost;
            family.revision = revision;
            family.withheld.extend(is_withheld.then_some(id));
        }
        self.changed.push(whole);
        self.touch(whole);
    }

    /// A change continues a chain if it is a reaction: its author is one that the world wakes, and
    /// the node called for work or lies on a cycle that has not come to rest. Any other change
    /// starts a chain, so a backlog of ordinary writes is never taken for a loop.
    pub(super) fn chain_of_change(&self, id: SlotId, agent: &AgentName) -> Chain {
        let world = &*self.world;
        let slot = &world[id];
        let fresh_start = Chain { root: world.revision, laps: 0 };
        if agent.is_user() || !world.is_registered(agent) {
            return fresh_start;
        }
        let called = slot.has_changed_input() || !slot.is_set() || slot.runs.unfinished.is_some();
        let reacts = called || (slot.is_stale() && world.cycle_of(id).is_some());
        match world.newest_chain(id) {
            root if !reacts || root == Revision::UNSET => fresh_start,
            root if root == slot.chain.root => {
                Chain { root, laps: slot.chain.laps.saturating_add(called.into()) }
            }
            root => Chain { root, laps: 1 },
        }
    }

    /// Logged inputs as they stand after the event's changes.
    pub(super) fn slot_inputs(&mut self, inputs: &[Input]) -> Result<Vec<SlotInput>, Problem> {
        // They are kept for as long as the fact stands, so the list has no room to spare.
        let mut resolved = Vec::with_capacity(inputs.len());
        for &Input { ref node, revision, outdated, assumed, partial } in inputs {
            let slot = self.slot(node)?;
            let digest = outdated.unwrap_or_else(|| self.world[slot].digest_as(partial));
            resolved.push(SlotInput { slot, revision, digest, assumed, partial });
        }
        Ok(resolved)
    }

    pub(super) fn rest_on(&mut self, id: SlotId, inputs: Vec<SlotInput>) {
        self.note_inputs(id);
        let changed = self.world.rest_on(id, inputs);
        self.reassess_cycles(changed);
        self.to_compare.push(id);
        self.touch(id);
        self.check_support(id);
    }

    /// New inputs can close or break a cycle, which changes what its members wait for.
    pub(super) fn reassess_cycles(&mut self, cycles: impl IntoIterator<Item = Arc<Cycle>>) {
        for cycle in cycles {
            cycle.members.iter().for_each(|&member| self.reassess(member));
        }
    }

    pub(super) fn retract_clashes(
        &mut self,
        agent: &AgentName,
        effects: &Effects,
    ) -> Result<(), Problem> {
        for clash in &effects.retracted {
            let (id, winner) = (self.slot(&clash.node)?, self.slot(&clash.with)?);
            let reason = format!("it clashes with the new {}: {}", clash.with, clash.constraint);
            let change = self.change(agent, Some(reason.clone()), None);
            // It falls as part of the winner's chain, or two nodes could evict each other for ever.
            let chain = self.world[id].chain.joining(self.world[winner].chain.root);
            let fallen = self.replace_in_chain(id, None, change, EndCause::Constraint, chain);
            let Some(fallen) = fallen else { continue };
            self.forget_rivals(id, Keeps::Nothing);
            self.report.link(Link::Retracted {
                episode: self.fact_ref(winner, self.world[winner].revision()),
                fact: self.fact_ref(id, fallen.position.revision),
            });
            self.tell_clash(id, &fallen.position, winner, reason, effects);
            self.tell_watchers(id, |_| false, None);
            self.remember_beaten_across(id, fallen.position, winner);
        }
        Ok(())
    }
}
