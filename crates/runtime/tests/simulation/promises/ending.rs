//! The world after the faults: it has settled, and is what its log says.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    time::Duration,
};

use mwa_protocol::*;
use mwa_world::{Engine, MemoryStore};

use super::{Checked, Evidence, read_at};

/// With no fault about, a waiting call hears of a commit well within this.
const PROMPTLY: Duration = Duration::from_secs(1);

impl Evidence<'_> {
    /// The server that came through the faults has the answers and the state of an
    /// engine that has only read the log, and that engine knows each revision as it read live.
    pub(super) fn replay_equals_live(&self, replayed: &mut Engine<MemoryStore>) -> Checked {
        let mut known: BTreeMap<_, _> =
            self.past.iter().map(|view| (view.revision, view.clone())).collect();
        for view in self.live_views() {
            let past = match known.entry(view.revision) {
                Entry::Occupied(past) => past.into_mut(),
                Entry::Vacant(place) => place.insert(read_at(replayed, view.revision)?),
            };
            let is_same = (&past.facts, past.settled) == (&view.facts, view.settled);
            ensure!(
                is_same,
                "revision {} read live as {view:#?}, and replays as {past:#?}",
                view.revision
            );
        }
        let Some(ending) = &self.run.ending else { return Ok(()) };
        for (operation, live) in &ending.reads {
            let answer = replayed.execute(operation.clone(), Time::default());
            ensure!(
                answer == *live,
                "{operation:?} gives {live:#?} live, and {answer:#?} after replay"
            );
        }
        let snapshot = (self.run.log.len() as u64, replayed.snapshot());
        ensure!(ending.snapshot == Some(snapshot), "replay gives another state");
        Ok(())
    }

    /// Once the faults stop, nothing stays stale or undecided, and no waiting call is forgotten.
    pub(super) fn settles(&self) -> Checked {
        let record = &self.run.record;
        ensure!(
            self.run.ending.is_some(),
            "{}",
            record.trouble.as_deref().unwrap_or("the run did not end")
        );
        let stale = &self.model.moments[self.model.moments.len() - 1].stale;
        ensure!(stale.is_empty(), "the world reads as settled, with {stale:?} stale");
        for (revision, status) in &self.model.statuses {
            let is_open = matches!(status, Status::Contested | Status::EscalatedToHuman);
            ensure!(!is_open, "the world reads as settled, with revision {revision} undecided");
        }
        for exchange in
            self.exchanges().filter(|exchange| Some(exchange.sent_at) > record.healed_at)
        {
            let awaited = match &exchange.result {
                Ok(Answer::WorldView(view)) if view.settled => view.revision,
                Ok(Answer::Notices(page)) if !page.notices.is_empty() => page.notices[0].revision,
                _ => continue,
            };
            let mut log = self.run.log.iter();
            let commit =
                log.find(|message| message.events.iter().any(|event| event.revision == awaited));
            let due =
                commit.map_or(exchange.sent_at, |message| message.stored_at.max(exchange.sent_at));
            ensure!(
                exchange.answered_at < due + PROMPTLY,
                "{:?} was woken {:?} after revision {awaited}",
                exchange.operation,
                exchange.answered_at - due
            );
        }
        Ok(())
    }
}
