//! Applies an event to the state. The same code serves live commits and replay.
//!
//! What an event of a released format does here, and whom it tells, must never change. A new rule
//! acts on a field that older events lack, or asks which format the world has reached.

mod claim;
mod clock;
mod conflict;
mod cost;
mod erasure;
mod fact;
mod knowledge;
mod map;
mod notice;
mod producer;
mod rank_set;
mod readiness;
mod redo;
mod report;
mod rival;
mod route;
mod run;
mod staleness;
mod structure;
mod support;
mod written;

use std::collections::BTreeSet;

use mwa_map::HarnessMap;
use mwa_protocol::{
    Code, NodeName, Problem,
    event::{Body, Event},
};

pub(crate) use self::report::Report;
use self::{rank_set::RankSet, structure::Structure};
use crate::{
    Short, sorted_set,
    state::{SlotId, World},
};

/// One event on its way into the state.
struct Pass<'a> {
    world: &'a mut World,
    report: Report,
    /// Slots whose value changed.
    changed: Short<SlotId>,
    /// Slots whose inputs must be compared again. One may be here twice.
    to_compare: Short<SlotId>,
    /// Slots whose readiness must be worked out again.
    unassessed: RankSet,
    answers: Vec<redo::Answered>,
    /// The event's changes are a run's or the rules' own, so they continue the chain that led there.
    continues: bool,
    /// Slots whose producer gave the standing value again, and the slots that turned fresh by that.
    repeated: Vec<SlotId>,
    turned_fresh: BTreeSet<SlotId>,
}

pub(crate) fn damaged(detail: impl std::fmt::Display) -> Problem {
    Problem::new(Code::Damaged, format!("the log does not add up: {detail}"))
}

impl World {
    /// The world to apply an event to. The first event makes it.
    pub fn for_event<'a>(
        world: &'a mut Option<Self>,
        event: &Event,
    ) -> Result<&'a mut Self, Problem> {
        match (world, &event.body) {
            (Some(world), _) => Ok(world),
            (empty, Body::Created { map, .. }) => {
                Ok(empty.insert(Self::empty(HarnessMap::from_log(map))))
            }
            _ => Err(damaged("it does not begin by creating the world")),
        }
    }

    /// After an error the state is unusable.
    pub fn apply(&mut self, event: &Event) -> Result<Report, Problem> {
        if event.revision != self.revision.next() {
            let (last, next) = (self.revision, event.revision);
            return Err(damaged(format_args!("revision {next} follows revision {last}")));
        }
        if !event.may_follow(self.time) {
            return Err(damaged(format_args!(
                "revision {} is dated before the one it follows",
                event.revision
            )));
        }
        let last_time = self.time;
        (self.revision, self.time) = (event.revision, event.time);
        let structure = Structure::of(self, &event.body);
        let mut pass = Pass {
            world: self,
            report: Report::default(),
            changed: Short::new(),
            to_compare: Short::new(),
            unassessed: RankSet::default(),
            answers: Vec::new(),
            continues: false,
            repeated: Vec::new(),
            turned_fresh: BTreeSet::new(),
        };
        match &event.body {
            Body::Created { format, .. } => pass.created(*format)?,
            Body::Upgraded { format } => pass.upgraded(*format)?,
            Body::ClockSetBack { by_ms } => pass.clock_set_back(last_time, *by_ms),
            Body::Rested { node, inputs, .. } => pass.rested(node, inputs)?,
            Body::MapChanged { map, voided } => pass.map_changed(map, voided)?,
            Body::Registered { agent, watches, entities, produces, resend, producers } => {
                pass.watch_entities(agent, entities)?;
                pass.registered(agent, watches, produces, *resend)?;
                producers.iter().try_for_each(|change| pass.producer_changed(agent, change))?;
            }
            Body::VersionApproved { agent, node } => pass.version_approved(agent, node)?,
            Body::DebounceEnded { nodes } => pass.debounce_ended(nodes)?,
            Body::Written(written) => pass.written(written)?,
            Body::Judged(verdict) => pass.judged(verdict)?,
            Body::Routed { through, update } => pass.routed(through, update.as_deref())?,
            Body::RedoRequested { nodes, brief } => pass.redo_requested(nodes, *brief)?,
            Body::RedoFailed { agent, node, reason, inputs, usage } => {
                pass.redo_failed(agent, node, reason, inputs, usage)?
            }
            Body::ChainStopped { node, .. } => pass.chain_stopped(node)?,
            Body::Resumed { agent, node, force } => pass.resumed(agent, node, *force)?,
            Body::Erased { nodes } => pass.erased(nodes)?,
            Body::Looked { through } => pass.looked(*through)?,
            Body::Claimed { claim } => pass.claimed(claim)?,
            Body::Released { token, expired, again } => pass.released(*token, *expired, *again)?,
        }
        pass.report_structure(structure, &event.body);
        pass.note_knowledge(event);
        pass.propagate_changes();
        // A member that turns out to be due makes its family stale, which takes another round.
        for _ in 0..=4 * pass.world.slots.len() + 4 {
            pass.refresh_staleness();
            pass.refresh_readiness();
            if pass.to_compare.is_empty() {
                pass.book_cut_off();
                pass.report.touched = sorted_set(pass.report.touched);
                pass.report.windows = sorted_set(pass.report.windows);
                pass.report
                    .touched
                    .iter()
                    .for_each(|&id| pass.world[id].touched_at = event.revision);
                #[cfg(debug_assertions)]
                pass.report.touched.iter().for_each(|&id| pass.world.assert_invariants(id));
                return Ok(pass.report);
            }
        }
        Err(damaged(format_args!("what is stale after revision {} cannot be told", event.revision)))
    }
}

impl Pass<'_> {
    fn slot(&mut self, node: &NodeName) -> Result<SlotId, Problem> {
        let before = self.world.slots.made();
        let revision = self.world.revision;
        let unknown = || damaged(format_args!("revision {revision} names an unknown node"));
        let id = self.world.intern(node).ok_or_else(unknown)?;
        (before..self.world.slots.made()).for_each(|new| self.reassess(SlotId(new)));
        Ok(id)
    }

    fn reassess(&mut self, id: SlotId) {
        self.unassessed.insert(self.world.rank(id));
    }

    /// Notes that a slot reads differently, which may also change its readiness.
    fn touch(&mut self, id: SlotId) {
        self.report.touched.push(id);
        self.reassess(id);
        for waiting in std::mem::take(&mut self.world[id].awaited_by) {
            if self.world.slots.get(waiting).is_some() {
                self.reassess(waiting);
            }
        }
    }
}
