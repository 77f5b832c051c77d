//! What the real logic sees of a simulated server: a network that loses, delays and repeats.

use std::{sync::Arc, time::Duration};

use async_nats::HeaderMap;
use bytes::Bytes;
use futures::FutureExt;
use mwa_protocol::{
    Advise, Answer, Case, Confidence, Notice, Operation, Problem, Revision, Summary, Time,
    WorldName, WorldStatus,
};
use mwa_runtime::{
    Adviser,
    seam::{self, Following, Log, Place, SendFailure, Surroundings},
};
use tokio::{
    sync::{oneshot, watch},
    time::{Instant, sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use crate::{
    broker::Broker,
    bugs::Bug,
    dice::Fault,
    disk::Shelf,
    run::{LONGEST_FAULT_MS, Sighting, Simulation, unavailable},
    server::{Server, TRUSTED_FOR},
};

/// How long a server waits for the broker.
const TIMEOUT: Duration = Duration::from_secs(3);

impl Server {
    /// Asks the broker something. The answer may be old by the time it is here.
    pub async fn request<T>(&self, work: impl FnOnce(&mut Broker) -> T) -> Result<T, Problem> {
        let simulation = &self.simulation;
        self.pause().await;
        if self.is_cut_off() || simulation.dice.strikes(Fault::FailedRequest) {
            sleep(TIMEOUT).await;
            return Err(unavailable("the broker does not answer"));
        }
        let answer = work(&mut simulation.broker.lock());
        sleep(simulation.dice.millis(1..5)).await;
        self.pause().await;
        Ok(answer)
    }
}

impl Simulation {
    /// An ordinary delay, or a long one if the fault strikes.
    async fn travel(&self, fault: Fault) {
        let longest_ms = if self.dice.strikes(fault) { LONGEST_FAULT_MS } else { 12 };
        sleep(self.dice.millis(1..longest_ms)).await;
    }

    /// A commit's way to the broker, and its answer's way back. The sender's fate changes neither.
    async fn carry(
        self: Arc<Self>,
        last_sequence: u64,
        commit: Bytes,
        stored: oneshot::Sender<bool>,
    ) {
        let store = || self.broker.lock().store(last_sequence, commit.clone(), self.bug);
        self.travel(Fault::LateCommit).await;
        let fits = store();
        if !fits {
            self.note(Sighting::CommitFenced);
        }
        self.travel(Fault::LateAcknowledgement).await;
        if self.dice.strikes(Fault::LostAcknowledgement) {
            drop(stored);
        } else {
            let _ = stored.send(fits);
        }
        if self.dice.strikes(Fault::RepeatedCommit) {
            sleep(self.dice.millis(1..1000)).await;
            store();
        }
    }
}

impl Surroundings for Server {
    type Term = u64;
    type Shelf = Shelf;
    type Follower = Projection;

    /// Work takes no simulated time, except that some passes whenever the clock is read.
    fn now(&self) -> Time {
        let dice = &self.simulation.dice;
        self.step();
        assert!(self.simulation.bug != Some(Bug::ClockPanics) || !dice.chance(0.05));
        let spent = match dice.strikes(Fault::Stall) {
            true => TRUSTED_FOR + dice.millis(0..3000),
            false => dice.millis(0..2),
        };
        // The clock moves at the first poll.
        tokio::time::advance(spent).now_or_never();
        let mut health = self.health.lock();
        if dice.strikes(Fault::ClockStep) {
            health.clock_ahead_us = dice.within(0..4_000_000) as i64 - 2_000_000;
        }
        Time::from_micros(self.simulation.time().micros() + health.clock_ahead_us)
    }

    fn stopping(&self) -> &CancellationToken {
        &self.stopping
    }

    async fn open_log(&self, _: &WorldName) -> Result<Option<Log>, Problem> {
        let last_sequence = self.request(|broker| broker.log.len() as u64).await?;
        Ok(Some(Log { id: "simulated".to_owned(), last_sequence }))
    }

    async fn read_log(
        &self,
        _: &WorldName,
        after: u64,
        through: u64,
    ) -> Result<Vec<Bytes>, Problem> {
        let through = through.min(after + self.simulation.dice.within(1..16));
        let read = |broker: &mut Broker| {
            let page = broker.log.get(after as usize..through as usize)?;
            Some(page.iter().map(|message| message.bytes.clone()).collect())
        };
        self.request(read).await?.ok_or_else(|| unavailable("the log has no such message"))
    }

    async fn send_commit(
        &self,
        _: &WorldName,
        last_sequence: u64,
        commit: Bytes,
    ) -> Result<(), SendFailure> {
        let simulation = &self.simulation;
        self.pause().await;
        let unanswered = || SendFailure::Unanswered(unavailable("the broker does not answer"));
        if self.is_cut_off() || simulation.dice.strikes(Fault::LostCommit) {
            sleep(TIMEOUT).await;
            return Err(unanswered());
        }
        if simulation.dice.strikes(Fault::RefusedCommit) {
            return Err(SendFailure::Refused(unavailable("the broker's disk is full")));
        }
        let (stored, answer) = oneshot::channel();
        simulation.spawn(simulation.clone().carry(last_sequence, commit, stored));
        self.pause().await;
        if simulation.dice.strikes(Fault::FalseRefusal) {
            sleep(simulation.dice.millis(1..20)).await;
            return Err(SendFailure::WrongSequence);
        }
        let answer = timeout(TIMEOUT, answer).await;
        self.pause().await;
        match answer {
            Ok(Ok(true)) => Ok(()),
            Ok(Ok(false)) => Err(SendFailure::WrongSequence),
            Ok(Err(_)) | Err(_) => Err(unanswered()),
        }
    }

    fn shelf(&self, _: &str) -> Result<Shelf, Problem> {
        Ok(Shelf::open(self.this.upgrade().unwrap()))
    }

    fn current_term(&self) -> Option<u64> {
        let term = *self.terms.borrow();
        let is_trusted = Instant::now() < self.health.lock().trusted_until
            || (self.simulation.bug == Some(Bug::TrustsLeaseForEver) && term > 0);
        is_trusted.then_some(term)
    }

    /// Only from the moment that it matters, so that reads by lease alone are tried too.
    fn has_rivals(&self) -> bool {
        self.simulation.dice.has_struck(Fault::ForgottenLease)
    }

    async fn term(&self) -> Result<u64, Problem> {
        let mut terms = self.terms();
        let next = async {
            loop {
                match self.current_term() {
                    Some(term) => return term,
                    None => terms.changed().await.unwrap(),
                }
            }
        };
        timeout(TRUSTED_FOR, next).await.map_err(|_| unavailable("the lease has lapsed"))
    }

    fn terms(&self) -> watch::Receiver<u64> {
        self.terms.subscribe()
    }

    async fn claim(&self, _: &WorldName) -> Result<bool, Problem> {
        self.request(|broker| broker.claim(self.name) == self.name).await
    }

    async fn publish(
        &self,
        subject: String,
        _: Option<HeaderMap>,
        body: Bytes,
    ) -> Result<(), Problem> {
        let (simulation, dice) = (&self.simulation, &self.simulation.dice);
        self.pause().await;
        let agent = subject.rsplit('.').next().unwrap().parse().unwrap();
        let mut notice: Notice = serde_json::from_slice(&body).unwrap();
        if simulation.bug == Some(Bug::MisnumbersNotice) && dice.chance(0.1) {
            notice.seq += 1;
        }
        let copies = match self.is_cut_off() || dice.strikes(Fault::LostNotice) {
            true => 0,
            false => 1 + usize::from(dice.strikes(Fault::RepeatedNotice)),
        };
        let spell = (self.name, self.health.lock().spells);
        simulation.publish(spell, agent, notice, copies);
        Ok(())
    }

    fn follow(self: &Arc<Self>, _: &WorldName, _: &str, _: Place) -> Projection {
        self.disk.lock().loading = false;
        Projection(self.clone())
    }

    fn status(&self, _: Summary, _: &Projection) -> WorldStatus {
        unreachable!("no agent asks for the status")
    }

    async fn run(self: &Arc<Self>, _: &WorldName, operation: Operation) -> Result<Answer, Problem> {
        self.pause().await;
        self.simulation.travel(Fault::LateVerdict).await;
        self.submit(operation).await
    }

    /// Any server may be the judge, and it goes on when the one that asked has gone.
    async fn have_judged(
        self: &Arc<Self>,
        world: &WorldName,
        conflict: Revision,
    ) -> Result<(), Problem> {
        let simulation = &self.simulation;
        if simulation.bug == Some(Bug::DropsVerdict) {
            return Ok(());
        }
        let (server, world) = (simulation.any_server()?, world.clone());
        let (done, outcome) = oneshot::channel();
        server.clone().spawn(async move {
            let _ = done.send(seam::judge(&server, &world, conflict).await);
        });
        if simulation.dice.strikes(Fault::RepeatedVerdict) {
            return Err(unavailable("contact with the judge was lost"));
        }
        outcome.await.unwrap_or_else(|_| Err(unavailable("the judge has gone")))
    }

    fn adviser(&self) -> Option<&dyn Adviser> {
        Some(&*self.simulation)
    }
}

/// A model that takes its time, and then says anything or nothing.
#[async_trait::async_trait]
impl Adviser for Simulation {
    fn advises(&self, _: &WorldName) -> bool {
        self.has_adviser
    }

    async fn advise(&self, _: &WorldName, case: Case) -> Option<Advise> {
        sleep(self.dice.millis(1..4000)).await;
        let winner = case.rivals.get(self.dice.below(case.rivals.len() + 1))?;
        Some(Advise {
            conflict: case.conflict,
            seen: case.seen,
            winner: Some(winner.revision),
            confidence: Confidence::clamped(self.dice.pick(&[0.4, 0.9, 0.99, 0.99])),
            reason: "it reads better".to_owned(),
            plugin: false,
            consulted: Vec::new(),
        })
    }
}

/// Projects nothing, but must never be sent past the end of the log.
pub struct Projection(Arc<Server>);

impl Following for Projection {
    fn advance(&self, head: Place, _: bool) {
        let simulation = &self.0.simulation;
        let logged = simulation.broker.lock().revision();
        if head.revision > logged && simulation.bug.is_none() {
            simulation
                .halt(format!("the projector was sent to revision {} of {logged}", head.revision));
        }
    }

    async fn finish(self) {}
}
