//! Checks a write or a retraction, and looks up what its author had read.

use mwa_map::{Declaration, DeclarationId, Strategy};
use mwa_protocol::{
    AgentName, BasedOn, Code, Confidence, Decision, Digest, NodeName, Problem, Resolution,
    RetractStep, Revision, Rule, Time, Value, WriteStep,
    event::{Action, Episode, Input, Outcome},
    limits,
};

use super::{Rules, check_reason};
use crate::{
    Store,
    state::{Slot, SlotId},
};

/// A well-formed write or retraction that awaits its outcome.
pub(super) struct Draft<'a> {
    pub agent: &'a AgentName,
    pub node: NodeName,
    pub declared: DeclarationId,
    pub declaration: &'a Declaration,
    /// None for a member that nobody has touched.
    pub slot: Option<(SlotId, &'a Slot)>,
    pub action: Action,
    pub value: Value,
    pub confidence: Confidence,
    pub reason: Option<String>,
    pub based_on: BasedOn,
    /// The node's own fact as the author saw it; none for a blind write.
    pub saw: Option<Revision>,
    pub inputs: Vec<Input>,
    pub valid_from: Option<Time>,
    pub claim: Option<Revision>,
}

/// Why an episode is rejected.
pub(super) struct Refusal {
    pub rule: Rule,
    pub reason: String,
    pub changed: Vec<NodeName>,
}

impl Refusal {
    pub fn new(rule: Rule, reason: String) -> Self {
        Self { rule, reason, changed: Vec::new() }
    }
}

impl Draft<'_> {
    /// The revision of the standing fact.
    pub fn standing_revision(&self) -> Revision {
        self.slot.map_or(Revision::UNSET, |(_, slot)| slot.revision())
    }

    /// Whether the author saw a fact, or none, that has been replaced since.
    pub fn is_overtaken(&self) -> bool {
        self.saw.is_some_and(|saw| saw != self.standing_revision())
    }

    pub fn changed_inputs(&self) -> Vec<NodeName> {
        let outdated = self.inputs.iter().filter(|input| input.outdated.is_some());
        outdated.map(|input| input.node.clone()).collect()
    }

    pub fn into_episode(self, outcome: Outcome, resolution: Option<Resolution>) -> Episode {
        Episode {
            node: self.node,
            action: self.action,
            value: self.value,
            confidence: self.confidence,
            reason: self.reason,
            saw: self.saw,
            inputs: self.inputs,
            valid_from: self.valid_from,
            outcome,
            resolution: resolution.map(Box::new),
        }
    }

    pub fn rejected(self, Refusal { rule, reason, changed }: Refusal) -> Episode {
        let resolution = Resolution::by_rule(Decision::KeepExisting, rule, reason);
        self.into_episode(Outcome::Rejected { changed }, Some(resolution))
    }
}

/// Whether a value may stand on a node, constraints aside.
pub(super) fn check_value(
    node: &NodeName,
    declaration: &Declaration,
    value: &Value,
) -> Result<(), Problem> {
    if value.bytes() > limits::VALUE_BYTES {
        let what = format!("the value for {node}");
        return Err(Problem::too_large(&what, value.bytes(), limits::VALUE_BYTES));
    }
    if value.depth() > limits::VALUE_DEPTH {
        let (depth, limit) = (value.depth(), limits::VALUE_DEPTH);
        let detail =
            format!("the value for {node} is nested {depth} deep, and the limit is {limit}");
        return Err(Problem::new(Code::TooLarge, detail));
    }
    let fits = match declaration.strategy {
        Strategy::Merge if !value.to_json().is_array() => {
            Err("a `merge` node takes a list".to_owned())
        }
        _ => declaration.check(value),
    };
    let misfit = |cause| format!("the value does not fit the schema of {node}: {cause}");
    fits.map_err(|cause| Problem::new(Code::SchemaViolation, misfit(cause)))
}

impl<'a, S: Store> Rules<'a, S> {
    pub(super) fn draft_write(
        &self,
        agent: &'a AgentName,
        step: WriteStep,
        valid_from: Option<Time>,
    ) -> Result<Draft<'a>, Problem> {
        if let Some(time) = valid_from.filter(|&time| time > self.now) {
            let detail = format!("valid_from {time} is in the future; it is now {}", self.now);
            return Err(Problem::new(Code::FutureTime, detail));
        }
        let mut draft = self.draft(agent, step)?;
        check_value(&draft.node, draft.declaration, &draft.value)?;
        draft.valid_from = valid_from;
        if !agent.is_user() {
            self.read_unlisted_parents(&mut draft)?;
        }
        Ok(draft)
    }

    pub(super) fn draft_retraction(
        &self,
        agent: &'a AgentName,
        step: RetractStep,
    ) -> Result<Draft<'a>, Problem> {
        let RetractStep { node, reason, based_on, claim } = step;
        let (value, reason) = (Value::default(), Some(reason));
        let step = WriteStep { node, value, confidence: None, reason, based_on, claim };
        Ok(Draft { action: Action::Retraction, ..self.draft(agent, step)? })
    }

    fn draft(&self, agent: &'a AgentName, step: WriteStep) -> Result<Draft<'a>, Problem> {
        let world = self.world;
        let declared = world.map.resolve(&step.node)?;
        let declaration = world.map.declaration(declared);
        check_reason(step.reason.as_deref())?;
        if !declaration.admits(agent) {
            let writers = itertools::join(declaration.writers.iter().flatten(), ", ");
            let detail = format!("{agent} may not write {}; its writers are: {writers}", step.node);
            return Err(Problem::new(Code::Forbidden, detail));
        }
        let based_on = step.based_on.unwrap_or_default();
        let (mut saw, mut inputs) = (None, Vec::new());
        for (node, &revision) in &based_on {
            let input = self.input(node, revision)?;
            match *node == step.node {
                true => saw = Some(input.revision),
                false => inputs.push(input),
            }
        }
        Ok(Draft {
            agent,
            slot: world.id(step.node.as_str()).map(|id| (id, &world[id])),
            node: step.node,
            declared,
            declaration,
            action: Action::Write,
            value: step.value,
            confidence: step.confidence.unwrap_or_default(),
            reason: step.reason,
            based_on,
            saw,
            inputs,
            valid_from: None,
            claim: step.claim,
        })
    }

    /// One entry of `based_on`. An input has changed when its value has, not its revision.
    fn input(&self, node: &NodeName, revision: Revision) -> Result<Input, Problem> {
        let slot = self.world.slot(node.as_str());
        let whole = self.world.family_named(node).is_some();
        if !whole {
            self.world.map.resolve(node)?;
        }
        let (standing, now) =
            slot.map_or((Revision::UNSET, Digest::UNSET), |slot| (slot.revision(), slot.digest()));
        let read = match revision {
            _ if revision == standing => Some((revision, now)),
            Revision::UNSET => Some((revision, Digest::UNSET)),
            _ if revision > self.world.revision => None,
            _ if whole => Some((revision, self.archive.family_digest(node, revision)?)),
            _ => self.archive.fact_read(node, revision)?,
        };
        let (revision, digest) = read.ok_or_else(|| {
            let detail = format!(
                "based_on names revision {revision} of {node}, which wrote no value there; \
                 read {node} and send its fact's revision, or 0 if it is unset"
            );
            Problem::new(Code::UnknownRevision, detail)
        })?;
        Ok(Input { node: node.clone(), revision, outdated: (digest != now).then_some(digest) })
    }

    /// A parent that the author doesn't list counts as read now. So do a family's unlisted members.
    fn read_unlisted_parents(&self, draft: &mut Draft<'_>) -> Result<(), Problem> {
        let listed = draft.inputs.len();
        for parent in self.world.parent_names(&draft.node, draft.declared) {
            if draft.based_on.contains_key(&parent) {
                continue;
            }
            let slot = self.world.slot(parent.as_str());
            let mut input = self.input(&parent, slot.map_or(Revision::UNSET, Slot::revision))?;
            if let Some(family) = slot.and_then(|slot| slot.family.as_ref()) {
                let members =
                    draft.inputs[..listed].iter().filter(|member| parent.covers(&member.node));
                let read = members.fold(family.digest, |digest, member| {
                    let now =
                        self.world.slot(member.node.as_str()).map_or(Digest::UNSET, Slot::digest);
                    let without = digest.toggle_member(member.node.as_str(), now);
                    without.toggle_member(member.node.as_str(), member.outdated.unwrap_or(now))
                });
                input.outdated = (read != family.digest).then_some(read);
            }
            draft.inputs.push(input);
        }
        Ok(())
    }
}
