//! What is read of facts: that it is current, single, within the constraints, and truly fresh.

use mwa_protocol::*;

use super::{Checked, Evidence, receipts};
use crate::{dice::Fault, model::Moment, plan::KEYS};

/// Whether a fact that was shown for a node is the one that stood there, or none if none did.
fn stood(moment: &Moment<'_>, node: &NodeName, fact: Option<&Fact>) -> bool {
    let standing = moment.facts.get(node).map(|fact| (fact.revision, fact.agent, fact.value));
    fact.map(|fact| (fact.revision, &fact.agent, &fact.value)) == standing
}

impl Evidence<'_> {
    /// No answer is older than one that anybody had been given before it was asked for.
    pub(super) fn reads_are_current(&self) -> Checked {
        let leases_held = !self.run.faults.contains_key(&Fault::ForgottenLease);
        for exchange in self.exchanges() {
            let shown = exchange.shown;
            let refusal = exchange.result.as_ref().err().map(|problem| problem.code);
            ensure!(
                refusal != Some(Code::UnknownWorld),
                "the world was unknown after its creation"
            );
            if let Ok(Answer::Acknowledged(Acknowledged { revision, .. })) = exchange.result {
                ensure!(revision >= shown, "a change was weighed at {revision}, after {shown}");
            }
            if !leases_held {
                continue;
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
            let is_exact = !moment.facts.values().any(|fact| fact.lists_a_member_twice());
            for (node, fact) in &view.facts {
                let (is_stale, at) = (moment.stale.contains(node), view.revision);
                ensure!(
                    fact.stale || !is_stale,
                    "{node} is stale at revision {at}, and reads as fresh"
                );
                ensure!(
                    !fact.stale || is_stale || !is_exact,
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
        for event in &self.model.events {
            let Some(written) =
                self.model.written(event.revision).filter(|all| !all.agent.is_user())
            else {
                continue;
            };
            let map = self.model.moments[event.revision.0 as usize].map;
            for episode in
                written.episodes.iter().filter(|episode| episode.action == event::Action::Write)
            {
                for parent in self.run.plan.parents(map, &episode.node) {
                    let is_read = episode.inputs.iter().any(|input| input.node == parent);
                    ensure!(
                        is_read,
                        "revision {} does not rest on its parent {parent}",
                        event.revision
                    );
                }
            }
        }
        Ok(())
    }
}
