//! Keeps track of which nodes are ready to be produced, and of whether the world is settled.

use std::collections::BTreeSet;

use super::Pass;
use crate::{
    Short,
    state::{Comeback, RedoState, SUSPECT_LAPSES, SlotId, toggle_stuck},
};

impl Pass<'_> {
    /// Works through the slots in dependency order, so that few are assessed twice.
    pub(super) fn refresh_readiness(&mut self) {
        self.fail_ineffective_answers();
        while let Some(id) = self.unassessed.pop_first() {
            let flags = match &self.world[id].family {
                Some(family) => Flags {
                    expected: family.expected > 0,
                    blocking: family.blocking > 0,
                    stuck: !family.stuck.is_empty(),
                },
                None => self.assess(id),
            };
            self.set_flags(id, flags);
            self.note_correction(id);
        }
    }

    /// Puts a node into those of the world's sets where it belongs.
    fn assess(&mut self, id: SlotId) -> Flags {
        let cycle = self.world.cycle_of(id);
        let cycle = cycle.as_deref();
        let wanted = self.world.wants_work(id, cycle);
        let produced = self.world.has_producer(id);
        let out_of_laps = wanted && self.world.is_out_of_laps(id);
        let slot = &self.world[id];
        let lapsed = match &slot.redo {
            RedoState::Idle => false,
            RedoState::Outstanding { .. } => !wanted || !(produced || slot.claim.is_some()),
            RedoState::Failed { inputs, .. } => !wanted || self.world.any_changed(inputs),
            RedoState::Stopped => !out_of_laps,
        };
        if lapsed {
            self.world[id].answer_overdue |= self.world[id].is_outstanding();
            self.set_redo(id, RedoState::Idle);
            self.unassessed.remove(self.world.rank(id));
        }

        if !wanted {
            self.set_debounce(id, None);
        }

        let world = &*self.world;
        let slot = &world[id];
        let (is_held, is_withheld) =
            (wanted && world.held_version(id).is_some(), world.is_withheld(id));
        let given_up = out_of_laps || matches!(slot.redo, RedoState::Failed { .. });
        let is_owed = match world.has_runs() {
            true => produced || given_up || slot.is_outstanding() || world.is_approval(id),
            false => produced && !given_up,
        };
        let expected = is_owed && !slot.is_set() && (wanted || world.is_coming(id, cycle));
        let judged = slot
            .conflicts()
            .any(|id| world.conflicts.get(&id).is_some_and(|conflict| conflict.is_open()));
        // A fresh challenger is already an answer to the new inputs.
        let answered =
            world.conflict_on(slot).is_some_and(|conflict| world.has_fresh_challenger(conflict));
        let is_put_off = is_held || is_withheld || slot.debounce.is_some();
        let ready =
            wanted && !judged && !answered && !is_put_off && world.blocker(id, cycle).is_none();
        let unclaimed = world.claim_on(slot).is_none_or(|claim| world.produces(&claim.agent, id));
        let due = slot.redo == RedoState::Idle && (out_of_laps || (ready && produced && unclaimed));
        let unsettled = slot.is_stale()
            || slot.conflict.is_some()
            || slot.claim.is_some()
            || expected
            || is_withheld
            || (wanted && is_owed)
            || (wanted && produced);
        let blocking = slot.is_stale()
            || judged
            || is_withheld
            || expected
            || world.has_runs() && (wanted && is_owed || world.is_unresolved(id, cycle));
        // Leaving a member out can make it fresh if its family leads back to it, and so bring it in
        // again. There only a failure of its own counts, which does not come and go.
        let feeds_itself =
            cycle.is_some_and(|cycle| slot.families().any(|whole| cycle.members.contains(&whole)));
        let has_failed =
            if feeds_itself { matches!(slot.redo, RedoState::Failed { .. }) } else { given_up };
        let stuck = world.has_runs()
            && blocking
            && (has_failed && slot.conflict.is_none()
                || !feeds_itself && world.waits_for_a_failure(id, cycle));

        let is_suspect = slot.runs.lapses >= SUSPECT_LAPSES && slot.is_outstanding();
        let overtaken = !ready && slot.is_outstanding() && slot.claim.is_none();

        let rank = world.rank(id);
        self.report.work.declarations.extend(ready.then_some(rank.0));
        // On a cycle it may be another member's turn now.
        self.report.work.anywhere |= cycle.is_some() && !world.ready.is_empty();
        set_membership(&mut self.world.overtaken, rank, overtaken);
        set_membership(&mut self.world.suspects, rank, is_suspect);
        set_membership(&mut self.world.held, id, is_held);
        set_membership(&mut self.world.ready, rank, ready);
        set_membership(&mut self.world.due, rank, due);
        set_membership(&mut self.world.unsettled, rank, unsettled);
        Flags { expected, blocking, stuck }
    }

    fn set_flags(&mut self, id: SlotId, flags: Flags) {
        let slot = &mut self.world[id];
        let before = Flags { expected: slot.expected, blocking: slot.blocking, stuck: slot.stuck };
        (slot.expected, slot.blocking, slot.stuck) = (flags.expected, flags.blocking, flags.stuck);
        for whole in slot.families().collect::<Short<_>>() {
            self.count_member(whole, id, before, flags);
        }
        if before != flags {
            let world = &*self.world;
            world[id].successors().for_each(|next| self.unassessed.insert(world.rank(next)));
        }
    }

    fn count_member(&mut self, whole: SlotId, id: SlotId, before: Flags, after: Flags) {
        let (has_runs, revision) = (self.world.has_runs(), self.world.revision);
        let (name, digest) = (self.world[id].name.clone(), self.world[id].digest());
        let Some(family) = &mut self.world[whole].family else { return };
        family.expected =
            family.expected + usize::from(after.expected) - usize::from(before.expected);
        family.blocking =
            family.blocking + usize::from(after.blocking) - usize::from(before.blocking);
        if !has_runs {
            return;
        }
        let has_new_gaps = set_membership(&mut family.gaps, id, after.expected);
        let left_out = after.stuck.then_some(digest);
        let was_left_out = match left_out {
            Some(digest) => family.stuck.insert(id, digest),
            None => family.stuck.remove(&id),
        };
        if left_out != was_left_out {
            for digest in left_out.into_iter().chain(was_left_out) {
                family.partial_digest = toggle_stuck(family.partial_digest, &name, digest);
            }
            family.revision = revision;
            self.touch(whole);
        }
        self.to_compare.extend(has_new_gaps.then_some(whole));

        // A `partial` fan-in depends on which members block, not only on whether any does.
        for child in self.world.partial_readers(whole) {
            if left_out != was_left_out {
                self.invalidate_redo(child);
            }
            if left_out != was_left_out || before != after {
                self.to_compare.push(child);
                self.reassess(child);
            }
        }
    }

    /// Notes whether the rules owe the node a step, and what could make them.
    fn note_correction(&mut self, id: SlotId) {
        if !self.world.has_runs() || self.world[id].family.is_some() {
            return;
        }
        // Which members a fact lacks can be told only while its families are as it read them.
        let inputs = self.world[id].inputs();
        if !inputs.iter().any(|input| input.partial && self.world.has_changed(input)) {
            let missing = self.world.missing(inputs);
            if let Some(fact) = self.world[id].fact.as_mut().filter(|fact| fact.missing != missing)
            {
                fact.missing = missing;
                self.report.touched.push(id);
            }
        }
        let slot = &mut self.world[id];
        if slot.is_set() && !slot.is_stale() {
            let waiting =
                slot.beaten.iter_mut().filter(|it| it.comeback == Comeback::IfWinnerFalls);
            waiting.for_each(|beaten| beaten.comeback = Comeback::IfWinnerIsStale);
        }
        let is_owed = self.world.next_correction(id, self.world.cycle_of(id).as_deref()).is_some();
        let rank = self.world.rank(id);
        set_membership(&mut self.world.corrections, rank, is_owed);
        self.world.unsettled.extend(is_owed.then_some(rank));
        for input in self.world.awaited_inputs(id) {
            self.world[input].awaited_by.insert(id);
        }
    }
}

/// How a slot bears on those below it. See [`Slot`](crate::state::Slot).
#[derive(Clone, Copy, PartialEq)]
struct Flags {
    expected: bool,
    blocking: bool,
    stuck: bool,
}

/// Says whether the set has changed.
fn set_membership<T: Ord>(set: &mut BTreeSet<T>, item: T, belongs: bool) -> bool {
    match belongs {
        true => set.insert(item),
        false => set.remove(&item),
    }
}
