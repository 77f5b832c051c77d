//! Makes slots and joins them along the map's edges and along recorded inputs.

use std::{collections::BTreeSet, sync::Arc};

use itertools::{EitherOrBoth, Itertools};
use mwa_map::{DeclarationId, Grouping, HarnessMap};
use mwa_protocol::{Code, NodeName, Problem, SEARCHES};

use super::{Cycle, Family, Slot, SlotId, SlotInput, World};
use crate::sorted_set;

/// The name of a declaration's slot: the member `key` of a family, else the bare name.
pub(super) fn slot_name(
    map: &HarnessMap,
    id: DeclarationId,
    key: Option<&str>,
) -> Option<NodeName> {
    let declaration = map.declaration(id);
    match key {
        Some(key) if declaration.family => NodeName::member(&declaration.base, key).ok(),
        _ if declaration.family => NodeName::new(&declaration.base).ok(),
        _ => Some(declaration.name.clone()),
    }
}

impl World {
    /// The declaration of a node, or of a family given by its bare name.
    pub fn declared(&self, name: &NodeName) -> Option<DeclarationId> {
        self.map.find(name).or_else(|| self.family_named(name))
    }

    pub fn family_named(&self, name: &NodeName) -> Option<DeclarationId> {
        let slot = self.slot(name.as_str()).filter(|slot| slot.family.is_some())?;
        slot.declaration.map(DeclarationId)
    }

    /// The slot of declaration `id` that goes with `key`.
    pub fn slot_name(&self, id: DeclarationId, key: Option<&str>) -> Option<NodeName> {
        slot_name(&self.map, id, key)
    }

    /// A member's parent in another family is the member with the same key or, along an edge with
    /// `by`, the group with that key. A plain node's is the family as a whole.
    pub fn parent_names(&self, node: &NodeName, id: DeclarationId) -> Vec<NodeName> {
        let key = node.split().1;
        let name = |parent| match self.map.declaration(parent).grouping(id).zip(key) {
            Some((grouping, key)) => NodeName::member(&grouping.base, key).ok(),
            None => self.slot_name(parent, key),
        };
        let parents = self.map.declaration(id).parents.iter().filter(|&&parent| parent != id);
        parents.copied().filter_map(name).collect()
    }

    /// The node of the declaration `child` that lies below a member of `parent`.
    pub fn child_name(
        &self,
        parent: DeclarationId,
        child: DeclarationId,
        member: &NodeName,
    ) -> Option<NodeName> {
        let key = member.split().1;
        match self.map.declaration(parent).grouping(child).zip(key) {
            Some((grouping, key)) => self.slot_name(child, Some(&grouping.group_of(key).ok()?)),
            None => self.slot_name(child, key),
        }
    }

    /// Refuses a member that would be in no group, here or further down, since nothing would miss it.
    pub fn check_groups(&self, node: &NodeName, declared: DeclarationId) -> Result<(), Problem> {
        let key = node.split().1.filter(|_| !self.map.declaration(declared).children.is_empty());
        let mut pending = Vec::from_iter(key.map(|key| (declared, key.to_owned())));
        let mut seen = BTreeSet::new();
        while let Some((id, key)) = pending.pop() {
            let declaration = self.map.declaration(id);
            for &child in declaration.children.iter().filter(|&&it| self.map.declaration(it).family)
            {
                let group = |grouping: &Grouping| {
                    let group = grouping.group_of(&key).and_then(|group| {
                        NodeName::member(&grouping.base, &group)
                            .map(|_| group)
                            .map_err(|it| it.detail)
                    });
                    group.map_err(|cause| {
                        let (by, child) = (&grouping.by, &self.map.declaration(child).name);
                        let detail = format!(
                            "{node} is in no group of {child}: `{by}` fails on {key:?}: {cause}"
                        );
                        Problem::new(Code::InvalidName, detail)
                    })
                };
                let below = (child, declaration.grouping(child).map_or(Ok(key.clone()), group)?);
                if seen.insert(below.clone()) {
                    pending.push(below);
                }
            }
        }
        Ok(())
    }

    /// The bare name of the family that a group is part of.
    pub fn family_of_group(&self, group: &NodeName) -> Option<NodeName> {
        self.slot_name(self.map.find_group(group)?, None)
    }

    /// Whether `input` is `node`, or a family or group that has it as a member.
    pub fn includes(&self, input: &NodeName, node: &NodeName) -> bool {
        let is_in_group = |id: SlotId| self[id].groups.iter().any(|&it| self[it].name == *input);
        input.covers(node) || self.id(node.as_str()).is_some_and(is_in_group)
    }

    /// The slot for a node. A new member brings along those with its key in adjoining families.
    pub fn intern(&mut self, node: &NodeName) -> Option<SlotId> {
        if let Some(id) = self.id(node.as_str()) {
            return Some(id);
        }
        self.map.find(node)?;
        let id = self.add(node.clone());
        self.link(vec![id]);
        self.extend_cycles(&Vec::from_iter((id.0..self.slots.made()).map(SlotId)));
        Some(id)
    }

    /// Joins all slots anew for the current map. Staleness and readiness start from nothing.
    pub fn relink(&mut self) {
        for id in self.ids() {
            let slot = &mut self[id];
            (slot.declaration, slot.family, slot.member_of) = (None, None, None);
            (slot.stale, slot.expected, slot.blocking, slot.stuck) = (None, false, false, false);
            slot.groups.clear();
            slot.parents.clear();
            slot.children.clear();
            slot.dependants.clear();
        }
        (self.backward_inputs, self.known_cycles) = Default::default();
        self.routing.read_off_map.clear();
        self.ready.clear();
        self.overtaken.clear();
        self.due.clear();
        self.corrections.clear();
        self.suspects.clear();
        self.unsettled.clear();
        self.held.clear();
        for index in 0..self.map.with_built_ins().len() {
            let Some(name) = self.slot_name(DeclarationId(index), None) else { continue };
            let id = self.id(name.as_str()).unwrap_or_else(|| self.add(name));
            self[id].declaration = Some(index);
            if self.map.with_built_ins()[index].family {
                self[id].family = Some(Box::<Family>::default());
            }
        }
        let nodes = self.ids().filter(|&id| self[id].family.is_none()).collect();
        self.link(nodes);
        for id in self.ids() {
            self.note_off_map_inputs(id);
            for input in self[id].inputs().to_vec() {
                if self[input.slot].dependants.insert(id) && self.may_have_inputs(input.slot) {
                    self.backward_inputs.add(self.rank(input.slot).0, self.rank(id).0);
                }
            }
            for other in self[id].runs.beside.keys().copied().collect::<Vec<_>>() {
                self.backward_inputs.add(self.rank(id).0, self.rank(other).0);
            }
        }
    }

    pub fn add(&mut self, name: NodeName) -> SlotId {
        let id = SlotId(self.slots.made());
        self.names.insert(name.clone(), id);
        self.slots.insert(id, Box::new(Slot::new(name)));
        id
    }

    fn link(&mut self, mut pending: Vec<SlotId>) {
        let map = self.map.clone();
        while let Some(id) = pending.pop() {
            let name = self[id].name.clone();
            let Some(declared) = map.find(&name) else { continue };
            let declaration = map.declaration(declared);
            self[id].declaration = Some(declared.0);
            if declaration.family {
                if let Some(whole) = self.id(&declaration.base) {
                    self[id].member_of = Some(whole);
                    self.join_family(id, whole);
                }
                let key = name.split().1.unwrap_or_default();
                let mut adjoining = Vec::new();
                for &parent in &declaration.parents {
                    match map.declaration(parent).grouping(declared) {
                        Some(grouping) => _ = self.group(parent, &grouping.base, key),
                        None => adjoining.extend(slot_name(&map, parent, Some(key))),
                    }
                }
                for &child in &declaration.children {
                    let Some(below) = self.child_name(declared, child, &name) else { continue };
                    let group = declaration.grouping(child).zip(below.split().1);
                    if let Some(group) =
                        group.and_then(|(it, key)| self.group(declared, &it.base, key))
                    {
                        self[id].groups.push(group);
                        self.join_family(id, group);
                    }
                    adjoining.push(below);
                }
                for sibling in adjoining {
                    if self.id(sibling.as_str()).is_none() {
                        pending.push(self.add(sibling));
                    }
                }
            }
            for parent in self.parent_names(&name, declared) {
                let Some(parent) = self.id(parent.as_str()) else { continue };
                self[id].parents.push(parent);
                self[parent].children.insert(id);
            }
        }
    }

    /// The slot of a group of the members of `family`.
    fn group(&mut self, family: DeclarationId, base: &str, key: &str) -> Option<SlotId> {
        let name = NodeName::member(base, key).ok()?;
        let id = self.id(name.as_str()).unwrap_or_else(|| self.add(name));
        // A new map may give it other members, so what was read of it before cannot be its last.
        let revision = self.map_revision;
        self[id].declaration = Some(family.0);
        self[id].family.get_or_insert_with(|| {
            Box::new(Family { is_group: true, revision, ..Family::default() })
        });
        Some(id)
    }

    fn join_family(&mut self, id: SlotId, whole: SlotId) {
        let slot = &self[id];
        let (name, digest) = (slot.name.clone(), slot.digest());
        let (set, changed_at) = (slot.is_set(), slot.changed_at());
        if let Some(family) = &mut self[whole].family {
            family.members.insert(id);
            family.digest = family.digest.toggle_member(name.as_str(), digest);
            family.partial_digest = family.partial_digest.toggle_member(name.as_str(), digest);
            family.set += usize::from(set);
            family.revision = family.revision.max(changed_at);
        }
    }

    /// Replaces the inputs of the standing fact. Gives the cycles that this may have changed.
    pub fn rest_on(&mut self, id: SlotId, inputs: Vec<SlotInput>) -> Vec<Arc<Cycle>> {
        let slots = |inputs: &[SlotInput]| sorted_set(inputs.iter().map(|it| it.slot).collect());
        let Some(fact) = &mut self[id].fact else { return Vec::new() };
        let (old, new) = (slots(&fact.position.inputs), slots(&inputs));
        // A search that goes back along inputs must find none without its edge.
        fact.position.inputs.retain(|input| new.binary_search(&input.slot).is_ok());
        let mut changed = Vec::new();
        for found in old.into_iter().merge_join_by(new, SlotId::cmp) {
            let (input, is_new) = match found {
                EitherOrBoth::Left(input) => (input, false),
                EitherOrBoth::Right(input) => (input, true),
                EitherOrBoth::Both(..) => continue,
            };
            let edit = |world: &mut Self| match is_new {
                true => _ = world[input].dependants.insert(id),
                false => _ = world[input].dependants.remove(&id),
            };
            match is_new {
                _ if !self.may_have_inputs(input) => edit(self),
                true => changed.extend(self.add_edge(input, id, edit)),
                false => changed.extend(self.remove_edge(input, id, edit)),
            }
        }
        self[id].fact.iter_mut().zip([inputs]).for_each(|(fact, new)| fact.position.inputs = new);
        self.note_off_map_inputs(id);
        changed
    }

    /// A version or a search rests on nothing, so it closes no cycle.
    fn may_have_inputs(&self, id: SlotId) -> bool {
        let slot = &self[id];
        slot.version.is_none() && !(self.is_built_in(id) && slot.name.split().0 == SEARCHES)
    }

    /// A slot as it is now.
    pub fn as_input(&self, slot: SlotId) -> SlotInput {
        let (revision, digest) = (self[slot].revision(), self[slot].digest());
        SlotInput { slot, revision, digest, assumed: false, partial: false }
    }

    /// An input as it is now.
    pub fn renewed(&self, input: SlotInput) -> SlotInput {
        let slot = &self[input.slot];
        SlotInput { revision: slot.revision(), digest: slot.digest_as(input.partial), ..input }
    }

    /// A node's parents and the inputs of `inputs` that the map still has, each once, as they are
    /// now. A member is left out when its whole family is there.
    pub fn current_sources(&self, id: SlotId, inputs: &[SlotInput]) -> Vec<SlotInput> {
        let all = self[id].parents.iter().copied().chain(inputs.iter().map(|input| input.slot));
        let all: BTreeSet<_> = all.collect();
        let wanted = |&&source: &&SlotId| {
            let slot = &self[source];
            slot.declaration.is_some() && !slot.member_of.is_some_and(|whole| all.contains(&whole))
        };
        all.iter().filter(wanted).map(|&source| self.as_input(source)).collect()
    }
}
