//! A world's engine at the end of its log: how it gets there, and how it is saved.

use std::{
    thread::{self, JoinHandle},
    time::Duration,
};

use mwa_protocol::{Code, Problem, WorldName, event::Commit, subject};
use mwa_world::Engine;
use tokio::time::Instant;

use super::SequencerIo;
use crate::{
    error::{damaged, stopping, unavailable, unknown_world},
    index::{IndexedMessage, SnapshotStore},
    isolate::{blocking, catching},
    log::{LogInfo, LogIo, LogPosition, read_message},
};

/// A snapshot goes with the next flush once the log has grown by this many times the size of the
/// last one, so its cost per write is the same in a world of any size.
const SNAPSHOT_RATIO: usize = 4;
/// A smaller snapshot takes less time than a batch, and is not worth leaving the thread for.
const QUICK_SNAPSHOT_BYTES: usize = 1024 * 1024;
/// How long history may gather in memory. The more there is, the cheaper it is to store.
const FLUSH_AFTER: Duration = Duration::from_secs(1);
/// After a batch that took this long, the calls that it held up go before a save.
const LONG_BATCH: Duration = Duration::from_millis(25);

pub struct LoadedWorld<Store> {
    pub engine: Engine<Store>,
    pub store: Store,
    pub log_id: String,
    /// The last commit that the log is known to hold.
    pub head: LogPosition,
    /// What has been logged since the snapshot.
    tail_bytes: usize,
    snapshot_bytes: usize,
    /// The thread that is turning a large snapshot into bytes, with the sequence that it reflects.
    serialising: Option<(u64, JoinHandle<Vec<u8>>)>,
    has_put_off_save: bool,
    /// When [`Self::save_if_due`] has to be called, even if nothing more is written.
    pub flush_at: Option<Instant>,
}

impl<Store: SnapshotStore> LoadedWorld<Store> {
    pub async fn load(
        io: &impl SequencerIo<Store = Store>,
        world: &WorldName,
    ) -> Result<Self, Problem> {
        let log = io.logs().open_log(world).await?.ok_or_else(|| unknown_world(world))?;
        let store = blocking(|| io.store(&log.id))?;
        Self::load_on(io, world, &log, store).await
    }

    pub async fn load_on(
        io: &impl SequencerIo,
        world: &WorldName,
        log: &LogInfo,
        store: Store,
    ) -> Result<Self, Problem> {
        let mut state = match Self::restore(io, world, log, &store).await? {
            Some(state) => state,
            None => Self::empty(log, store)?,
        };
        // Replay must not move the stored head back behind rows that are already there.
        let mut indexed = state.store.head()?.map_or(0, |head| head.sequence);
        while state.head.sequence < log.last_sequence {
            if io.stopping().is_cancelled() {
                return Err(stopping());
            }
            let page = io.logs().read_log(world, state.head.sequence, log.last_sequence).await?;
            let replayed =
                blocking(|| page.iter().try_for_each(|bytes| state.replay(bytes, indexed)));
            match replayed {
                Ok(()) => state.save_if_due(),
                // The engine may call this damage, which would stop a world whose log is sound.
                Err(_) if state.store.has_failed() => {
                    return Err(unavailable("the server's index failed, and is being rebuilt"));
                }
                // A message that the index has taken before is sound, so the fault is the index's.
                Err(_) if state.head.sequence < indexed => {
                    (state, indexed) = (Self::empty(log, state.store)?, 0);
                }
                Err(problem) => {
                    let (sequence, stream) = (state.head.sequence + 1, subject::stream(world));
                    return Err(damaged(format!(
                        "{problem} (message {sequence} of {stream}); `mwa export --at {}` saves all before it",
                        state.head.revision
                    )));
                }
            }
        }
        Ok(state)
    }

    /// None unless the snapshot and the rows are sound and come from this very log.
    async fn restore(
        io: &impl SequencerIo,
        world: &WorldName,
        log: &LogInfo,
        store: &Store,
    ) -> Result<Option<Self>, Problem> {
        let Some(head) = store.head()? else { return Ok(None) };
        if head.sequence > log.last_sequence
            || head
                != IndexedMessage::of(
                    head.sequence,
                    &read_message(io.logs(), world, head.sequence).await?,
                )
        {
            tracing::warn!(%world, "the log lacks commits that it once had; was NATS restored?");
            return Ok(None);
        }
        Ok(blocking(|| {
            let (sequence, snapshot) = store.snapshot().filter(|(at, _)| *at <= head.sequence)?;
            let engine = catching(|| Engine::restore(store.clone(), &snapshot)).flatten().ok()?;
            let mut state = Self::new(log, store.clone(), engine);
            (state.head.sequence, state.snapshot_bytes) = (sequence, snapshot.len());
            Some(state)
        }))
    }

    fn empty(log: &LogInfo, store: Store) -> Result<Self, Problem> {
        blocking(|| store.wipe())?;
        Ok(Self::new(log, store.clone(), Engine::new(store)))
    }

    fn new(log: &LogInfo, store: Store, engine: Engine<Store>) -> Self {
        let head = LogPosition { sequence: 0, revision: engine.revision() };
        Self {
            engine,
            store,
            log_id: log.id.clone(),
            head,
            tail_bytes: 0,
            snapshot_bytes: 0,
            serialising: None,
            has_put_off_save: false,
            flush_at: None,
        }
    }

    fn replay(&mut self, message: &[u8], indexed: u64) -> Result<(), Problem> {
        let commit = Commit::parse(message)?;
        if commit.events.is_empty() {
            return Err(Problem::new(Code::Damaged, "a message in the log holds no event"));
        }
        let sequence = self.head.sequence + 1;
        if sequence > indexed {
            self.store.advance(IndexedMessage::of(sequence, message));
        }
        catching(|| self.engine.replay(commit))??;
        self.head = LogPosition { sequence, revision: self.engine.revision() };
        self.tail_bytes += message.len();
        Ok(())
    }

    /// Notes that the log holds one more commit.
    pub fn appended(&mut self, message: &[u8], head: LogPosition) {
        debug_assert_eq!(head.sequence, self.head.sequence + 1, "commits are appended one by one");
        debug_assert!(
            self.head.revision < head.revision && head.revision <= self.engine.revision()
        );
        self.store.advance(IndexedMessage::of(head.sequence, message));
        self.head = head;
        self.tail_bytes += message.len();
    }

    fn is_snapshot_due(&self) -> bool {
        self.tail_bytes > Store::SHORTEST_TAIL_BYTES.max(SNAPSHOT_RATIO * self.snapshot_bytes)
            && self.serialising.is_none()
    }

    pub fn is_save_due(&self) -> bool {
        self.engine.must_flush() || self.flush_at.is_some_and(|due| due <= Instant::now())
    }

    /// Whether the log holds every event that the engine has applied.
    pub fn is_logged(&self) -> bool {
        self.engine.revision() == self.head.revision
    }

    /// [`Self::save_if_due`], after a batch whose calls took `spent`.
    pub fn save_after(&mut self, spent: Duration) {
        self.has_put_off_save = spent >= LONG_BATCH && self.is_save_due() && !self.has_put_off_save;
        match self.has_put_off_save {
            true => self.flush_at = Some(Instant::now() + LONG_BATCH),
            false => self.save_if_due(),
        }
    }

    /// Nothing is saved while the engine is ahead of the log.
    pub fn save_if_due(&mut self) {
        if self.serialising.as_ref().is_some_and(|(_, thread)| thread.is_finished()) {
            self.finish_snapshot();
        }
        if self.is_logged() && self.is_save_due() {
            if self.is_snapshot_due() { self.begin_snapshot() } else { self.flush() }
        }
        if !self.engine.is_flushed() || self.is_snapshot_due() || self.serialising.is_some() {
            self.flush_at.get_or_insert_with(|| Instant::now() + FLUSH_AFTER);
        }
    }

    /// A failure shows on the store.
    fn flush(&mut self) {
        debug_assert!(self.is_logged(), "the index never holds what the log lacks");
        self.flush_at = None;
        // So that the answers that were just given can leave meanwhile.
        let is_long = self.engine.must_flush();
        let _ = if is_long { blocking(|| self.engine.flush()) } else { self.engine.flush() };
    }

    /// Only while all is logged. A failure costs a longer replay, and nothing else.
    pub fn save(&mut self) {
        self.finish_snapshot();
        self.begin_snapshot();
        self.finish_snapshot();
    }

    fn begin_snapshot(&mut self) {
        self.flush();
        if std::mem::take(&mut self.tail_bytes) == 0 || self.store.has_failed() {
            return;
        }
        if self.snapshot_bytes < QUICK_SNAPSHOT_BYTES {
            return self.store_snapshot(self.head.sequence, self.engine.snapshot());
        }
        let thread = thread::Builder::new().spawn(self.engine.snapshot_later());
        self.serialising = thread.ok().map(|thread| (self.head.sequence, thread));
    }

    fn finish_snapshot(&mut self) {
        if let Some((sequence, thread)) = self.serialising.take()
            && let Ok(snapshot) = blocking(|| thread.join())
        {
            self.store_snapshot(sequence, snapshot);
        }
    }

    fn store_snapshot(&mut self, sequence: u64, snapshot: Vec<u8>) {
        self.snapshot_bytes = snapshot.len();
        self.store.save_snapshot(sequence, snapshot);
    }
}
