//! Brings dates back from the future, and claims with them.

use mwa_protocol::Time;

use super::Pass;
use crate::state::Debounce;

impl Pass<'_> {
    /// `from` is the time of the event before. No value changes, so nobody is told.
    pub(super) fn clock_set_back(&mut self, from: Time, by_ms: u64) {
        let world = &mut *self.world;
        let to = world.time;
        world.setbacks.add(world.revision, from, to);
        for id in world.ids() {
            let slot = &mut world[id];
            if let Some(change) = slot.last_change.as_mut().filter(|it| it.valid_from >= to) {
                change.valid_from = to;
                slot.fact.iter_mut().for_each(|fact| fact.valid_from = to);
                self.report.touched.push(id);
                self.report.windows.push(id);
            }
        }
        for challenger in world.conflicts.values_mut().flat_map(|it| &mut it.challengers) {
            challenger.valid_from = challenger.valid_from.map(|time| time.min(to));
        }
        for claim in world.claims.values_mut() {
            claim.expires_at = claim.expires_at.minus_ms(by_ms).max(to);
        }
        world.expiries = world.claims.values().map(|it| (it.expires_at, it.token)).collect();
        for (until, id) in world.debounced.clone() {
            self.set_debounce(id, Some(Debounce { since: to, until: until.minus_ms(by_ms) }));
        }
    }
}
