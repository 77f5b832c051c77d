//! One server from its start to its end: its lease, its queue, and the faults that befall it.

use std::{
    future::poll_fn,
    pin::pin,
    sync::{Arc, Weak},
    task::{Poll, ready},
    time::Duration,
};

use mwa_protocol::{Answer, Code, Operation, Problem};
use mwa_runtime::seam::{self, Ask, Call, Inbox, Outcome, Stop, Surroundings};
use parking_lot::Mutex;
use tokio::{
    sync::{mpsc, oneshot, watch},
    time::{Instant, sleep, sleep_until, timeout},
};
use tokio_util::sync::CancellationToken;

use crate::{
    bugs::Bug,
    dice::Fault,
    disk::Disk,
    run::{LONGEST_FAULT_MS, Sighting, Simulation, unavailable},
};

pub const TRUSTED_FOR: Duration = Duration::from_secs(5);
pub const RENEW_EVERY: Duration = Duration::from_secs(2);
/// How often a server looks whether the world has lost its owner.
const LOOK_EVERY: Duration = Duration::from_secs(3);
const RETRY_PAUSE: Duration = Duration::from_millis(250);
/// How long a caller waits on top of its own `wait_ms`.
const PATIENCE: Duration = Duration::from_secs(10);

pub struct Server {
    pub simulation: Arc<Simulation>,
    pub this: Weak<Self>,
    /// Its position among all servers of the run.
    pub name: usize,
    pub disk: Mutex<Disk>,
    pub health: Mutex<Health>,
    pub terms: watch::Sender<u64>,
    pub stopping: CancellationToken,
    pub ended: CancellationToken,
    calls: mpsc::UnboundedSender<Box<Call>>,
}

pub struct Health {
    pub trusted_until: Instant,
    frozen_until: Instant,
    cut_off_until: Instant,
    pub clock_ahead_us: i64,
    /// How often it has begun to sequence the world.
    pub spells: usize,
    sequencing: bool,
    /// The disk as a crash left it. The server's code runs on to its next `await`.
    wreck: Option<Disk>,
}

/// Starts a server on one disk, and another whenever that ends.
pub async fn keep_running(simulation: Arc<Simulation>) {
    let (dice, mut disk) = (&simulation.dice, Disk::default());
    loop {
        let server = Server::start(&simulation, disk);
        server.ended.cancelled().await;
        sleep(dice.millis(1..3000)).await;
        let wreck = server.health.lock().wreck.take();
        disk = wreck.unwrap_or_else(|| std::mem::take(&mut server.disk.lock()));
        // A server that finds its predecessor gone need not wait for that one's lease to lapse.
        if dice.chance(0.5) {
            simulation.broker.lock().revoke(server.name);
        }
    }
}

impl Server {
    fn start(simulation: &Arc<Simulation>, disk: Disk) -> Arc<Self> {
        let ((calls, queue), now) = (mpsc::unbounded_channel(), Instant::now());
        let mut servers = simulation.servers.lock();
        let server = Arc::new_cyclic(|this| Self {
            simulation: simulation.clone(),
            this: this.clone(),
            name: servers.len(),
            disk: Mutex::new(disk),
            health: Mutex::new(Health {
                trusted_until: now,
                frozen_until: now,
                cut_off_until: now,
                clock_ahead_us: 0,
                spells: 0,
                sequencing: false,
                wreck: None,
            }),
            terms: watch::Sender::default(),
            stopping: CancellationToken::new(),
            ended: CancellationToken::new(),
            calls,
        });
        servers.push(server.clone());
        server.spawn(server.clone().keep_lease());
        server.spawn(server.clone().attend(Inbox::new(queue)));
        server
    }

    /// Runs a task that stands still while the server is frozen, and ends with it.
    pub fn spawn(self: &Arc<Self>, work: impl Future<Output = ()> + Send + 'static) {
        let (server, mut work) = (self.clone(), Box::pin(work));
        self.simulation.spawn(async move {
            let (mut ended, mut thaw) =
                (pin!(server.ended.cancelled()), pin!(sleep_until(Instant::now())));
            let gated = poll_fn(|context| {
                if ended.as_mut().poll(context).is_ready() {
                    return Poll::Ready(());
                }
                let frozen_until = server.health.lock().frozen_until;
                if Instant::now() < frozen_until {
                    thaw.as_mut().reset(frozen_until);
                    ready!(thaw.as_mut().poll(context));
                }
                work.as_mut().poll(context)
            });
            gated.await;
        });
    }

    /// A point at which anything may happen to the server. Each contact with its surroundings is one.
    pub fn step(&self) {
        let (simulation, dice) = (&self.simulation, &self.simulation.dice);
        simulation.count_step();
        if self.ended.is_cancelled() {
            return;
        }
        let a_while = || Instant::now() + dice.millis(100..LONGEST_FAULT_MS);
        if dice.strikes(Fault::Crash) {
            self.health.lock().wreck = Some(self.disk.lock().after_crash(simulation));
            self.ended.cancel();
            if simulation.bug == Some(Bug::AcknowledgesBeforeSyncing) {
                simulation.broker.lock().log.pop();
            }
        } else if dice.strikes(Fault::Freeze) {
            self.health.lock().frozen_until = a_while();
        } else if dice.strikes(Fault::CutOff) {
            self.health.lock().cut_off_until = a_while();
        } else if dice.strikes(Fault::Restart) {
            self.stopping.cancel();
        }
    }

    /// A [step](Self::step) that a dead server never gets past, and a frozen one once it thaws.
    pub async fn pause(&self) {
        self.step();
        if self.ended.is_cancelled() || Instant::now() < self.health.lock().frozen_until {
            tokio::task::yield_now().await;
        }
    }

    pub fn is_cut_off(&self) -> bool {
        Instant::now() < self.health.lock().cut_off_until
    }

    pub async fn submit(&self, mut operation: Operation) -> Result<Answer, Problem> {
        self.simulation.bug.inspect(|bug| bug.spoil_operation(&mut operation));
        let wait = Duration::from_millis(operation.wait_ms());
        let wait_until = (!wait.is_zero()).then(|| Instant::now() + wait);
        let (reply, outcome) = oneshot::channel();
        self.enqueue(Call {
            ask: Ask::Run(operation),
            wait_until,
            forwarded: false,
            reply,
            room: None,
            trace: None,
        });
        match timeout(wait + PATIENCE, outcome).await {
            Ok(Ok(Ok(Outcome::Answer(answer)))) => Ok(answer),
            Ok(Ok(Ok(_))) => panic!("an operation has an outcome of another kind"),
            Ok(Ok(Err(problem))) => Err(problem),
            Ok(Err(_)) | Err(_) => Err(unavailable("the server gave no answer")),
        }
    }

    /// A call that nobody receives is dropped, which its caller sees.
    fn enqueue(&self, call: Call) {
        if !self.stopping.is_cancelled() {
            let _ = self.calls.send(Box::new(call));
        }
    }

    async fn keep_lease(self: Arc<Self>) {
        let simulation = &self.simulation;
        loop {
            if !self.is_cut_off() {
                let unbroken = self.current_term().is_some();
                simulation.broker.lock().renew(self.name);
                self.health.lock().trusted_until = Instant::now() + TRUSTED_FOR;
                if !unbroken {
                    if *self.terms.borrow() > 0 {
                        simulation.note(Sighting::LeaseLapsed);
                    }
                    self.terms.send_modify(|term| *term += 1);
                }
                if simulation.dice.strikes(Fault::ForgottenLease) {
                    simulation.broker.lock().revoke(self.name);
                }
            }
            sleep(RENEW_EVERY).await;
        }
    }

    async fn attend(self: Arc<Self>, mut inbox: Inbox) {
        while !self.stopping.is_cancelled() {
            if let Err(problem) = self.spell(&mut inbox).await {
                if problem.code == Code::Damaged {
                    self.simulation.halt(format!("the world stopped: {problem}"));
                }
                inbox.refuse_all(&problem);
                sleep(RETRY_PAUSE).await;
            }
        }
        self.simulation.broker.lock().revoke(self.name);
        self.ended.cancel();
    }

    /// Sequences the world, or hands what is waiting to the server that does.
    async fn spell(self: &Arc<Self>, inbox: &mut Inbox) -> Result<(), Problem> {
        let simulation = &self.simulation;
        let term = self.term().await?;
        let owner = self.request(|broker| broker.claim(self.name)).await?;
        if owner != self.name {
            let owner = simulation.servers.lock()[owner].clone();
            std::iter::from_fn(|| inbox.take()).for_each(|call| owner.enqueue(*call));
            let _ = timeout(LOOK_EVERY, inbox.ready()).await;
            return Ok(());
        }
        if simulation.living().iter().any(|other| other.health.lock().sequencing) {
            simulation.note(Sighting::TwoSequencers);
        }
        self.health.lock().spells += 1;
        self.health.lock().sequencing = true;
        let stop = seam::run(self, &simulation.world, inbox, term).await;
        self.health.lock().sequencing = false;
        match stop {
            Stop::Failed(problem) => Err(problem),
            _ => Ok(()),
        }
    }
}
