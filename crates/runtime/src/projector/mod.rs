//! The projector: copies logs into Neo4j, a page at a time. Nothing that serves waits for it.
//!
//! A world's owner keeps a [`Follower`], which knows when there is work. The work itself is in
//! this file, and runs on a server with the role.

mod follower;

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use mwa_graph::{Graph, Position};
use mwa_protocol::{Code, Problem, WorldName, event::Commit};
use serde::{Deserialize, Serialize};
use tokio::{
    sync::{Mutex, Notify, Semaphore, SemaphorePermit, watch},
    time::{sleep, timeout},
};

pub use self::follower::Follower;
use crate::{
    Role,
    call::Outcome,
    error::damaged,
    guard::blocking_polls,
    jobs::{self, Job},
    log::Place,
    runtime::Shared,
};

const WORLDS_AT_ONCE: usize = 4;
/// A larger page would hold up the writes that share its thread.
const QUICK_PAGE_BYTES: usize = 8 * 1024;
const SPOT_CHECK_EVERY: Duration = Duration::from_secs(2);
/// How long a deletion waits for the graph before leaving it to be cleared later.
const CLEAR_PATIENCE: Duration = Duration::from_secs(5);
const CONDEMNED: &str = "condemned.";

pub struct Projector {
    pub graph: Option<Graph>,
    turns: Semaphore,
    clearing: Mutex<()>,
    /// Has the follower that has idled longest look at its graph.
    spot_check: Notify,
    /// Counts the times that a graph was found to have lost data. All followers then look.
    losses: watch::Sender<u64>,
}

impl Projector {
    pub fn new(graph: Option<Graph>) -> Self {
        Self {
            graph,
            turns: Semaphore::new(WORLDS_AT_ONCE),
            clearing: Mutex::default(),
            spot_check: Notify::new(),
            losses: watch::Sender::default(),
        }
    }

    /// Worlds take turns at the graph, in the order in which they ask.
    pub async fn turn(&self) -> Result<(&Graph, SemaphorePermit<'_>), Problem> {
        let turn = self.turns.acquire().await.ok();
        let none = || Problem::new(Code::Unavailable, "this server has no graph; set NEO4J_URI");
        self.graph.as_ref().zip(turn).ok_or_else(none)
    }
}

/// One page of projection.
#[derive(Serialize, Deserialize)]
pub struct Step {
    world: WorldName,
    log: String,
    /// Where the graph is, if that is known.
    from: Option<Place>,
    /// The last commit that the sequencer has accepted.
    head: Place,
}

pub async fn project(shared: &Shared, step: Step) -> Result<Outcome, Problem> {
    let Step { world, log, from, head } = step;
    if from.is_none() {
        clear(shared, &world).await?;
    }
    let (graph, _turn) = shared.projector.turn().await?;
    let place = |Position { sequence, revision }| Place { sequence, revision };
    let from = match from {
        Some(known) => known,
        None => place(graph.position(&world, &log).await?),
    };
    if from == head {
        return Ok(Outcome::Projected { from, to: from });
    }
    let astray = |how: &str| {
        damaged(format!(
            "the graph, at revision {}, {how} the log, so it is left as it is; \
             check that NATS has the right data, then run `mwa rebuild`",
            from.revision
        ))
    };
    if from.sequence >= head.sequence || from.revision >= head.revision {
        return Err(astray("is ahead of"));
    }
    let page = shared.logs.page(&world, from.sequence, head.sequence).await?;
    let store = async {
        let mut events = Vec::new();
        for message in &page {
            events.extend(Commit::parse(message)?.events);
        }
        if events.first().map(|event| event.revision) != Some(from.revision.next()) {
            return Err(astray("does not follow"));
        }
        let position = Position { sequence: from.sequence, revision: from.revision };
        let sequence = from.sequence + page.len() as u64;
        Ok(place(graph.project(&world, &log, position, sequence, &events).await?))
    };
    let is_quick = page.iter().map(Bytes::len).sum::<usize>() < QUICK_PAGE_BYTES;
    let to = if is_quick { store.await } else { blocking_polls(store).await }?;
    Ok(Outcome::Projected { from, to })
}

/// Records that the world's graph is to be cleared, which holds until a Neo4j is there to do it.
pub async fn condemn(shared: &Shared, world: &WorldName) -> Result<(), Problem> {
    shared.cluster.records.set(&format!("{CONDEMNED}{world}")).await
}

/// Clears the world's graph if it is condemned.
pub async fn clear(shared: &Shared, world: &WorldName) -> Result<(), Problem> {
    let (records, key) = (&shared.cluster.records, format!("{CONDEMNED}{world}"));
    if records.has(&key).await? {
        let _clearing = shared.projector.clearing.lock().await;
        if records.has(&key).await? {
            let (graph, _turn) = shared.projector.turn().await?;
            graph.clear(world).await?;
            records.remove(&key).await?;
        }
    }
    Ok(())
}

pub async fn clear_soon(shared: &Arc<Shared>, world: &WorldName) {
    // Whatever is left, the caretaker clears.
    let _ = timeout(CLEAR_PATIENCE, jobs::run(shared, Role::Projector, Job::Clear(world.clone())))
        .await;
}

/// Notices a wiped graph by checking one idle world at a time, and clears condemned graphs.
pub async fn take_care(shared: Arc<Shared>) {
    let check = async {
        loop {
            sleep(SPOT_CHECK_EVERY).await;
            shared.projector.spot_check.notify_one();
        }
    };
    let tidy = async {
        while shared.cluster.helpers.is_local(Role::Projector) {
            sleep(CLEAR_PATIENCE).await;
            let condemned = shared.cluster.records.keys(CONDEMNED).await.unwrap_or_default();
            for world in condemned.iter().flat_map(|name| WorldName::new(name)) {
                if clear(&shared, &world).await.is_err() {
                    break;
                }
            }
        }
    };
    tokio::join!(check, tidy);
}
