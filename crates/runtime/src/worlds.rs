//! The queues through which every call reaches its world.
//!
//! A queue outlives changes of the world's owner, so calls keep their order and callers need not
//! know where the world is. The sequencer takes the other end of each new queue.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use foldhash::HashMap;
use futures::FutureExt;
use mwa_protocol::{Answer, Operation, Problem, Register, Request, WorldName};
use parking_lot::Mutex;
use tokio::{
    sync::{mpsc, oneshot},
    time::{Instant, timeout},
};
use tokio_util::sync::CancellationToken;

use crate::{
    call::{Ask, Call, CallOutput, Inbox},
    error::{busy, unavailable, unexpected_output},
    memory::MemoryPool,
    telemetry::{RequestSpan, Trace},
};

/// What may wait in all queues. One world can have half: about 50,000 ordinary writes.
const QUEUE_BYTES: usize = 128 * 1024 * 1024;
/// How long a caller waits for its turn, on top of its own `wait_ms`.
const PATIENCE: Duration = Duration::from_secs(30);

/// The receiving end of each queue, when its first call arrives. There is at most one for a world.
pub type NewQueues = mpsc::UnboundedReceiver<(WorldName, Inbox)>;

#[derive(Clone)]
pub struct Worlds(Arc<Queues>);

struct Queues {
    senders: Mutex<HashMap<WorldName, mpsc::UnboundedSender<Box<Call>>>>,
    new: mpsc::UnboundedSender<(WorldName, Inbox)>,
    memory: MemoryPool,
    stopping: CancellationToken,
    before_texts: OnceLock<BeforeTexts>,
}

type BeforeTexts = Box<dyn Fn(&WorldName) -> Option<Register> + Send + Sync>;

impl Worlds {
    pub fn new(stopping: CancellationToken) -> (Self, NewQueues) {
        let ((new, queues), memory) = (mpsc::unbounded_channel(), MemoryPool::of(QUEUE_BYTES));
        let (senders, before_texts) = Default::default();
        (Self(Arc::new(Queues { senders, new, memory, stopping, before_texts })), queues)
    }

    pub fn register_before_texts(&self, registration: BeforeTexts) {
        let _ = self.0.before_texts.set(registration);
    }

    /// Queues the operation before it returns. `parent` is the caller's span.
    pub fn execute(
        &self,
        world: &WorldName,
        operation: Operation,
        parent: Option<&Trace>,
    ) -> impl Future<Output = Result<Answer, Problem>> + use<> {
        let before_texts = self.0.before_texts.get().filter(|_| operation.writes_a_text());
        if let Some(register) = before_texts.and_then(|registration| registration(world)) {
            let register = Ask::Run(register.into());
            tokio::spawn(self.submit(world, register, Duration::ZERO, false, None));
        }
        let wait = Duration::from_millis(operation.wait_ms());
        let span = RequestSpan::begin(world, &operation, parent);
        let trace = span.as_ref().map(RequestSpan::trace);
        self.submit(world, Ask::Run(operation), wait, false, trace).map(|output| {
            let result = output.and_then(|output| match output {
                CallOutput::Answer(answer) => Ok(answer),
                _ => Err(unexpected_output()),
            });
            if let Some(span) = span {
                span.end(&result);
            }
            result
        })
    }

    pub async fn call<R: Request>(
        &self,
        world: &WorldName,
        request: R,
    ) -> Result<R::Answer, Problem> {
        self.execute(world, request.into(), None).await?.try_into()
    }

    /// For what is not an operation. `wait` is how long it may take once it has begun.
    pub async fn ask(
        &self,
        world: &WorldName,
        ask: Ask,
        wait: Duration,
    ) -> Result<CallOutput, Problem> {
        self.submit(world, ask, wait, false, None).await
    }

    /// Queues a call before it returns, so calls run in the order in which they were submitted.
    /// Dropping the future withdraws a call that has not run yet, and ends its wait.
    pub fn submit(
        &self,
        world: &WorldName,
        ask: Ask,
        wait: Duration,
        forwarded: bool,
        trace: Option<Trace>,
    ) -> impl Future<Output = Result<CallOutput, Problem>> + use<> {
        let (reply, output) = oneshot::channel();
        let wait_until = (!wait.is_zero()).then(|| Instant::now() + wait);
        self.enqueue(world, Call { ask, wait_until, forwarded, reply, trace, memory: None });
        timeout(wait + PATIENCE, output).map(|waited| match waited {
            Ok(Ok(result)) => result,
            Ok(Err(_)) => Err(unavailable("the world was interrupted")),
            Err(_) => Err(unavailable("the world is still loading or has no server")),
        })
    }

    pub fn enqueue(&self, world: &WorldName, mut call: Call) {
        let Queues { senders, new, memory, stopping, .. } = &*self.0;
        call.memory = call.memory.or_else(|| memory.take(world, call.ask.bytes()));
        if call.memory.is_none() {
            return call.answer(Err(busy("requests are waiting for this world")));
        }
        let mut senders = senders.lock();
        if stopping.is_cancelled() {
            return call.refuse_while_stopping();
        }
        let queue = senders.entry(world.clone()).or_insert_with(|| {
            let (calls, queue) = mpsc::unbounded_channel();
            let _ = new.send((world.clone(), Inbox::new(queue)));
            calls
        });
        // A call that nobody receives is dropped, which its caller sees.
        let _ = queue.send(Box::new(call));
    }

    /// Removes the world's queue unless a call is waiting in it, and says whether it did.
    pub fn close_if_empty(&self, world: &WorldName, inbox: &Inbox) -> bool {
        let mut senders = self.0.senders.lock();
        let is_empty = inbox.is_empty();
        if is_empty {
            let removed = senders.remove(world);
            debug_assert!(removed.is_some(), "only a world's own task closes its queue");
        }
        is_empty
    }
}
