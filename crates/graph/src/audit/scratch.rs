//! The part of the expected graph that an audit keeps on disk, in a temporary folder.

use std::{fs::Permissions, os::unix::fs::PermissionsExt};

use fjall::{Database, Keyspace, KeyspaceCreateOptions};
use itertools::Itertools;
use mwa_protocol::{NodeName, Revision, Time, event::FactRef};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tempfile::TempDir;
use xxhash_rust::xxh3::xxh3_128;

use crate::Error;
use crate::model::{Relation, Vertex};
use crate::property::{Properties, Property};

const CACHE_BYTES: u64 = 16 * 1024 * 1024;
const MEMTABLE_BYTES: u64 = 8 * 1024 * 1024;
/// The least that fjall allows.
const JOURNAL_BYTES: u64 = 64 * 1024 * 1024;

/// The first byte of a key.
enum Table {
    Facts,
    OtherVertices,
    /// The keys of the vertices that the comparison has met.
    Met,
    /// By node, end and revision.
    Windows,
    /// By digest, each with the number of its copies.
    Links,
}

/// When a fact was true.
#[derive(Serialize, Deserialize)]
pub(super) struct Window {
    pub fact: FactRef,
    pub from: Time,
    pub to: Option<Time>,
}

/// A link in a form that is the same for equal ones.
#[derive(Serialize, Deserialize)]
pub(super) struct Edge {
    pub from: Vertex,
    pub relation: Relation,
    pub to: Vertex,
    pub properties: Properties,
}

impl Window {
    pub(super) fn of(vertex: &Vertex, properties: &Properties) -> Option<Self> {
        let Vertex::Fact(fact) = vertex else { return None };
        let (from, to) = (properties.time("valid_from")?, properties.time("valid_to"));
        Some(Self { fact: fact.clone(), from, to })
    }

    pub(super) fn end(&self) -> Time {
        self.to.unwrap_or(Time::from_micros(i64::MAX))
    }

    fn key(&self) -> Vec<u8> {
        window_key(&self.fact.node, self.end(), self.fact.revision)
    }
}

impl Edge {
    pub(super) fn new(from: Vertex, relation: Relation, to: Vertex, all: &Properties) -> Self {
        let set = all.iter().filter(|(_, property)| **property != Property::Null);
        let sorted = set.sorted_by_key(|(key, _)| *key);
        let properties = sorted.fold(Properties::default(), |so_far, (key, property)| {
            so_far.with(key, property.clone())
        });
        Self { from, relation, to, properties }
    }

    fn key(&self) -> Vec<u8> {
        key(Table::Links, &[&xxh3_128(&json(self)).to_be_bytes()])
    }
}

pub(super) struct Scratch {
    rows: Keyspace,
    _database: Database,
    // Last, so that the files go only after the database has closed.
    _folder: TempDir,
}

impl Scratch {
    pub(super) fn open() -> Result<Self, Error> {
        let mut builder = tempfile::Builder::new();
        // It holds every value.
        builder.prefix("mwa-audit-").permissions(Permissions::from_mode(0o700));
        let folder = builder.tempdir().map_err(failed)?;
        let database = Database::builder(folder.path().join("rows"))
            .cache_size(CACHE_BYTES)
            .max_journaling_size(JOURNAL_BYTES)
            .manual_journal_persist(true)
            .open()
            .map_err(failed)?;
        let options = KeyspaceCreateOptions::default().max_memtable_size(MEMTABLE_BYTES);
        let rows = database.keyspace("rows", || options.manual_journal_persist(true));
        Ok(Self { rows: rows.map_err(failed)?, _database: database, _folder: folder })
    }

    pub(super) fn put_vertex(&self, vertex: &Vertex, properties: &Properties) -> Result<(), Error> {
        self.put(vertex_key(vertex), &(vertex, properties))
    }

    pub(super) fn vertex(&self, vertex: &Vertex) -> Result<Option<Properties>, Error> {
        Ok(self.get::<(Vertex, _)>(&vertex_key(vertex))?.map(|(_, properties)| properties))
    }

    /// The facts on a node up to a revision, newest first.
    pub(super) fn facts_on(
        &self,
        node: &NodeName,
        last: Revision,
    ) -> impl Iterator<Item = Result<(Vertex, Properties), Error>> {
        let [first, last] = [Revision::UNSET, last].map(|at| vertex_key(&Vertex::fact(node, at)));
        self.rows.range(first..=last).rev().map(read)
    }

    /// Gives a vertex only the first time that it is asked for.
    pub(super) fn meet(&self, vertex: &Vertex) -> Result<Option<Properties>, Error> {
        if self.has_met(vertex)? {
            return Ok(None);
        }
        self.put(key(Table::Met, &[&vertex_key(vertex)]), &())?;
        self.vertex(vertex)
    }

    pub(super) fn has_met(&self, vertex: &Vertex) -> Result<bool, Error> {
        self.rows.contains_key(key(Table::Met, &[&vertex_key(vertex)])).map_err(failed)
    }

    pub(super) fn vertices(&self) -> impl Iterator<Item = Result<(Vertex, Properties), Error>> {
        self.all(Table::OtherVertices).chain(self.all(Table::Facts))
    }

    pub(super) fn put_window(&self, window: &Window) -> Result<(), Error> {
        self.put(window.key(), window)
    }

    pub(super) fn remove_window(&self, window: &Window) -> Result<(), Error> {
        self.rows.remove(window.key()).map_err(failed)
    }

    /// Node by node, in the order of their ends.
    pub(super) fn windows(&self) -> impl Iterator<Item = Result<Window, Error>> {
        self.all(Table::Windows)
    }

    /// Those on a node that end later than `after`, and by `until`.
    pub(super) fn windows_ending(
        &self,
        node: &NodeName,
        after: Time,
        until: Time,
    ) -> impl Iterator<Item = Result<Window, Error>> {
        let [after, until] = [after, until].map(|end| window_key(node, end, Revision(u64::MAX)));
        self.rows.range(after..=until).map(read)
    }

    pub(super) fn add_edge(&self, edge: &Edge) -> Result<(), Error> {
        let key = edge.key();
        let copies = self.get::<(u64, Edge)>(&key)?.map_or(0, |(copies, _)| copies);
        self.put(key, &(copies + 1, edge))
    }

    /// Removes one copy, and says whether there was one.
    pub(super) fn take_edge(&self, edge: &Edge) -> Result<bool, Error> {
        let key = edge.key();
        match self.get::<(u64, Edge)>(&key)? {
            None => return Ok(false),
            Some((..=1, _)) => self.rows.remove(key).map_err(failed)?,
            Some((copies, _)) => self.put(key, &(copies - 1, edge))?,
        }
        Ok(true)
    }

    pub(super) fn edges(&self) -> impl Iterator<Item = Result<Edge, Error>> {
        self.all::<(u64, Edge)>(Table::Links).map_ok(|(_, edge)| edge)
    }

    /// Lets no window reach further than `time`. A scan does not see what is put meanwhile.
    pub(super) fn redate(&self, time: Time) -> Result<(), Error> {
        for found in self.vertices() {
            let (vertex, mut properties) = found?;
            if properties.redate(time) {
                self.put_vertex(&vertex, &properties)?;
            }
        }
        for found in self.windows().filter_ok(|it| it.to.unwrap_or(it.from) > time) {
            let window = found?;
            self.remove_window(&window)?;
            let (from, to) = (window.from.min(time), window.to.map(|to| to.min(time)));
            self.put_window(&Window { from, to, ..window })?;
        }
        for found in self.edges() {
            let edge = found?;
            let mut properties = edge.properties.clone();
            if properties.redate(time) {
                let new = Edge::new(edge.from.clone(), edge.relation, edge.to.clone(), &properties);
                while self.take_edge(&edge)? {
                    self.add_edge(&new)?;
                }
            }
        }
        Ok(())
    }

    fn put(&self, key: Vec<u8>, row: &impl Serialize) -> Result<(), Error> {
        self.rows.insert(key, json(row)).map_err(failed)
    }

    fn get<T: DeserializeOwned>(&self, key: &[u8]) -> Result<Option<T>, Error> {
        let row = self.rows.get(key).map_err(failed)?;
        row.map(|row| serde_json::from_slice(&row).map_err(failed)).transpose()
    }

    fn all<T: DeserializeOwned>(&self, table: Table) -> impl Iterator<Item = Result<T, Error>> {
        self.rows.prefix([table as u8]).map(read)
    }
}

fn key(table: Table, parts: &[&[u8]]) -> Vec<u8> {
    [&[table as u8], &parts.concat()[..]].concat()
}

/// In its JSON quotes no node's name is the start of another's.
fn vertex_key(vertex: &Vertex) -> Vec<u8> {
    match vertex {
        Vertex::Fact(it) => key(Table::Facts, &[&json(&it.node), &it.revision.0.to_be_bytes()]),
        _ => key(Table::OtherVertices, &[&json(vertex)]),
    }
}

fn window_key(node: &NodeName, end: Time, revision: Revision) -> Vec<u8> {
    let end = end.micros().abs_diff(i64::MIN);
    key(Table::Windows, &[&json(node), &end.to_be_bytes(), &revision.0.to_be_bytes()])
}

fn json(data: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(data).expect("the graph is plain data")
}

fn read<T: DeserializeOwned>(row: fjall::Guard) -> Result<T, Error> {
    serde_json::from_slice(&row.value().map_err(failed)?).map_err(failed)
}

fn failed(cause: impl ToString) -> Error {
    Error::Scratch(cause.to_string())
}
