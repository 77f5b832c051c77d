//! Registers what an agent watches and produces.

use std::collections::BTreeSet;

use mwa_protocol::{Code, NodeName, Problem, Register, event::Body};

use crate::state::World;

impl World {
    /// Checks names of nodes and families, and gives each family its bare name.
    pub fn selection(&self, names: &[NodeName]) -> Result<BTreeSet<NodeName>, Problem> {
        names.iter().map(|name| self.selected(name)).collect()
    }

    pub fn selected(&self, name: &NodeName) -> Result<NodeName, Problem> {
        let (id, key) = self.map.select(name)?;
        Ok(self.slot_name(id, key).unwrap_or_else(|| name.clone()))
    }

    /// Nothing is logged for a registration that changes nothing and has nothing to resend.
    pub fn register(&self, request: Register) -> Result<Option<Body>, Problem> {
        let Register { agent, resend, .. } = request;
        let (watches, produces) =
            (self.selection(&request.watches)?, self.selection(&request.produces)?);
        let admits = |node: &&NodeName| {
            self.declared(node).is_none_or(|id| self.map.declaration(id).admits(&agent))
        };
        if let Some(node) = produces.iter().find(|node| !admits(node)) {
            return Err(Problem::new(
                Code::Forbidden,
                format!("{agent} is not among the writers of {node}, so it cannot produce it"),
            ));
        }
        let same = self
            .agents
            .get(&agent)
            .is_some_and(|old| old.watches == watches && old.produces == produces);
        let mut unsettled = self.unsettled.iter();
        let resend = resend
            && unsettled.any(|&(_, id)| self[id].is_outstanding() && self.produces(&agent, id));
        let shown = |nodes: BTreeSet<NodeName>| nodes.iter().map(|node| self.shown(node)).collect();
        Ok((!same || resend).then(|| Body::Registered {
            agent,
            watches: shown(watches),
            produces: shown(produces),
            resend,
        }))
    }
}
