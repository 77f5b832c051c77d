//! The index of a world's history: every lookup of the past goes through here, so that the state
//! in memory never grows with it.
//!
//! Entries follow from the log alone, apart from those of retired members and agents. They gather in
//! memory until they are flushed, and an event that the store already reflects is not recorded again.

mod cache;
mod changes;
mod key;
mod lookup;
mod notice;
mod record;
mod retired;
mod row;
mod series;
mod tails;
mod window;

use std::{collections::BTreeMap, mem::take};

use mwa_protocol::{Code, Problem, Revision};
use serde::{Serialize, de::DeserializeOwned};

pub(crate) use self::{
    cache::{CachedRun, look_ups},
    row::*,
};
use self::{
    key::{Key, Table},
    notice::StoredNotice,
    tails::Tails,
};
use crate::{IndexStore, Row};

/// Rows fetched at a time. They can be a megabyte each.
const CHUNK: usize = 32;

/// Which way to read a list ordered by revision, and the last revision already seen.
#[derive(Clone, Copy)]
pub(crate) enum Direction {
    After(Revision),
    Before(Revision),
}

pub(crate) struct Index<S> {
    pub store: S,
    /// The last revision that needs no recording.
    pub indexed: Revision,
    /// Rows that are not in the store yet.
    staged: BTreeMap<Vec<u8>, Vec<u8>>,
    staged_bytes: usize,
    tails: Tails,
}

fn parse<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Problem> {
    serde_json::from_slice(bytes).map_err(|_| unreadable())
}

fn unpack<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Problem> {
    postcard::from_bytes(bytes).map_err(|_| unreadable())
}

pub(crate) fn unreadable() -> Problem {
    Problem::new(Code::Damaged, "the world's index is damaged and has to be rebuilt from the log")
}

impl<S: IndexStore> Index<S> {
    /// On a store that is empty.
    pub fn new(store: S) -> Self {
        let (indexed, staged, staged_bytes, tails) = Default::default();
        Self { store, indexed, staged, staged_bytes, tails }
    }

    pub fn open(store: S) -> Result<Self, Problem> {
        let index = Self::new(store);
        Ok(Self { indexed: index.get(&Key::of(Table::Indexed))?.unwrap_or_default(), ..index })
    }

    pub fn unflushed_bytes(&self) -> usize {
        self.staged_bytes + self.tails.bytes
    }

    /// Stores everything that has been recorded, which is all up to `through`.
    pub fn flush(&mut self, through: Revision) -> Result<(), Problem> {
        if self.unflushed_bytes() == 0 {
            return Ok(());
        }
        self.put(Key::of(Table::Indexed), &through);
        let (tails, rows) = (take(&mut self.tails), Vec::from_iter(take(&mut self.staged)));
        (self.indexed, self.staged_bytes) = (through, 0);
        // The keys of series begin with capitals, and so precede those of all tables.
        self.store.put_with(|| tails.into_rows(), rows)
    }

    fn put(&mut self, Key(key): Key, row: &impl Serialize) {
        let row = serde_json::to_vec(row).expect("rows are plain data");
        self.staged_bytes += key.capacity() + row.capacity();
        self.staged.insert(key, row);
    }

    fn get<T: DeserializeOwned>(&self, key: &Key) -> Result<Option<T>, Problem> {
        match self.staged.get(&key.0) {
            Some(row) => parse(row).map(Some),
            None => self.store.get(&key.0)?.as_deref().map(parse).transpose(),
        }
    }

    /// The rows with `from <= key < to`. It starts with a single row, as most callers want no more.
    fn rows<T: DeserializeOwned>(
        &self,
        Key(mut from): Key,
        Key(mut to): Key,
        reverse: bool,
    ) -> impl Iterator<Item = Result<(Key, T), Problem>> {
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
            Some(rows.drain(..).map(|(key, row)| Ok((Key(key), parse(&row)?))).collect())
        });
        chunks.flatten()
    }

    fn merged(
        &self,
        from: &[u8],
        to: &[u8],
        reverse: bool,
        limit: usize,
    ) -> Result<Vec<Row>, Problem> {
        let stored = self.store.scan(from, to, reverse, limit)?;
        let staged = crate::store::scan(&self.staged, from, to, reverse, limit);
        Ok(crate::layered(stored, staged, reverse, limit))
    }
}
