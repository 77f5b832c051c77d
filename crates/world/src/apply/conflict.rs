//! Opens, joins, settles and voids conflicts.

use std::collections::BTreeSet;

use mwa_protocol::{
    AgentName, Change, ConflictStatus, Decision, EndCause, Link, Problem, Resolution, Revision,
    Rule, Status,
    event::{Effects, Episode, Outcome, Verdict},
};

use super::{Pass, damaged, notice::Defeat};
use crate::state::{Author, Challenger, PendingConflict, Position, SlotId, Support, Waiter};

const VOID: &str = "the standing fact changed before the verdict; read it and decide again";

impl Pass<'_> {
    pub(super) fn contested(
        &mut self,
        id: SlotId,
        agent: &AgentName,
        episode: &Episode,
    ) -> Result<(), Problem> {
        let Outcome::Contested { conflict: conflict_id, rival, against, .. } = &episode.outcome
        else {
            return Ok(());
        };
        let revision = self.world.revision;
        let support = self.support_of(agent, episode);
        if !episode.follows {
            self.move_support(id, &support.author, episode.value.digest());
        }
        let mut conflict = match *conflict_id == revision {
            true => PendingConflict::new(revision, id, self.world.time),
            false => self.take_conflict(*conflict_id)?,
        };
        for fact in against {
            match self.slot(&fact.node)? {
                other if other == id => conflict.faces_standing = true,
                other if conflict.clashing.contains(&other) => {}
                other => conflict.clashing.push(other),
            }
        }

        let inputs = self.slot_inputs(&episode.inputs)?;
        let support = Support { inputs: inputs.clone(), ..support };
        conflict.reopened |= episode.follows;
        match conflict.challengers.iter_mut().find(|found| found.position.revision == *rival) {
            Some(challenger) => {
                challenger.position.add_support(support);
                challenger.latest = revision;
                if self.world.any_changed(&challenger.position.inputs)
                    && !self.world.any_changed(&inputs)
                {
                    (challenger.position.inputs, challenger.refreshed) = (inputs, true);
                }
            }
            None => {
                let mut position =
                    Position { inputs, ..self.position(agent, episode, episode.value.clone()) };
                self.revive_support(id, &mut position, true);
                if !episode.follows {
                    position.add_support(support);
                }
                let valid_from = episode.valid_from;
                let challenger =
                    Challenger { position, valid_from, latest: revision, refreshed: false };
                conflict.challengers.push(challenger);
            }
        }
        conflict.waiters.push(Waiter { episode: revision, rival: *rival });
        if let Some(resolution) = &episode.resolution {
            self.escalate(&mut conflict, resolution);
        }
        self.put_conflict(conflict);
        Ok(())
    }

    fn escalate(&mut self, conflict: &mut PendingConflict, resolution: &Resolution) {
        self.report.judged = true;
        if conflict.escalation.replace(resolution.clone()).is_none() {
            let waiting = conflict.waiters.iter().map(|waiter| waiter.episode);
            self.report_status(conflict, waiting, Status::EscalatedToHuman);
        }
    }

    pub(super) fn judged(&mut self, verdict: &Verdict) -> Result<(), Problem> {
        self.report.judged = true;
        let mut conflict = self.take_conflict(verdict.conflict)?;
        self.book_verdict(conflict.slot, verdict);
        if verdict.resolution.decision == Decision::Escalate {
            self.escalate(&mut conflict, &verdict.resolution);
            self.put_conflict(conflict);
            return Ok(());
        }
        let id = conflict.slot;
        let leader = verdict.winner.as_ref().map(|winner| winner.revision);
        self.record_end(&conflict, ConflictStatus::Resolved, leader, verdict.resolution.clone());
        self.report_status(&conflict, verdict.applied.iter().copied(), Status::Applied);
        self.report_status(&conflict, verdict.rejected.iter().copied(), Status::Rejected);
        self.report_status(&conflict, verdict.agreed.iter().copied(), Status::Agreed);
        if let Some(fact) = leader {
            let supporting = verdict.applied.iter().chain(&verdict.agreed);
            for &supporter in supporting.filter(|&&episode| episode != fact) {
                self.report.link(Link::Supports { episode: self.fact_ref(id, supporter), fact });
            }
        }
        let voided = self.close_voided(&verdict.effects.voided)?;
        let successor = self.carry_over(&mut conflict, &verdict.carried);

        let winner = verdict.winner.as_ref().map_or(Ok(id), |winner| self.slot(&winner.node))?;
        let mut losers = Vec::new();
        if verdict.asserts.is_some() {
            losers.extend(self.install_winner(&mut conflict, verdict)?);
        }
        let agreeing = take_agreeing(&mut conflict, &verdict.agreed);
        losers.extend(conflict.challengers.drain(..).map(|challenger| challenger.position));
        if let Some(inputs) = &verdict.inputs {
            let inputs = self.slot_inputs(inputs)?;
            self.replace_inputs(winner, inputs);
        }
        if let Some(fact) = self.world[id].fact.as_mut().filter(|_| !agreeing.is_empty()) {
            agreeing.into_iter().for_each(|support| fact.position.add_support(support));
            self.report.windows.push(id);
            self.supports_changed(id);
        }
        if verdict.resolution.rule_applied == Rule::Person
            && let Some(fact) = &mut self.world[winner].fact
        {
            fact.ruled = true;
            self.report.windows.push(winner);
        }

        let defeat = Defeat::new(Some(conflict.id), winner, &verdict.resolution, &verdict.effects);
        for loser in losers {
            self.tell_losers(id, &loser, &defeat);
            // A value that only a constraint kept out may come back as soon as it fits.
            if verdict.resolution.rule_applied != Rule::Constraint {
                self.remember_beaten(id, loser, winner, conflict.id, &verdict.resolution);
            }
        }
        self.tell_voided(voided, None);
        match successor {
            Some(successor) => self.put_conflict(successor),
            None => self.restore_author(id),
        }
        self.world.learn_from(id);
        Ok(())
    }

    /// Makes the winning challenger the standing fact, and returns the one that it replaces.
    fn install_winner(
        &mut self,
        conflict: &mut PendingConflict,
        verdict: &Verdict,
    ) -> Result<Option<Position>, Problem> {
        let id = conflict.slot;
        let winner = verdict.winner.as_ref().map(|winner| winner.revision);
        let found =
            conflict.challengers.iter().position(|found| Some(found.position.revision) == winner);
        let index = found.ok_or_else(|| damaged("a verdict names no challenger"))?;
        let position = conflict.challengers.remove(index).position;
        let valid_from = verdict.asserts.as_ref().map(|assertion| assertion.valid_from);
        let change = self.change(&position.agent, position.reason.clone(), valid_from);
        self.continues = conflict.reopened || position.owners().next().is_some();
        let fallen = self.replace(id, Some(position.clone()), change, EndCause::Write);
        if position.supporters.contains_key(&AgentName::USER) {
            self.world[id].bars.clear();
        }
        self.rest_on(id, position.inputs.clone());
        self.tell_watchers(id, |watcher| position.supporters.contains_key(watcher), None);
        self.retract_clashes(&position.agent, &verdict.effects)?;
        Ok(fallen.map(|fact| fact.position))
    }

    /// Moves the episodes that the judge had not seen, with their rivals, into a new conflict.
    fn carry_over(
        &mut self,
        conflict: &mut PendingConflict,
        carried: &[Revision],
    ) -> Option<PendingConflict> {
        if carried.is_empty() {
            return None;
        }
        let mut successor =
            PendingConflict::new(self.world.revision, conflict.slot, self.world.time);
        successor.faces_standing = true;
        let carried: BTreeSet<_> = carried.iter().collect();
        successor.waiters =
            conflict.waiters.extract_if(.., |waiter| carried.contains(&waiter.episode)).collect();
        let rivals: BTreeSet<_> = successor.waiters.iter().map(|waiter| waiter.rival).collect();
        let is_carried =
            |challenger: &mut Challenger| rivals.contains(&challenger.position.revision);
        successor.challengers = conflict.challengers.extract_if(.., is_carried).collect();
        Some(successor)
    }

    /// Ends conflicts while the facts that they were about still stand.
    pub(super) fn close_voided(
        &mut self,
        voided: &[Revision],
    ) -> Result<Vec<PendingConflict>, Problem> {
        let close = |&id: &Revision| {
            let conflict = self.take_conflict(id)?;
            self.record_end(&conflict, ConflictStatus::Void, None, void_resolution());
            let waiting = conflict.waiters.iter().map(|waiter| waiter.episode);
            self.report_status(&conflict, waiting, Status::Rejected);
            self.report.judged = true;
            self.restore_author(conflict.slot);
            Ok(conflict)
        };
        voided.iter().map(close).collect()
    }

    /// Tells the challengers, once the new facts stand. The agent that caused it knows already.
    pub(super) fn tell_voided(&mut self, voided: Vec<PendingConflict>, cause: Option<&AgentName>) {
        let (resolution, effects) = (void_resolution(), Effects::default());
        for conflict in voided {
            let defeat = Defeat::new(Some(conflict.id), conflict.slot, &resolution, &effects);
            for Challenger { mut position, .. } in conflict.challengers {
                position.withdraw(|support| Some(&support.author.agent) == cause);
                self.tell_losers(conflict.slot, &position, &defeat);
            }
        }
    }

    /// A fact whose supporters all left for rivals that came to nothing is its author's again.
    fn restore_author(&mut self, id: SlotId) {
        let fact = self.world[id].fact.as_mut().map(|fact| &mut fact.position);
        if let Some(fact) = fact.filter(|fact| fact.supports.is_empty() && !fact.abandoned) {
            let (author, confidence, inputs) =
                (Author::plain(&fact.agent), fact.confidence, fact.inputs.clone());
            fact.add_support(Support {
                author: author.clone(),
                run: Revision::UNSET,
                is_answer: false,
                confidence,
                inputs,
                items: None,
            });
            let value = fact.value.digest();
            self.move_support(id, &author, value);
        }
    }

    fn record_end(
        &mut self,
        conflict: &PendingConflict,
        status: ConflictStatus,
        leader: Option<Revision>,
        resolution: Resolution,
    ) {
        let node = self.world[conflict.slot].name.clone();
        self.report.changes.push(Change::Conflict { id: conflict.id, node, status });
        self.report.closed.push(self.world.conflict(conflict, status, leader, Some(resolution)));
    }

    fn take_conflict(&mut self, id: Revision) -> Result<PendingConflict, Problem> {
        let missing = || damaged(format_args!("conflict {id} is not waiting"));
        let conflict = self.world.conflicts.remove(&id).ok_or_else(missing)?;
        self.world[conflict.slot].conflict = None;
        for id in conflict.slots() {
            self.world[id].clashes_in.retain(|&other| other != conflict.id);
            self.touch(id);
        }
        Ok(conflict)
    }

    fn put_conflict(&mut self, conflict: PendingConflict) {
        self.world[conflict.slot].conflict = Some(conflict.id);
        conflict.clashing.iter().for_each(|&id| self.world[id].clashes_in.push(conflict.id));
        conflict.slots().for_each(|id| self.touch(id));
        if conflict.id == self.world.revision {
            self.report.opened.push(conflict.id);
        }
        self.report_waiting(&conflict);
        self.world.conflicts.insert(conflict.id, conflict);
    }
}

/// Takes out the challengers that these episodes back, and gives their supports.
fn take_agreeing(conflict: &mut PendingConflict, episodes: &[Revision]) -> Vec<Support> {
    let episodes: BTreeSet<_> = episodes.iter().collect();
    let waiters = conflict.waiters.iter().filter(|waiter| episodes.contains(&waiter.episode));
    let rivals: BTreeSet<_> = waiters.map(|waiter| waiter.rival).collect();
    let agreeing = conflict.challengers.extract_if(.., |it| rivals.contains(&it.position.revision));
    agreeing.flat_map(|challenger| challenger.position.supports).collect()
}

fn void_resolution() -> Resolution {
    Resolution::by_rule(Decision::KeepExisting, Rule::Void, VOID.to_owned())
}
