//! The index of a world's history: every lookup of the past goes through here, so that the state
//! in memory never grows with it.
//!
//! Rows follow from the log alone. Replaying events over their own rows writes the same rows.

mod key;
mod lookup;
mod record;
mod row;

use std::collections::BTreeMap;

use mwa_protocol::{Code, Problem, Revision};
use serde::{Serialize, de::DeserializeOwned};

use self::key::Key;
pub(crate) use self::row::*;
use crate::{MemoryStore, Store};

/// Rows fetched at a time. They can be a megabyte each.
const CHUNK: usize = 32;

/// Which way to read a list ordered by revision, and the last revision already seen.
#[derive(Clone, Copy)]
pub(crate) enum Onward {
    After(Revision),
    Before(Revision),
}

pub(crate) struct Archive<S> {
    pub store: S,
    /// Rows of events that the log has not acknowledged yet.
    staged: MemoryStore,
}

fn parse<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Problem> {
    serde_json::from_slice(bytes).map_err(|_| unreadable())
}

pub(crate) fn unreadable() -> Problem {
    Problem::new(Code::Damaged, "the world's index is damaged and has to be rebuilt from the log")
}

impl<S: Store> Archive<S> {
    pub fn new(store: S) -> Self {
        Self { store, staged: MemoryStore::default() }
    }

    pub fn flush(&mut self) -> Result<(), Problem> {
        let rows = self.staged.take();
        if rows.is_empty() { Ok(()) } else { self.store.put(rows) }
    }

    fn put(&mut self, key: Key, row: &impl Serialize) {
        self.staged.insert(key.0, serde_json::to_vec(row).expect("rows are plain data"));
    }

    fn get<T: DeserializeOwned>(&self, key: &Key) -> Result<Option<T>, Problem> {
        let bytes = match self.staged.get(&key.0)? {
            None => self.store.get(&key.0)?,
            staged => staged,
        };
        bytes.as_deref().map(parse).transpose()
    }

    /// The rows with `from <= key < to`, each with its size. It starts with a single row, as most
    /// callers want no more.
    fn rows<T: DeserializeOwned>(
        &self,
        Key(mut from): Key,
        Key(mut to): Key,
        reverse: bool,
    ) -> impl Iterator<Item = Result<(Key, T, usize), Problem>> {
        let mut limit = 1;
        let chunks = std::iter::from_fn(move || {
            if from >= to {
                return None;
            }
            let mut rows = match self.merged(&from, &to, reverse, limit) {
                Ok(rows) => rows,
                Err(problem) => {
                    to.clear();
                    return Some(vec![Err(problem)]);
                }
            };
            match rows.last().filter(|_| rows.len() == limit) {
                Some((last, _)) if reverse => to.clone_from(last),
                Some((last, _)) => from = [last, &[0][..]].concat(),
                None => to.clear(),
            }
            limit = CHUNK.min(limit * 4);
            Some(rows.drain(..).map(|(key, row)| Ok((Key(key), parse(&row)?, row.len()))).collect())
        });
        chunks.flatten()
    }

    fn merged(
        &self,
        from: &[u8],
        to: &[u8],
        reverse: bool,
        limit: usize,
    ) -> Result<Vec<crate::Row>, Problem> {
        let mut rows = BTreeMap::from_iter(self.store.scan(from, to, reverse, limit)?);
        rows.extend(self.staged.scan(from, to, reverse, limit)?);
        let rows = rows.into_iter();
        Ok(if reverse { rows.rev().take(limit).collect() } else { rows.take(limit).collect() })
    }
}
