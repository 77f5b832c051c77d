//! The surroundings of a real server: NATS, its disk and its clock.

use std::sync::{Arc, atomic::Ordering};

use async_nats::HeaderMap;
use bytes::Bytes;
use mwa_protocol::{Answer, Operation, Problem, Revision, Summary, Time, WorldName, WorldStatus};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::{Eventually, Surroundings};
use crate::{
    Adviser, Role,
    append::SendFailure,
    cluster::{Owner, Term},
    error::nats_failed,
    index::Shelf,
    jobs::{self, Job},
    log::{Log, Place},
    projector::Follower,
    runtime::Shared,
};

impl Surroundings for Shared {
    type Term = Term;
    type Shelf = Shelf;
    type Follower = Follower;

    fn now(&self) -> Time {
        self.cluster.lease.clock.now()
    }

    fn stopping(&self) -> &CancellationToken {
        &self.stopping
    }

    fn open_log(&self, world: &WorldName) -> impl Eventually<Option<Log>> {
        self.logs.open(world)
    }

    fn read_log(&self, world: &WorldName, after: u64, through: u64) -> impl Eventually<Vec<Bytes>> {
        self.logs.page(world, after, through)
    }

    fn send_commit(
        &self,
        world: &WorldName,
        last_sequence: u64,
        commit: Bytes,
    ) -> impl Eventually<(), SendFailure> {
        self.logs.send(world, last_sequence, commit)
    }

    fn shelf(&self, log: &str) -> Result<Shelf, Problem> {
        self.index.shelf(log)
    }

    fn current_term(&self) -> Option<Term> {
        self.cluster.lease.current()
    }

    fn has_rivals(&self) -> bool {
        self.cluster.has_rivals.load(Ordering::Relaxed)
    }

    fn term(&self) -> impl Eventually<Term> {
        self.cluster.lease.term()
    }

    fn terms(&self) -> watch::Receiver<Term> {
        self.cluster.lease.terms()
    }

    async fn claim(&self, world: &WorldName) -> Result<bool, Problem> {
        Ok(matches!(self.cluster.claim(world).await?, Owner::This))
    }

    async fn publish(
        &self,
        subject: String,
        headers: Option<HeaderMap>,
        body: Bytes,
    ) -> Result<(), Problem> {
        let sent = match headers {
            Some(headers) => self.nats.publish_with_headers(subject, headers, body).await,
            None => self.nats.publish(subject, body).await,
        };
        sent.map_err(nats_failed)
    }

    fn follow(self: &Arc<Self>, world: &WorldName, log: &str, head: Place) -> Follower {
        Follower::start(self, world, log, head)
    }

    fn status(&self, summary: Summary, follower: &Follower) -> WorldStatus {
        let projected = self.cluster.helpers.is_offered(Role::Projector);
        let graph = projected.then(|| follower.status());
        WorldStatus { summary, server: self.cluster.name.clone(), graph }
    }

    fn run(self: &Arc<Self>, world: &WorldName, operation: Operation) -> impl Eventually<Answer> {
        self.execute(world, operation, None)
    }

    async fn have_judged(
        self: &Arc<Self>,
        world: &WorldName,
        conflict: Revision,
    ) -> Result<(), Problem> {
        self.cluster.helpers.offered(Role::Conflicts).await;
        let job = Job::Judge { world: world.clone(), conflict };
        jobs::run(self, Role::Conflicts, job).await.map(drop)
    }

    fn adviser(&self) -> Option<&dyn Adviser> {
        self.adviser.as_deref()
    }
}
