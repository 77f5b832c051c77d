//! Presents who backs what on a node to the track record.

use mwa_protocol::{AgentName, Digest};

use super::{Comeback, Slot, SlotId, Supporters, World};
use crate::{Short, scoring::Candidate};

fn candidate(value: Digest, supporters: &Supporters, impact: f64) -> Candidate<'_> {
    Candidate { value, supporters, impact, grounding: 1.0, rework: 0 }
}

impl Slot {
    /// Beaten values cannot win, but their support still casts doubt on the others.
    pub fn beaten_candidates(&self, impact: f64) -> impl Iterator<Item = Candidate<'_>> {
        let beaten = self.beaten.iter().filter(|beaten| beaten.comeback != Comeback::Displaced);
        let backed = beaten.map(|beaten| &beaten.position).filter(|it| !it.supporters.is_empty());
        backed.map(move |beaten| candidate(beaten.value.digest(), &beaten.supporters, impact))
    }
}

impl World {
    pub fn impact(&self, id: SlotId) -> f64 {
        self.declaration(id).map_or(0.0, |declaration| declaration.impact.weight())
    }

    /// Brings the track record up to date with the support on a node.
    pub fn learn_from(&mut self, id: SlotId) {
        let impact = self.impact(id);
        let mut lesson = std::mem::take(&mut self[id].lesson);
        let slot = &self.slots[id];
        let conflict = slot.conflict.and_then(|conflict| self.conflicts.get(&conflict));
        let challengers = conflict.iter().flat_map(|conflict| &conflict.challengers);
        let positions = slot.position().into_iter().chain(challengers.map(|found| &found.position));
        let candidates = positions
            .map(|position| candidate(position.value.digest(), &position.supporters, impact));
        let candidates: Short<_> = candidates.chain(slot.beaten_candidates(impact)).collect();
        let ruled = slot
            .fact
            .as_ref()
            .filter(|fact| fact.ruled || fact.position.supporters.contains_key(&AgentName::USER));
        self.track_record.learn(&mut lesson, &candidates, ruled.map(|_| 0));
        drop(candidates);
        self[id].lesson = lesson;
    }
}
