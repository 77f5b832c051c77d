//! Keeps what each event changed, and adds the changes that only the past can tell: the windows
//! that a backdated fact cuts short, and the members that a family had when it was read.

use std::collections::BTreeSet;

use mwa_map::Strategy;
use mwa_protocol::{
    BasedOn, Change, Link, NodeName, Problem, Revision, Statement, Time, UnroutedChange,
    event::{Body, Episode, Event, FactRef, Outcome},
    fold_name,
    limits::{LISTED, TYPED_PREDICATES},
};

use super::{
    Index,
    key::{EntryKey, Series},
    unpack,
};
use crate::{
    IndexStore,
    apply::Report,
    state::{Slot, SlotId, SlotInput, World},
};

impl<S: IndexStore> Index<S> {
    /// Comes before the event's windows are recorded.
    pub(super) fn record_changes(
        &mut self,
        world: &World,
        event: &Event,
        report: &mut Report,
    ) -> Result<(), Problem> {
        let episodes = match &event.body {
            Body::Written(written) => written.episodes.as_slice(),
            _ => &[],
        };
        for episode in episodes {
            if episode.whole_value().is_none() {
                mark_as_edit(report, &episode.node);
            }
            let until = match episode.outcome {
                Outcome::Backdated { valid_to } => valid_to,
                Outcome::Applied { replaces: Revision::UNSET, .. } => event.time,
                _ => continue,
            };
            if let Some(from) = episode.valid_from {
                self.cut_windows(&episode.node, from, until, report)?;
            }
        }
        for (id, old) in std::mem::take(&mut report.old_inputs) {
            self.record_inputs(world, id, &old, episodes, report)?;
        }
        if world.entities.predicates.len() > TYPED_PREDICATES {
            mark_rare_predicates(world, episodes, report);
        }
        let place = EntryKey::revision(event.revision);
        if !report.unrouted.is_empty() {
            self.tails.append_packed(
                Series::Unrouted,
                place,
                &Vec::from_iter(report.unrouted.values()),
            );
        }
        if !report.changes.is_empty() {
            self.tails.append_packed(Series::Changes, place, &report.changes.as_slice());
        }
        Ok(())
    }

    /// Each event's changes, with their size in bytes.
    pub fn changes(
        &self,
        after: Revision,
    ) -> impl Iterator<Item = Result<(Revision, Vec<Change>, usize), Problem>> {
        self.entries_beyond(Series::Changes, EntryKey::revision(after), false).map(|entry| {
            let (place, entry) = entry?;
            Ok((Revision(place.number), unpack(&entry)?, entry.len()))
        })
    }

    /// Event by event.
    pub fn unrouted(
        &self,
        after: Revision,
    ) -> impl Iterator<Item = Result<Vec<UnroutedChange>, Problem>> {
        self.entries_beyond(Series::Unrouted, EntryKey::revision(after), false)
            .map(|entry| unpack(&entry?.1))
    }

    /// The window that holds `from` now ends there, and those that begin before `until` are empty.
    fn cut_windows(
        &self,
        node: &NodeName,
        from: Time,
        until: Time,
        report: &mut Report,
    ) -> Result<(), Problem> {
        let holding = self.window(node, from, Revision(u64::MAX))?.map(Ok);
        let later = self.windows(node, EntryKey::end_of(from), EntryKey::end_of(until), false);
        for window in holding.into_iter().chain(later.map(|it| it.map(|(_, window)| window))) {
            let window = window?;
            if window.fact != Revision::UNSET && window.overwritten.is_none() && window.from < until
            {
                let fact = FactRef { node: node.clone(), revision: window.fact };
                report.changes.push(Change::Cut { fact, valid_to: from.max(window.from) });
            }
        }
        Ok(())
    }

    /// Links the standing fact to its inputs, in the place of those last recorded for it.
    fn record_inputs(
        &mut self,
        world: &World,
        id: SlotId,
        old: &[SlotInput],
        episodes: &[Episode],
        report: &mut Report,
    ) -> Result<(), Problem> {
        let slot = &world[id];
        let Some(position) = slot.position() else { return Ok(()) };
        let is_new = slot.changed_at() == world.revision;
        let mut inputs = world.based_on(&position.inputs);
        // Each edit of a list is a new fact, so links to all its inputs would grow with the square.
        let is_long_list = inputs.len() > LISTED
            && world.declaration(id).is_some_and(|node| node.strategy == Strategy::Merge);
        let is_plain =
            !is_long_list && position.inputs.iter().all(|it| world[it.slot].family.is_none());
        let fact = FactRef { node: slot.name.clone(), revision: position.revision };
        if is_new && is_plain {
            report.changes.extend(derivations(&fact, inputs).map(Change::Linked));
            return Ok(());
        }
        let old = if is_new { BasedOn::new() } else { world.based_on(old) };
        if inputs == old {
            return Ok(());
        }
        if is_long_list {
            let own = episodes.iter().filter(|it| it.node == slot.name).flat_map(|it| &it.inputs);
            let read: BTreeSet<_> = own.map(|input| &input.node).collect();
            inputs.retain(|node, _| read.contains(node));
        }
        let (series, place) = (Series::Inputs(&slot.name), EntryKey::revision(world.revision));
        let last = if is_new { None } else { self.entry_by(series, place)? };
        let last = last.filter(|(at, _)| at.number >= slot.changed_at().0);
        let old_links: BTreeSet<_> = match &last {
            Some((_, entry)) => unpack(entry)?,
            None => derivations(&fact, old).collect(),
        };
        let links = match is_long_list && !is_new {
            true => old_links.clone(),
            false => self.links(world, &fact, inputs)?,
        };
        report.relink(&old_links, &links);
        if last.map_or(!is_plain, |_| links != old_links) {
            self.tails.append_packed(series, place, &links);
        }
        Ok(())
    }

    fn links(
        &self,
        world: &World,
        fact: &FactRef,
        inputs: BasedOn,
    ) -> Result<BTreeSet<Link>, Problem> {
        let (mut links, mut read) = (BTreeSet::new(), Vec::new());
        for (node, revision) in inputs {
            match world.slot(node.as_str()).filter(|slot| slot.family.is_some()) {
                Some(whole) => {
                    let family = world.graph_name(whole);
                    links.insert(Link::Gathers { fact: fact.clone(), family, revision });
                    let members = self.few_members(world, whole, revision)?;
                    read.extend(members.into_iter().map(|it| (it.node, it.revision)));
                }
                None => read.push((node, revision)),
            }
        }
        links.extend(derivations(fact, read));
        Ok(links)
    }

    /// The facts that stood in a family at a revision, or none if they are many. Otherwise a summary
    /// of a thousand files would add a thousand links each time it is redone.
    fn few_members(
        &self,
        world: &World,
        whole: &Slot,
        at: Revision,
    ) -> Result<Vec<FactRef>, Problem> {
        let mut facts = Vec::new();
        for member in whole.members().map(|id| &world[id]) {
            let revision = match member.changed_at() <= at {
                true => member.position().map(|fact| fact.revision),
                false => self.node_state(&member.name, at)?.fact.map(|fact| fact.revision),
            };
            facts.extend(revision.map(|revision| FactRef { node: member.name.clone(), revision }));
            if facts.len() > LISTED {
                return Ok(Vec::new());
            }
        }
        for node in self.retired_members(world, whole, at.next())?.into_values() {
            facts.extend(
                self.node_state(&node, at)?.fact.map(|it| FactRef { node, revision: it.revision }),
            );
            if facts.len() > LISTED {
                return Ok(Vec::new());
            }
        }
        Ok(facts)
    }
}

fn derivations(
    fact: &FactRef,
    inputs: impl IntoIterator<Item = (NodeName, Revision)>,
) -> impl Iterator<Item = Link> {
    let inputs = inputs.into_iter().map(|(node, revision)| FactRef { node, revision });
    inputs
        .filter(move |input| input.revision != Revision::UNSET && input != fact)
        .map(|input| Link::DerivedFrom { fact: fact.clone(), input })
}

/// A database has only so many relationship types, for all of its worlds.
fn mark_rare_predicates(world: &World, episodes: &[Episode], report: &mut Report) {
    let is_rare = |fact: &FactRef| {
        let written = episodes.iter().find(|episode| episode.node == fact.node).map(|it| &it.value);
        let value = written.or(world.slot(fact.node.as_str())?.value())?;
        let predicate = fold_name(&Statement::of(&fact.node, value)?.predicate);
        Some(world.entities.predicates.get(&predicate)?.number >= TYPED_PREDICATES)
    };
    let rare = report.changes.iter().filter_map(|change| match change {
        Change::Asserted { fact, .. } if is_rare(fact)? => {
            Some(Change::RarePredicate(fact.clone()))
        }
        _ => None,
    });
    report.changes.extend(Vec::from_iter(rare));
}

fn mark_as_edit(report: &mut Report, list: &NodeName) {
    for change in &mut report.changes {
        if let Change::Asserted { fact, is_value_logged, .. } = change
            && fact.node == *list
        {
            *is_value_logged = false;
        }
    }
}
