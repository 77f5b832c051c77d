//! Keeps every fact's staleness current, visiting only what a change reaches.
//!
//! A fact is stale when recorded inputs lead from it to one that has changed. Each stale slot
//! points at the input that makes it so. When that reason goes, everything that pointed through it
//! is cleared and then marked again if it has another reason. Counting reasons would not do: the
//! members of a cycle would keep each other stale for ever.

use std::collections::VecDeque;

use super::Pass;
use crate::{
    sorted_set,
    state::{SlotId, Staleness},
};

/// What each change of a slot's staleness replaced, in the order of the changes.
type Before = Vec<(SlotId, Option<Staleness>)>;

impl Pass<'_> {
    pub(super) fn refresh_staleness(&mut self) {
        let mut before = Before::new();
        let mut marked = VecDeque::new();
        let mut clearing = Vec::new();
        for id in sorted_set(std::mem::take(&mut self.to_compare)) {
            match self.changed_input(id).map(|through| Staleness { through, changed: true }) {
                Some(staleness) => {
                    if !self.world[id].is_stale() {
                        marked.push_back(id);
                    }
                    self.mark(id, Some(staleness), &mut before);
                }
                None => clearing.push(id),
            }
        }

        let mut cleared = Vec::new();
        while let Some(id) = clearing.pop() {
            if self.world[id].is_stale() {
                let through_it = Some(Staleness { through: id, changed: false });
                let resting = self.world[id].resting_on_it();
                clearing.extend(resting.filter(|&next| self.world[next].stale == through_it));
                self.mark(id, None, &mut before);
            }
            cleared.push(id);
        }
        for id in cleared {
            if let Some(through) = self.stale_input(id).filter(|_| !self.world[id].is_stale()) {
                self.mark(id, Some(Staleness { through, changed: false }), &mut before);
                marked.push_back(id);
            }
        }

        while let Some(through) = marked.pop_front() {
            for id in self.world[through].resting_on_it().collect::<Vec<_>>() {
                if !self.world[id].is_stale()
                    && self.world[through].is_stale_as(self.world.rests_partly(id, through))
                {
                    self.mark(id, Some(Staleness { through, changed: false }), &mut before);
                    marked.push_back(id);
                }
            }
        }
        before.sort_by_key(|&(id, _)| id);
        before.dedup_by_key(|&mut (id, _)| id);
        for (id, staleness) in before {
            if self.world[id].stale != staleness {
                self.touch(id);
            }
            // A `partial` node can turn stale or fresh while its family stays stale.
            if self.world[id].is_stale() != staleness.is_some() {
                let readers =
                    self.world[id].families().flat_map(|it| self.world.partial_readers(it));
                self.to_compare.extend(readers);
                if staleness.is_some() && !self.repeated.is_empty() {
                    self.turned_fresh.insert(id);
                }
            }
        }
    }

    /// For a whole family, a member that is due.
    fn changed_input(&self, id: SlotId) -> Option<SlotId> {
        let slot = &self.world[id];
        match &slot.family {
            Some(family) => family.gaps.last().copied(),
            None => slot.inputs().iter().find(|it| self.world.has_changed(it)).map(|it| it.slot),
        }
    }

    /// The last one, since redos run from the first and the pointer should seldom move.
    fn stale_input(&self, id: SlotId) -> Option<SlotId> {
        let slot = &self.world[id];
        match &slot.family {
            Some(family) => family.stale.last().copied(),
            None => slot
                .inputs()
                .iter()
                .rfind(|input| self.world[input.slot].is_stale_as(input.partial))
                .map(|input| input.slot),
        }
    }

    fn mark(&mut self, id: SlotId, staleness: Option<Staleness>, before: &mut Before) {
        before.push((id, std::mem::replace(&mut self.world[id].stale, staleness)));
        for place in 0..self.world[id].families().count() {
            let whole = self.world[id].families().nth(place);
            let Some(family) = whole.and_then(|it| self.world[it].family.as_mut()) else {
                continue;
            };
            match staleness {
                Some(_) => family.stale.insert(id),
                None => family.stale.remove(&id),
            };
        }
    }
}
