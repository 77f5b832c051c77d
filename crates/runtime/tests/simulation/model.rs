//! What the log says of each revision, worked out without the engine. Staleness is recomputed each
//! time from the values that were read, with none of the digests or marks that the engine keeps.

use std::{
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
};

use mwa_protocol::{
    AgentName, BasedOn, NodeName, Revision, Status, Value,
    event::{Action, Body, Effects, Episode, Event, Input, Outcome, Verdict, Written},
};

use crate::plan::{Map, Plan, position};

#[derive(Clone, PartialEq)]
pub struct Standing<'a> {
    pub revision: Revision,
    pub agent: &'a AgentName,
    pub value: &'a Value,
    pub inputs: BasedOn,
}

type Facts<'a> = BTreeMap<NodeName, Standing<'a>>;

/// The world from one change of its facts or its map to the next.
pub struct Moment<'a> {
    pub since: Revision,
    pub map: &'a Map,
    pub facts: Facts<'a>,
    pub stale: BTreeSet<NodeName>,
}

pub struct Model<'a> {
    plan: &'a Plan,
    pub events: Vec<&'a Event>,
    /// By revision, from 0.
    pub moments: Vec<Rc<Moment<'a>>>,
    /// The final status of each write, or of a transaction's first step.
    pub statuses: BTreeMap<Revision, Status>,
    /// Each time that an event took the place of another fact than the standing one.
    pub forks: Vec<String>,
    map: &'a Map,
    facts: Facts<'a>,
    /// Each contested write's conflict.
    waiting: BTreeMap<Revision, Revision>,
}

fn based_on(inputs: &[Input]) -> BasedOn {
    inputs.iter().map(|input| (input.node.clone(), input.revision)).collect()
}

/// Whether `input` is the node, or its whole family.
fn covers(input: &NodeName, node: &NodeName) -> bool {
    input == node || input.as_str() == node.split().0
}

impl Standing<'_> {
    /// Whether it lists a member beside that member's family. The log does not then say which
    /// value of the member the family's entry stands for, so the model lets the member's count.
    pub fn lists_a_member_twice(&self) -> bool {
        let mut members = self.inputs.keys().filter(|input| input.split().1.is_some());
        members.any(|member| self.inputs.contains_key(member.split().0))
    }
}

impl<'a> Model<'a> {
    /// The events must have the revisions 1, 2, 3 and so on.
    pub fn new(plan: &'a Plan, events: Vec<&'a Event>) -> Self {
        let map = &plan.maps[0];
        let empty =
            Moment { since: Revision::UNSET, map, facts: Facts::new(), stale: BTreeSet::new() };
        let mut model = Self {
            plan,
            events: events.clone(),
            moments: vec![Rc::new(empty)],
            statuses: BTreeMap::new(),
            forks: Vec::new(),
            map,
            facts: Facts::new(),
            waiting: BTreeMap::new(),
        };
        events.into_iter().for_each(|event| model.take(event));
        model
    }

    pub fn written(&self, revision: Revision) -> Option<&'a Written> {
        match &self.events.get(revision.0.checked_sub(1)? as usize)?.body {
            Body::Written(written) => Some(written),
            _ => None,
        }
    }

    fn episode(&self, node: &NodeName, revision: Revision) -> Option<&'a Episode> {
        self.written(revision)?.episodes.iter().find(|episode| episode.node == *node)
    }

    /// Each moment once.
    pub fn changes(&self) -> impl Iterator<Item = &Moment<'a>> {
        let moments = self.moments.iter().zip(0..).skip(1);
        moments
            .filter(|(moment, revision)| moment.since.0 == *revision)
            .map(|(moment, _)| &**moment)
    }

    fn take(&mut self, event: &'a Event) {
        let revision = event.revision;
        match &event.body {
            Body::Written(written) => self.take_written(revision, written),
            Body::Judged(verdict) => self.take_verdict(revision, verdict),
            Body::MapChanged { map, voided } => {
                self.void(voided);
                self.take_map(self.plan.map(map));
            }
            _ => {}
        }
        let last = self.moments[self.moments.len() - 1].clone();
        self.moments.push(match last.facts == self.facts && std::ptr::eq(last.map, self.map) {
            true => last,
            false => Rc::new(Moment {
                since: revision,
                map: self.map,
                facts: self.facts.clone(),
                stale: self.stale(),
            }),
        });
    }

    fn take_written(&mut self, revision: Revision, written: &'a Written) {
        self.statuses.insert(revision, written.episodes[0].outcome.status());
        for episode in &written.episodes {
            let node = &episode.node;
            match episode.outcome {
                Outcome::Applied { replaces, .. } => {
                    self.close(revision, node, replaces);
                    if episode.action == Action::Write {
                        self.assert(node, revision);
                    }
                }
                Outcome::Agreed { refreshes: true, .. } => self.rest(node, &episode.inputs),
                Outcome::Contested { conflict, .. } => _ = self.waiting.insert(revision, conflict),
                _ => {}
            }
        }
        self.take_effects(revision, &written.effects);
    }

    fn take_verdict(&mut self, revision: Revision, verdict: &Verdict) {
        for (episodes, status) in
            [(&verdict.applied, Status::Applied), (&verdict.rejected, Status::Rejected)]
        {
            self.statuses.extend(episodes.iter().map(|&episode| (episode, status)));
            self.waiting.retain(|episode, _| !episodes.contains(episode));
        }
        self.waiting.extend(verdict.carried.iter().map(|&episode| (episode, revision)));
        if let Some(winner) = &verdict.winner {
            if let Some(assertion) = &verdict.asserts {
                self.close(revision, &winner.node, assertion.replaces);
                self.assert(&winner.node, winner.revision);
            }
            verdict.inputs.iter().for_each(|inputs| self.rest(&winner.node, inputs));
        }
        self.take_effects(revision, &verdict.effects);
    }

    fn take_effects(&mut self, revision: Revision, effects: &Effects) {
        effects
            .retracted
            .iter()
            .for_each(|clash| self.close(revision, &clash.node, clash.revision));
        self.void(&effects.voided);
    }

    fn void(&mut self, conflicts: &[Revision]) {
        let voided = self.waiting.extract_if(.., |_, conflict| conflicts.contains(conflict));
        self.statuses.extend(voided.map(|(episode, _)| (episode, Status::Rejected)));
    }

    /// A fact stops resting on a parent whose edge goes, and has read a new parent as unset.
    fn take_map(&mut self, map: &'a Map) {
        self.facts.retain(|node, _| position(node) < map.size);
        for (node, fact) in &mut self.facts {
            let (old, new) = (self.plan.parents(self.map, node), self.plan.parents(map, node));
            let is_cut = |input| {
                old.contains(&input) && !new.contains(&input) && position(&input) < map.size
            };
            fact.inputs.retain(|input, _| !is_cut(input.clone()));
            for parent in new.iter().filter(|parent| !old.contains(parent) && !fact.agent.is_user())
            {
                fact.inputs.entry(parent.clone()).or_default();
            }
        }
        self.map = map;
    }

    fn close(&mut self, revision: Revision, node: &NodeName, named: Revision) {
        let standing = self.facts.remove(node).map_or(Revision::UNSET, |fact| fact.revision);
        if standing != named {
            self.forks.push(format!(
                "revision {revision} closes fact {named} of {node}, where {standing} stands"
            ));
        }
    }

    fn assert(&mut self, node: &NodeName, revision: Revision) {
        let Some((written, episode)) = self.written(revision).zip(self.episode(node, revision))
        else {
            return self.forks.push(format!("nobody wrote fact {revision} of {node}"));
        };
        let (agent, value, inputs) =
            (&written.agent, episode.asserted(), based_on(&episode.inputs));
        self.facts.insert(node.clone(), Standing { revision, agent, value, inputs });
    }

    fn rest(&mut self, node: &NodeName, inputs: &[Input]) {
        self.facts.entry(node.clone()).and_modify(|fact| fact.inputs = based_on(inputs));
    }

    fn stale(&self) -> BTreeSet<NodeName> {
        let mut stale = BTreeSet::new();
        while let Some((node, _)) = self.facts.iter().find(|(node, fact)| {
            let is_bad = |(input, &read)| {
                stale.iter().any(|other| covers(input, other))
                    || self.has_changed(fact, input, read)
            };
            !stale.contains(*node) && fact.inputs.iter().any(is_bad)
        }) {
            stale.insert(node.clone());
        }
        stale
    }

    fn has_changed(&self, fact: &Standing<'a>, input: &NodeName, read: Revision) -> bool {
        if !self.plan.is_whole_family(input) {
            let then = self.episode(input, read).map(Episode::asserted);
            return then != self.facts.get(input).map(|now| now.value);
        }
        let members = |facts: &Facts<'a>| -> Vec<_> {
            let members = facts
                .iter()
                .filter(|(node, _)| covers(input, node) && !fact.inputs.contains_key(*node));
            members.map(|(node, member)| (node.clone(), member.value)).collect()
        };
        let then = self.moments.get(read.0 as usize).map_or(&self.facts, |moment| &moment.facts);
        members(then) != members(&self.facts)
    }
}
