//! Says why a world is not settled, and who can act.

use mwa_protocol::{AgentName, Cause, Waiting, limits::WAITING};

use crate::state::{Cycles, RedoState, SlotId, World};

impl World {
    pub fn waiting(&self) -> Vec<Waiting> {
        let mut cycles = Cycles::default();
        let unsettled = || self.unsettled.iter().map(|&(_, id)| id);
        let causes = unsettled().filter(|&id| self.cause(id) != Cause::Upstream);
        let knock_ons = unsettled().filter(|&id| self.cause(id) == Cause::Upstream);
        causes.chain(knock_ons).take(WAITING).map(|id| self.explain_wait(id, &mut cycles)).collect()
    }

    fn cause(&self, id: SlotId) -> Cause {
        let slot = &self[id];
        match (self.dispute_on(slot), &slot.redo) {
            (Some(dispute), _) if dispute.is_open() => Cause::Arbiter,
            (Some(_), _) => Cause::Person,
            _ if slot.claim.is_some() => Cause::Claimed,
            (_, RedoState::Stopped) => Cause::LapBudget,
            (_, RedoState::Held { .. }) => Cause::Failed,
            (_, RedoState::Outstanding { .. }) => Cause::Redo,
            _ if slot.has_changed_input() && !self.has_producer(id) => Cause::NoProducer,
            _ => Cause::Upstream,
        }
    }

    fn explain_wait(&self, id: SlotId, cycles: &mut Cycles) -> Waiting {
        let (slot, cause, user) = (&self[id], self.cause(id), AgentName::USER);
        let conflict = slot.dispute.unwrap_or_default();
        let through = slot.stale.map(|staleness| staleness.through);
        let (detail, agents) = match (cause, self.claim_on(slot), &slot.redo) {
            (Cause::Arbiter, ..) => {
                (format!("conflict {conflict} is with the arbiter"), Vec::new())
            }
            (Cause::Person, ..) => {
                (format!("conflict {conflict} needs a person's ruling"), vec![user])
            }
            (_, Some(claim), _) => (
                format!("{} has claimed it until {}", claim.agent, claim.expires_at),
                vec![claim.agent.clone()],
            ),
            (Cause::LapBudget, ..) => (self.lap_report(id, cycles), vec![user]),
            (_, _, RedoState::Held { agent, reason }) => {
                let detail = format!(
                    "{agent} could not produce it: {reason:.500}; change an input, write it, or ask for a redo"
                );
                (detail, vec![agent.clone(), user])
            }
            (Cause::Redo, ..) => {
                let producers: Vec<_> = self.producers(id).into_iter().take(20).collect();
                (
                    format!("a redo is waiting for {}", itertools::join(&producers, " or ")),
                    producers,
                )
            }
            (Cause::NoProducer, ..) => {
                let input = through.map_or("an input", |input| self[input].name.as_str());
                let author =
                    slot.position().map(|fact| fact.agent.clone()).filter(|agent| !agent.is_user());
                (
                    format!(
                        "{input} has changed, and no agent produces this node; write a new value, or the same one based on {input}"
                    ),
                    author.into_iter().chain([user]).collect(),
                )
            }
            _ => {
                let blocker = self.blocker(id, cycles.of(self, id).as_deref());
                let first = blocker.or(through.filter(|_| !slot.has_changed_input()));
                let detail = first.map_or("it waits for its turn in a cycle".to_owned(), |first| {
                    format!("it waits for {}", self[first].name)
                });
                (detail, Vec::new())
            }
        };
        let cycle =
            if cause == Cause::LapBudget { self.cycle_names(id, cycles) } else { Vec::new() };
        Waiting { node: slot.name.clone(), cause, detail, agents, conflict: slot.dispute, cycle }
    }
}
