//! The outcome of a write. The first rule that fits decides.

use mwa_map::Strategy;
use mwa_protocol::{
    Decision, NodeName, Problem, Resolution, Rule, Time, Value, Write, WriteStep, event::Written,
};

use super::{
    Rules,
    constraint::Proposal,
    draft::{Draft, Refusal},
};
use crate::{
    Store,
    state::{Basis, Slot, Standing},
};

/// What a write or a retraction comes to, before constraints across nodes are looked at.
pub(super) enum Course {
    Apply {
        merged: Option<Value>,
        resolution: Option<Resolution>,
    },
    Backdate {
        valid_to: Time,
    },
    Agree {
        refreshes: bool,
    },
    /// `unopposed`: it would apply, but for a conflict that is waiting or a constraint.
    Contest {
        unopposed: bool,
    },
    Escalate(Resolution),
    Reject(Refusal),
}

impl Course {
    pub const APPLY: Self = Self::Apply { merged: None, resolution: None };

    pub fn reject(rule: Rule, reason: String) -> Self {
        Self::Reject(Refusal::new(rule, reason))
    }
}

impl<S: Store> Rules<'_, S> {
    pub fn write(&self, write: Write) -> Result<Written, Problem> {
        let Write { agent, node, value, confidence, reason, based_on, valid_from, claim, .. } =
            write;
        let step = WriteStep { node, value, confidence, reason, based_on, claim };
        let draft = self.draft_write(&agent, step, valid_from)?;
        let mut course = self.course_of_write(&draft)?;
        let mut clashes = Vec::new();
        if let Course::Apply { merged, .. } = &course {
            let proposal = Proposal::of(&draft, merged.as_ref());
            let authority = self.world.map.authority(&agent);
            match self.world.clashes(&[proposal]) {
                Err(reason) => course = Course::reject(Rule::Constraint, reason),
                Ok(found) => match self.world.first_immovable(&found, authority) {
                    // A verdict could only let the written list stand, not the merged one.
                    Some(clash) if merged.is_some() => {
                        course = Course::reject(Rule::Constraint, self.world.explain(clash));
                    }
                    Some(_) => course = Course::Contest { unopposed: true },
                    None => clashes = found,
                },
            }
        }
        let episode = self.episode(draft, course);
        Ok(self.written(agent, vec![episode], clashes))
    }

    pub(super) fn course_of_write(&self, draft: &Draft<'_>) -> Result<Course, Problem> {
        let world = self.world;
        if let Err(reason) = world.check_alone(&draft.node, draft.declared, &draft.value) {
            return Ok(Course::reject(Rule::Constraint, reason));
        }
        if let Some(refusal) = self.meets_claim(draft) {
            return Ok(Course::Reject(refusal));
        }
        let Some((id, slot)) = draft.slot else { return Ok(Course::APPLY) };
        if let Some(course) = self.about_the_past(draft, slot)? {
            return Ok(course);
        }
        if slot.value() == Some(&draft.value) {
            return Ok(Course::Agree { refreshes: self.refreshes(draft, slot) });
        }
        let refusal = self.outdated(draft, slot).or_else(|| self.barred(draft, slot));
        if let Some(refusal) = refusal
            .or_else(|| self.out_of_laps(draft, id))
            .or_else(|| self.rival_elsewhere(draft, slot))
        {
            return Ok(Course::Reject(refusal));
        }
        let bound = world.dispute_on(slot).is_some_and(|dispute| world.binds(dispute, draft.agent));
        let Some(fact) = slot.fact.as_deref() else {
            let reopens = self.backs_beaten_value(draft, slot);
            return Ok(if bound || reopens {
                Course::Contest { unopposed: true }
            } else {
                Course::APPLY
            });
        };
        if world.authority_on(slot) > world.map.authority(draft.agent) {
            let reason = format!(
                "{} would replace a fact of higher authority on {} (revision {}); a person has to decide",
                draft.agent, draft.node, fact.position.revision
            );
            return Ok(Course::Escalate(Resolution::by_rule(
                Decision::Escalate,
                Rule::Authority,
                reason,
            )));
        }
        let unopposed = match draft.saw {
            Some(saw) => saw == fact.position.revision,
            None => fact.position.is_only_backed_by(draft.agent),
        };
        Ok(if bound {
            Course::Contest { unopposed }
        } else if self.backs_beaten_value(draft, slot) || is_edit_war(draft, slot, fact) {
            Course::Contest { unopposed: false }
        } else if unopposed {
            Course::APPLY
        } else {
            self.by_strategy(draft, slot, fact)
        })
    }

    /// Handles a `valid_from` before the node's last change. With no fact standing, such a write
    /// goes on to stand from then, over whatever held since.
    fn about_the_past(&self, draft: &Draft<'_>, slot: &Slot) -> Result<Option<Course>, Problem> {
        let since = slot.last_change.as_ref().map(|change| change.valid_from);
        let Some((from, since)) = draft.valid_from.zip(since).filter(|(from, since)| from < since)
        else {
            return Ok(None);
        };
        let until = if slot.is_set() { from } else { since };
        if self.archive.highest_authority(&draft.node, from, until)?
            > self.world.map.authority(draft.agent)
        {
            let reason =
                format!("a fact of higher authority held on {} at or after {from}", draft.node);
            return Ok(Some(Course::reject(Rule::Authority, reason)));
        }
        let valid_to = self.archive.window_end(&draft.node, from, self.world.revision, self.now)?;
        Ok(slot.is_set().then_some(Course::Backdate { valid_to: valid_to.unwrap_or(since) }))
    }

    /// Agreement makes a stale fact fresh only if the author has really read what changed.
    fn refreshes(&self, draft: &Draft<'_>, slot: &Slot) -> bool {
        let lists = |name: &NodeName| draft.based_on.contains_key(name);
        let is_listed = |basis: &Basis| {
            let input = &self.world[basis.slot];
            let members = input.members().map(|member| &self.world[member]);
            let mut changed = members.filter(|member| member.changed_at() > basis.revision);
            input.declaration.is_none()
                || lists(&input.name)
                || input.member_of.is_some_and(|whole| lists(&self.world[whole].name))
                || (input.family.is_some() && changed.all(|member| lists(&member.name)))
        };
        let mut changed = slot.inputs().iter().filter(|basis| self.world.has_changed(basis));
        slot.has_changed_input()
            && draft.inputs.iter().all(|input| input.outdated.is_none())
            && changed.all(is_listed)
    }

    fn backs_beaten_value(&self, draft: &Draft<'_>, slot: &Slot) -> bool {
        let mut beaten = slot.beaten.iter().filter(|old| old.value == draft.value.digest());
        !draft.agent.is_user() && beaten.any(|old| !self.world.any_changed(&old.inputs))
    }
}

/// Whether the write reverts another agent's revert, with no new input to justify it.
fn is_edit_war(draft: &Draft<'_>, slot: &Slot, fact: &Standing) -> bool {
    draft.declaration.strategy == Strategy::Arbiter
        && fact.reverts
        && fact.replaced == Some(draft.value.digest())
        && fact.position.agent != *draft.agent
        && !slot.has_changed_input()
}
