//! Writes the rows for an event that has just been applied.

use mwa_protocol::{
    Change, Confidence, Conflict, EndCause, NodeName, Problem, Revision, Time, Value,
    event::{Action, Body, Episode, Event, Outcome, Written},
    to_json,
};

use super::{
    EpisodeVerdict, Index, Recorded, StoredNotice, Window,
    key::{EntryKey, Key, Series, Table},
};
use crate::{
    IndexStore,
    apply::Report,
    state::{SlotId, World},
};

/// A past list is put together from at most this many edits.
const MOST_EDITS: u32 = 32;

/// Now and then an edit is indexed with the list that it led to.
fn with_whole_list(world: &World, episode: &Episode) -> Option<Episode> {
    let (None, Outcome::Applied { replaces, .. }) = (episode.whole_value(), &episode.outcome)
    else {
        return None;
    };
    let fact =
        world.standing(episode.node.as_str()).filter(|it| it.edits.is_multiple_of(MOST_EDITS))?;
    let merged = Some(fact.position.value.clone());
    Some(Episode { outcome: Outcome::Applied { replaces: *replaces, merged }, ..episode.clone() })
}

impl<S: IndexStore> Index<S> {
    /// `json` is the event as it is logged.
    pub fn record(
        &mut self,
        world: &World,
        event: &Event,
        json: &[u8],
        report: &mut Report,
    ) -> Result<(), Problem> {
        let revision = event.revision;

        let place = EntryKey::revision(revision);
        self.tails.append(Series::Events, place, json);
        self.record_changes(world, event, report)?;
        for conflict in report.closed.drain(..) {
            self.record_conflict(conflict);
        }
        match &event.body {
            Body::Created { .. } | Body::MapChanged { .. } => {
                self.put(Key::of(Table::Map).revision(revision), &())
            }
            Body::Written(written) => self.record_written(world, event, written)?,
            Body::ClockSetBack { .. } => {
                for &id in &report.windows {
                    self.overwrite_after(&world[id].name, event.time, revision)?;
                }
            }
            _ => {}
        }
        for change in &report.changes {
            match change {
                Change::Ended { fact, by: EndCause::Constraint | EndCause::MapChange, .. } => {
                    self.record_unsetting(world, &fact.node);
                }
                &Change::Episode { ref episode, status, conflict } => {
                    let key = Key::of(Table::EpisodeVerdict).revision(episode.revision);
                    self.put(key, &EpisodeVerdict { status, conflict });
                }
                &Change::Conflict { id, ref node, .. } if id == revision => {
                    self.put(Key::of(Table::Conflict).revision(id), &());
                    self.put(Key::of(Table::NodeConflict).text(node.as_str()).revision(id), &());
                }
                _ => {}
            }
        }
        for &id in &report.touched {
            let series = Series::States(&world[id].name);
            self.tails.append_packed(series, place, &world.node_state(id));
        }
        for &id in &report.windows {
            self.record_window(world, id);
        }
        for (agent, notice) in &report.notices {
            self.tails.append_packed(
                Series::Notices(agent),
                EntryKey::number(notice.seq),
                &StoredNotice::of(world, notice),
            );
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
                &(revision, time.micros()),
            );
        }
        if let Some(id) = written.overturns
            && let Some(conflict) =
                self.get::<Option<Conflict>>(&Key::of(Table::Conflict).revision(id))?.flatten()
        {
            self.record_conflict(Conflict { overturned: Some(revision), ..conflict });
        }
        for episode in &written.episodes {
            let recorded = |episode: &Episode| {
                to_json(&Recorded { agent: written.agent.clone(), time, episode })
            };
            let entry = match with_whole_list(world, episode) {
                Some(episode) => recorded(&episode),
                None if written.episodes.len() == 1 => Vec::new(),
                None => recorded(episode),
            };
            let series = Series::Episodes(&episode.node);
            self.tails.append(series, EntryKey::revision(revision), &entry);
            self.record_answer(world, &written.agent, episode)?;
            let Some(from) = episode.valid_from else { continue };
            match episode.outcome {
                Outcome::Backdated { .. } => {
                    let authority = world.map.authority(&written.agent);
                    let window = Window { fact: revision, from, authority, overwritten: None };
                    self.amend(&episode.node, EntryKey::dated(from, revision), window);
                }
                Outcome::Applied { replaces: Revision::UNSET, .. } => {
                    self.overwrite_after(&episode.node, from, revision)?;
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// A node's history shows a retraction by a constraint or a map change like any other.
    fn record_unsetting(&mut self, world: &World, node: &NodeName) {
        let change = world.slot(node.as_str()).and_then(|slot| slot.last_change.as_ref());
        let Some(change) = change else { return };
        let episode = Episode {
            node: node.clone(),
            action: Action::Retraction,
            value: Value::default(),
            confidence: Confidence::CERTAIN,
            reason: change.reason.clone(),
            saw: None,
            inputs: Vec::new(),
            valid_from: None,
            removed: None,
            run: None,
            follows: false,
            keeps: Default::default(),
            version: None,
            cached: None,
            usage: Vec::new(),
            outcome: Outcome::Applied { replaces: Revision::UNSET, merged: None },
            resolution: None,
        };
        let recorded = Recorded { agent: change.agent.clone(), time: world.time, episode };
        let series = Series::Episodes(node);
        self.tails.append(series, EntryKey::revision(world.revision), &to_json(&recorded));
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
        let place = EntryKey::dated(from, world.setbacks.correct(change.revision, from).0);
        // A series only grows at its end, which may be in the future since the clock went back.
        if (from, change.revision) == (world.time, world.revision)
            && from >= world.setbacks.furthest
        {
            self.tails.append_packed(Series::Windows(&slot.name), place, &window);
        } else {
            self.amend(&slot.name, place, window);
        }
    }

    /// From `revision` on, the windows that begin after `time` no longer count.
    fn overwrite_after(
        &mut self,
        node: &NodeName,
        time: Time,
        revision: Revision,
    ) -> Result<(), Problem> {
        let later = self.windows(node, EntryKey::end_of(time), EntryKey::LAST, false);
        for (place, window) in later.collect::<Result<Vec<_>, _>>()? {
            if window.overwritten.is_none() {
                self.amend(node, place, Window { overwritten: Some(revision), ..window });
            }
        }
        Ok(())
    }

    fn amend(&mut self, node: &NodeName, place: EntryKey, window: Window) {
        self.put(Key::of(Table::Amendment).text(node.as_str()).place(place), &window);
    }

    /// The values are left out, and looked up when the conflict is read.
    fn record_conflict(&mut self, mut conflict: Conflict) {
        conflict.rivals.iter_mut().for_each(|rival| rival.value = Value::default());
        self.put(Key::of(Table::Conflict).revision(conflict.id), &conflict);
    }
}
