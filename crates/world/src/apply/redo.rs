//! The life of a `redo`: sent, overtaken, answered, failed or stopped.

use itertools::Itertools;
use mwa_map::DeclarationId;
use mwa_protocol::{
    AgentName, NodeName, NoticeBody, Problem, Rule, Usage,
    event::{Episode, Input, Outcome, Role},
};

use super::Pass;
use crate::{
    Short, sorted_set,
    state::{Account, RedoState, SlotId, SlotInput, World},
};

/// A `redo` that this event answers.
pub(super) struct Answered {
    slot: SlotId,
    agent: AgentName,
    /// What to report if the node still wants work afterwards.
    reason: String,
    inputs: Vec<SlotInput>,
}

impl Pass<'_> {
    pub(super) fn set_redo(&mut self, id: SlotId, state: RedoState) {
        match state {
            RedoState::Failed { .. } | RedoState::Stopped => self.world.halted.insert(id),
            _ => self.world.halted.remove(&id),
        };
        self.world[id].redo = state;
        self.reassess(id);
    }

    pub(super) fn redo_requested(
        &mut self,
        nodes: &[NodeName],
        brief: bool,
    ) -> Result<(), Problem> {
        for node in nodes {
            let id = self.slot(node)?;
            let superseded = std::mem::take(&mut self.world[id].answer_overdue);
            self.set_redo(id, RedoState::Outstanding { superseded });
            self.world.producers(id).iter().for_each(|agent| self.tell_redo(agent, id, brief));
        }
        Ok(())
    }

    pub(super) fn tell_redo(&mut self, agent: &AgentName, id: SlotId, brief: bool) {
        let brief = brief || self.world.producer(agent, id).is_some_and(|it| it.settings.brief);
        self.tell(agent, NoticeBody::Redo(self.world.redo(id, brief)));
    }

    pub(super) fn redo_failed(
        &mut self,
        agent: &AgentName,
        node: &NodeName,
        reason: &str,
        inputs: &[Input],
        usage: &[Usage],
    ) -> Result<(), Problem> {
        let id = self.slot(node)?;
        let inputs = self.slot_inputs(inputs)?;
        self.world.book(Account::Spent, id, agent.as_str(), 1, usage);
        self.end_runs(id);
        self.answer(id, agent, Some((reason.to_owned(), inputs)));
        Ok(())
    }

    pub(super) fn chain_stopped(&mut self, node: &NodeName) -> Result<(), Problem> {
        let id = self.slot(node)?;
        self.set_redo(id, RedoState::Stopped);
        Ok(())
    }

    pub(super) fn resumed(
        &mut self,
        agent: &AgentName,
        node: &NodeName,
        force: bool,
    ) -> Result<(), Problem> {
        let id = self.slot(node)?;
        self.world[id].runs.is_forced |= force;
        if self.world[id].claim.is_none() || !self.world[id].is_outstanding() {
            self.set_redo(id, RedoState::Idle);
        }
        if agent.is_user() {
            let cycle = self.world.cycle_of(id);
            for &member in cycle.iter().flat_map(|cycle| &cycle.members).chain([&id]) {
                self.world[member].chain.laps = 0;
                self.reassess(member);
            }
        }
        Ok(())
    }

    /// Any episode by a producer answers its `redo`, unless it was turned away by a claim, is about
    /// the past, or says that it is something else. Says whether this one does.
    pub(super) fn take_as_answer(
        &mut self,
        id: SlotId,
        agent: &AgentName,
        episode: &Episode,
    ) -> bool {
        let resolution = episode.resolution.as_deref();
        if !self.world.may_answer(agent, id)
            || episode.follows
            || episode.run.as_ref().is_some_and(|run| run.role != Role::Answer)
            || resolution.is_some_and(|resolution| resolution.rule_applied == Rule::Claim)
        {
            return false;
        }
        let reason = match (&episode.outcome, resolution) {
            (Outcome::Backdated { .. }, _) => return false,
            (Outcome::Rejected { .. }, Some(resolution)) => {
                format!("its answer was rejected: {}", resolution.reason)
            }
            (Outcome::Contested { .. }, _) => "its answer did not win its conflict".to_owned(),
            _ => "its answer left the node unset, or did not rest on the changed inputs".to_owned(),
        };
        self.end_runs(id);
        // An input that changed during the run is no fault of the producer's.
        let is_overtaken = self.world.has_runs()
            && episode.inputs.iter().any(|it| it.outdated.is_some() && !it.assumed);
        self.answer(id, agent, (!is_overtaken).then(|| (reason, Vec::new())));
        true
    }

    /// `failure` counts if the node still wants work afterwards: why, and what the run had read.
    pub(super) fn answer(
        &mut self,
        id: SlotId,
        agent: &AgentName,
        failure: Option<(String, Vec<SlotInput>)>,
    ) {
        self.world[id].runs.lapses = 0;
        if let RedoState::Outstanding { superseded } = self.world[id].redo {
            self.set_redo(id, RedoState::Idle);
            if let Some((reason, inputs)) = failure.filter(|_| !superseded) {
                self.answers.push(Answered { slot: id, agent: agent.clone(), reason, inputs });
            }
        }
        let claim = self.world.claim_on(&self.world[id]).filter(|claim| claim.work);
        if let Some(token) = claim.map(|claim| claim.token) {
            self.drop_claim(token);
        }
    }

    /// Marks as failed each node that still wants work after its answer. Its inputs are the same,
    /// so another `redo` would end the same way.
    pub(super) fn fail_ineffective_answers(&mut self) {
        for Answered { slot, agent, reason, inputs } in std::mem::take(&mut self.answers) {
            if self.world.wants_work(slot, self.world.cycle_of(slot).as_deref()) {
                self.set_redo(slot, RedoState::Failed { agent, reason, inputs });
            }
        }
    }

    /// Passes each changed value on to the slots next to it.
    pub(super) fn propagate_changes(&mut self) {
        for id in sorted_set(std::mem::take(&mut self.changed)) {
            let slot = &self.world[id];
            self.to_compare.extend(slot.dependants.iter().copied());
            let followers = slot.children.iter().merge(&slot.dependants).dedup().copied();
            let mut invalidated: Short<_> = followers.chain(slot.families()).chain([id]).collect();
            if slot.family.is_none() {
                let held = self.world.halted.iter().copied();
                let constrained =
                    self.world.declaration(id).filter(|node| !node.constraints.is_empty());
                if let Some(declaration) = constrained {
                    invalidated.extend(held.filter(|&other| {
                        let other = DeclarationId(self.world.rank(other).0);
                        let mut shared = declaration.constraints.iter();
                        shared.any(|&index| {
                            self.world.map.constraints()[index].nodes.contains(&other)
                        })
                    }));
                }
            }
            let is_version = slot.version.is_some();
            for next in invalidated {
                self.invalidate_redo(next);
                if next != id && !is_version {
                    self.debounce(next);
                }
            }
        }
    }

    /// Something that a node's `redo` depends on has changed.
    pub(super) fn invalidate_redo(&mut self, id: SlotId) {
        match self.world[id].redo {
            RedoState::Outstanding { .. } => {
                self.set_redo(id, RedoState::Outstanding { superseded: true })
            }
            RedoState::Failed { .. } => self.set_redo(id, RedoState::Idle),
            RedoState::Idle | RedoState::Stopped => self.reassess(id),
        }
    }
}

impl World {
    /// Whether `agent` produces the node or has claimed it for work.
    pub fn may_answer(&self, agent: &AgentName, id: SlotId) -> bool {
        match self.claim_on(&self[id]) {
            Some(claim) => claim.agent == *agent && (claim.work || self.produces(agent, id)),
            None => self.produces(agent, id),
        }
    }
}
