//! Finds what withdrawing one agent's facts would do.

use std::ops::Bound;

use mwa_protocol::{AgentName, Withdrawal};

use crate::state::{Author, SlotId, World};

impl World {
    pub fn is_only_by(&self, agent: &AgentName, id: SlotId) -> bool {
        self[id].position().is_some_and(|fact| fact.is_only_supported_by(&Author::plain(agent)))
    }

    pub fn is_claimed_against(&self, agent: &AgentName, id: SlotId) -> bool {
        let claim = self.claim_on(&self[id]);
        claim.is_some_and(|claim| !claim.agent.is_user() && claim.agent != *agent)
    }

    /// A fact that another agent supports too is that agent's as well, and stays.
    pub fn withdrawal(&self, agent: &AgentName) -> Withdrawal {
        let backed = self.names.onwards(Bound::Unbounded).map(|(_, &id)| id).filter(|&id| {
            self[id].position().is_some_and(|fact| fact.supporters.contains_key(agent))
        });
        let (own, shared): (Vec<_>, Vec<_>) = backed.partition(|&id| self.is_only_by(agent, id));
        let (claimed, retracted): (Vec<_>, Vec<_>) =
            own.into_iter().partition(|&id| self.is_claimed_against(agent, id));
        let stale = self.redo_batches(&retracted).into_iter().flatten().collect();
        let challenged = self.conflicts.values().filter(|conflict| {
            conflict
                .challengers
                .iter()
                .any(|challenger| challenger.position.supporters.contains_key(agent))
        });
        let names = |ids: Vec<SlotId>| ids.into_iter().map(|id| self[id].name.clone()).collect();
        Withdrawal {
            applied: false,
            revision: self.revision,
            retracted: names(retracted),
            stale: names(stale),
            shared: names(shared),
            claimed: names(claimed),
            conflicts: challenged.map(|conflict| conflict.id).collect(),
        }
    }
}
