//! What a change brings with it: the conflicts that it voids, and what its losers have to redo.

use std::collections::{BTreeMap, BTreeSet};

use mwa_protocol::{
    AgentName, Revision, UpdatePlan,
    event::{Clash, Effects},
};

use crate::{
    Short,
    size_cap::SizeCap,
    state::{SlotId, World},
};

impl World {
    /// What goes with changing some slots, each marked with whether its supporters are defeated.
    /// `deciding` is the conflict being judged, which ends by its verdict.
    pub(super) fn effects(
        &self,
        changes: impl Iterator<Item = (SlotId, bool)>,
        retracted: Vec<Clash>,
        deciding: Option<Revision>,
    ) -> Effects {
        let clashing =
            retracted.iter().filter_map(|clash| Some((self.id(clash.node.as_str())?, true)));
        let changes: Short<_> = changes.chain(clashing).collect();
        let conflicts = changes.iter().flat_map(|&(id, _)| self[id].conflicts());
        let voided: BTreeSet<_> =
            conflicts.filter(|&conflict| Some(conflict) != deciding).collect();
        let fallen: Vec<_> =
            changes.iter().filter(|(_, defeats)| *defeats).map(|&(id, _)| id).collect();
        Effects {
            update_plans: self.update_plans(&fallen),
            voided: voided.into_iter().collect(),
            retracted,
        }
    }

    /// For each supporter of the falling facts, its own facts that rest on them.
    fn update_plans(&self, fallen: &[SlotId]) -> BTreeMap<AgentName, UpdatePlan> {
        if fallen.is_empty() {
            return BTreeMap::new();
        }
        let supporters =
            |id: SlotId| self[id].position().into_iter().flat_map(|fact| fact.supporters.keys());
        let losers: BTreeSet<_> = fallen.iter().flat_map(|&id| supporters(id)).collect();
        let mut plans = BTreeMap::<_, UpdatePlan>::new();
        let mut cap = SizeCap::for_names();
        for batch in self.redo_batches(fallen) {
            let mut shares = BTreeMap::<_, Vec<_>>::new();
            for id in batch {
                for loser in supporters(id).filter(|agent| losers.contains(agent)) {
                    if cap.admits_name(&self[id].name) {
                        shares.entry(loser).or_default().push(self[id].name.clone());
                    }
                }
            }
            for (loser, share) in shares {
                plans.entry(loser.clone()).or_default().push(share);
            }
        }
        plans
    }
}
