//! Gives, moves and withdraws supports.

use std::collections::BTreeSet;

use mwa_map::Strategy;
use mwa_protocol::{
    AgentName, Digest, NodeName, Problem, Revision, Value,
    event::{Episode, Input, Outcome, Role},
    limits::LISTED,
};

use super::Pass;
use crate::state::{
    Author, Position, SlotId, SlotInput, Support, Supporters, item_digests, supported_items, union,
};

impl Pass<'_> {
    /// The support that an episode gives, still without its inputs.
    pub(super) fn support_of(&self, agent: &AgentName, episode: &Episode) -> Support {
        let is_answer = episode.run.as_ref().is_some_and(|run| run.role == Role::Answer);
        let run = episode.run.as_ref().filter(|run| run.role == Role::Beside);
        Support {
            author: self.world.author(agent, run),
            run: run.map_or(Revision::UNSET, |run| run.token),
            is_answer,
            confidence: episode.confidence,
            inputs: Vec::new(),
            items: episode.removed.as_ref().map(|_| BTreeSet::new()),
        }
    }

    /// An episode's value, with no support yet.
    pub(super) fn position(&self, agent: &AgentName, episode: &Episode, value: Value) -> Position {
        Position {
            revision: self.world.revision,
            agent: agent.clone(),
            value,
            reason: episode.reason.clone(),
            confidence: episode.confidence,
            supports: Vec::new(),
            supporters: Supporters::with_capacity(1),
            inputs: Vec::new(),
            abandoned: false,
            reopened: if episode.follows { self.world.revision } else { Revision::UNSET },
        }
    }

    /// Has the author of an applied or agreed write support the standing fact.
    pub(super) fn supported(
        &mut self,
        id: SlotId,
        agent: &AgentName,
        episode: &Episode,
    ) -> Result<(), Problem> {
        let rests = !matches!(episode.outcome, Outcome::Agreed { refreshes: false, .. });
        // In format 1 such an episode meant nothing by its inputs, and made no slots for them.
        let inputs = match rests || self.world.has_runs() {
            true => self.slot_inputs(&episode.inputs)?,
            false => Vec::new(),
        };
        let support = Support { inputs: inputs.clone(), ..self.support_of(agent, episode) };
        if episode.removed.is_some() {
            self.edit_supports(id, support, episode);
            return Ok(());
        }
        // A support that arrives with outdated inputs keeps the inputs of its author's earlier one.
        let is_late = !rests && support.author.owner.is_none() && self.world.any_changed(&inputs);
        let Some(fact) = self.world[id].fact.as_mut() else { return Ok(()) };
        let earlier = fact.position.place_of(&support).filter(|_| is_late);
        let kept = earlier.map(|place| fact.position.supports[place].inputs.clone());
        if support.is_answer && rests {
            // The facts beside the node now belong to this run, so earlier runs' answers stop being
            // supports.
            fact.position.withdraw(|earlier| earlier.is_answer && earlier.author != support.author);
        }
        if rests {
            fact.cached = episode.cached;
        }
        if !episode.follows {
            fact.position
                .add_support(Support { inputs: kept.unwrap_or(support.inputs), ..support });
        }
        match rests {
            true => self.rest_on(id, inputs),
            false => self.check_support(id),
        }
        Ok(())
    }

    /// In a `merge` list each author backs its own items, and the list rests on all their inputs.
    fn edit_supports(&mut self, id: SlotId, mut support: Support, episode: &Episode) {
        let removed = episode.removed.as_ref().map(item_digests).unwrap_or_default();
        let Some(mut fact) = self.world[id].fact.take() else { return };
        let list = &mut fact.position;
        let is_new = matches!(episode.outcome, Outcome::Applied { .. });
        let logged = if is_new { support.inputs.clone() } else { list.inputs.clone() };
        list.itemise();
        if !removed.is_empty() {
            let is_emptied = |items: &BTreeSet<_>| !items.is_empty() && items.is_subset(&removed);
            list.withdraw(|old| old.items.as_ref().is_some_and(is_emptied));
            let backed = list.supports.iter_mut().flat_map(|old| &mut old.items);
            backed.for_each(|items| items.retain(|item| !removed.contains(item)));
        }
        if !episode.follows {
            let mut items = item_digests(&episode.value);
            let is_answer = support.is_answer;
            let own = list.place_of(&support);
            if self.has_seen_all(episode, list, &items) && !self.world.any_changed(&support.inputs)
            {
                self.confirm_items(list, own, &support);
            }
            if let Some(old) = own.map(|place| &mut list.supports[place]) {
                let mut backed = old.items.take().unwrap_or_default();
                backed.extend(items);
                items = backed;
                if !is_answer || episode.saw.unwrap_or_default() == Revision::UNSET {
                    support.inputs = union(support.inputs.iter().chain(&old.inputs));
                }
            }
            list.add_support(Support { items: Some(items), ..support });
        }
        fact.has_unsupported_items &= !episode.follows;
        self.world[id].fact = Some(fact);
        self.rest_list(id, &logged);
    }

    /// Has a list rest on the inputs of all its supports. If those are not the `logged` ones, an
    /// event is to say so for the graph, unless they are so many that the log would swell.
    fn rest_list(&mut self, id: SlotId, logged: &[SlotInput]) {
        let Some(fact) = &self.world[id].fact else { return };
        let inputs = union(fact.position.supports.iter().flat_map(|support| &support.inputs));
        let inputs_pending =
            (fact.inputs_pending || inputs != union(logged)) && inputs.len() <= LISTED;
        self.rest_on(id, inputs);
        self.world[id].fact.iter_mut().for_each(|fact| fact.inputs_pending = inputs_pending);
    }

    /// Whether the author read the list that it edits, or wrote every item of it.
    fn has_seen_all(&self, episode: &Episode, list: &Position, items: &BTreeSet<Digest>) -> bool {
        let (Outcome::Applied { replaces: edited, .. } | Outcome::Agreed { fact: edited, .. }) =
            episode.outcome
        else {
            return false;
        };
        episode.saw == Some(edited)
            || list.supports.iter().flat_map(|old| &old.items).all(|old| old.is_subset(items))
    }

    /// An author that has seen the whole list answers for the changes that it read, and for all of
    /// those behind its own items. Only a person can do so for items that belong to a node.
    fn confirm_items(&self, list: &mut Position, own: Option<usize>, confirming: &Support) {
        let (read, is_person) = (&confirming.inputs, confirming.author.agent.is_user());
        let was_read =
            |input: &SlotInput| read.iter().any(|it| it.slot == input.slot && !it.assumed);
        let supports = list.supports.iter_mut().enumerate();
        for (place, support) in supports.filter(|(_, it)| is_person || it.author.owner.is_none()) {
            let for_all = is_person || confirming.is_answer || own == Some(place);
            let is_answered = |input: &SlotInput| for_all || was_read(input);
            let is_kept =
                |input: &&SlotInput| !(self.world.has_changed(input) && is_answered(input));
            if !support.inputs.iter().all(|input| is_kept(&input)) {
                support.inputs = union(support.inputs.iter().filter(is_kept).chain(read));
            }
        }
    }

    pub(super) fn rested(&mut self, node: &NodeName, inputs: &[Input]) -> Result<(), Problem> {
        let id = self.slot(node)?;
        let inputs = self.slot_inputs(inputs)?;
        self.rest_on(id, inputs);
        Ok(())
    }

    /// Gives the fact other inputs, and with it the supports that it rests on.
    pub(super) fn replace_inputs(&mut self, id: SlotId, inputs: Vec<SlotInput>) {
        if let Some(fact) = &mut self.world[id].fact {
            let Position { supports, inputs: old, .. } = &mut fact.position;
            let resting = supports.iter_mut().filter(|it| it.items.is_some() || it.inputs == *old);
            resting.for_each(|support| support.inputs.clone_from(&inputs));
        }
        self.rest_on(id, inputs);
    }

    /// Notes whether the fact still rests on the inputs of one of its supports.
    pub(super) fn check_support(&mut self, id: SlotId) {
        let has_runs = self.world.has_runs();
        if let Some(fact) = &mut self.world[id].fact {
            let Position { supports, inputs, .. } = &fact.position;
            fact.inputs_pending = has_runs
                && !fact.position.is_list()
                && !supports.is_empty()
                && supports.iter().all(|support| support.inputs != *inputs);
            fact.was_swept &= fact.inputs_pending;
        }
    }

    /// An author backs one value on a node: takes its support from every other.
    pub(super) fn move_support(&mut self, id: SlotId, author: &Author, to: Digest) {
        // Whoever proposes another list still backs its items in the standing one.
        let is_merge =
            self.world.declaration(id).is_some_and(|node| node.strategy == Strategy::Merge);
        let list = (is_merge && self.world.has_runs()).then(|| self.world[id].digest());
        self.withdraw(id, |value, support| {
            value != to && Some(value) != list && support.author.is(author)
        });
        self.touch(id);
    }

    /// Takes supports from the node's fact and its rivals, and says whether there were any.
    pub(super) fn withdraw(&mut self, id: SlotId, goes: impl Fn(Digest, &Support) -> bool) -> bool {
        let mut changed = false;
        for position in self.world.positions_mut(id) {
            let value = position.value.digest();
            changed |= position.withdraw(|support| goes(value, support));
        }
        if !changed {
            return false;
        }
        if let Some(conflict) =
            self.world[id].conflict.and_then(|it| self.world.conflicts.get_mut(&it))
        {
            conflict.challengers.retain(|challenger| !challenger.position.supports.is_empty());
        }
        if let Some(fact) = self.world[id].fact.as_mut().filter(|fact| fact.position.is_list()) {
            let backed = supported_items(&fact.position.supports);
            let items = fact.position.value.items();
            fact.has_unsupported_items = items.iter().any(|item| !backed.contains(&item.digest()));
        }
        self.supports_changed(id);
        true
    }

    pub(super) fn supports_changed(&mut self, id: SlotId) {
        // A list goes on resting on what its unsupported items did, until they are taken out.
        let fact = self.world[id].fact.as_ref().filter(|fact| !fact.has_unsupported_items);
        match fact.map(|fact| &fact.position).filter(|fact| fact.is_list()) {
            Some(list) => self.rest_list(id, &list.inputs.clone()),
            None => self.check_support(id),
        }
        self.touch(id);
    }
}
