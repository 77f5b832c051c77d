//! What each strategy makes of a race.

use std::collections::BTreeMap;

use mwa_map::Strategy;
use mwa_protocol::{Decision, Resolution, Rule, Value};

use super::{
    Rules,
    draft::{Draft, Refusal, check_value},
    objection::overtaken,
    write::Course,
};
use crate::{
    Store,
    state::{Slot, Standing},
};

impl<S: Store> Rules<'_, S> {
    /// A different value, written without seeing the standing one.
    pub(super) fn by_strategy(&self, draft: &Draft<'_>, slot: &Slot, fact: &Standing) -> Course {
        let (node, author, revision) = (&draft.node, &fact.position.agent, fact.position.revision);
        match draft.declaration.strategy {
            // Two runs of one agent raced. The arbiter would let the agent change its mind, and
            // the first run's update would be lost without anybody having seen it.
            Strategy::Arbiter | Strategy::Human
                if fact.position.is_only_backed_by(draft.agent) && !slot.is_stale() =>
            {
                Course::Reject(overtaken(draft, slot))
            }
            Strategy::Arbiter | Strategy::Human => Course::Contest { unopposed: false },
            Strategy::LastWriteWins => {
                let reason =
                    format!("{} wrote {node} after {author}, and the last write wins", draft.agent);
                let resolution =
                    Resolution::by_rule(Decision::ApplyProposed, Rule::LastWriteWins, reason);
                Course::Apply { merged: None, resolution: Some(resolution) }
            }
            Strategy::Reject => Course::Reject(Refusal {
                rule: Rule::Reject,
                reason: format!(
                    "{author} has set {node} (revision {revision}); to replace that, read it and \
                     name its revision in based_on"
                ),
                changed: vec![node.clone()],
            }),
            // What the author made from old inputs is not worth keeping.
            Strategy::Merge
                if fact.position.is_only_backed_by(draft.agent) && slot.has_changed_input() =>
            {
                Course::APPLY
            }
            Strategy::Merge => self.merge(draft, fact),
        }
    }

    fn merge(&self, draft: &Draft<'_>, fact: &Standing) -> Course {
        let items = |value: &Value| match value.to_json() {
            serde_json::Value::Array(items) => items.into_iter(),
            _ => Default::default(),
        };
        let mut union: Vec<_> = items(&fact.position.value).collect();
        let digest = |item: &serde_json::Value| Value::from(item.clone()).digest();
        let mut seen: rustc_hash::FxHashSet<_> = union.iter().map(digest).collect();
        union.extend(items(&draft.value).filter(|item| seen.insert(digest(item))));
        let merged = Value::from(serde_json::Value::Array(union));
        if merged == fact.position.value {
            // A part of the list does not vouch for the rest.
            return Course::Agree { refreshes: false };
        }
        if let Err(problem) = check_value(&draft.node, draft.declaration, &merged) {
            return Course::reject(
                Rule::Merge,
                format!("merged with the standing list, {problem}"),
            );
        }
        let reason = format!("merged with the list that {} wrote", fact.position.agent);
        let resolution = Resolution::by_rule(Decision::ApplyProposed, Rule::Merge, reason);
        Course::Apply { merged: Some(merged), resolution: Some(resolution) }
    }

    /// A merged list keeps the standing items, so it rests on their inputs too.
    pub(super) fn inherit_inputs(&self, draft: &mut Draft<'_>) {
        let own = draft.inputs.drain(..).map(|input| (input.node.clone(), input));
        let mut inputs: BTreeMap<_, _> = own.collect();
        for &basis in draft.slot.map_or(&[][..], |(_, slot)| slot.inputs()) {
            let input = self.logged(basis);
            if input.outdated.is_some() || !inputs.contains_key(&input.node) {
                inputs.insert(input.node.clone(), input);
            }
        }
        draft.inputs.extend(inputs.into_values());
    }
}
