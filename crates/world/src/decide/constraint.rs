//! Finds the constraints that new values would break.

use std::collections::BTreeMap;

use mwa_map::{Constraint, DeclarationId};
use mwa_protocol::{
    NodeName, Value,
    event::{Action, Clash},
    limits::CLASHES,
};

use super::draft::Draft;
use crate::state::{Slot, World};

/// What a node is to hold; none if it is to be unset.
pub(super) struct Proposal<'a> {
    pub node: &'a NodeName,
    pub declared: DeclarationId,
    pub value: Option<&'a Value>,
}

impl<'a> Proposal<'a> {
    pub fn of(draft: &'a Draft<'_>) -> Self {
        let value = (draft.action == Action::Write).then_some(&draft.value);
        Self { node: &draft.node, declared: draft.declared, value }
    }
}

type Proposed<'a> = BTreeMap<&'a NodeName, Option<&'a Value>>;

pub(super) fn broken(constraint: &Constraint, why: &str) -> String {
    format!("the constraint \"{:.300}\": {why:.300}", constraint.text)
}

impl World {
    /// Checks the constraints that name this node alone.
    pub(super) fn check_alone(
        &self,
        node: &NodeName,
        declared: DeclarationId,
        value: &Value,
    ) -> Result<(), String> {
        let constraints = self.map.declaration(declared).constraints.iter();
        let mut alone = constraints
            .map(|&index| &self.map.constraints()[index])
            .filter(|found| found.nodes.len() == 1);
        alone.try_for_each(|constraint| {
            constraint
                .check(&[value])
                .map_err(|why| format!("this {node} breaks {}", broken(constraint, &why)))
        })
    }

    /// The standing facts that would have to go for the proposals to hold. An error says why no
    /// retraction would help.
    pub(super) fn clashes(&self, proposals: &[Proposal<'_>]) -> Result<Vec<Clash>, String> {
        let mut clashes = BTreeMap::new();
        let is_constrained = |proposal: &&Proposal<'_>| {
            !self.map.declaration(proposal.declared).constraints.is_empty()
        };
        let constrained = || proposals.iter().filter(is_constrained);
        let proposed: Proposed<'_> =
            constrained().map(|proposal| (proposal.node, proposal.value)).collect();
        for proposal in constrained().filter(|proposal| proposal.value.is_some()) {
            for &index in &self.map.declaration(proposal.declared).constraints {
                let constraint = &self.map.constraints()[index];
                for key in self.keys(constraint, proposal.node) {
                    let Some((nodes, why)) = self.breach(constraint, key, &proposed) else {
                        continue;
                    };
                    let others = nodes.iter().filter(|node| !proposed.contains_key(node));
                    let others: Vec<_> =
                        others.filter_map(|node| self.slot(node.as_str())).collect();
                    if others.is_empty() {
                        return Err(format!(
                            "this {} breaks {}",
                            proposal.node,
                            broken(constraint, &why)
                        ));
                    }
                    for other in others {
                        clashes.entry(&other.name).or_insert_with(|| Clash {
                            node: other.name.clone(),
                            revision: other.revision(),
                            with: proposal.node.clone(),
                            constraint: format!("{:.300}", constraint.text),
                        });
                    }
                    if clashes.len() > CLASHES {
                        let cause = broken(constraint, &why);
                        return Err(format!(
                            "over {CLASHES} facts would break {cause}; retract them first"
                        ));
                    }
                }
            }
        }
        Ok(clashes.into_values().collect())
    }

    /// The keys for which a constraint has to be checked when `node` changes. A plain node meets
    /// every member of a family.
    fn keys<'a>(&'a self, constraint: &Constraint, node: &'a NodeName) -> Vec<Option<&'a str>> {
        let mut declarations = constraint.nodes.iter().map(|&id| self.map.declaration(id));
        match (node.split().1, declarations.find(|declaration| declaration.family)) {
            (None, Some(family)) => {
                let members = self.slot(&family.base).into_iter().flat_map(Slot::members);
                members.map(|member| self[member].name.split().1).collect()
            }
            (key, _) => vec![key],
        }
    }

    /// The nodes that break a constraint, and why. It binds only while all of them are set.
    fn breach(
        &self,
        constraint: &Constraint,
        key: Option<&str>,
        proposed: &Proposed<'_>,
    ) -> Option<(Vec<NodeName>, String)> {
        let nodes: Vec<_> =
            constraint.nodes.iter().map(|&id| self.slot_name(id, key)).collect::<Option<_>>()?;
        let value = |node: &NodeName| {
            proposed.get(node).copied().unwrap_or_else(|| self.slot(node.as_str())?.value())
        };
        let why = constraint.check(&nodes.iter().map(value).collect::<Option<Vec<_>>>()?).err()?;
        Some((nodes, why))
    }

    /// Every constraint that the standing facts break.
    pub(super) fn breaches(&self) -> impl Iterator<Item = String> {
        self.map.constraints().iter().flat_map(move |constraint| {
            let first = constraint.nodes.first().and_then(|&id| self.slot_name(id, None));
            let first = first.and_then(|name| self.slot(name.as_str()));
            let keys = first.map(|slot| self.keys(constraint, &slot.name)).unwrap_or_default();
            keys.into_iter().filter_map(move |key| {
                let (nodes, why) = self.breach(constraint, key, &Proposed::new())?;
                Some(format!(
                    "{} would break {}",
                    itertools::join(nodes, " and "),
                    broken(constraint, &why)
                ))
            })
        })
    }

    /// Whether a new value of this authority retracts the clashing fact without a verdict: it
    /// must lie downstream and have no higher authority.
    pub(super) fn gives_way(&self, clash: &Clash, authority: i64) -> bool {
        let (Some(above), Some(below)) = (self.map.find(&clash.with), self.map.find(&clash.node))
        else {
            return false;
        };
        let is_child = self.map.declaration(above).children.contains(&below);
        !self.outranks(clash, authority)
            && (is_child || self.map.downstream(above).contains(&below))
    }

    pub(super) fn outranks(&self, clash: &Clash, authority: i64) -> bool {
        self.slot(clash.node.as_str()).is_some_and(|slot| self.authority_on(slot) > authority)
    }

    pub(super) fn first_immovable<'a>(
        &self,
        clashes: &'a [Clash],
        authority: i64,
    ) -> Option<&'a Clash> {
        clashes.iter().find(|clash| !self.gives_way(clash, authority))
    }

    pub(super) fn explain(&self, clash: &Clash) -> String {
        let author =
            self.standing(clash.node.as_str()).map_or("", |fact| fact.position.agent.as_str());
        format!(
            "this {} clashes with {}, which {author} set at revision {}: {}",
            clash.with, clash.node, clash.revision, clash.constraint
        )
    }
}
