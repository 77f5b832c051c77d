//! What the log says of each revision, worked out without the engine. Staleness is recomputed each
//! time from the values that were read, with none of the digests or marks that the engine keeps.

use std::{
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
};

use mwa_protocol::{
    AgentName, Digest, Item, NodeName, Revision, Status, Value,
    event::{Action, Body, Effects, Episode, Event, Input, Outcome, Verdict, Written},
};

use crate::plan::{KEYS, Map, Plan, position};

#[derive(Clone, PartialEq)]
pub struct Standing<'a> {
    pub revision: Revision,
    pub agent: &'a AgentName,
    pub value: Value,
    /// The one that it rests on or, for a `merge` list, all that it has been given.
    supports: Vec<Support>,
    /// It is a list that has been edited. The log then gives its inputs only as a sum.
    is_edited: bool,
}

#[derive(Clone, PartialEq)]
struct Support {
    is_a_persons: bool,
    inputs: Vec<(NodeName, Revision)>,
    /// It also rests on those members of a family that have not failed, which the log does not name.
    is_partial: bool,
    /// The items of a list that its author wrote, or read and left in.
    items: Vec<Digest>,
}

type Facts<'a> = BTreeMap<NodeName, Standing<'a>>;

/// The world from one change of its facts or its map to the next.
pub struct Moment<'a> {
    pub since: Revision,
    pub map: &'a Map,
    pub facts: Facts<'a>,
    pub stale: BTreeSet<NodeName>,
    /// These, and the facts of which the log leaves it open.
    pub perhaps_stale: BTreeSet<NodeName>,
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
    /// The value of each fact that has stood or been a rival.
    values: BTreeMap<(NodeName, Revision), Value>,
    /// Each contested write's conflict.
    waiting: BTreeMap<Revision, Revision>,
}

pub fn items(list: &Value) -> Vec<Digest> {
    list.items().iter().map(Item::digest).collect()
}

impl Support {
    fn lists(&self, node: &NodeName) -> bool {
        self.inputs.iter().any(|(input, _)| input == node)
    }

    /// Whether it lists a member beside that member's family. The log does not then say which
    /// value of the member the family's entry stands for, so the model lets the member's count.
    fn lists_a_member_twice(&self) -> bool {
        let members = || self.inputs.iter().filter(|(input, _)| input.split().1.is_some());
        let mut families = self.inputs.iter().filter(|(input, _)| input.split().1.is_none());
        families.any(|(family, _)| members().any(|(member, _)| family.covers(member)))
    }
}

impl<'a> Model<'a> {
    /// The events must have the revisions 1, 2, 3 and so on.
    pub fn new(plan: &'a Plan, events: Vec<&'a Event>) -> Self {
        let map = &plan.maps[0];
        let (since, facts, stale, perhaps_stale) = Default::default();
        let empty = Moment { since, map, facts, stale, perhaps_stale };
        let mut model = Self {
            plan,
            events: events.clone(),
            moments: vec![Rc::new(empty)],
            statuses: BTreeMap::new(),
            forks: Vec::new(),
            map,
            facts: Facts::new(),
            values: BTreeMap::new(),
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

    pub fn episode(&self, node: &NodeName, revision: Revision) -> Option<&'a Episode> {
        self.written(revision)?.episodes.iter().find(|episode| episode.node == *node)
    }

    pub fn episodes(&self) -> impl Iterator<Item = (Revision, &'a Written, &'a Episode)> {
        let written =
            self.events.iter().filter_map(|it| Some((it.revision, self.written(it.revision)?)));
        written.flat_map(|(revision, all)| all.episodes.iter().map(move |it| (revision, all, it)))
    }

    /// Whether a verdict gave its winner this input in place of the one that was read.
    pub fn evicts(&self, input: &Input) -> bool {
        self.events.iter().any(|event| match &event.body {
            Body::Judged(verdict) => verdict
                .inputs
                .iter()
                .flatten()
                .any(|it| (&it.node, it.revision) == (&input.node, input.revision)),
            _ => false,
        })
    }

    /// The items of the list that an episode's author had read.
    pub fn seen(&self, episode: &Episode) -> Vec<Digest> {
        let seen = episode.saw.and_then(|saw| self.values.get(&(episode.node.clone(), saw)));
        seen.map(items).unwrap_or_default()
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
            Body::Rested { node, inputs, .. }
                if self.facts.get(node).is_some_and(|it| !it.is_edited) =>
            {
                self.rest(node, inputs);
            }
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
                stale: self.stale(Self::is_stale),
                perhaps_stale: self.stale(Self::may_be_stale),
            }),
        });
    }

    fn take_written(&mut self, revision: Revision, written: &'a Written) {
        self.statuses.insert(revision, written.episodes[0].outcome.status());
        for episode in &written.episodes {
            let node = &episode.node;
            self.values.insert((node.clone(), revision), episode.value.clone());
            match episode.outcome {
                Outcome::Applied { replaces, .. } => {
                    let replaced = self.close(revision, node, replaces);
                    if episode.action == Action::Write {
                        self.assert(node, revision, replaced.filter(|_| episode.removed.is_some()));
                    }
                }
                Outcome::Agreed { .. } if episode.removed.is_some() => {
                    let support = self.support(written, episode);
                    self.facts.entry(node.clone()).and_modify(|list| {
                        list.supports.push(support);
                        list.is_edited = true;
                    });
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
                self.assert(&winner.node, winner.revision, None);
                if self.plan.node(&winner.node).is_list() {
                    let agreed =
                        verdict.applied.iter().filter_map(|&it| self.episode(&winner.node, it));
                    agreed
                        .collect::<Vec<_>>()
                        .iter()
                        .for_each(|it| self.rest(&winner.node, &it.inputs));
                }
            }
            verdict.inputs.iter().for_each(|inputs| self.rest(&winner.node, inputs));
        }
        self.take_effects(revision, &verdict.effects);
    }

    fn take_effects(&mut self, revision: Revision, effects: &Effects) {
        for clash in &effects.retracted {
            self.close(revision, &clash.node, clash.revision);
        }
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
            for support in &mut fact.supports {
                support.inputs.retain(|(input, _)| !is_cut(input.clone()));
                for parent in new.iter().filter(|parent| !old.contains(parent)) {
                    if !support.is_a_persons && !support.lists(parent) {
                        support.inputs.push((parent.clone(), Revision::UNSET));
                    }
                }
            }
        }
        self.map = map;
    }

    fn close(
        &mut self,
        revision: Revision,
        node: &NodeName,
        named: Revision,
    ) -> Option<Standing<'a>> {
        let closed = self.facts.remove(node);
        let standing = closed.as_ref().map_or(Revision::UNSET, |fact| fact.revision);
        if standing != named {
            self.forks.push(format!(
                "revision {revision} closes fact {named} of {node}, where {standing} stands"
            ));
        }
        closed
    }

    /// Has the episode of this revision stand, perhaps as the edit of a list.
    fn assert(&mut self, node: &NodeName, revision: Revision, edited: Option<Standing<'a>>) {
        let Some((written, episode)) = self.written(revision).zip(self.episode(node, revision))
        else {
            return self.forks.push(format!("nobody wrote fact {revision} of {node}"));
        };
        let value = episode.asserted(edited.as_ref().map(|list| &list.value));
        let is_trimmed = episode.follows && edited.is_some();
        let mut supports = edited.map(|list| list.supports).unwrap_or_default();
        supports.extend((!is_trimmed).then(|| self.support(written, episode)));
        self.values.insert((node.clone(), revision), value.clone());
        self.facts.insert(
            node.clone(),
            Standing {
                revision,
                agent: &written.agent,
                value,
                supports,
                is_edited: episode.removed.is_some(),
            },
        );
    }

    fn support(&self, written: &Written, episode: &Episode) -> Support {
        let removed = episode.removed.as_ref().map(items).unwrap_or_default();
        let mut items = [self.seen(episode), items(&episode.value)].concat();
        items.retain(|item| !removed.contains(item));
        self.support_on(&episode.node, written.agent.is_user(), &episode.inputs, items)
    }

    fn support_on(
        &self,
        node: &NodeName,
        is_a_persons: bool,
        inputs: &[Input],
        items: Vec<Digest>,
    ) -> Support {
        let is_partial = self.plan.node(node).partial;
        let family = self.plan.parents(self.map, node).pop().filter(|_| is_partial);
        let inputs = inputs.iter().filter(|input| Some(&input.node) != family.as_ref());
        let inputs = inputs.map(|input| (input.node.clone(), input.revision)).collect();
        Support { is_a_persons, inputs, is_partial, items }
    }

    fn rest(&mut self, node: &NodeName, inputs: &[Input]) {
        let Some(mut fact) = self.facts.remove(node) else { return };
        if !self.plan.node(node).is_list() {
            fact.supports.clear();
        }
        fact.supports.push(self.support_on(node, fact.agent.is_user(), inputs, items(&fact.value)));
        self.facts.insert(node.clone(), fact);
    }

    /// The facts that `is_stale` picks, when it is given those that it has picked so far.
    fn stale(
        &self,
        is_stale: fn(&Self, &Standing<'a>, &BTreeSet<NodeName>) -> bool,
    ) -> BTreeSet<NodeName> {
        let mut stale = BTreeSet::new();
        while let Some((node, _)) = (self.facts.iter())
            .find(|(node, fact)| !stale.contains(*node) && is_stale(self, fact, &stale))
        {
            stale.insert(node.clone());
        }
        stale
    }

    /// It has no fresh support, or an item that has none.
    fn is_stale(&self, fact: &Standing<'a>, stale: &BTreeSet<NodeName>) -> bool {
        let fresh: Vec<_> = fact.supports.iter().filter(|it| self.is_fresh(it, stale)).collect();
        let is_backed = |item| fresh.iter().any(|support| support.items.contains(item));
        fresh.is_empty() || !items(&fact.value).iter().all(is_backed)
    }

    /// The log does not say which supports a list has shed, nor which members are due.
    fn may_be_stale(&self, fact: &Standing<'a>, stale: &BTreeSet<NodeName>) -> bool {
        let may_be_due = |member: NodeName| {
            let parents = self.plan.parents(self.map, &member);
            !self.facts.contains_key(&member) && parents.iter().any(|it| it.split().1.is_some())
        };
        let may_lack_a_member = |(input, _): &(NodeName, _)| {
            self.plan.is_whole_family(input)
                && KEYS.iter().any(|key| may_be_due(self.plan.node(input).at(key)))
        };
        fact.supports.iter().any(|support| {
            !self.is_fresh(support, stale)
                || support.is_partial
                || support.lists_a_member_twice()
                || support.inputs.iter().any(may_lack_a_member)
        })
    }

    fn is_fresh(&self, support: &Support, stale: &BTreeSet<NodeName>) -> bool {
        support.inputs.iter().all(|(input, read)| {
            !stale.iter().any(|other| input.covers(other))
                && !self.has_changed(support, input, *read)
        })
    }

    fn has_changed(&self, support: &Support, input: &NodeName, read: Revision) -> bool {
        if !self.plan.is_whole_family(input) {
            let then = self.values.get(&(input.clone(), read));
            return then != self.facts.get(input).map(|now| &now.value);
        }
        let members = |facts: &Facts<'a>| -> Vec<_> {
            let members =
                facts.iter().filter(|(node, _)| input.covers(node) && !support.lists(node));
            members.map(|(node, member)| (node.clone(), member.value.clone())).collect()
        };
        let then = self.moments.get(read.0 as usize).map_or(&self.facts, |moment| &moment.facts);
        members(then) != members(&self.facts)
    }
}
