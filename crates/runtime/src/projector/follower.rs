//! Keeps one world's graph up with its log, and knows how far behind it is.

use std::{sync::Arc, time::Duration};

use mwa_protocol::{Code, GetChanges, GraphStatus, Problem, RouteCheck, WorldName};
use tokio::{
    sync::{Mutex, watch},
    time::{Instant, sleep, timeout},
};
use tokio_util::task::AbortOnDropHandle;

use super::{CLEAR_PATIENCE, FindPosition, Project, Projector, mismatch, pace::Pace};
use crate::{cluster::Role, log::LogPosition, telemetry};

/// Writes wait while the sequencer answers one request for changes.
const EVENTS_PER_REQUEST: usize = 2000;
/// This bounds the memory of one job, and how long other worlds wait for their turn.
const REQUESTS_PER_JOB: usize = 6;
const SHORTEST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(4);

/// The projector's work on one world, as the world's owner holds it. Dropping it ends that work.
pub struct GraphFollower {
    head: watch::Sender<LogPosition>,
    pub progress: watch::Receiver<GraphProgress>,
    /// Held while the graph is being changed.
    projecting: Arc<Mutex<()>>,
    _task: AbortOnDropHandle<()>,
}

#[derive(Default)]
pub struct GraphProgress {
    pub reached: LogPosition,
    /// How often this graph was found to have lost data.
    pub losses: u64,
    error: Option<String>,
}

impl Projector {
    pub fn follow(
        self: &Arc<Self>,
        world: &WorldName,
        log: &str,
        at: LogPosition,
    ) -> GraphFollower {
        let (head, heads) = watch::channel(at);
        let task = FollowerTask {
            projector: self.clone(),
            world: world.clone(),
            log: log.to_owned(),
            progress: watch::Sender::default(),
            projecting: Arc::default(),
            known: None,
            refused_at: None,
            losses_seen: 0,
        };
        let (progress, projecting) = (task.progress.subscribe(), task.projecting.clone());
        let _task = AbortOnDropHandle::new(tokio::spawn(task.run(heads)));
        GraphFollower { head, progress, projecting, _task }
    }
}

impl GraphFollower {
    pub fn committed(&self, head: LogPosition) {
        let before = self.head.send_replace(head);
        debug_assert!(before.sequence < head.sequence, "a log only grows");
    }

    pub fn status(&self, routes: RouteCheck) -> GraphStatus {
        let (head, progress) = (*self.head.borrow(), self.progress.borrow());
        GraphStatus {
            revision: progress.reached.revision,
            lag: head.revision.0.saturating_sub(progress.reached.revision.0),
            error: progress.error.clone(),
            routes,
        }
    }

    /// Stops between two jobs, so that no transaction lands after the graph has been cleared.
    pub async fn finish(self) {
        let projecting = self.projecting.clone();
        let _between_jobs = timeout(CLEAR_PATIENCE, projecting.lock()).await;
        drop(self);
    }
}

struct FollowerTask {
    projector: Arc<Projector>,
    world: WorldName,
    log: String,
    progress: watch::Sender<GraphProgress>,
    projecting: Arc<Mutex<()>>,
    /// Where the graph is; None to ask it.
    known: Option<LogPosition>,
    /// The head when the graph was refused. Held there, a graph that was ahead of the log is not
    /// accepted just because the log has since grown past it.
    refused_at: Option<LogPosition>,
    losses_seen: u64,
}

impl FollowerTask {
    async fn run(mut self, mut heads: watch::Receiver<LogPosition>) {
        let projector = self.projector.clone();
        let mut losses = projector.losses.subscribe();
        let mut pause = SHORTEST_PAUSE;
        let revision = |heads: &watch::Receiver<LogPosition>| heads.borrow().revision;
        let mut pace = Pace::new(Instant::now(), revision(&heads));
        loop {
            projector.cluster.roles.offered(Role::Projector).await;
            while self.known.is_some()
                && let Some(wait) = pace.pause(Instant::now(), revision(&heads))
            {
                sleep(wait).await;
            }
            let losses_before = *losses.borrow_and_update();
            let head = *heads.borrow_and_update();
            if let Err(problem) = self.step(head).await {
                self.fail(problem, head, pause > SHORTEST_PAUSE);
                sleep(pause).await;
                pause = LONGEST_PAUSE.min(pause * 2);
                continue;
            }
            (pause, self.losses_seen) = (SHORTEST_PAUSE, losses_before);
            if self.known == Some(head) {
                tokio::select! {
                    _ = heads.changed() => {}
                    _ = losses.changed() => self.known = None,
                    () = projector.spot_check.notified() => self.known = None,
                }
            }
        }
    }

    async fn position(&self) -> Result<LogPosition, Problem> {
        let (projector, _projecting) = (&self.projector, self.projecting.lock().await);
        let job = FindPosition { world: self.world.clone(), log: self.log.clone() };
        projector.cluster.run(Role::Projector, &job, projector.position(&job)).await
    }

    /// Gives the position that it has got to, which may be short of `head`.
    async fn project(&self, from: LogPosition, head: LogPosition) -> Result<LogPosition, Problem> {
        if from.sequence >= head.sequence || from.revision >= head.revision {
            return Err(mismatch(from.revision, "is ahead of"));
        }
        let (projector, world, log) = (&self.projector, self.world.clone(), self.log.clone());
        let mut job = Project {
            world,
            log,
            from,
            through: from.revision,
            changes: Vec::new(),
            head: head.sequence,
        };
        for _ in 0..REQUESTS_PER_JOB {
            let (through, limit) = (Some(head.revision), Some(EVENTS_PER_REQUEST));
            let request = GetChanges { after: job.through, through, limit, values: false };
            let page = projector.worlds.call(&job.world, request).await?;
            job.changes.extend(page.events);
            job.through = page.through;
            if job.through == head.revision {
                break;
            }
        }
        // Only now, since a sequencer that waits for this lock answers no requests.
        let _projecting = self.projecting.lock().await;
        projector.cluster.run(Role::Projector, &job, projector.project(&job)).await
    }

    async fn step(&mut self, head: LogPosition) -> Result<(), Problem> {
        let head = self.refused_at.unwrap_or(head);
        let from = match self.known {
            Some(known) => known,
            None => self.position().await?,
        };
        let to = if from == head { from } else { self.project(from, head).await? };
        let (world, projector) = (&self.world, &self.projector);
        (self.known, self.refused_at) = (Some(to), None);
        self.progress.send_modify(|progress| {
            if from.sequence < progress.reached.sequence {
                tracing::warn!(%world, "the graph has lost data, and is being rebuilt from the log");
                progress.losses += 1;
                // One loss is announced once, however many worlds it hit.
                projector.losses.send_if_modified(|losses| {
                    let is_new = *losses == self.losses_seen;
                    *losses += u64::from(is_new);
                    is_new
                });
            }
            if progress.error.take().is_some() {
                tracing::info!(%world, "projecting again");
            }
            telemetry::projected(world, from.revision..to.revision);
            progress.reached = to;
        });
        Ok(())
    }

    /// A first failure is not reported: it may only mean that the graph's position has moved.
    fn fail(&mut self, problem: Problem, head: LogPosition, repeated: bool) {
        self.known = None;
        if problem.code == Code::Damaged {
            self.refused_at.get_or_insert(head);
        }
        self.progress.send_modify(|progress| {
            if repeated && progress.error.replace(problem.detail).is_none() {
                // Neo4j's own words could quote a value, so they go to the status only.
                tracing::warn!(world = %self.world, "not projecting; `mwa status` says why");
            }
        });
    }
}
