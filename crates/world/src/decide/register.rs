//! Registers what an agent watches and produces.

use std::collections::BTreeSet;

use mwa_protocol::{Access, Code, NodeName, Operation, Problem, Register, event::Body};

use crate::state::World;

impl World {
    /// An agent that could pass for `user` may do nothing but leave a world that it is in.
    pub fn check_author(&self, operation: &Operation) -> Result<(), Problem> {
        match (operation, operation.access()) {
            (Operation::Release(release), _) if self.claims.contains_key(&release.token) => Ok(()),
            (
                Operation::Register(Register {
                    agent, watches, produces, watch_all: false, ..
                }),
                _,
            ) if watches.is_empty() && produces.is_empty() && self.agents.contains_key(agent) => {
                Ok(())
            }
            (_, Access::Act(agent)) => agent.check_is_no_lookalike(),
            _ => Ok(()),
        }
    }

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
