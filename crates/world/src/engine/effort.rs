//! Foresees work that may be long, so that it need not hold up other work.

use mwa_protocol::{Answer, NodeName, Operation, Problem};

use super::Engine;
use crate::{
    IndexStore,
    state::{Slot, World},
};

/// Anything that touches fewer nodes takes milliseconds.
const MANY_NODES: usize = 2000;

impl<S: IndexStore> Engine<S> {
    /// Whether [`execute`](Self::execute) may have to compile a map, check a large value or
    /// visit many nodes.
    pub fn may_take_long(&self, operation: &Operation) -> bool {
        let large = self.world.as_ref().filter(|world| world.slots.len() >= MANY_NODES);
        match operation {
            Operation::Create(_) | Operation::ApplyMap(_) => true,
            Operation::Write(write) if write.value.needs_reference() => true,
            Operation::Transact(all) if all.writes.iter().any(|it| it.value.needs_reference()) => {
                true
            }
            Operation::Write(write) => large.is_some_and(|world| !world.is_leaf(&write.node)),
            Operation::Retract(_)
            | Operation::Transact(_)
            | Operation::Remember(_)
            | Operation::State(_)
            | Operation::GetEntity(_)
            | Operation::Look(_)
            | Operation::Withdraw(_)
            | Operation::Register(_)
            | Operation::Resume(_)
            | Operation::Judge(_)
            | Operation::Advise(_)
            | Operation::Resolve(_)
            | Operation::Release(_)
            | Operation::GetCost(_)
            | Operation::GetEstimate(_)
            | Operation::GetImpact(_)
            | Operation::GetOutline(_)
            | Operation::GetRows(_)
            | Operation::GetRoutes(_) => large.is_some(),
            _ => false,
        }
    }

    /// For the preview of a map in a large world: its work, which another thread can do on a copy.
    pub fn preview_later(
        &self,
        operation: &Operation,
    ) -> Option<impl FnOnce() -> Result<Answer, Problem> + Send + use<S>> {
        let Operation::ApplyMap(request) = operation else { return None };
        let world = self.current().filter(|it| request.preview && it.slots.len() >= MANY_NODES)?;
        let (world, request) = (world.clone(), request.clone());
        Some(move || world.preview_map(request).map(Answer::from))
    }

    /// Whether the last [`seal`](Self::seal) left nodes for the next one to ask for.
    pub fn has_much_due(&self) -> bool {
        self.pacing.has_left_due
    }
}

impl World {
    /// Whether nothing follows the node, or its family as a whole.
    fn is_leaf(&self, node: &NodeName) -> bool {
        let slots = [node.as_str(), node.split().0].map(|name| self.slot(name));
        let is_end = |slot: &Slot| {
            slot.children.is_empty()
                && slot.groups.is_empty()
                && slot.dependants.is_empty()
                && slot.runs.beside.is_empty()
        };
        slots.into_iter().flatten().all(is_end)
    }
}
