//! Keeps track of which nodes are ready to be produced, and of whether the world is settled.

use std::collections::BTreeSet;

use super::Pass;
use crate::state::{Cycle, Cycles, RedoState, SlotId, World};

impl Pass<'_> {
    /// Works through the slots in dependency order, so that few are assessed twice.
    pub(super) fn refresh_readiness(&mut self) {
        let mut cycles = Cycles::default();
        self.hold_fruitless_answers(&mut cycles);
        while let Some((_, id)) = self.unassessed.pop_first() {
            let (expected, blocking) = match &self.world[id].family {
                Some(family) => (family.expected > 0, family.blocking > 0),
                None => self.assess(id, &mut cycles),
            };
            self.set_flags(id, expected, blocking);
        }
    }

    /// Files a node in the world's sets, and says whether it is expected and whether it blocks.
    fn assess(&mut self, id: SlotId, cycles: &mut Cycles) -> (bool, bool) {
        let cycle = cycles.of(self.world, id);
        let cycle = cycle.as_deref();
        let wanted = self.world.wants_work(id, cycle);
        let produced = self.world.has_producer(id);
        let out_of_laps = wanted && self.world.is_out_of_laps(id, cycles);
        let slot = &self.world[id];
        let lapsed = match slot.redo {
            RedoState::Idle => false,
            RedoState::Outstanding { .. } => !wanted || !(produced || slot.claim.is_some()),
            RedoState::Held { .. } => !wanted,
            RedoState::Stopped => !out_of_laps,
        };
        if lapsed {
            self.world[id].answer_overdue |= self.world[id].is_outstanding();
            self.set_redo(id, RedoState::Idle);
            self.unassessed.remove(&self.world.rank(id));
        }

        let world = &*self.world;
        let slot = &world[id];
        let given_up = out_of_laps || matches!(slot.redo, RedoState::Held { .. });
        let expected =
            produced && !given_up && !slot.is_set() && (wanted || world.is_coming(id, cycle));
        let judged = slot
            .conflicts()
            .any(|id| world.disputes.get(&id).is_some_and(|dispute| dispute.is_open()));
        // A fresh challenger is already an answer to the new inputs.
        let answered =
            world.dispute_on(slot).is_some_and(|dispute| world.has_fresh_challenger(dispute));
        let ready = wanted && !judged && !answered && world.blocker(id, cycle).is_none();
        let unclaimed = world.claim_on(slot).is_none_or(|claim| world.produces(&claim.agent, id));
        let due = slot.redo == RedoState::Idle && (out_of_laps || (ready && produced && unclaimed));
        let unsettled = slot.is_stale()
            || slot.dispute.is_some()
            || slot.claim.is_some()
            || expected
            || (wanted && produced);
        let blocking = slot.is_stale() || judged || expected;

        let rank = world.rank(id);
        self.trace.work |= ready;
        file(&mut self.world.ready, rank, ready);
        file(&mut self.world.due, rank, due);
        file(&mut self.world.unsettled, rank, unsettled);
        (expected, blocking)
    }

    fn set_flags(&mut self, id: SlotId, expected: bool, blocking: bool) {
        let slot = &mut self.world[id];
        let (was_expected, was_blocking) = (slot.expected, slot.blocking);
        if (was_expected, was_blocking) == (expected, blocking) {
            return;
        }
        (slot.expected, slot.blocking) = (expected, blocking);
        if let Some(whole) = slot.member_of
            && let Some(family) = &mut self.world[whole].family
        {
            family.expected = family.expected + usize::from(expected) - usize::from(was_expected);
            family.blocking = family.blocking + usize::from(blocking) - usize::from(was_blocking);
        }
        let world = &*self.world;
        self.unassessed.extend(world[id].successors().map(|next| world.rank(next)));
    }
}

fn file<T: Ord>(set: &mut BTreeSet<T>, item: T, belongs: bool) {
    match belongs {
        true => set.insert(item),
        false => set.remove(&item),
    };
}

fn is_outside(cycle: Option<&Cycle>, id: SlotId) -> bool {
    cycle.is_none_or(|cycle| !cycle.members.contains(&id))
}

impl World {
    /// Whether a node has a changed input, or is unset with its parents set.
    pub fn wants_work(&self, id: SlotId, cycle: Option<&Cycle>) -> bool {
        let slot = &self[id];
        if slot.is_set() || slot.declaration.is_none() {
            return slot.has_changed_input();
        }
        let is_set = |parent: SlotId| self[parent].is_set();
        let can_start = cycle.is_none_or(|cycle| !cycle.has_outside_parent)
            || slot.parents.iter().copied().any(is_set);
        can_start && self.has_parents(id, cycle, is_set)
    }

    /// Whether an unset node will want work once the expected nodes above it are produced.
    /// Parents in its own cycle don't count, or a cycle could expect itself.
    fn is_coming(&self, id: SlotId, cycle: Option<&Cycle>) -> bool {
        let counts = |parent: SlotId| {
            self[parent].is_set() || (self[parent].expected && is_outside(cycle, parent))
        };
        self[id].parents.iter().copied().any(counts) && self.has_parents(id, cycle, counts)
    }

    /// Whether all parents outside its cycle are `present`. A member also needs a reason to
    /// exist: a parent with its key, or a producer that names it.
    fn has_parents(
        &self,
        id: SlotId,
        cycle: Option<&Cycle>,
        present: impl Fn(SlotId) -> bool,
    ) -> bool {
        let parents = || self[id].parents.iter().copied();
        let exists = self[id].member_of.is_none()
            || self.is_produced_by_name(id)
            || parents().any(|parent| self[parent].member_of.is_some() && present(parent));
        exists && parents().all(|parent| present(parent) || !is_outside(cycle, parent))
    }

    /// A parent or input outside its own cycle that has to be done first.
    pub fn blocker(&self, id: SlotId, cycle: Option<&Cycle>) -> Option<SlotId> {
        self[id].sources().find(|&source| self[source].blocking && is_outside(cycle, source))
    }
}
