//! Reads facts: now, as known at a revision, and as true at a time.

use std::{
    collections::VecDeque,
    ops::{Bound, RangeBounds},
};

use itertools::Itertools;
use mwa_protocol::{
    Fact, GetFact, GetWorld, NodeName, Problem, Reading, Revision, Time, WorldView,
    event::{Input, Role},
    to_json,
};

use super::{
    Reader,
    page::{after_name, at_revision, name_cursor, page},
};
use crate::{
    IndexStore, few,
    index::{NodeState, Recorded, unreadable},
};

/// A list shows this many steps of each stale path.
pub(super) const LISTED_STEPS: usize = mwa_protocol::limits::LISTED;

impl<S: IndexStore> Reader<'_, S> {
    pub fn reading(&self, GetFact { node, at, valid_at }: GetFact) -> Result<Reading, Problem> {
        self.check_node(&node)?;
        let fact = self.fact(&node, self.revision(at)?, valid_at, usize::MAX)?;
        Ok(Reading { node, fact })
    }

    pub fn world_view(&self, request: GetWorld) -> Result<WorldView, Problem> {
        let (first_page, cursor) = at_revision(request.cursor.as_deref())?;
        let (world, at) = (self.world, self.revision(request.at.or(first_page))?);
        let group = request.select.as_ref().and_then(|name| world.slot(name.as_str()));
        let group = group.filter(|slot| slot.is_group());
        let family = group.and_then(|group| world.family_of_group(&group.name));
        let (prefix, only) = match (&request.family, family.as_ref().or(request.select.as_ref())) {
            (None, None) => (String::new(), None),
            (Some(family), None) => (self.member_prefix(family)?, None),
            (None, Some(name)) => match world.selected(name)? {
                family if world.family_named(&family).is_some() => {
                    (self.member_prefix(&family)?, None)
                }
                node => (node.to_string(), Some(node)),
            },
            _ => return Err(Problem::invalid("give `family` or `select`, not both")),
        };
        let start = match after_name(cursor)? {
            Bound::Excluded(name) if name >= prefix => Bound::Excluded(name),
            _ => Bound::Included(prefix.clone()),
        };
        let start = start.as_ref().map(String::as_str);
        let with_built_ins = request.built_in || !prefix.is_empty();
        let is_asked_for = |name: &NodeName| {
            name.as_str().starts_with(&prefix) && only.as_ref().is_none_or(|only| only == name)
        };
        // A member that has gone since may have had a fact then.
        let from = if request.valid_at.is_some() { Revision::UNSET } else { at.next() };
        let has_some = |family: &NodeName| match prefix.is_empty() {
            true => with_built_ins || !family.is_built_in(),
            false => prefix.starts_with(family.as_str()),
        };
        let mut retired = match group {
            Some(group) => self.index.retired_members(world, group, from)?.into_values().collect(),
            None => self.index.retired_names(world, has_some, from)?,
        };
        let rest = (start, Bound::Unbounded);
        retired.retain(|it| is_asked_for(it) && RangeBounds::<str>::contains(&rest, it.as_str()));
        retired.sort_unstable();
        let names = world.names_from(start, with_built_ins);
        let names = names.take_while(|(name, _)| is_asked_for(name));
        let facts =
            names.filter(|&(_, &id)| world[id].last_change.is_some() || request.valid_at.is_some());
        let members = group.and_then(|group| group.family.as_ref()).map(|it| &it.members);
        let facts = facts.filter(|(_, id)| members.is_none_or(|members| members.contains(id)));
        let facts = facts.map(|(name, _)| name).merge(&retired).filter_map(|name| {
            let fact = self.fact(name, at, request.valid_at, LISTED_STEPS).transpose()?;
            Some(fact.map(|fact| {
                let bytes = fact.value.bytes() + 32 * (fact.inputs.len() + fact.stale_path.len());
                ((name.clone(), fact), bytes)
            }))
        });
        let cursor_of = |(name, _): &(NodeName, _)| format!("{at}.{}", name_cursor(name.as_str()));
        let (facts, next) = page(request.limit, facts, cursor_of)?;
        let (settled, waiting) = match at == world.revision {
            true => (world.is_settled(), world.waiting()),
            false => (self.index.was_settled(at)?, Vec::new()),
        };
        let stuck = at == world.revision && world.is_stuck();
        Ok(WorldView {
            revision: at,
            settled,
            stuck,
            waiting,
            facts: facts.into_iter().collect(),
            next,
        })
    }

    fn member_prefix(&self, family: &NodeName) -> Result<String, Problem> {
        match self.world.map.select(family)? {
            (id, None) if self.world.map.declaration(id).family => {
                Ok(format!("{}[", self.world.map.declaration(id).base))
            }
            _ => Err(Problem::invalid(format!("{family} is not a family; read it as a node"))),
        }
    }

    pub(super) fn fact(
        &self,
        node: &NodeName,
        at: Revision,
        valid_at: Option<Time>,
        steps: usize,
    ) -> Result<Option<Fact>, Problem> {
        let standing = self.standing_at(node, at, steps)?;
        let Some(time) = valid_at else { return Ok(standing) };
        if standing.as_ref().is_some_and(|fact| fact.valid_from <= time) || at == Revision::UNSET {
            return Ok(standing);
        }
        // Nothing known at `at` begins after that event, so later windows need no look.
        let then = match at == self.world.revision {
            true => self.world.time,
            false => self.index.event(at)?.ok_or_else(unreadable)?.time,
        };
        let window = self.index.window(node, time.min(then), at)?;
        let Some(window) = window.filter(|window| window.fact != Revision::UNSET) else {
            return Ok(None);
        };
        let valid_to = self.index.window_end(node, window.from, at, then)?;
        Ok(Some(Fact { valid_from: window.from, valid_to, ..self.as_written(node, window.fact)? }))
    }

    /// A fact as its episode gave it.
    pub(super) fn as_written(&self, node: &NodeName, revision: Revision) -> Result<Fact, Problem> {
        let Recorded { agent, time, episode } =
            self.index.episode(node, revision)?.ok_or_else(unreadable)?;
        let assumed = episode.inputs.iter().filter(|it| it.assumed).map(|it| it.node.clone());
        let owner = episode.run.as_ref().filter(|run| run.role == Role::Beside);
        Ok(Fact {
            assumed: assumed.collect(),
            missing: Vec::new(),
            belongs_to: owner.map(|run| run.node.clone()).into_iter().collect(),
            version: episode.version.clone(),
            cached: episode.cached,
            revision,
            supporters: vec![agent.clone()],
            agent,
            confidence: episode.confidence,
            reason: episode.reason.clone(),
            inputs: based_on(&episode.inputs),
            stale: false,
            unchecked: false,
            stale_path: Vec::new(),
            contested: false,
            valid_from: episode.valid_from.unwrap_or(time),
            valid_to: None,
            value: self.index.asserted(episode)?,
        })
    }

    fn standing_at(
        &self,
        node: &NodeName,
        at: Revision,
        steps: usize,
    ) -> Result<Option<Fact>, Problem> {
        let state = self.node_state(node, at)?;
        let Some(fact) = state.fact else { return Ok(None) };
        let (value, agent, reason) =
            match self.world.standing(node.as_str()).map(|fact| &fact.position) {
                Some(now) if now.revision == fact.revision => {
                    (now.value.clone(), now.agent.clone(), now.reason.clone())
                }
                _ => self
                    .as_written(node, fact.revision)
                    .map(|old| (old.value, old.agent, old.reason))?,
            };
        Ok(Some(Fact {
            value,
            revision: fact.revision,
            agent,
            confidence: fact.confidence,
            reason,
            supporters: fact.supporters,
            inputs: few(fact.inputs),
            assumed: fact.assumed,
            missing: fact.missing,
            belongs_to: fact.belongs_to,
            version: fact.version,
            cached: fact.cached,
            stale: state.stale.is_some(),
            unchecked: false,
            stale_path: self.stale_path(node, state.stale, at, steps)?,
            contested: fact.contested,
            valid_from: fact.valid_from,
            valid_to: None,
        }))
    }

    pub(super) fn node_state(&self, node: &NodeName, at: Revision) -> Result<NodeState, Problem> {
        let (world, id) = (self.world, self.world.id(node.as_str()));
        if at == world.revision {
            return Ok(id.map(|id| world.node_state(id)).unwrap_or_default());
        }
        // Most facts have not changed since, and need no look at the index.
        let is_unchanged = |&id: &_| world[id].is_set() && world[id].touched_at <= at;
        let Some(state) = id.filter(is_unchanged).map(|id| world.node_state(id)) else {
            return self.index.node_state(node, at);
        };
        debug_assert!(
            self.index.node_state(node, at).ok().is_none_or(|it| to_json(&it) == to_json(&state)),
            "{node} reads differently since revision {at}, and was not touched"
        );
        Ok(state)
    }

    fn stale_path(
        &self,
        node: &NodeName,
        mut reason: Option<(NodeName, bool)>,
        at: Revision,
        steps: usize,
    ) -> Result<Vec<NodeName>, Problem> {
        let mut path = VecDeque::from_iter(reason.as_ref().map(|_| node.clone()));
        while let Some((through, changed)) = reason.take().filter(|_| path.len() < steps) {
            let state = if changed { NodeState::default() } else { self.node_state(&through, at)? };
            // A stale family is shown by its stale member.
            if state.digest.is_none() {
                path.push_front(through);
            }
            reason = state.stale;
        }
        Ok(path.into())
    }
}

pub(super) fn based_on(inputs: &[Input]) -> mwa_protocol::BasedOn {
    let nodes = inputs.iter().filter(|input| !input.node.is_version());
    nodes.map(|input| (input.node.clone(), input.revision)).collect()
}
