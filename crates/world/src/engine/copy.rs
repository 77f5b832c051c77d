//! Packs another world's events into the commits of a new log, checking that they add up.

use mwa_protocol::{Problem, event::Event};

use super::{Engine, Sealed};
use crate::{Row, Store};

/// Keeps no history, so its memory follows the standing state, however long the log is.
pub struct Copier(Engine<Forgetful>);

impl Default for Copier {
    fn default() -> Self {
        Self(Engine::new(Forgetful))
    }
}

impl Copier {
    /// After an error the copier is unusable.
    pub fn add(&mut self, event: &Event) -> Result<(), Problem> {
        self.0.stage_event(event)?;
        self.0.confirm().map(drop)
    }

    /// The next commit once there is about a commit's worth, or with `rest` whatever is left.
    pub fn next_commit(&mut self, rest: bool) -> Option<Sealed> {
        (rest || self.0.is_full()).then(|| self.0.cut()).flatten()
    }
}

struct Forgetful;

impl Store for Forgetful {
    fn get(&self, _: &[u8]) -> Result<Option<Vec<u8>>, Problem> {
        Ok(None)
    }

    fn scan(&self, _: &[u8], _: &[u8], _: bool, _: usize) -> Result<Vec<Row>, Problem> {
        Ok(Vec::new())
    }

    fn put(&mut self, _: Vec<Row>) -> Result<(), Problem> {
        Ok(())
    }
}
