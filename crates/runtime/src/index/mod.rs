//! The index: history by key, for all of a server's worlds in one embedded database.
//!
//! It is a cache of the logs and is never synced. A database that fails is left for a new one,
//! and each world then replays its log.

mod disk;
mod folder;
mod overlay;
mod store;

use std::{
    fs,
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use fjall::{CompressionType, KeyspaceCreateOptions, KvSeparationOptions, compaction::Leveled};
use mwa_protocol::Problem;
use parking_lot::Mutex;

pub use self::{
    disk::DiskStore,
    folder::IndexFolder,
    overlay::OverlayStore,
    store::{IndexedMessage, SnapshotStore},
};
use crate::{
    error::{stopping, unavailable},
    isolate::catching,
};

const CACHE_BYTES: u64 = 32 * 1024 * 1024;
const MEMTABLE_BYTES: u64 = 16 * 1024 * 1024;
/// The least that fjall allows. The journal is read back at each start.
const JOURNAL_BYTES: u64 = 64 * 1024 * 1024;
/// New tables are merged once there are this many. Their keys are spread so widely that each merge
/// rewrites the whole first level, which is why that level is kept small too.
const TABLES_PER_MERGE: u8 = 8;
const TABLE_BYTES: u64 = 8 * 1024 * 1024;

/// None once closed.
pub struct IndexDatabase(Mutex<Option<(Arc<Generation>, IndexFolder)>>);

/// One database with its snapshots, in a numbered folder.
struct Generation {
    rows: fjall::Keyspace,
    database: fjall::Database,
    // Last, so that the files go only after the database has closed.
    folder: GenerationFolder,
}

struct GenerationFolder {
    number: u64,
    path: PathBuf,
    failed: AtomicBool,
}

impl Drop for GenerationFolder {
    fn drop(&mut self) {
        if *self.failed.get_mut() {
            // What is left goes at the next start.
            let _ = fs::remove_dir_all(&self.path);
        }
    }
}

impl Generation {
    fn open(folder: &IndexFolder, number: u64) -> Result<Arc<Self>, Problem> {
        let path = folder.path().join(number.to_string());
        let mut folder = GenerationFolder { number, path, failed: AtomicBool::new(true) };
        let opened = catching(|| {
            fs::create_dir_all(folder.path.join("snapshots"))?;
            let database = fjall::Database::builder(folder.path.join("rows"))
                .cache_size(CACHE_BYTES)
                .max_journaling_size(JOURNAL_BYTES)
                // Of several workers, the first spins for as long as a compaction waits its turn.
                .worker_threads(1)
                .open()?;
            // Most bytes are in large rows that never change. Kept apart, they are written only once.
            let apart = KvSeparationOptions::default().compression(CompressionType::None);
            let merges = Leveled::default()
                .with_l0_threshold(TABLES_PER_MERGE)
                .with_table_target_size(TABLE_BYTES);
            let options = || {
                KeyspaceCreateOptions::default()
                    .max_memtable_size(MEMTABLE_BYTES)
                    .compaction_strategy(Arc::new(merges))
                    .with_kv_separation(Some(apart))
            };
            fjall::Result::Ok((database.keyspace("rows", options)?, database))
        });
        let (rows, database) = opened?.map_err(index_failed)?;
        folder.failed = AtomicBool::new(false);
        Ok(Arc::new(Self { rows, database, folder }))
    }

    fn has_failed(&self) -> bool {
        self.folder.failed.load(Ordering::Relaxed)
    }

    /// Runs something on the database. Any failure gives the whole database up.
    fn access<T>(&self, work: impl FnOnce() -> fjall::Result<T>) -> Result<T, Problem> {
        let result =
            catching(work).map_err(index_failed).and_then(|done| done.map_err(index_failed));
        if let Err(problem) = &result
            && !self.folder.failed.swap(true, Ordering::Relaxed)
        {
            tracing::warn!("rebuilding the index from the logs: {problem}");
        }
        result
    }
}

fn index_failed(cause: impl std::fmt::Display) -> Problem {
    unavailable(format_args!("the server's index failed ({cause})"))
}

impl IndexDatabase {
    /// Starts afresh if a log was [removed](crate::remnants) since it last did.
    pub fn open(folder: IndexFolder, removals: u64) -> Result<Self, Problem> {
        if !folder.is_clean(Some(removals)) {
            folder.clean(Some(removals)).map_err(index_failed)?;
        }
        let mut numbers = folder.generations().map_err(index_failed)?;
        let latest = numbers.pop().unwrap_or(1);
        for old in numbers {
            let _ = fs::remove_dir_all(folder.path().join(old.to_string()));
        }
        let generation = Generation::open(&folder, latest).or_else(|problem| {
            tracing::warn!("rebuilding the index from the logs: {problem}");
            Generation::open(&folder, latest + 1)
        })?;
        Ok(Self(Mutex::new(Some((generation, folder)))))
    }

    /// The part of the index that belongs to one log.
    pub fn store(&self, log: &str) -> Result<DiskStore, Problem> {
        let mut open = self.0.lock();
        let (generation, folder) = open.as_mut().ok_or_else(stopping)?;
        if generation.has_failed() {
            *generation = Generation::open(folder, generation.folder.number + 1)?;
        }
        Ok(DiskStore::new(generation.clone(), log))
    }

    /// The same part, for use while the disk is full. A database that failed to write still reads.
    pub fn overlay(&self, log: &str) -> OverlayStore {
        let open = self.0.lock();
        OverlayStore::on(
            open.as_ref().map(|(generation, _)| DiskStore::new(generation.clone(), log)),
        )
    }

    pub fn note_remnants(&self) -> Result<(), Problem> {
        let open = self.0.lock();
        open.as_ref().ok_or_else(stopping)?.1.note_remnants().map_err(index_failed)
    }

    /// Frees the folder for another server, and empties it if a log was removed.
    pub fn close(&self, removals: Option<u64>) {
        let Some((generation, folder)) = self.0.lock().take() else { return };
        if folder.is_clean(removals) {
            return drop(generation);
        }
        // Whoever still has it stores no more.
        generation.folder.failed.store(true, Ordering::Relaxed);
        drop(generation);
        if let Err(error) = folder.clean(removals) {
            tracing::warn!(
                "the index keeps remnants of removed logs until the next start: {error}"
            );
        }
    }
}
