//! One task for each world in use. It finds the world's owner, then sequences or forwards.
//!
//! The queue outlives changes of owner, so calls keep their order and need not know where the
//! world is.

use std::{collections::HashMap, panic::AssertUnwindSafe, sync::Arc, time::Duration};

use backon::{ConstantBuilder, Retryable};
use futures::FutureExt;
use mwa_protocol::{Code, Operation, Problem, Time, WorldName};
use mwa_world::{Engine, MemoryStore};
use parking_lot::Mutex;
use tokio::{
    sync::{mpsc, oneshot},
    time::{Instant, sleep, timeout},
};

use crate::{
    budget::Budget,
    call::{Ask, Call, Inbox, Outcome},
    cluster::{Owner, forward},
    erasure,
    error::{busy, damaged, is_full, stopping, unavailable, unknown_world},
    guard::{blocking, catching},
    projector, remnants,
    runtime::Shared,
    sequencer::{self, Stop},
    surroundings::Shelving,
    telemetry::Trace,
};

/// What may wait in all queues. One world can have half: about 50,000 ordinary writes.
const QUEUE_BYTES: usize = 128 * 1024 * 1024;
/// How long a caller waits for its turn, on top of its own `wait_ms`.
const PATIENCE: Duration = Duration::from_secs(30);
const RETRY_PAUSE: Duration = Duration::from_millis(250);
/// A stopped world is tried again by the first call after this long.
const STOPPED_FOR: Duration = Duration::from_secs(5);

pub struct Worlds {
    queues: Mutex<HashMap<WorldName, mpsc::UnboundedSender<Box<Call>>>>,
    room: Budget,
}

impl Default for Worlds {
    fn default() -> Self {
        Self { queues: Mutex::default(), room: Budget::of(QUEUE_BYTES) }
    }
}

/// Queues a call before it returns, so calls run in the order in which they were submitted.
/// Dropping the future withdraws a call that has not run yet, and ends its wait.
pub fn submit(
    shared: &Arc<Shared>,
    world: &WorldName,
    ask: Ask,
    wait: Duration,
    forwarded: bool,
    trace: Option<Trace>,
) -> impl Future<Output = Result<Outcome, Problem>> + use<> {
    let (reply, outcome) = oneshot::channel();
    let wait_until = (!wait.is_zero()).then(|| Instant::now() + wait);
    enqueue(shared, world, Call { ask, wait_until, forwarded, reply, trace, room: None });
    timeout(wait + PATIENCE, outcome).map(|waited| match waited {
        Ok(Ok(result)) => result,
        Ok(Err(_)) => Err(unavailable("the world was interrupted")),
        Err(_) => Err(unavailable("the world is still loading or has no server")),
    })
}

pub fn enqueue(shared: &Arc<Shared>, world: &WorldName, mut call: Call) {
    call.room = call.room.or_else(|| shared.worlds.room.take(world, call.ask.bytes()));
    if call.room.is_none() {
        return call.answer(Err(busy("requests are waiting for this world")));
    }
    let mut worlds = shared.worlds.queues.lock();
    if shared.stopping.is_cancelled() {
        return turn_away(call);
    }
    let queue = worlds.entry(world.clone()).or_insert_with(|| {
        let (calls, queue) = mpsc::unbounded_channel();
        shared.tasks.spawn(attend(shared.clone(), world.clone(), Inbox::new(queue)));
        calls
    });
    // The task leaves the table before it ends, so it is there to receive.
    let _ = queue.send(Box::new(call));
}

fn turn_away(call: Call) {
    let result = if call.forwarded { Ok(Outcome::Misdirected) } else { Err(stopping()) };
    call.answer(result);
}

/// What to do after a spell of sequencing or forwarding.
enum Next {
    LookAgain,
    /// There is no such world; the task ends unless more calls have come.
    Leave,
}

async fn attend(shared: Arc<Shared>, world: WorldName, mut inbox: Inbox) {
    // A world that exists may have work that nobody will ask for, so its task outlasts a failure.
    let mut exists = false;
    while !shared.stopping.is_cancelled() {
        let spell = AssertUnwindSafe(spell(&shared, &world, &mut inbox, &mut exists));
        let next = match spell.catch_unwind().await {
            Ok(Ok(next)) => next,
            Ok(Err(problem)) if is_full(&problem) => {
                let reading = sequencer::read_while_full(&shared, &world, &mut inbox, problem);
                if let Some(call) = reading.await {
                    call.answer(delete(&shared, &world).await.map(|()| Outcome::Done));
                }
                Next::LookAgain
            }
            Ok(Err(problem)) => {
                tracing::debug!(%world, "not served: {problem}");
                inbox.refuse_all(&problem);
                if exists {
                    sleep(RETRY_PAUSE).await;
                }
                if exists { Next::LookAgain } else { Next::Leave }
            }
            Err(_) => {
                tracing::error!(%world, "the world's task panicked, and starts again from the log");
                sleep(4 * RETRY_PAUSE).await;
                Next::LookAgain
            }
        };
        let mut worlds = shared.worlds.queues.lock();
        if matches!(next, Next::Leave) && inbox.is_empty() {
            worlds.remove(&world);
            return;
        }
    }
    shared.worlds.queues.lock().remove(&world);
    std::iter::from_fn(|| inbox.take()).for_each(|call| turn_away(*call));
}

async fn spell(
    shared: &Arc<Shared>,
    world: &WorldName,
    inbox: &mut Inbox,
    exists: &mut bool,
) -> Result<Next, Problem> {
    let term = shared.cluster.lease.term().await?;
    *exists = shared.logs.exists(world).await?;
    if !*exists && !skip_to_creation(world, inbox) {
        return Ok(Next::Leave);
    }
    if let Owner::Other(owner) = shared.cluster.claim(world).await? {
        forward(shared, world, inbox, owner).await;
        return Ok(Next::LookAgain);
    }
    if !*exists && let Err(problem) = shared.logs.create(world).await {
        inbox.take().into_iter().for_each(|creation| creation.answer(Err(problem.clone())));
        return Ok(Next::Leave);
    }
    *exists = true;
    erasure::resume(shared, world, inbox, term).await?;
    let deletion = match sequencer::run(shared, world, inbox, term).await {
        Stop::Again => None,
        Stop::Delete(call) => Some(call),
        Stop::Erase(secret, call) => {
            Box::pin(erasure::answer(shared, world, inbox, term, (secret, call))).await;
            None
        }
        Stop::Move(heir, call) => {
            call.answer(shared.cluster.hand_over(world, &heir).await.map(|()| Outcome::Done));
            None
        }
        Stop::Failed(problem) if problem.code != Code::Damaged => return Err(problem),
        Stop::Failed(problem) => stand_still(shared, world, inbox, problem).await,
    };
    if let Some(call) = deletion {
        call.answer(delete(shared, world).await.map(|()| Outcome::Done));
    }
    Ok(Next::LookAgain)
}

/// Answers the calls to a missing world, up to the first that would create it. A map is tried on
/// a scratch engine, so that a bad one leaves no stream behind.
fn skip_to_creation(world: &WorldName, inbox: &mut Inbox) -> bool {
    while let Some(call) = inbox.take() {
        let tried = match &call.ask {
            Ask::Run(create @ Operation::Create(_)) => blocking(|| {
                let mut scratch = Engine::new(MemoryStore::default());
                catching(|| scratch.execute(create.clone(), Time::now()))?
            }),
            _ => Err(unknown_world(world)),
        };
        match tried {
            Ok(_) => {
                inbox.put_back([call]);
                return true;
            }
            Err(problem) => call.answer(Err(problem)),
        }
    }
    false
}

/// Refuses all calls to a world whose log cannot be read, except one to delete it.
async fn stand_still(
    shared: &Shared,
    world: &WorldName,
    inbox: &mut Inbox,
    cause: Problem,
) -> Option<Box<Call>> {
    let problem = damaged(format!("the world `{world}` is stopped: {cause}"));
    tracing::error!("{problem}");
    let until = Instant::now() + STOPPED_FOR;
    while Instant::now() < until {
        while let Some(call) = inbox.take() {
            if matches!(call.ask, Ask::Delete) {
                return Some(call);
            }
            call.answer(Err(problem.clone()));
        }
        shared.stopping.run_until_cancelled(inbox.ready()).await?;
    }
    None
}

async fn delete(shared: &Arc<Shared>, world: &WorldName) -> Result<(), Problem> {
    let log = shared.logs.open(world).await.ok().flatten();
    let condemn =
        || async { remnants::note(shared).await.and(projector::condemn(shared, world).await) };
    // A full NATS has room for that record only afterwards, and a cluster only after an election.
    let postponed = match condemn().await {
        Err(problem) if !is_full(&problem) && !shared.cluster.lease.lacks_room() => {
            return Err(problem);
        }
        condemned => condemned.is_err(),
    };
    // Left behind, a spare would bring the world back.
    if let Some(spare) = shared.logs.spare(world).await? {
        shared.logs.delete_spare(spare).await?;
    }
    shared.logs.delete(world).await?;
    if postponed
        && let Err(problem) = condemn.retry(ConstantBuilder::new().with_max_times(15)).await
    {
        tracing::warn!(%world, "the graph of the deleted world is left behind: {problem}");
    }
    tracing::info!(%world, "deleted");
    if let Some(log) = log
        && let Err(problem) = blocking(|| shared.index.shelf(&log.id)?.wipe())
    {
        tracing::warn!(%world, "the index of the deleted world is left behind: {problem}");
    }
    projector::clear_soon(shared, world).await;
    Ok(())
}
