//! Writes the rows for an event that has just been applied.

use mwa_protocol::{
    AgentName, Confidence, Conflict, News, Notice, Problem, Revision, Value,
    event::{Action, Body, Episode, Event, Outcome, Written},
};

use super::{
    Archive, Recorded, Settlement, Window,
    key::{Key, Table},
};
use crate::{
    Store,
    apply::Trace,
    state::{SlotId, World},
};

impl<S: Store> Archive<S> {
    /// `json` is the event as it is logged.
    pub fn record(
        &mut self,
        world: &World,
        event: &Event,
        json: Vec<u8>,
        trace: &mut Trace,
    ) -> Result<(), Problem> {
        let revision = event.revision;
        self.staged.insert(Key::of(Table::Event).revision(revision).0, json);
        for conflict in trace.closed.drain(..) {
            self.record_conflict(conflict);
        }
        match &event.body {
            Body::Created { .. } | Body::MapChanged { .. } => {
                self.put(Key::of(Table::Map).revision(revision), &())
            }
            Body::Written(written) => self.record_written(world, event, written)?,
            _ => {}
        }
        for &id in &trace.unset {
            self.record_unsetting(world, id);
        }
        for &id in &trace.touched {
            self.put(
                Key::of(Table::Version).text(world[id].name.as_str()).revision(revision),
                &world.version(id),
            );
        }
        for &id in &trace.windows {
            self.record_window(world, id);
        }
        for &(episode, status, conflict) in &trace.episodes {
            self.put(
                Key::of(Table::Settlement).revision(episode),
                &Settlement { status, conflict },
            );
        }
        for dispute in trace.opened.iter().filter_map(|id| world.disputes.get(id)) {
            self.put(Key::of(Table::Conflict).revision(dispute.id), &());
            self.put(
                Key::of(Table::NodeConflict)
                    .text(world[dispute.slot].name.as_str())
                    .revision(dispute.id),
                &(),
            );
        }
        for (agent, notice) in &trace.notices {
            self.record_notice(world, agent, notice.clone());
        }
        Ok(())
    }

    pub fn record_settled(&mut self, revision: Revision, settled: bool) {
        self.put(Key::of(Table::Settled).revision(revision), &settled);
    }

    fn record_written(
        &mut self,
        world: &World,
        event: &Event,
        written: &Written,
    ) -> Result<(), Problem> {
        let (revision, time) = (event.revision, event.time);
        if let Some(id) = &written.id {
            self.put(
                Key::of(Table::WriteId).text(written.agent.as_str()).text(id),
                &(revision, time),
            );
        }
        if let Some(id) = written.overturns
            && let Some(conflict) =
                self.get::<Option<Conflict>>(&Key::of(Table::Conflict).revision(id))?.flatten()
        {
            self.record_conflict(Conflict { overturned: Some(revision), ..conflict });
        }
        for episode in &written.episodes {
            let recorded = Recorded { agent: written.agent.clone(), time, episode };
            self.put(
                Key::of(Table::Episode).text(episode.node.as_str()).revision(revision),
                &recorded,
            );
            let Some(from) = episode.valid_from else { continue };
            let windows = Key::of(Table::Window).text(episode.node.as_str());
            match episode.outcome {
                Outcome::Backdated { .. } => {
                    let authority = world.map.authority(&written.agent);
                    let window = Window { fact: revision, from, authority, overwritten: None };
                    self.put(windows.time(from).revision(revision), &window);
                }
                Outcome::Applied { replaces: Revision::UNSET, .. } => {
                    let later =
                        self.rows::<Window>(windows.clone().time(from).end(), windows.end(), false);
                    for (key, window, _) in later.collect::<Result<Vec<_>, _>>()? {
                        if key.last_revision() < revision
                            && window.overwritten.is_none_or(|at| at > revision)
                        {
                            self.put(key, &Window { overwritten: Some(revision), ..window });
                        }
                    }
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// A node's history shows a retraction by a constraint or a map change like any other.
    fn record_unsetting(&mut self, world: &World, id: SlotId) {
        let slot = &world[id];
        let Some(change) = &slot.last_change else { return };
        let episode = Episode {
            node: slot.name.clone(),
            action: Action::Retraction,
            value: Value::default(),
            confidence: Confidence::CERTAIN,
            reason: change.reason.clone(),
            saw: None,
            inputs: Vec::new(),
            valid_from: None,
            outcome: Outcome::Applied { replaces: Revision::UNSET, merged: None },
            resolution: None,
        };
        let recorded = Recorded { agent: change.agent.clone(), time: world.time, episode };
        self.put(
            Key::of(Table::Episode).text(slot.name.as_str()).revision(world.revision),
            &recorded,
        );
    }

    fn record_window(&mut self, world: &World, id: SlotId) {
        let slot = &world[id];
        let Some(change) = &slot.last_change else { return };
        let (fact, from) =
            (slot.fact.as_ref().map(|fact| fact.position.revision), change.valid_from);
        let window = Window {
            fact: fact.unwrap_or_default(),
            from,
            authority: world.authority_on(slot),
            overwritten: None,
        };
        self.put(
            Key::of(Table::Window).text(slot.name.as_str()).time(from).revision(change.revision),
            &window,
        );
    }

    /// Values are left out of conflicts and notices, and looked up when these are read.
    fn record_conflict(&mut self, mut conflict: Conflict) {
        conflict.rivals.iter_mut().for_each(|rival| rival.value = Value::default());
        self.put(Key::of(Table::Conflict).revision(conflict.id), &conflict);
    }

    fn record_notice(&mut self, world: &World, agent: &AgentName, mut notice: Notice) {
        match &mut notice.news {
            News::WorldUpdate(update) => update.value = Value::default(),
            News::ConflictLost(loss) => loss.winner_value = Value::default(),
            // `based_on` has no revision for a family's members, so each input's takes its place.
            News::Redo(redo) => {
                for (node, value) in &mut redo.inputs {
                    let revision = world.slot(node.as_str()).map(|slot| slot.revision().0);
                    *value = serde_json::Value::from(revision).into();
                }
            }
        }
        self.put(Key::of(Table::Notice).text(agent.as_str()).number(notice.seq), &notice);
    }
}
