//! The projector: copies logs into the graph, a batch at a time. Nothing that serves waits for it.
//!
//! A world's owner keeps a [`GraphFollower`], which knows when there is work and what the events
//! changed. The work itself is in this file, runs on a server with the role, and reads the events
//! from JetStream.

mod follower;
mod pace;

use std::{collections::VecDeque, sync::Arc, time::Duration};

use bytes::Bytes;
use futures::future::OptionFuture;
use mwa_graph::{Batch, Graph, Position};
use mwa_protocol::{Change, Problem, Revision, WorldName, event::Commit};
use serde::{Deserialize, Serialize};
use tokio::{
    sync::{Mutex, Notify, Semaphore, SemaphorePermit, watch},
    time::{sleep, timeout},
};
use tokio_util::task::AbortOnDropHandle;

pub use self::follower::{GraphFollower, GraphProgress};
use crate::{
    cluster::{Cluster, JobHandlers, PeerJob, Role},
    error::{damaged, no_graph, unavailable},
    isolate::{blocking, blocking_polls},
    log::{LogIo, LogPosition, Logs},
    worlds::Worlds,
};

const WORLDS_AT_ONCE: usize = 4;
/// About 1,300 ordinary events. Neo4j spends a fifth of its time on garbage with three times as many.
const BATCH_BYTES: usize = 500_000;
/// A larger batch would hold up the writes that share its thread.
const QUICK_BATCH_BYTES: usize = 8 * 1024;
const SPOT_CHECK_EVERY: Duration = Duration::from_secs(2);
/// How long a deletion waits for the graph before leaving it to be cleared later.
const CLEAR_PATIENCE: Duration = Duration::from_secs(5);
/// Begins the records of graphs that are to be cleared. Stored records have this spelling.
const TO_CLEAR: &str = "condemned.";

pub struct Settings {
    /// Without a graph, this server leaves projecting to one that has it.
    pub graph: Option<Graph>,
}

pub struct Projector {
    pub settings: Settings,
    cluster: Arc<Cluster>,
    logs: Arc<Logs>,
    worlds: Worlds,
    turns: Semaphore,
    clearing: Mutex<()>,
    /// Has the follower that has idled longest look at its graph.
    spot_check: Notify,
    /// Counts the times that a graph was found to have lost data. All followers then look.
    losses: watch::Sender<u64>,
}

/// Asks where a world's graph is.
#[derive(Serialize, Deserialize)]
struct FindPosition {
    world: WorldName,
    log: String,
}

impl PeerJob for FindPosition {
    const NAME: &'static str = "FindPosition";
    type Output = LogPosition;
}

/// Projects the events after `from`, up to the revision `through`.
#[derive(Serialize, Deserialize)]
struct Project {
    world: WorldName,
    log: String,
    from: LogPosition,
    through: Revision,
    changes: Vec<(Revision, Vec<Change>)>,
    /// The sequence of the last commit that the sequencer has accepted.
    head: u64,
}

impl PeerJob for Project {
    const NAME: &'static str = "Project";
    /// Where the graph is now.
    type Output = LogPosition;
}

/// Clears a world's graph, if it is marked for that.
#[derive(Serialize, Deserialize)]
struct ClearGraph(WorldName);

impl PeerJob for ClearGraph {
    const NAME: &'static str = "ClearGraph";
    type Output = ();
}

impl Projector {
    pub fn start(
        settings: Settings,
        cluster: &Arc<Cluster>,
        logs: &Arc<Logs>,
        worlds: &Worlds,
        handlers: &mut JobHandlers,
    ) -> Arc<Self> {
        let projector = Arc::new(Self {
            settings,
            cluster: cluster.clone(),
            logs: logs.clone(),
            worlds: worlds.clone(),
            turns: Semaphore::new(WORLDS_AT_ONCE),
            clearing: Mutex::default(),
            spot_check: Notify::new(),
            losses: watch::Sender::default(),
        });
        handlers.add(&projector, async |this, job| this.position(&job).await);
        handlers.add(&projector, async |this, job| this.project(&job).await);
        handlers.add(&projector, async |this, ClearGraph(world)| this.clear(&world).await);
        projector
    }

    /// Notices a wiped graph by checking one idle world at a time, and clears marked graphs.
    pub async fn run(self: Arc<Self>) {
        let check = async {
            loop {
                sleep(SPOT_CHECK_EVERY).await;
                self.spot_check.notify_one();
            }
        };
        let tidy = async {
            while self.cluster.roles.is_local(Role::Projector) {
                sleep(CLEAR_PATIENCE).await;
                let marked = self.cluster.records.keys(TO_CLEAR).await.unwrap_or_default();
                for world in marked.iter().flat_map(|name| WorldName::new(name)) {
                    if self.clear(&world).await.is_err() {
                        break;
                    }
                }
            }
        };
        tokio::join!(check, tidy);
    }

    /// Worlds take turns at the graph, in the order in which they ask.
    async fn turn(&self) -> Result<(&Graph, SemaphorePermit<'_>), Problem> {
        let turn = self.turns.acquire().await.ok();
        self.settings.graph.as_ref().zip(turn).ok_or_else(no_graph)
    }

    async fn position(&self, job: &FindPosition) -> Result<LogPosition, Problem> {
        self.clear(&job.world).await?;
        let (graph, _turn) = self.turn().await?;
        let Position { sequence, revision } = graph.position(&job.world, &job.log).await?;
        Ok(LogPosition { sequence, revision })
    }

    /// Each batch is prepared while the one before it is being stored.
    async fn project(&self, job: &Project) -> Result<LogPosition, Problem> {
        let (graph, _turn) = self.turn().await?;
        let LogPosition { sequence, revision } = job.from;
        let mut unread = VecDeque::new();
        let mut prepared = self.prepare(job, Position { sequence, revision }, &mut unread).await?;
        loop {
            let (batch, is_quick) = prepared;
            let to = batch.to;
            let (graph, world, log) = (graph.clone(), job.world.clone(), job.log.clone());
            // On this task, the store would stand still for as long as the next batch is prepared.
            let storing = AbortOnDropHandle::new(tokio::spawn(async move {
                let store = graph.project(&world, &log, batch);
                if is_quick { store.await } else { blocking_polls(store).await }
            }));
            let next = (to.revision < job.through).then(|| self.prepare(job, to, &mut unread));
            let next = OptionFuture::from(next).await;
            storing.await.map_err(|_| unavailable("storing a batch was interrupted"))??;
            let Some(next) = next else {
                return Ok(LogPosition { sequence: to.sequence, revision: to.revision });
            };
            prepared = next?;
        }
    }

    /// The next batch, and whether it is small. `unread` has the messages after `from` that have
    /// been fetched.
    async fn prepare(
        &self,
        job: &Project,
        from: Position,
        unread: &mut VecDeque<Bytes>,
    ) -> Result<(Batch, bool), Problem> {
        if unread.is_empty() {
            unread.extend(self.logs.read_log(&job.world, from.sequence, job.head).await?);
        }
        let (mut page, mut bytes) = (Vec::new(), 0);
        while bytes < BATCH_BYTES
            && let Some(message) = unread.pop_front()
        {
            bytes += message.len();
            page.push(message);
        }
        let prepare = || {
            let (mut sequence, mut events) = (from.sequence, Vec::new());
            for message in &page {
                let commit = Commit::parse(message)?.events;
                let last = commit.last().map(|event| event.revision);
                if last <= Some(from.revision) {
                    return Err(mismatch(from.revision, "does not follow"));
                }
                let due = from.revision.next()..=job.through;
                events.extend(commit.into_iter().filter(|event| due.contains(&event.revision)));
                sequence += u64::from(last <= Some(job.through));
                if last >= Some(job.through) {
                    break;
                }
            }
            if events.first().map(|event| event.revision) != Some(from.revision.next()) {
                return Err(mismatch(from.revision, "does not follow"));
            }
            let done = job.changes.partition_point(|(revision, _)| *revision <= from.revision);
            Ok(Batch::new(from, sequence, &events, &job.changes[done..])?)
        };
        let is_quick = bytes < QUICK_BATCH_BYTES;
        Ok((if is_quick { prepare() } else { blocking(prepare) }?, is_quick))
    }

    /// Records that the world's graph is to be cleared, which holds until a Neo4j is there to do it.
    pub async fn mark_for_clearing(&self, world: &WorldName) -> Result<(), Problem> {
        self.cluster.records.set(&format!("{TO_CLEAR}{world}")).await
    }

    /// Tries for a short while to have a marked graph cleared. [`Self::run`] sees to the rest.
    pub async fn clear_soon(&self, world: &WorldName) {
        let job = ClearGraph(world.clone());
        let cleared = self.cluster.run(Role::Projector, &job, self.clear(world));
        let _ = timeout(CLEAR_PATIENCE, cleared).await;
    }

    async fn clear(&self, world: &WorldName) -> Result<(), Problem> {
        let (records, key) = (&self.cluster.records, format!("{TO_CLEAR}{world}"));
        if records.has(&key).await? {
            let _clearing = self.clearing.lock().await;
            if records.has(&key).await? {
                let (graph, _turn) = self.turn().await?;
                graph.clear(world).await?;
                records.remove(&key).await?;
            }
        }
        Ok(())
    }
}

fn mismatch(projected: Revision, how: &str) -> Problem {
    damaged(format!(
        "the graph, at revision {projected}, {how} the log, so it is left as it is; \
         check that NATS has the right data, then run `mwa rebuild`"
    ))
}
