//! Packs another world's events into the commits of a new log, checking that they add up.

use mwa_protocol::{Problem, Revision, event::Event};

use super::{Engine, Sealed};
use crate::MemoryStore;

/// Keeps no history, so its memory follows the standing state, however long the log is.
pub struct Copier(Engine<MemoryStore>);

impl Default for Copier {
    fn default() -> Self {
        let mut engine = Engine::new(MemoryStore::default());
        engine.archive.indexed = Revision(u64::MAX);
        Self(engine)
    }
}

impl Copier {
    /// After an error the copier is unusable.
    pub fn add(&mut self, event: &Event) -> Result<(), Problem> {
        self.0.world.iter().try_for_each(|world| world.check_coherence(event))?;
        self.0.stage_event(event)?;
        self.0.confirm().map(drop)
    }

    /// The next commit once there is about a commit's worth, or with `rest` whatever is left.
    pub fn next_commit(&mut self, rest: bool) -> Option<Sealed> {
        (rest || self.0.is_full()).then(|| self.0.cut()).flatten()
    }
}
