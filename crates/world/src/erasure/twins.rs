//! Replays the old log and the new one side by side, and holds them against each other.

use std::mem::discriminant;

use mwa_protocol::{Change, Digest, Problem, event::Event};

use super::{redaction::Redaction, refusal};
use crate::{
    apply::{Report, damaged},
    state::{Slot, SlotId, World, toggle_stuck},
};

/// A node has the same [`SlotId`] in both, whatever has become of its name.
#[derive(Default)]
pub(super) struct Twins {
    old: Option<World>,
    new: Option<World>,
}

/// Both worlds after one event.
pub(super) struct Step<'a> {
    pub old: &'a World,
    new: &'a World,
    reports: (Report, Report),
}

fn diverged(world: &World) -> Problem {
    refusal(format_args!("without it, revision {} would not do what it did", world.revision))
}

impl Twins {
    pub fn apply(&mut self, old: &Event, new: &Event) -> Result<Step<'_>, Problem> {
        let (old_world, new_world) =
            (World::for_event(&mut self.old, old)?, World::for_event(&mut self.new, new)?);
        let old_report = old_world.apply(old)?;
        let new_report = new_world.apply(new).map_err(|_| diverged(old_world))?;
        if old_world.slots.made() != new_world.slots.made() {
            return Err(diverged(old_world));
        }
        Ok(Step { old: old_world, new: new_world, reports: (old_report, new_report) })
    }

    pub fn worlds(&self) -> Option<(&World, &World)> {
        self.old.as_ref().zip(self.new.as_ref())
    }

    /// Compares all that stands at the end, and gives the old world and the new.
    pub fn finish(self, redaction: &Redaction) -> Result<(World, World), Problem> {
        let (old, new) = self.old.zip(self.new).ok_or_else(|| damaged("it is empty"))?;
        let is_alike = |id| {
            let rewritten =
                |value| redaction.value(&old[id].name, value).unwrap_or_else(|| value.clone());
            outline(&old, id) == outline(&new, id)
                && redaction.name(&old[id].name).as_ref() == Ok(&new[id].name)
                && old[id].value().map(rewritten).as_ref() == new[id].value()
        };
        if old.ids().all(is_alike) { Ok((old, new)) } else { Err(diverged(&old)) }
    }
}

impl Step<'_> {
    /// For each node that the event touched, the digests under which it can be read, old and new.
    pub fn digests(&self) -> impl Iterator<Item = (SlotId, Digest, Digest)> {
        let (old, new) = (self.old, self.new);
        self.reports.0.touched.iter().flat_map(move |&id| {
            // Who is stuck follows from digests that the new world may not have right yet.
            let partial = old[id].family.as_ref().map(|family| {
                let stuck = family.stuck.keys().map(|&member| &new[member]);
                let leave_out = |digest, it: &Slot| toggle_stuck(digest, &it.name, it.digest());
                (id, family.partial_digest, stuck.fold(new[id].digest(), leave_out))
            });
            partial.into_iter().chain([(id, old[id].digest(), new[id].digest())])
        })
    }

    pub fn check(&self) -> Result<(), Problem> {
        let (old, new) = (self.old, self.new);
        let mut touched = self.reports.0.touched.iter().chain(&self.reports.1.touched);
        let is_alike = effects(old, &self.reports.0) == effects(new, &self.reports.1)
            && touched.all(|&id| outline(old, id) == outline(new, id));
        if is_alike { Ok(()) } else { Err(diverged(old)) }
    }
}

/// Whom an event told what, and what else it did, without any user's text.
fn effects<'a>(world: &'a World, report: &'a Report) -> impl PartialEq + 'a {
    let notices = report.notices.iter().map(|(agent, notice)| {
        (agent, notice.seq, discriminant(&notice.body), world.id(notice.body.node().as_str()))
    });
    let closed =
        report.closed.iter().map(|conflict| (conflict.id, conflict.status, conflict.leader));
    let episodes = report.changes.iter().filter_map(|change| match change {
        Change::Episode { episode, status, conflict } => Some((episode.revision, status, conflict)),
        _ => None,
    });
    let counts = [
        world.facts,
        world.claims.len(),
        world.ready.len(),
        world.due.len(),
        world.unsettled.len(),
    ];
    (
        Vec::from_iter(notices),
        Vec::from_iter(closed),
        Vec::from_iter(episodes),
        &report.opened,
        counts,
    )
}

/// How a node stands, without any user's text.
fn outline(world: &World, id: SlotId) -> impl PartialEq + '_ {
    let slot = &world[id];
    let positions = world.positions(id).map(|it| (it.revision, &it.supporters, world.is_fresh(it)));
    let work = (discriminant(&slot.redo), slot.claim, slot.expected, slot.blocking, slot.stuck);
    (
        slot.revision(),
        slot.is_stale(),
        slot.has_changed_input(),
        slot.conflict,
        Vec::from_iter(positions),
        work,
    )
}
