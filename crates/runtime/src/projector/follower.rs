//! Keeps one world's graph up with its log, and knows how far behind it is.

use std::{sync::Arc, time::Duration};

use mwa_protocol::{Code, GraphStatus, Problem, Revision, RouteCheck, WorldName};
use parking_lot::Mutex;
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};
use tokio_util::task::AbortOnDropHandle;

use super::{CLEAR_PATIENCE, Step};
use crate::{
    Role,
    call::Outcome,
    error::unavailable,
    jobs::{self, Job},
    log::Place,
    push,
    runtime::Shared,
    surroundings::Following,
    telemetry,
};

/// Lets commits gather, since a small transaction costs Neo4j nearly as much as a large one.
const GATHER_FOR: Duration = Duration::from_millis(25);
const SHORTEST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(4);

/// Dropping it stops the projection.
pub struct Follower {
    target: watch::Sender<Target>,
    report: Arc<Mutex<Report>>,
    stepping: Arc<tokio::sync::Mutex<()>>,
    _task: AbortOnDropHandle<()>,
}

#[derive(Clone, Copy)]
struct Target {
    head: Place,
    /// The routes have not changed since this revision.
    routes: Revision,
}

#[derive(Default)]
struct Report {
    reached: Place,
    error: Option<String>,
    /// The last check of the routes, with the [`Target::routes`] that it covers.
    routes: Option<(Revision, RouteCheck)>,
}

impl Report {
    fn routes(&self, target: Target) -> RouteCheck {
        let current = self.routes.filter(|(covered, _)| *covered == target.routes);
        current.map_or(RouteCheck::Pending, |(_, check)| check)
    }
}

impl Follower {
    pub fn start(shared: &Arc<Shared>, world: &WorldName, log: &str, head: Place) -> Self {
        let (target, targets) = watch::channel(Target { head, routes: head.revision });
        let task = Task {
            shared: shared.clone(),
            world: world.clone(),
            log: log.to_owned(),
            report: Arc::default(),
            stepping: Arc::default(),
            known: None,
            refused_at: None,
            losses_seen: 0,
        };
        let (report, stepping) = (task.report.clone(), task.stepping.clone());
        Self {
            target,
            report,
            stepping,
            _task: AbortOnDropHandle::new(tokio::spawn(task.run(targets))),
        }
    }

    pub fn status(&self) -> GraphStatus {
        let (target, report) = (*self.target.borrow(), self.report.lock());
        GraphStatus {
            revision: report.reached.revision,
            lag: target.head.revision.0.saturating_sub(report.reached.revision.0),
            error: report.error.clone(),
            routes: report.routes(target),
        }
    }
}

impl Following for Follower {
    fn advance(&self, head: Place, routes_changed: bool) {
        self.target.send_modify(|target| {
            target.head = head;
            if routes_changed {
                target.routes = head.revision;
            }
        });
    }

    async fn finish(self) {
        let stepping = self.stepping.clone();
        let _between_steps = timeout(CLEAR_PATIENCE, stepping.lock()).await;
        drop(self);
    }
}

struct Task {
    shared: Arc<Shared>,
    world: WorldName,
    log: String,
    report: Arc<Mutex<Report>>,
    stepping: Arc<tokio::sync::Mutex<()>>,
    /// Where the graph is; None to ask it.
    known: Option<Place>,
    /// The head when the graph was refused. Held there, a graph that was ahead of the log is not
    /// accepted just because the log has since grown past it.
    refused_at: Option<Place>,
    losses_seen: u64,
}

impl Task {
    async fn run(mut self, mut targets: watch::Receiver<Target>) {
        let shared = self.shared.clone();
        let mut losses = shared.projector.losses.subscribe();
        let mut pause = SHORTEST_PAUSE;
        loop {
            shared.cluster.helpers.offered(Role::Projector).await;
            let losses_before = *losses.borrow_and_update();
            let target = *targets.borrow_and_update();
            if let Err(problem) = self.step(target).await {
                self.fail(problem, target.head, pause > SHORTEST_PAUSE);
                sleep(pause).await;
                pause = LONGEST_PAUSE.min(pause * 2);
                continue;
            }
            (pause, self.losses_seen) = (SHORTEST_PAUSE, losses_before);
            if self.known == Some(target.head) {
                tokio::select! {
                    _ = targets.changed() => sleep(GATHER_FOR).await,
                    _ = losses.changed() => self.known = None,
                    () = shared.projector.spot_check.notified() => self.known = None,
                }
            }
        }
    }

    async fn step(&mut self, target: Target) -> Result<(), Problem> {
        let head = self.refused_at.unwrap_or(target.head);
        let step =
            Step { world: self.world.clone(), log: self.log.clone(), from: self.known, head };
        let outcome = {
            let _stepping = self.stepping.lock().await;
            jobs::run(&self.shared, Role::Projector, Job::Project(step)).await?
        };
        let Outcome::Projected { from, to } = outcome else {
            return Err(unavailable("the projector gave an answer of another kind"));
        };
        (self.known, self.refused_at) = (Some(to), None);
        self.succeed(from, to);
        let due = to.revision >= target.routes
            && self.report.lock().routes(target) == RouteCheck::Pending;
        if due && self.shared.cluster.helpers.is_offered(Role::Push) {
            let check = push::check_routes(&self.shared, &self.world).await?;
            self.report.lock().routes = Some((target.routes, check));
        }
        Ok(())
    }

    fn succeed(&self, from: Place, to: Place) {
        let (world, mut report) = (&self.world, self.report.lock());
        if from.sequence < report.reached.sequence {
            tracing::warn!(%world, "the graph has lost data, and is being rebuilt from the log");
            report.routes = None;
            // One loss is announced once, however many worlds it hit.
            self.shared.projector.losses.send_if_modified(|losses| {
                let news = *losses == self.losses_seen;
                *losses += u64::from(news);
                news
            });
        }
        if report.error.take().is_some() {
            tracing::info!(%world, "projecting again");
        }
        telemetry::projected(world, from.revision..to.revision);
        report.reached = to;
    }

    /// A first failure is not reported: it may only mean that the graph's position has moved.
    fn fail(&mut self, problem: Problem, head: Place, repeated: bool) {
        self.known = None;
        if problem.code == Code::Damaged {
            self.refused_at.get_or_insert(head);
        }
        if repeated && self.report.lock().error.replace(problem.detail).is_none() {
            // Neo4j's own words could quote a value, so they go to the status only.
            tracing::warn!(world = %self.world, "not projecting; `mwa status` says why");
        }
    }
}
