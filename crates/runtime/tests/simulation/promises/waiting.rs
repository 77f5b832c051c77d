//! A world that has not settled says why.

use std::collections::{BTreeMap, BTreeSet};

use mwa_protocol::*;

use super::{
    Checked, Evidence,
    job::{due, is_a_persons},
};
use crate::{
    job::{
        Recipe, Role,
        team::{BAD_INPUT, OUTAGE},
    },
    plan::{Plan, position},
};

/// For each node: its parents, its look-ups, the nodes whose runs write to it, and the parents of
/// what its own runs write.
fn waits_for(plan: &Plan) -> BTreeMap<NodeName, Vec<NodeName>> {
    let parents = |node: &NodeName| plan.parents(&plan.maps[0], node);
    let mut above: BTreeMap<_, _> =
        plan.all_nodes().map(|node| (node.clone(), parents(&node))).collect();
    for (node, recipe) in
        plan.all_nodes().filter_map(|node| Some((node.clone(), plan.recipe(&node)?)))
    {
        above.entry(node.clone()).or_default().extend(recipe.reads().cloned());
        for written in recipe.writes() {
            above.entry(node.clone()).or_default().extend(parents(written));
            above.entry(written.clone()).or_default().push(node.clone());
        }
    }
    above
}

impl Evidence<'_> {
    /// There is always something that somebody can act on. In a job, each node that is stale or due
    /// has such a cause at it or above it, and each cause is true.
    pub(super) fn names_a_root_cause(&self) -> Checked {
        let (plan, waits_for) = (&self.run.plan, waits_for(&self.run.plan));
        for view in self.present_views().filter(|view| !view.settled) {
            let at = view.revision;
            let causes: Vec<_> =
                view.waiting.iter().filter(|it| it.cause != Cause::Upstream).collect();
            ensure!(!causes.is_empty(), "revision {at} names no cause: {:?}", view.waiting);
            if !plan.is_job() {
                continue;
            }
            for waiting in &causes {
                ensure!(
                    self.is_true(waiting, view),
                    "revision {at} gives a false cause: {waiting:?}"
                );
            }
            let has_only_failed = causes.iter().all(|it| it.cause == Cause::Failed);
            ensure!(view.stuck || !has_only_failed, "revision {at} does not read as stuck");

            let stale =
                view.facts.iter().filter(|(_, fact)| fact.stale).map(|(node, _)| node.clone());
            let mut unexplained: BTreeSet<_> = waits_for.keys().collect();
            let mut explained: Vec<_> =
                causes.iter().filter_map(|it| unexplained.take(&it.node)).collect();
            // Members whose claims keep running out take turns.
            for busy in causes.iter().filter(|it| matches!(it.cause, Cause::Redo | Cause::Claimed))
            {
                explained.extend(
                    unexplained.extract_if(.., |node| position(node) == position(&busy.node)),
                );
            }
            while let Some(above) = explained.pop() {
                let is_below =
                    |node: &&NodeName| waits_for[*node].iter().any(|it| it.covers(above));
                explained.extend(unexplained.extract_if(.., is_below));
            }
            for node in stale.chain(due(plan, view)) {
                ensure!(
                    !unexplained.contains(&node),
                    "revision {at} names no cause for {node}: {:?}",
                    view.waiting
                );
            }
        }
        Ok(())
    }

    /// An input that changes during a run is no failure, and neither are three lost claims.
    fn is_true(&self, waiting: &Waiting, view: &WorldView) -> bool {
        let (plan, node) = (&self.run.plan, &waiting.node);
        let is_a_persons = |node: &NodeName| view.facts.get(node).is_some_and(is_a_persons);
        let writes_here = |owner: &NodeName| {
            plan.recipe(owner).is_some_and(|recipe| recipe.writes().any(|it| it == node))
        };
        match waiting.cause {
            Cause::Failed => [OUTAGE, BAD_INPUT, "ran out 4 times", "user retracted this value"]
                .iter()
                .any(|reason| waiting.error.as_ref().is_some_and(|error| error.contains(reason))),
            Cause::Person => {
                waiting.conflict.is_some()
                    || is_a_persons(node)
                    || matches!(plan.role(node), Some(Role::Approval))
                    || plan.all_nodes().any(|owner| is_a_persons(&owner) && writes_here(&owner))
            }
            // A ruling has given it inputs that its run never had, so no run answers for them.
            Cause::NoProducer => self.is_the_persons_word(node, view),
            Cause::LapBudget => {
                plan.recipe(node).is_some()
                    && plan.all_nodes().any(|it| plan.recipe(&it).is_some_and(Recipe::glances))
            }
            _ => true,
        }
    }
}
