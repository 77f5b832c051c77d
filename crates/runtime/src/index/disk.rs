//! One log's rows and snapshot, with what is needed to tell whether they can be trusted.

use std::{
    fs,
    io::{self, Write},
    path::PathBuf,
    sync::{Arc, Weak, mpsc},
    thread,
};

use mwa_protocol::Problem;
use mwa_world::{INDEX_VERSION, IndexStore, Row};
use parking_lot::Mutex;
use xxhash_rust::xxh3::{Xxh3, xxh3_64};

use super::{Generation, IndexedMessage, SnapshotStore};
use crate::isolate::blocking;

/// The byte between a log's prefix and a key.
const HEAD: u8 = 0;
const ROW: u8 = 1;
const REMOVALS_AT_ONCE: usize = 10_000;
/// From this many bytes, rows skip the database's journal and go straight into files of their own.
const BULK_BYTES: usize = 512 * 1024;

#[derive(Clone)]
pub struct DiskStore {
    generation: Arc<Generation>,
    prefix: [u8; 8],
    /// To be stored with the next rows.
    head: Arc<Mutex<Option<IndexedMessage>>>,
    storing: Arc<Mutex<Option<Storing>>>,
}

/// A thread that is storing something while the sequencer goes on. Dropping it waits for the
/// thread, whose failure shows in [`DiskStore::has_failed`].
struct Storing {
    /// The rows that `get` may ask for and the database may lack, which the thread drops once it has them.
    rows: Weak<Vec<Row>>,
    /// Nothing is sent; the thread hangs up when it is done.
    done: mpsc::Receiver<()>,
}

impl Drop for Storing {
    fn drop(&mut self) {
        if self.done.try_recv() == Err(mpsc::TryRecvError::Empty) {
            let _ = blocking(|| self.done.recv());
        }
    }
}

/// What goes before `content`: a checksum, which also covers the index version, and a number.
fn header(number: u64, content: &[u8]) -> Vec<u8> {
    let mut checksum = Xxh3::with_seed(INDEX_VERSION.into());
    checksum.update(&number.to_be_bytes());
    checksum.update(content);
    [checksum.digest(), number].map(u64::to_be_bytes).concat()
}

fn verified(stored: &[u8]) -> Option<(u64, &[u8])> {
    let (number, content) = stored.get(8..)?.split_first_chunk()?;
    let number = u64::from_be_bytes(*number);
    stored.starts_with(&header(number, content)).then_some((number, content))
}

impl DiskStore {
    pub(super) fn new(generation: Arc<Generation>, log: &str) -> Self {
        Self {
            generation,
            prefix: xxh3_64(log.as_bytes()).to_be_bytes(),
            head: Arc::default(),
            storing: Arc::default(),
        }
    }

    /// The database, once it has all rows that were put.
    fn when_stored(&self) -> &Generation {
        drop(self.storing.lock().take());
        &self.generation
    }

    fn key(&self, kind: u8, key: &[u8]) -> Vec<u8> {
        [&self.prefix[..], &[kind], key].concat()
    }

    fn snapshot_path(&self) -> PathBuf {
        let name = format!("snapshots/{:016x}", u64::from_be_bytes(self.prefix));
        self.generation.folder.path.join(name)
    }

    /// Runs `work` on a thread, once what is being stored has been, unless that failed.
    fn in_background(
        &self,
        rows: Weak<Vec<Row>>,
        work: impl FnOnce(&Self) + Send + 'static,
    ) -> Result<(), Problem> {
        let earlier = Mutex::new(self.storing.lock().take());
        let store = Self { storing: earlier.into(), ..self.clone() };
        let (running, done) = mpsc::channel();
        let run = move || {
            if !store.when_stored().has_failed() {
                work(&store);
            }
            drop((store, running));
        };
        self.generation.access(|| Ok(thread::Builder::new().spawn(run)?))?;
        *self.storing.lock() = Some(Storing { rows, done });
        Ok(())
    }

    fn write_rows<'a>(
        &self,
        new_rows: impl Iterator<Item = &'a Row> + Clone,
        head: Option<IndexedMessage>,
    ) -> fjall::Result<()> {
        let Generation { rows, database, .. } = &*self.generation;
        let head = head.map(|IndexedMessage { sequence, digest }| {
            [header(sequence, &digest.to_be_bytes()), digest.to_be_bytes().into()].concat()
        });
        let head = head.as_ref().map(|head| (self.key(HEAD, &[]), head.as_slice()));
        let bytes: usize = new_rows.clone().map(|(key, row)| key.len() + row.len()).sum();
        let mut all =
            head.into_iter().chain(new_rows.map(|(key, row)| (self.key(ROW, key), row.as_slice())));
        if bytes < BULK_BYTES {
            let mut batch = database.batch();
            all.for_each(|(key, row)| batch.insert(rows, key, row));
            return batch.commit();
        }
        let mut ingestion = rows.start_ingestion()?;
        all.try_for_each(|(key, row)| ingestion.write(key, row))?;
        ingestion.finish()
    }
}

impl SnapshotStore for DiskStore {
    fn has_failed(&self) -> bool {
        self.generation.has_failed()
    }

    fn head(&self) -> Result<Option<IndexedMessage>, Problem> {
        let stored = self.when_stored().access(|| self.generation.rows.get(self.key(HEAD, &[])))?;
        Ok(stored.and_then(|stored| {
            let (sequence, digest) = verified(&stored)?;
            Some(IndexedMessage { sequence, digest: u64::from_be_bytes(digest.try_into().ok()?) })
        }))
    }

    fn advance(&self, head: IndexedMessage) {
        *self.head.lock() = Some(head);
    }

    fn snapshot(&self) -> Option<(u64, Vec<u8>)> {
        self.when_stored();
        let stored = fs::read(self.snapshot_path()).ok()?;
        verified(&stored).map(|(sequence, snapshot)| (sequence, snapshot.to_vec()))
    }

    fn save_snapshot(&self, sequence: u64, snapshot: Vec<u8>) {
        let rows = self.storing.lock().as_ref().map(|storing| storing.rows.clone());
        let _ = self.in_background(rows.unwrap_or_default(), move |store| {
            let path = store.snapshot_path();
            let partial = path.with_extension("partial");
            let written = fs::File::create(&partial).and_then(|mut file| {
                file.write_all(&header(sequence, &snapshot))?;
                file.write_all(&snapshot)
            });
            if let Err(error) = written.and_then(|()| fs::rename(&partial, path)) {
                let _ = fs::remove_file(partial);
                tracing::warn!("a snapshot was not saved: {error}");
            }
        });
    }

    /// The head sorts first and so goes first: rows left by an interruption are never trusted.
    fn wipe(&self) -> Result<(), Problem> {
        let Generation { rows, database, .. } = self.when_stored();
        self.generation.access(|| {
            match fs::remove_file(self.snapshot_path()) {
                Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error.into()),
                _ => {}
            }
            let mut batch = database.batch();
            for row in rows.prefix(self.prefix) {
                batch.remove(rows, row.key()?);
                if batch.len() == REMOVALS_AT_ONCE {
                    std::mem::replace(&mut batch, database.batch()).commit()?;
                }
            }
            batch.commit()
        })
    }
}

impl IndexStore for DiskStore {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, Problem> {
        if let Some(rows) = self.storing.lock().as_ref().and_then(|storing| storing.rows.upgrade())
            && let Ok(index) = rows.binary_search_by(|(stored, _)| stored.as_slice().cmp(key))
        {
            return Ok(Some(rows[index].1.clone()));
        }
        let value = self.generation.access(|| self.generation.rows.get(self.key(ROW, key)))?;
        Ok(value.map(|value| value.to_vec()))
    }

    fn scan(
        &self,
        from: &[u8],
        to: &[u8],
        reverse: bool,
        limit: usize,
    ) -> Result<Vec<Row>, Problem> {
        if from >= to {
            return Ok(Vec::new());
        }
        let row = |found: fjall::Guard| {
            let (key, value) = found.into_inner()?;
            Ok((key[self.prefix.len() + 1..].to_vec(), value.to_vec()))
        };
        self.when_stored().access(|| {
            let range = self.generation.rows.range(self.key(ROW, from)..self.key(ROW, to));
            if reverse {
                range.rev().take(limit).map(row).collect()
            } else {
                range.take(limit).map(row).collect()
            }
        })
    }

    fn put(&mut self, new_rows: Vec<Row>) -> Result<(), Problem> {
        self.put_with(Vec::new, new_rows)
    }

    fn put_with(
        &mut self,
        earlier: impl FnOnce() -> Vec<Row> + Send + 'static,
        new_rows: Vec<Row>,
    ) -> Result<(), Problem> {
        // Later rows must never be stored without the earlier ones.
        if self.when_stored().has_failed() {
            return Err(super::index_failed("earlier rows were not stored"));
        }
        let (rows, head) = (Arc::new(new_rows), self.head.lock().take());
        self.in_background(Arc::downgrade(&rows), move |store| {
            let write = || store.write_rows(earlier().iter().chain(&*rows), head);
            drop(store.generation.access(write));
        })
    }
}
