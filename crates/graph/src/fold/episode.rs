//! Writes and retractions: each leaves an episode, whatever came of it.

use mwa_protocol::event::{Action, Effects, Episode, FactRef, Outcome, Written};
use mwa_protocol::{AgentName, Revision};

use super::Fold;
use super::fact::preview;
use crate::model::{Relation, Vertex};
use crate::property::Property;

impl Fold<'_> {
    pub(super) fn write(&mut self, written: &Written) {
        for episode in &written.episodes {
            self.record(&written.agent, episode);
            self.follow_outcome(episode);
        }
        // The steps of a transaction may rest on one another, so all of them stand first.
        for episode in &written.episodes {
            let rests = match episode.outcome {
                _ if episode.action == Action::Retraction => continue,
                Outcome::Applied { .. } | Outcome::Backdated { .. } => self.revision,
                Outcome::Agreed { fact, refreshes: true } if episode.removed.is_none() => fact,
                _ => continue,
            };
            self.rest_on(&Vertex::fact(&episode.node, rests), &episode.inputs);
        }
        if let Some(conflict) = written.overturns {
            self.model.change(&Vertex::Conflict(conflict)).set("overturned", self.revision);
        }
        self.follow_effects(&written.effects, self.revision);
    }

    fn record(&mut self, agent: &AgentName, episode: &Episode) {
        self.admit_member(&episode.node);
        let (author, vertex) =
            (Vertex::Agent(agent.clone()), Vertex::episode(&episode.node, self.revision));
        let value = (episode.action == Action::Write).then(|| episode.value.to_string());
        let name = match value {
            Some(_) => format!("#{} {}", self.revision, preview(&episode.value)),
            None => format!("#{} retraction", self.revision),
        };
        self.model.create(&author);
        let properties = self.model.create(&vertex);
        properties
            .set("name", name)
            .set("agent", agent)
            .set("time", self.time)
            .set("action", Property::variant(episode.action))
            .set("status", Property::variant(episode.outcome.status()))
            .set("value", value)
            .set("confidence", episode.confidence)
            .set("reason", episode.reason.as_deref());
        if let Some(removed) = &episode.removed {
            properties.set("removed", removed.to_string());
        }
        if !episode.inputs.is_empty() {
            properties.set("inputs", Property::json(&episode.inputs));
        }
        if let Some(resolution) = &episode.resolution {
            properties
                .set("rule_applied", Property::variant(resolution.rule_applied))
                .set("verdict", resolution.reason.as_str());
        }
        self.model.link(&author, Relation::Wrote, &vertex);
        self.model.link(&vertex, Relation::On, &Vertex::Node(episode.node.clone()));
    }

    fn follow_outcome(&mut self, episode: &Episode) {
        let node = &episode.node;
        let own = FactRef { node: node.clone(), revision: self.revision };
        let vertex = Vertex::Episode(own.clone());
        let valid_from = episode.valid_from.unwrap_or(self.time);
        match &episode.outcome {
            Outcome::Applied { replaces, .. } if episode.action == Action::Retraction => {
                if *replaces != Revision::UNSET {
                    self.unset(node, *replaces, valid_from, "retraction");
                    self.model.link(&vertex, Relation::Retracted, &Vertex::fact(node, *replaces));
                }
            }
            Outcome::Applied { replaces, .. } => {
                let replaced = self
                    .model
                    .get(&Vertex::fact(node, *replaces))
                    .filter(|_| episode.removed.is_some());
                let value = episode.asserted(replaced.and_then(|list| list.json("value")).as_ref());
                self.stand(&own, &value, *replaces, valid_from);
            }
            Outcome::Backdated { valid_to } => {
                self.backdate(&own, &episode.value, valid_from, *valid_to);
            }
            Outcome::Agreed { fact, .. } => {
                if *fact != Revision::UNSET {
                    self.model.link(&vertex, Relation::Supports, &Vertex::fact(node, *fact));
                }
            }
            Outcome::Rejected { .. } => {}
            Outcome::Contested { conflict, against, escalated, .. } => {
                self.contest(&own, *conflict, against, *escalated);
            }
        }
    }

    /// `cause` is the revision of the episodes whose values displaced other nodes' facts.
    pub(super) fn follow_effects(&mut self, effects: &Effects, cause: Revision) {
        for clash in &effects.retracted {
            self.unset(&clash.node, clash.revision, self.time, "constraint");
            let fact = Vertex::fact(&clash.node, clash.revision);
            self.model.link(&Vertex::episode(&clash.with, cause), Relation::Retracted, &fact);
        }
        self.void(&effects.voided);
    }
}
