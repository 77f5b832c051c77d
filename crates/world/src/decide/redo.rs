//! A producer's failure, and a request to try again.

use mwa_protocol::{Code, Fail, Problem, Resume, event::Body};

use super::{Rules, check_reason, claim::lost};
use crate::{
    Store,
    state::{Cycles, RedoState},
};

impl<S: Store> Rules<'_, S> {
    /// Nothing is logged unless the agent owed an answer.
    pub fn fail(&self, Fail { agent, node, reason, claim }: Fail) -> Result<Option<Body>, Problem> {
        check_reason(Some(&reason))?;
        self.world.map.resolve(&node)?;
        let slot = self.world.id(node.as_str());
        let held = slot.and_then(|id| self.world.claim_on(&self.world[id]));
        if let Some(token) = claim.filter(|&token| held.is_none_or(|claim| claim.token != token)) {
            return Err(lost(&agent, token));
        }
        let owed = slot.is_some_and(|id| {
            let owes = self.world[id].is_outstanding() || held.is_some_and(|claim| claim.work);
            owes && self.world.may_answer(&agent, id)
        });
        Ok(owed.then_some(Body::RedoFailed { agent, node, reason }))
    }

    pub fn resume(&self, Resume { agent, node }: Resume) -> Result<Option<Body>, Problem> {
        let world = self.world;
        world.map.resolve(&node)?;
        let Some(id) = world.id(node.as_str()) else { return Ok(None) };
        let mut cycles = Cycles::default();
        let cycle = cycles.of(world, id);
        let mut members = cycle.iter().flat_map(|cycle| &cycle.members).chain([&id]);
        let stopped = members.any(|&member| world[member].redo == RedoState::Stopped);
        let stuck = match world[id].redo {
            RedoState::Held { .. } => true,
            RedoState::Outstanding { .. } => world[id].claim.is_none(),
            RedoState::Idle | RedoState::Stopped => false,
        };
        if stopped && !stuck && !agent.is_user() {
            return Err(Problem::new(Code::Forbidden, world.lap_report(id, &mut cycles)));
        }
        Ok((stuck || stopped).then_some(Body::Resumed { agent, node }))
    }
}
