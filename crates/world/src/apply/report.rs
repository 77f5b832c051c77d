//! What an event did. The index, push and the graph take it from here, and work nothing out again.

use std::collections::{BTreeMap, BTreeSet};

use mwa_protocol::{
    AgentName, Change, Conflict, ConflictStatus, EndCause, Link, NodeName, Notice, Revision,
    Status, UnroutedChange,
    event::{Episode, FactRef, Outcome},
};
use smallvec::SmallVec;

use super::Pass;
use crate::{
    NewWork, Short,
    state::{PendingConflict, SlotId, SlotInput},
};

#[derive(Default)]
pub(crate) struct Report {
    /// The index adds those that depend on the past.
    pub changes: Short<Change>,
    /// Slots that now read differently. In order and each once, when the event has been applied.
    pub touched: Short<SlotId>,
    /// Slots whose current validity window began, or gained authority. Ordered likewise.
    pub windows: Short<SlotId>,
    /// What slots rested on before the event, where that may have changed.
    pub old_inputs: BTreeMap<SlotId, Vec<SlotInput>>,
    /// By node, the changes that push has to look up in the graph.
    pub unrouted: BTreeMap<NodeName, UnroutedChange>,
    pub opened: Vec<Revision>,
    pub closed: Vec<Conflict>,
    pub notices: SmallVec<[(AgentName, Notice); 1]>,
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

impl Pass<'_> {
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
