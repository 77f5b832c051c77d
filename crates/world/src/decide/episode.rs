//! Spells out a write's course as the episode that is logged.

use mwa_map::Strategy;
use mwa_protocol::{
    Decision, Resolution, Revision, Rule,
    event::{Episode, FactRef, Outcome},
    limits,
};

use super::{
    Rules,
    constraint::Proposal,
    draft::{Draft, Refusal},
    write::Course,
};
use crate::Store;

impl<S: Store> Rules<'_, S> {
    pub(super) fn episode(&self, mut draft: Draft<'_>, course: Course) -> Episode {
        let standing = draft.standing_revision();
        match course {
            Course::Apply { merged, resolution } => {
                if merged.is_some() {
                    self.inherit_inputs(&mut draft);
                }
                draft.into_episode(Outcome::Applied { replaces: standing, merged }, resolution)
            }
            Course::Backdate { valid_to } => {
                draft.into_episode(Outcome::Backdated { valid_to }, None)
            }
            Course::Agree { refreshes } => {
                draft.into_episode(Outcome::Agreed { fact: standing, refreshes }, None)
            }
            Course::Contest { unopposed } => self.contest(draft, unopposed, None),
            Course::Escalate(resolution) => self.contest(draft, false, Some(resolution)),
            Course::Reject(refusal) => draft.rejected(refusal),
        }
    }

    fn contest(
        &self,
        draft: Draft<'_>,
        unopposed: bool,
        escalation: Option<Resolution>,
    ) -> Episode {
        let dispute = draft.slot.and_then(|(_, slot)| self.world.dispute_on(slot));
        let backed = dispute.and_then(|dispute| dispute.challenger_with(draft.value.digest()));
        if let Some(dispute) = dispute
            && (dispute.waiters.len() >= limits::CONFLICT_EPISODES
                || (backed.is_none() && dispute.challengers.len() >= limits::RIVALS))
        {
            let reason = format!(
                "conflict {} on {} is full; write again after its verdict",
                dispute.id, draft.node
            );
            return draft.rejected(Refusal::new(Rule::Conflict, reason));
        }
        let escalation = escalation.or_else(|| {
            let reason = || format!("conflicts on {} are decided by a person", draft.node);
            (draft.declaration.strategy == Strategy::Human)
                .then(|| Resolution::by_rule(Decision::Escalate, Rule::Human, reason()))
        });
        let against = match (unopposed, draft.standing_revision()) {
            (true, _) => {
                let clashes = self.world.clashes(&[Proposal::of(&draft, None)]).unwrap_or_default();
                clashes
                    .into_iter()
                    .map(|clash| FactRef { node: clash.node, revision: clash.revision })
                    .collect()
            }
            (false, Revision::UNSET) => Vec::new(),
            (false, revision) => vec![FactRef { node: draft.node.clone(), revision }],
        };
        let outcome = Outcome::Contested {
            conflict: dispute.map_or(self.revision(), |dispute| dispute.id),
            rival: backed.map_or(self.revision(), |challenger| challenger.position.revision),
            against,
            escalated: escalation.is_some() || dispute.is_some_and(|dispute| !dispute.is_open()),
        };
        draft.into_episode(outcome, escalation)
    }
}
