//! What is read of facts: that it is current, single, within the constraints, and truly fresh.

use mwa_protocol::{
    event::{Action, Body, Episode, Input},
    *,
};

use super::{Checked, Evidence, receipts};
use crate::{model::Moment, plan::KEYS};

/// Whether a fact that was shown for a node is the one that stood there, or none if none did.
fn stood(moment: &Moment<'_>, node: &NodeName, fact: Option<&Fact>) -> bool {
    let standing = moment.facts.get(node).map(|fact| (fact.revision, fact.agent, &fact.value));
    fact.map(|fact| (fact.revision, &fact.agent, &fact.value)) == standing
}

impl Evidence<'_> {
    /// No answer is older than one that anybody had been given before it was asked for.
    pub(super) fn reads_are_current(&self) -> Checked {
        for exchange in self.exchanges() {
            let shown = exchange.shown;
            let refusal = exchange.result.as_ref().err().map(|problem| problem.code);
            ensure!(
                refusal != Some(Code::UnknownWorld),
                "the world was unknown after its creation"
            );
            if let Ok(
                Answer::Acknowledged(Acknowledged { revision, .. })
                | Answer::Resumed(Resumed { revision, .. }),
            ) = exchange.result
            {
                ensure!(revision >= shown, "a change was weighed at {revision}, after {shown}");
            }
            if let (Operation::GetWorld(GetWorld { at: None, .. }), Ok(Answer::WorldView(view))) =
                (&exchange.operation, &exchange.result)
            {
                ensure!(
                    view.revision >= shown,
                    "revision {} was read after {shown}",
                    view.revision
                );
            }
            for Receipt { node, fact, revision, .. } in receipts(exchange) {
                let mut moments = self.moments(shown.max(*revision), exchange);
                ensure!(
                    moments.any(|moment| stood(moment, node, fact.as_ref())),
                    "the receipt of revision {revision} shows a fact from before {shown}"
                );
            }
        }
        Ok(())
    }

    /// Each new fact closes the one that stood, and readers see that one fact and no other.
    pub(super) fn one_standing_fact(&self) -> Checked {
        ensure!(self.model.forks.is_empty(), "{}", self.model.forks[0]);
        for (view, moment) in self.views() {
            for node in view.facts.keys().chain(moment.facts.keys()) {
                let fact = view.facts.get(node);
                ensure!(
                    stood(moment, node, fact),
                    "{node} reads as {fact:?} at revision {}",
                    view.revision
                );
            }
        }
        Ok(())
    }

    pub(super) fn constraints_hold(&self) -> Checked {
        for Moment { since, map, facts, .. } in self.model.changes() {
            let holds = |&(node, number): &(usize, u64), key: &str| {
                facts.get(&self.run.plan.nodes[node].at(key)).is_some_and(|fact| {
                    let items = fact
                        .value
                        .as_array()
                        .map_or(std::slice::from_ref(fact.value.json()), Vec::as_slice);
                    items.iter().any(|item| *item == number)
                })
            };
            for terms in &map.exclusions {
                let is_broken = KEYS.iter().any(|key| terms.iter().all(|term| holds(term, key)));
                ensure!(!is_broken, "revision {since} breaks the constraint {terms:?}");
            }
        }
        Ok(())
    }

    /// Nor a fresh one as stale. An agent's fact rests on all of its parents, listed or not.
    pub(super) fn no_stale_fact_reads_fresh(&self) -> Checked {
        for (view, moment) in self.views() {
            // An edit can bring back a list's older supports, which the log names only in the next event.
            let next = self.model.events.get(view.revision.0 as usize).map(|event| &event.body);
            let is_open = matches!(next, Some(Body::Rested { node, .. }) if self.run.plan.node(node).is_list());
            for (node, fact) in &view.facts {
                let (is_stale, at) = (moment.stale.contains(node), view.revision);
                ensure!(
                    fact.stale || !is_stale,
                    "{node} is stale at revision {at}, and reads as fresh"
                );
                ensure!(
                    !fact.stale || is_open || moment.perhaps_stale.contains(node),
                    "{node} is fresh at revision {at}, and reads as stale"
                );
            }
        }
        for exchange in self.exchanges() {
            for Receipt { node, fact, revision, .. } in receipts(exchange) {
                let mut moments = self.moments(*revision, exchange);
                ensure!(
                    fact.as_ref().is_none_or(|fact| fact.stale)
                        || moments.any(|moment| !moment.stale.contains(node)),
                    "the receipt of revision {revision} shows a stale fact as fresh"
                );
            }
        }
        self.facts_rest_on_their_parents()?;
        self.facts_rest_on_a_support()
    }

    /// A person's rest on those that are set, unless they are pinned. What a run writes cannot list
    /// the answer that the run has yet to give.
    fn facts_rest_on_their_parents(&self) -> Checked {
        let pins = self.exchanges().filter_map(|exchange| match &exchange.operation {
            Operation::Write(write) if write.pin => Some(&write.reason),
            _ => None,
        });
        let pins: Vec<_> = pins.collect();
        for (revision, written, episode) in self.model.episodes() {
            let is_sent = !episode.follows && written.overturns.is_none();
            if !is_sent || episode.action != Action::Write || pins.contains(&&episode.reason) {
                continue;
            }
            let Moment { map, facts, .. } = &*self.model.moments[revision.0 as usize - 1];
            for parent in self.run.plan.parents(map, &episode.node) {
                let is_excused = episode.run.as_ref().is_some_and(|run| parent.covers(&run.node))
                    || written.agent.is_user() && !facts.keys().any(|node| parent.covers(node));
                ensure!(
                    is_excused || episode.inputs.iter().any(|input| input.node == parent),
                    "revision {revision} does not rest on its parent {parent}"
                );
            }
        }
        Ok(())
    }

    /// A fact moves only to all that one of its authors read, less the edges that a map has cut. A
    /// run is taken to have read its own writes, and a winner to have done without what it evicts.
    fn facts_rest_on_a_support(&self) -> Checked {
        let plan = &self.run.plan;
        for event in &self.model.events {
            let Body::Rested { node, inputs, .. } = &event.body else { continue };
            let value =
                self.model.moments[event.revision.0 as usize].facts.get(node).map(|it| &it.value);
            let is_kept = |episode: &Episode, read: &Input| {
                let is_edge = |map| plan.parents(map, node).contains(&read.node);
                let is_moved = |input: &Input| episode.run.is_some() || self.model.evicts(input);
                plan.maps.iter().any(is_edge) && !plan.maps.iter().all(is_edge)
                    || self.model.has_overwritten(episode, &read.node, event.revision)
                    || inputs.iter().any(|it| {
                        it.node == read.node && (it.revision == read.revision || is_moved(it))
                    })
            };
            let mut earlier =
                self.model.episodes().take_while(|(revision, ..)| *revision < event.revision);
            ensure!(
                plan.node(node).is_list()
                    || earlier.any(|(_, _, episode)| {
                        (&episode.node, Some(&episode.value)) == (node, value)
                            && episode.inputs.iter().all(|read| is_kept(episode, read))
                    }),
                "revision {} rests {node} on what nobody read for it",
                event.revision
            );
        }
        Ok(())
    }
}
