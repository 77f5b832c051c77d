//! Packs another world's events into the commits of a new log, checking that they add up.

use mwa_protocol::{Problem, Revision, event::Event};

use super::{BatchEffects, Engine, Sealed, Staging};
use crate::{IndexStore, MemoryStore};

/// Keeps no history, so its memory follows the standing state, however long the log is.
pub struct Copier(Engine<MemoryStore>);

impl Default for Copier {
    fn default() -> Self {
        Self(Engine::new(MemoryStore::default()))
    }
}

impl<S: IndexStore> Engine<S> {
    /// Whether the next event speaks of the world as it stands. Replay takes that on trust.
    pub fn check(&self, event: &Event) -> Result<(), Problem> {
        self.world.iter().try_for_each(|world| world.check_coherence(event))
    }
}

impl Copier {
    /// After an error the copier is unusable.
    pub fn add(&mut self, event: &Event) -> Result<(), Problem> {
        self.0.check(event)?;
        let json = Staging::admit(event)?;
        self.0.apply(event, None)?;
        self.0.staged.push(event.revision, &json);
        self.0.effects = BatchEffects::default();
        Ok(())
    }

    /// Takes an event of one of this server's own logs on trust, as it is logged. It must not be
    /// mixed with [`add`](Self::add).
    pub fn add_logged(&mut self, revision: Revision, json: &[u8]) {
        self.0.staged.push(revision, json);
    }

    /// The next commits once there is about a commit's worth, or with `rest` whatever is left.
    pub fn commits(&mut self, rest: bool) -> Vec<Sealed> {
        if rest || self.0.is_full() { self.0.staged.take() } else { Vec::new() }
    }
}
