//! The outcome of a write. The first rule that fits decides.

use std::collections::BTreeMap;

use mwa_map::Strategy;
use mwa_protocol::{
    Decision, NodeName, Problem, Resolution, Revision, Rule, Time, Value, Write, WriteStep,
    event::{Episode, FactRef, Outcome, Written},
    limits,
};

use super::{
    Rules,
    constraint::Proposal,
    draft::{Draft, Refusal, check_value},
};
use crate::{
    Store,
    state::{Basis, Cycles, Slot, SlotId, Standing},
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
        let Some(fact) = slot.fact.as_deref() else {
            let bound =
                world.dispute_on(slot).is_some_and(|dispute| world.binds(dispute, draft.agent));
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
        let bound = world.dispute_on(slot).is_some_and(|dispute| world.binds(dispute, draft.agent));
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

    /// A different value, written without seeing the standing one.
    fn by_strategy(&self, draft: &Draft<'_>, slot: &Slot, fact: &Standing) -> Course {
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
        let items = |value: &Value| value.as_array().cloned().unwrap_or_default().into_iter();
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

    pub(super) fn meets_claim(&self, draft: &Draft<'_>) -> Option<Refusal> {
        let node = &draft.node;
        let held = draft.slot.and_then(|(_, slot)| self.world.claim_on(slot));
        let reason = match (held, draft.claim) {
            (Some(claim), _) if claim.agent != *draft.agent => format!(
                "{} holds the claim on {node} (token {}) until {}; wait for it, or have it released",
                claim.agent, claim.token, claim.expires_at
            ),
            (held, Some(token)) if held.is_none_or(|claim| claim.token != token) => {
                format!("claim {token} on {node} has ended; claim the node again and read it anew")
            }
            _ => return None,
        };
        Some(Refusal::new(Rule::Claim, reason))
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

    pub(super) fn outdated(&self, draft: &Draft<'_>, slot: &Slot) -> Option<Refusal> {
        let mut changed = draft.changed_inputs();
        if slot.is_set() && !slot.is_stale() && !changed.is_empty() {
            let reason = format!(
                "this rests on {}, which changed after it was read, and the standing {} is up to \
                 date; read again",
                listed(&changed),
                draft.node
            );
            changed.extend(draft.is_overtaken().then(|| draft.node.clone()));
            return Some(Refusal { rule: Rule::Outdated, reason, changed });
        }
        let replacer = match &slot.last_change {
            Some(retraction) if !slot.is_set() => self.world.map.authority(&retraction.agent),
            _ => self.world.authority_on(slot),
        };
        let overruled = draft.is_overtaken() && replacer > self.world.map.authority(draft.agent);
        overruled.then(|| overtaken(draft, slot))
    }

    fn barred(&self, draft: &Draft<'_>, slot: &Slot) -> Option<Refusal> {
        if draft.agent.is_user() {
            return None;
        }
        let value = draft.value.digest();
        let unchanged = |inputs: &[_]| !inputs.iter().any(|basis| self.world.has_changed(basis));
        let mut bars = slot.bars.iter().filter(|bar| bar.value == value && bar.by != *draft.agent);
        let mut defeats =
            slot.beaten.iter().filter(|old| old.value == value && old.losers.contains(draft.agent));
        let reason = if let Some(bar) = bars.find(|bar| unchanged(&bar.inputs)) {
            format!(
                "{} retracted this value, and its inputs have not changed: {}",
                bar.by, bar.reason
            )
        } else {
            let old = defeats.find(|old| unchanged(&old.inputs))?;
            format!(
                "this value lost conflict {}, and its inputs have not changed: {}",
                old.conflict, old.reason
            )
        };
        Some(Refusal::new(Rule::Barred, reason))
    }

    fn backs_beaten_value(&self, draft: &Draft<'_>, slot: &Slot) -> bool {
        let mut beaten = slot.beaten.iter().filter(|old| old.value == draft.value.digest());
        !draft.agent.is_user()
            && beaten.any(|old| !old.inputs.iter().any(|basis| self.world.has_changed(basis)))
    }

    /// A fact that is a rival in a conflict on another node may be given up by its supporters. For
    /// others, changing it would void that conflict and so get round its verdict.
    pub(super) fn rival_elsewhere(&self, draft: &Draft<'_>, slot: &Slot) -> Option<Refusal> {
        let world = self.world;
        slot.position().filter(|fact| !fact.backers.contains_key(draft.agent))?;
        let mut disputes =
            slot.clashes_in.iter().filter_map(|conflict| world.disputes.get(conflict));
        let dispute = disputes.find(|dispute| world.binds(dispute, draft.agent))?;
        let reason = format!(
            "{} is a rival in conflict {} on {}; change it after the verdict",
            draft.node, dispute.id, world[dispute.slot].name
        );
        Some(Refusal::new(Rule::Conflict, reason))
    }

    /// Agents that wake each other by watching need no `redo`, so only this stops their ring.
    pub(super) fn out_of_laps(&self, draft: &Draft<'_>, id: SlotId) -> Option<Refusal> {
        let (world, mut cycles) = (self.world, Cycles::default());
        let stopped = !draft.agent.is_user()
            && world.is_registered(draft.agent)
            && world.is_out_of_laps(id, &mut cycles)
            && world.wants_work(id, cycles.of(world, id).as_deref());
        stopped.then(|| Refusal::new(Rule::LapBudget, world.lap_report(id, &mut cycles)))
    }

    /// A merged list keeps the standing items, so it rests on their inputs too.
    fn inherit_inputs(&self, draft: &mut Draft<'_>) {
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

/// Whether the write reverts another agent's revert, with no new input to justify it.
fn is_edit_war(draft: &Draft<'_>, slot: &Slot, fact: &Standing) -> bool {
    draft.declaration.strategy == Strategy::Arbiter
        && fact.reverts
        && fact.replaced == Some(draft.value.digest())
        && fact.position.agent != *draft.agent
        && !slot.has_changed_input()
}

pub(super) fn overtaken(draft: &Draft<'_>, slot: &Slot) -> Refusal {
    let node = &draft.node;
    let reason = match &slot.last_change {
        Some(change) => {
            let verb = if slot.is_set() { "set" } else { "retracted" };
            let why = change.reason.as_ref().map_or(String::new(), |reason| format!(" ({reason})"));
            format!(
                "{} {verb} {node} at revision {}, after it was read{why}; read it again",
                change.agent, change.revision
            )
        }
        None => format!("{node} is unset; read it again"),
    };
    let changed = std::iter::once(node.clone()).chain(draft.changed_inputs()).collect();
    Refusal { rule: Rule::Outdated, reason, changed }
}

fn listed(nodes: &[NodeName]) -> String {
    let more = nodes.len().checked_sub(5).filter(|&more| more > 0);
    let tail = more.map_or(String::new(), |more| format!(" and {more} more"));
    itertools::join(nodes.iter().take(5), ", ") + &tail
}
