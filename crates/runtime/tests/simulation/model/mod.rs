//! What the log says of each revision, worked out without the engine.

mod support;

use std::{
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
};

use mwa_protocol::{
    AgentName, Digest, Item, NodeName, Revision, Status, Value,
    event::{Action, Body, Effects, Episode, Event, Input, Outcome, Role, Verdict, Written},
};

use self::support::Support;
use crate::plan::{Map, Plan};

#[derive(Clone, PartialEq)]
pub struct Standing<'a> {
    pub revision: Revision,
    pub agent: &'a AgentName,
    pub value: Value,
    /// Those of a list.
    items: Vec<Digest>,
    /// What it rests on or, for a `merge` list, all that it has been given.
    supports: Vec<Support>,
    /// It is a list that has been edited. The log then gives its inputs only as a sum.
    is_edited: bool,
    /// It is a list that has won a verdict, and may have supports from before that.
    has_won: bool,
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

    /// Whether the episode's run has replaced or edited this node by a revision. It is then no input.
    pub fn has_overwritten(&self, episode: &Episode, node: &NodeName, by: Revision) -> bool {
        let token = |episode: &Episode| episode.run.as_ref().map(|run| run.token);
        let mut earlier = self.episodes().take_while(|(revision, ..)| *revision <= by);
        episode.run.is_some()
            && earlier.any(|(_, _, it)| {
                let is_change =
                    it.removed.is_some() || matches!(it.outcome, Outcome::Applied { .. });
                is_change && it.node == *node && token(it) == token(episode)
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
            Body::Rested { node, inputs, .. } => self.rest(node, inputs, true),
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
                Outcome::Agreed { refreshes, .. } if refreshes || episode.removed.is_some() => {
                    self.give(node, self.support(written, episode));
                    self.facts
                        .entry(node.clone())
                        .and_modify(|it| it.is_edited |= episode.removed.is_some());
                }
                Outcome::Contested { conflict, .. } => _ = self.waiting.insert(revision, conflict),
                _ => {}
            }
        }
        self.take_effects(revision, &written.effects);
        for episode in
            written.episodes.iter().filter(|it| !matches!(it.outcome, Outcome::Rejected { .. }))
        {
            if let Some(run) = episode.run.as_ref().filter(|run| run.role == Role::Answer) {
                self.end_run(run, revision);
            }
        }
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
                    self.revive(&winner.node, revision);
                }
            }
            verdict.inputs.iter().for_each(|inputs| self.rest(&winner.node, inputs, false));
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
        let has_won = edited.as_ref().is_some_and(|list| list.has_won);
        let is_trimmed = episode.follows && edited.is_some();
        let mut supports = edited.map(|list| list.supports).unwrap_or_default();
        supports.extend((!is_trimmed).then(|| self.support(written, episode)));
        self.values.insert((node.clone(), revision), value.clone());
        self.facts.insert(
            node.clone(),
            Standing {
                revision,
                agent: &written.agent,
                items: items(&value),
                value,
                supports,
                is_edited: episode.removed.is_some(),
                has_won,
            },
        );
    }
}
