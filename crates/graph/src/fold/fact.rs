//! Facts, their windows and what they rest on.
//!
//! `valid_from` and `valid_to` say when a fact was true. `asserted_at` and `ended_at` are the
//! revisions between which it stood, which are equal for a backdated fact.

use itertools::Itertools;
use mwa_protocol::event::{FactRef, Input};
use mwa_protocol::{NodeName, Revision, Time, Value};

use super::Fold;
use crate::model::{Relation, Vertex};
use crate::property::{Property, shorten};
use crate::search;

/// The start of a value, for a caption.
pub(super) fn preview(value: &Value) -> String {
    let text = value.as_str().map_or_else(|| shorten(&value.to_string(), 60), |it| shorten(it, 60));
    text.replace(char::is_control, " ")
}

impl Fold<'_> {
    /// The episode's fact takes the place of `replaces`.
    pub(super) fn stand(&mut self, it: &FactRef, value: &Value, replaces: Revision, from: Time) {
        if replaces != Revision::UNSET {
            let (fact, old) = (Vertex::Fact(it.clone()), Vertex::fact(&it.node, replaces));
            self.end(&old, from, "write");
            self.model.link(&fact, Relation::Supersedes, &old);
        } else if from < self.time {
            self.cut(&it.node, from, self.time);
        }
        self.assert(it, value, from);
        let node = self.model.change(&Vertex::Node(it.node.clone()));
        node.set("revision", it.revision).set("search_value", search::value_words(value));
    }

    pub(super) fn backdate(&mut self, it: &FactRef, value: &Value, from: Time, to: Time) {
        self.cut(&it.node, from, to);
        self.assert(it, value, from);
        self.end(&Vertex::Fact(it.clone()), to, "backdated");
    }

    pub(super) fn unset(&mut self, node: &NodeName, fact: Revision, time: Time, cause: &str) {
        self.end(&Vertex::fact(node, fact), time, cause);
        let node = self.model.change(&Vertex::Node(node.clone()));
        node.set("revision", Property::Null).set("search_value", Property::Null);
    }

    fn end(&mut self, fact: &Vertex, time: Time, cause: &str) {
        let fact = self.model.change(fact);
        fact.set("valid_to", time).set("ended_at", self.revision).set("ended_by", cause);
    }

    fn assert(&mut self, it: &FactRef, value: &Value, valid_from: Time) {
        let (episode, vertex) = (Vertex::Episode(it.clone()), Vertex::Fact(it.clone()));
        let written = self.model.get(&episode).cloned().unwrap_or_default();
        let fact = self.model.create(&vertex);
        fact.set("name", preview(value))
            .set("value", value.to_string())
            .set("valid_from", valid_from)
            .set("asserted_at", self.revision);
        for key in ["agent", "confidence", "reason"] {
            fact.set(key, written.get(key).clone());
        }
        self.model.link(&episode, Relation::Asserted, &vertex);
        self.model.link(&vertex, Relation::Of, &Vertex::Node(it.node.clone()));
    }

    /// Makes room from `after` to `until`: windows that end in between now end at `after`, or are
    /// empty if they began later.
    fn cut(&mut self, node: &NodeName, after: Time, until: Time) {
        let in_the_way = self.model.facts_on(node).filter_map(|(vertex, fact)| {
            fact.time("valid_to").filter(|&end| after < end && end <= until)?;
            Some((vertex.clone(), after.max(fact.time("valid_from")?)))
        });
        for (fact, end) in in_the_way.collect_vec() {
            self.model.change(&fact).set("valid_to", end);
        }
    }

    pub(super) fn rest_on(&mut self, fact: &Vertex, inputs: &[Input]) {
        let (mut facts, mut families) = (Vec::new(), Vec::new());
        // A list may have read an input twice. Like a read of the fact, this shows the last.
        for Input { node, revision, .. } in inputs.iter().rev().unique_by(|input| &input.node) {
            if let Some(family) = self.model.families.get(node.as_str()) {
                families.push((Vertex::Node(family.clone()), Some(*revision)));
                facts.extend(self.members_at(node.as_str(), *revision));
            } else {
                // The node may have been unset, or the author read an episode that is no fact.
                let input = Vertex::fact(node, *revision);
                let asserted = self.model.get(&input).and_then(|it| it.revision("asserted_at"));
                facts.extend(asserted.map(|_| input));
            }
        }
        let facts = facts.into_iter().filter(|input| input != fact).map(|input| (input, None));
        self.model.relink(fact, Relation::DerivedFrom, facts, self.time);
        self.model.relink(fact, Relation::Gathers, families, self.time);
    }

    /// The facts that stood on a family's members at a revision.
    fn members_at(&self, base: &str, at: Revision) -> Vec<Vertex> {
        let members = self.model.linked_members(base).into_iter();
        members
            .filter_map(|member| self.model.facts_on(member).rfind(|(_, fact)| fact.stood_at(at)))
            .map(|(vertex, _)| vertex.clone())
            .collect()
    }
}
