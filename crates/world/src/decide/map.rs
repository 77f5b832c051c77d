//! Checks a new map against a live world, and tries it on a copy for a preview.

use std::collections::BTreeSet;

use mwa_map::HarnessMap;
use mwa_protocol::{
    ApplyMap, Code, MapChange, NodeName, Problem, Value,
    event::{Body, Event},
    limits,
};

use super::draft::check_value;
use crate::state::{SlotId, World};

pub(crate) fn compile(map: &Value) -> Result<HarnessMap, Problem> {
    if map.bytes() > limits::MAP_BYTES {
        let mut problem = Problem::too_large("the map", map.bytes(), limits::MAP_BYTES);
        problem.detail += "; declare like nodes as one family";
        return Err(problem);
    }
    if map.depth() > limits::VALUE_DEPTH {
        let detail = format!(
            "the map is nested {} deep, and the limit is {}",
            map.depth(),
            limits::VALUE_DEPTH
        );
        return Err(Problem::new(Code::TooLarge, detail));
    }
    Ok(HarnessMap::from_document(map)?)
}

impl World {
    /// What the map would do, and the event that does it unless it changes nothing. Only the
    /// event tells what goes stale.
    pub(crate) fn map_change(
        &self,
        request: ApplyMap,
    ) -> Result<(MapChange, Option<Body>), Problem> {
        if let Some(expected) = request.if_match.filter(|&expected| expected != self.map_revision) {
            let detail = format!(
                "the map is at revision {}, not {expected}; read it again",
                self.map_revision
            );
            return Err(Problem::new(Code::MapOutdated, detail));
        }
        let map = compile(&request.map)?;
        let difference = self.map.difference(&map);
        let mut change =
            MapChange { revision: self.map_revision, difference, ..MapChange::default() };
        if change.difference.is_empty() {
            return Ok((change, None));
        }
        let removed = || {
            self.slots.iter().map(|(_, slot)| slot).filter(|slot| map.find(&slot.name).is_none())
        };
        let voided: BTreeSet<_> = removed().flat_map(|slot| slot.conflicts()).collect();
        change.closed =
            removed().filter(|slot| slot.fact.is_some()).map(|slot| slot.name.clone()).collect();

        change.violations = self.violations(map);
        if !request.preview && !change.violations.is_empty() {
            let detail = format!(
                "standing facts violate the new map, so change or retract them first: {}",
                itertools::join(change.violations.iter().take(10), "; ")
            );
            return Err(Problem::new(Code::MapViolated, detail).with_items(change.violations));
        }
        let voided = voided.into_iter().collect();
        Ok((change, Some(Body::MapChanged { map: request.map, voided })))
    }

    /// On a copy of the world, which it uses up.
    pub(crate) fn preview_map(mut self, request: ApplyMap) -> Result<MapChange, Problem> {
        let (mut change, body) = self.map_change(request)?;
        if let Some(body) = body {
            let fresh = self.fresh_facts();
            self.apply(&Event { revision: self.revision.next(), time: self.time, body })?;
            change.stale = self.stale_among(fresh);
        }
        Ok(change)
    }

    pub(crate) fn fresh_facts(&self) -> Vec<SlotId> {
        let fresh = self.slots.iter().filter(|(_, slot)| slot.fact.is_some() && !slot.is_stale());
        fresh.map(|(id, _)| id).collect()
    }

    pub(crate) fn stale_among(&self, ids: Vec<SlotId>) -> Vec<NodeName> {
        let slots = ids.into_iter().map(|id| &self[id]);
        slots.filter(|it| it.fact.is_some() && it.is_stale()).map(|it| it.name.clone()).collect()
    }

    /// The checks go by names and values, so the slots need not be joined anew for them.
    fn violations(&self, map: HarnessMap) -> Vec<String> {
        let after = Self { map: map.into(), ..self.clone() };
        let misfits = self.slots.iter().filter_map(|(_, slot)| {
            let (node, value) = (&slot.name, slot.value()?);
            let declared = after.map.find(node)?;
            let fits = check_value(node, after.map.declaration(declared), value);
            Some(fits.and_then(|()| after.check_groups(node, declared)).err()?.detail)
        });
        misfits.chain(after.breaches()).chain(self.predicate_misfits(&after.map)).collect()
    }
}
