//! The ordered map in which a world's history is indexed.

use std::collections::BTreeMap;

use mwa_protocol::Problem;

/// A key and its value.
pub type Row = (Vec<u8>, Vec<u8>);

/// One world's index. Replaying the log rebuilds it, so it need not be durable, but a row must
/// not survive a crash that an earlier one doesn't.
pub trait IndexStore {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, Problem>;

    /// Up to `limit` rows with `from <= key < to`: ascending, or from the top if `reverse`.
    fn scan(
        &self,
        from: &[u8],
        to: &[u8],
        reverse: bool,
        limit: usize,
    ) -> Result<Vec<Row>, Problem>;

    /// Stores all of the rows or none. They come in the order of their keys.
    fn put(&mut self, rows: Vec<Row>) -> Result<(), Problem>;

    /// The same, after `earlier` rows that take time to make and that only scans ask for.
    fn put_with(
        &mut self,
        earlier: impl FnOnce() -> Vec<Row> + Send + 'static,
        rows: Vec<Row>,
    ) -> Result<(), Problem> {
        self.put(earlier().into_iter().chain(rows).collect())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct MemoryStore(BTreeMap<Vec<u8>, Vec<u8>>);

/// [`IndexStore::scan`] on a map.
pub(crate) fn scan(
    rows: &BTreeMap<Vec<u8>, Vec<u8>>,
    from: &[u8],
    to: &[u8],
    reverse: bool,
    limit: usize,
) -> Vec<Row> {
    let rows = rows.range(from.to_vec()..to.max(from).to_vec());
    let rows = rows.map(|(key, value)| (key.clone(), value.clone()));
    if reverse { rows.rev().take(limit).collect() } else { rows.take(limit).collect() }
}

/// One [`IndexStore::scan`] from those of two layers. Where both have a key, `over` counts.
pub fn layered(under: Vec<Row>, over: Vec<Row>, reverse: bool, limit: usize) -> Vec<Row> {
    let mut rows = BTreeMap::from_iter(under);
    rows.extend(over);
    let rows = rows.into_iter();
    if reverse { rows.rev().take(limit).collect() } else { rows.take(limit).collect() }
}

impl IndexStore for MemoryStore {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, Problem> {
        Ok(self.0.get(key).cloned())
    }

    fn scan(
        &self,
        from: &[u8],
        to: &[u8],
        reverse: bool,
        limit: usize,
    ) -> Result<Vec<Row>, Problem> {
        Ok(scan(&self.0, from, to, reverse, limit))
    }

    fn put(&mut self, rows: Vec<Row>) -> Result<(), Problem> {
        self.0.extend(rows);
        Ok(())
    }
}
