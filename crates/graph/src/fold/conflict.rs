//! Conflicts, their rivals and their verdicts.

use itertools::Itertools;
use mwa_protocol::event::{FactRef, Input, Verdict};
use mwa_protocol::{ConflictStatus, Decision, NodeName, Revision, Rule, Status, Value};

use super::Fold;
use crate::Error;
use crate::model::{Relation, Vertex};
use crate::property::{Properties, Property};

/// Whether an episode has yet to have its verdict.
pub(crate) fn is_waiting(episode: &Properties) -> bool {
    matches!(episode.variant("status"), Some(Status::Contested | Status::EscalatedToHuman))
}

impl Fold<'_> {
    pub(super) fn contest(
        &mut self,
        episode: &FactRef,
        conflict: Revision,
        against: &[FactRef],
        escalated: bool,
    ) {
        if conflict == self.revision {
            self.open_conflict(&episode.node);
        }
        self.model.change(&Vertex::Episode(episode.clone())).set("conflict", conflict);
        against.iter().chain([episode]).for_each(|rival| self.enter(conflict, rival));
        let status = if escalated { ConflictStatus::Escalated } else { ConflictStatus::Open };
        self.set_status(conflict, status);
    }

    pub(super) fn judge(&mut self, verdict: &Verdict) -> Result<(), Error> {
        let Verdict { conflict, node, resolution, winner, .. } = verdict;
        self.model
            .change(&Vertex::Conflict(*conflict))
            .set("decision", Property::variant(resolution.decision))
            .set("rule_applied", Property::variant(resolution.rule_applied))
            .set("verdict", resolution.reason.as_str())
            .set("confidence", resolution.confidence)
            .set("scoring", Property::json(&resolution.scoring))
            .set("leader", winner.as_ref().map(|winner| winner.revision))
            .set("judged_at", self.revision);
        let ends = [(&verdict.applied, Status::Applied), (&verdict.rejected, Status::Rejected)];
        for (episodes, status) in ends {
            for &episode in episodes {
                let episode = self.model.change(&Vertex::episode(node, episode));
                episode.set("status", Property::variant(status));
            }
        }
        if let Some(winner) = winner {
            self.crown(winner, verdict)?;
        }
        self.carry(verdict);
        let status = match (resolution.decision, resolution.rule_applied) {
            (Decision::Escalate, _) => ConflictStatus::Escalated,
            (_, Rule::Void) => ConflictStatus::Void,
            _ => ConflictStatus::Resolved,
        };
        self.set_status(*conflict, status);
        let cause = winner.as_ref().map_or(self.revision, |winner| winner.revision);
        self.follow_effects(&verdict.effects, cause);
        Ok(())
    }

    fn crown(&mut self, winner: &FactRef, verdict: &Verdict) -> Result<(), Error> {
        let (episode, fact) = (Vertex::Episode(winner.clone()), Vertex::Fact(winner.clone()));
        let mut inputs = verdict.inputs.clone();
        if let Some(assertion) = &verdict.asserts {
            let written = self.model.get(&episode).cloned().unwrap_or_default();
            let value: Value = written.json("value").ok_or_else(|| {
                Error::Damaged(format!("revision {} rules for a missing {episode}", self.revision))
            })?;
            inputs = inputs.or_else(|| written.json::<Vec<Input>>("inputs"));
            self.stand(winner, &value, assertion.replaces, assertion.valid_from);
        }
        if let Some(inputs) = inputs {
            self.rest_on(&fact, &inputs);
        }
        for &backer in verdict.applied.iter().filter(|&&backer| backer != winner.revision) {
            self.model.link(&Vertex::episode(&verdict.node, backer), Relation::Supports, &fact);
        }
        Ok(())
    }

    /// Episodes that the judge had not seen meet the winner in a new conflict.
    fn carry(&mut self, verdict: &Verdict) {
        if verdict.carried.is_empty() {
            return;
        }
        self.open_conflict(&verdict.node);
        for &revision in &verdict.carried {
            let episode = FactRef { node: verdict.node.clone(), revision };
            self.enter(self.revision, &episode);
            self.model.change(&Vertex::Episode(episode)).set("conflict", self.revision);
        }
        self.set_status(self.revision, ConflictStatus::Open);
    }

    pub(super) fn void(&mut self, conflicts: &[Revision]) {
        conflicts.iter().for_each(|&conflict| self.set_status(conflict, ConflictStatus::Void));
    }

    fn open_conflict(&mut self, node: &NodeName) {
        let conflict = Vertex::Conflict(self.revision);
        let name = format!("conflict {}", self.revision);
        self.model.create(&conflict).set("name", name).set("node", node).set("time", self.time);
        let vertex = Vertex::Node(node.clone());
        self.model.link(&conflict, Relation::About, &vertex);
        // The standing fact is a rival even where only a constraint opposes the challenger.
        if let Some(revision) = self.model.get(&vertex).and_then(|it| it.revision("revision")) {
            self.enter(self.revision, &FactRef { node: node.clone(), revision });
        }
    }

    fn enter(&mut self, conflict: Revision, rival: &FactRef) {
        let episode = Vertex::Episode(rival.clone());
        if !self.model.rivals.get(&conflict).is_some_and(|rivals| rivals.contains(&episode)) {
            self.model.link(&episode, Relation::RivalIn, &Vertex::Conflict(conflict));
        }
    }

    /// Episodes that are still waiting in the conflict follow it.
    fn set_status(&mut self, conflict: Revision, status: ConflictStatus) {
        let vertex = Vertex::Conflict(conflict);
        if self.model.get(&vertex).and_then(|it| it.variant("status")) == Some(status) {
            return;
        }
        self.model.change(&vertex).set("status", Property::variant(status));
        let followed = match status {
            ConflictStatus::Open => Status::Contested,
            ConflictStatus::Escalated => Status::EscalatedToHuman,
            ConflictStatus::Void => Status::Rejected,
            // Its verdict names each episode.
            ConflictStatus::Resolved => return,
        };
        let rivals = self.model.rivals.get(&conflict).into_iter().flatten();
        let waiting = rivals.filter(|rival| {
            let episode = self.model.get(rival);
            episode.is_some_and(|it| is_waiting(it) && it.revision("conflict") == Some(conflict))
        });
        for episode in waiting.cloned().collect_vec() {
            self.model.change(&episode).set("status", Property::variant(followed));
        }
    }
}
