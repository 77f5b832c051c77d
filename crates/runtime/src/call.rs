//! One request on its way to a world, and the queue in which it waits.

use std::{collections::VecDeque, time::Duration};

use mwa_protocol::{
    Answer, Erasure, Operation, Problem, Revision, Secret, Value, WorldStatus, limits,
};
use serde::{Deserialize, Serialize};
use tokio::{
    sync::{mpsc, oneshot},
    time::Instant,
};

use crate::{error::stopping, memory::Reservation, telemetry::Trace};

/// What may be asked of a world.
#[derive(Clone, Serialize, Deserialize)]
#[allow(clippy::large_enum_variant, reason = "the large one is the common one")]
pub enum Ask {
    Run(Operation),
    /// A read that showed unchecked facts at this revision, and waits for the searches' next look.
    /// Also the rest of an operation that began then and [goes on](mwa_world::Engine::goes_on).
    Reread(Operation, Revision),
    Status,
    /// Starts the projection afresh from wherever the graph is.
    Reproject,
    Delete,
    Erase(Secret),
    /// Has the owner give the world to the named server, which is the one that asks.
    Move(String),
}

impl Ask {
    /// Roughly the memory that it takes while it waits.
    pub fn bytes(&self) -> usize {
        let values = match self {
            Self::Run(Operation::Write(write)) => write.value.text().len(),
            Self::Run(Operation::Transact(all)) => {
                all.writes.iter().map(|w| w.value.text().len()).sum()
            }
            Self::Run(Operation::Remember(all)) => all.texts.iter().map(|it| it.text.len()).sum(),
            Self::Run(Operation::State(all)) => {
                let values = all.statements.iter().filter_map(|it| it.value.as_ref());
                512 * all.statements.len() + values.map(|value| value.text().len()).sum::<usize>()
            }
            Self::Run(Operation::Create(create)) => create.map.text().len(),
            Self::Run(Operation::ApplyMap(change)) => change.map.text().len(),
            Self::Erase(Secret::Text(text)) => text.len(),
            _ => 0,
        };
        1024 + values
    }

    pub fn operation(&self) -> Option<&Operation> {
        match self {
            Self::Run(operation) | Self::Reread(operation, _) => Some(operation),
            _ => None,
        }
    }

    pub fn values_mut(&mut self) -> Vec<&mut Value> {
        if let Self::Run(operation) = self { operation.values_mut() } else { Vec::new() }
    }

    pub fn waits_after(&self, answer: &Answer) -> bool {
        match self {
            Self::Run(operation) => operation.waits_after(answer),
            Self::Reread(..) => answer.is_unchecked(),
            _ => false,
        }
    }

    /// Whether it waits until all calls before it are committed.
    pub fn runs_alone(&self) -> bool {
        match self {
            Self::Run(Operation::ApplyMap(request)) => request.preview,
            Self::Run(_) | Self::Reread(..) | Self::Status | Self::Reproject => false,
            Self::Delete | Self::Erase(_) | Self::Move(_) => true,
        }
    }

    /// Whether it may be asked again when nobody knows if it ran.
    pub fn is_repeatable(&self) -> bool {
        match self {
            Self::Status | Self::Reproject => true,
            Self::Run(operation) | Self::Reread(operation, _) => operation.only_reads(),
            Self::Delete | Self::Erase(_) | Self::Move(_) => false,
        }
    }
}

/// What comes of an [`Ask`].
#[derive(Serialize, Deserialize)]
#[allow(clippy::large_enum_variant, reason = "the large one is the common one")]
pub enum CallOutput {
    Answer(Answer),
    Status(WorldStatus),
    Erased(Erasure),
    Done,
    /// It did not run, because it reached the wrong server.
    Misdirected,
}

pub struct Call {
    pub ask: Ask,
    /// Until when a pending answer is held back in the hope of a better one.
    pub wait_until: Option<Instant>,
    /// Another server sent it, and will find the world's owner itself if this one is not.
    pub forwarded: bool,
    pub reply: oneshot::Sender<Result<CallOutput, Problem>>,
    /// The span of the request, if it is traced.
    pub trace: Option<Trace>,
    /// Its share of what may wait on this server.
    pub memory: Option<Reservation>,
}

impl Call {
    pub fn answer(self, result: Result<CallOutput, Problem>) {
        // The caller may have gone.
        let _ = self.reply.send(result);
    }

    /// Has a read whose answer at `revision` is unchecked wait for a moment, unless it waits anyway.
    pub fn await_look(&mut self, answer: &Answer, revision: Revision) {
        if let Ask::Run(operation) = &self.ask
            && operation.wait_ms() == 0
            && answer.is_unchecked()
        {
            self.ask = Ask::Reread(operation.clone(), revision);
            self.wait_until = Some(Instant::now() + Duration::from_millis(limits::LOOK_WAIT_MS));
        }
    }

    /// A call that another server sent goes back to it, to be sent to the world's next owner.
    pub fn refuse_while_stopping(self) {
        let result = if self.forwarded { Ok(CallOutput::Misdirected) } else { Err(stopping()) };
        self.answer(result);
    }

    pub fn is_abandoned(&self) -> bool {
        self.reply.is_closed()
    }
}

/// The calls of one world in order. Those whose caller has gone are dropped without running.
pub struct Inbox {
    /// Calls that were put back, which come first.
    backlog: VecDeque<Box<Call>>,
    /// Bounded by [`Call::memory`].
    queue: mpsc::UnboundedReceiver<Box<Call>>,
}

impl Inbox {
    pub fn new(queue: mpsc::UnboundedReceiver<Box<Call>>) -> Self {
        Self { backlog: VecDeque::new(), queue }
    }

    pub fn take(&mut self) -> Option<Box<Call>> {
        loop {
            let call = self.backlog.pop_front().or_else(|| self.queue.try_recv().ok())?;
            if !call.is_abandoned() {
                return Some(call);
            }
        }
    }

    /// Waits until there may be something to take.
    pub async fn ready(&mut self) {
        if self.backlog.is_empty() {
            match self.queue.recv().await {
                Some(call) => self.backlog.push_back(call),
                None => std::future::pending().await,
            }
        }
    }

    /// Puts calls at the front, in the order given.
    pub fn put_back(
        &mut self,
        calls: impl IntoIterator<Item = Box<Call>, IntoIter: DoubleEndedIterator>,
    ) {
        calls.into_iter().rev().for_each(|call| self.backlog.push_front(call));
    }

    /// Puts a call behind all that are waiting.
    pub fn put_last(&mut self, call: Box<Call>) {
        self.backlog.extend(std::iter::from_fn(|| self.queue.try_recv().ok()).chain([call]));
    }

    pub fn is_empty(&self) -> bool {
        self.backlog.is_empty() && self.queue.is_empty()
    }

    pub fn refuse_all(&mut self, problem: &Problem) {
        while let Some(call) = self.take() {
            call.answer(Err(problem.clone()));
        }
    }
}
