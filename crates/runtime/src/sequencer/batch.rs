//! Executes calls, and keeps their answers until the log has what they rest on.

use std::{
    thread::{self, JoinHandle},
    time::Duration,
};

use mwa_protocol::{Answer, Code, GetSummary, Operation, Problem, Revision};
use tokio::{task::yield_now, time::Instant};

use super::{
    Followers, SequencerIo,
    world::{Stop, WorldSequencer},
};
use crate::{
    call::{Ask, Call, CallOutput},
    error::unknown_world,
    index::SnapshotStore,
    isolate::{blocking, catching},
};

/// How long calls are executed before the thread's other work gets a turn.
pub(super) const SLICE: Duration = Duration::from_micros(200);
/// A batch of this many calls, or this much work, is committed although more is waiting. Smaller
/// ones need more syncs, and larger ones leave NATS and the clients idle.
const ENOUGH_CALLS: usize = 90;
const ENOUGH_WORK: Duration = Duration::from_millis(2);
/// The most that one batch executes, however long the commit before it takes. It bounds the memory
/// of the answers that wait.
const LONGEST: Duration = Duration::from_millis(10);

#[derive(Default)]
pub(super) struct CallBatch {
    pub calls: Vec<Executed>,
    pub began: Option<Instant>,
    /// How long its calls have taken.
    pub spent: Duration,
    /// The next call has to wait until this batch is committed.
    is_closed: bool,
    /// Why it must not be committed.
    pub stop: Option<Stop>,
}

/// A call that has run, and whose answer waits for the log.
pub(super) struct Executed {
    pub call: Box<Call>,
    pub result: Result<Answer, Problem>,
    /// The engine's revision before and after.
    pub before: Revision,
    pub after: Revision,
}

impl CallBatch {
    pub fn has_begun(&self) -> bool {
        !self.calls.is_empty() || self.stop.is_some()
    }

    pub fn is_open(&self) -> bool {
        !self.is_closed && self.stop.is_none() && self.spent < LONGEST
    }

    fn is_worth_a_commit(&self) -> bool {
        self.calls.len() >= ENOUGH_CALLS || self.spent >= ENOUGH_WORK
    }
}

impl<S: SequencerIo> WorldSequencer<'_, S> {
    /// Whether the log's end must be checked before this answer leaves, since NATS may have dropped
    /// the lease early. A lone server checks only for a refusal or for a change that changed
    /// nothing, because those callers will not ask again.
    pub(super) fn needs_log(&self, Executed { call, result, .. }: &Executed) -> bool {
        let is_final = |answer: &Answer| !call.ask.is_repeatable() && !answer.is_pending();
        self.io.has_other_sequencers() || result.as_ref().map_or(true, is_final)
    }

    /// Adds what is waiting, slice by slice. In between, earlier answers leave and more calls come.
    pub(super) async fn gather(&mut self, batch: &mut CallBatch) {
        if !batch.has_begun() {
            self.fill(batch);
        }
        while batch.is_open() && !batch.is_worth_a_commit() && !self.inbox.is_empty() {
            yield_now().await;
            self.fill(batch);
        }
    }

    /// Adds what is waiting, for one slice.
    pub(super) fn fill(&mut self, batch: &mut CallBatch) {
        let (began, earlier) = (Instant::now(), batch.spent);
        while batch.is_open()
            && batch.spent < earlier + SLICE
            && let Some(call) = self.inbox.take()
        {
            batch.began.get_or_insert(began);
            batch.stop = self.execute(call, batch).err();
            batch.is_closed |= self.state.engine.is_full();
            batch.spent = earlier + began.elapsed();
        }
    }

    fn execute(&mut self, mut call: Box<Call>, batch: &mut CallBatch) -> Result<(), Stop> {
        // With other servers about, no answer leaves before the log's end has been checked.
        if let Ask::Run(Operation::GetNotices(asked)) = &call.ask
            && !self.io.has_other_sequencers()
            && self.is_leased()
            && let Some(page) = self.recent.page(asked)
        {
            let logged = self.state.head.revision;
            self.release(Executed { call, result: Ok(page.into()), before: logged, after: logged });
            return Ok(());
        }
        let is_alone = batch.calls.is_empty() && self.state.is_logged();
        if call.ask.runs_alone() && !is_alone {
            self.inbox.put_back([call]);
            batch.is_closed = true;
            return Ok(());
        }
        let operation = match &call.ask {
            Ask::Run(Operation::Search(search)) => {
                self.followers.search(search.clone(), *call);
                return Ok(());
            }
            Ask::Run(operation) | Ask::Reread(operation, _) => operation.clone(),
            Ask::Status | Ask::Reproject => GetSummary {}.into(),
            Ask::Delete | Ask::Erase(_) | Ask::Move(_) => return Err(Stop::Administer(call)),
        };
        // Each copy costs as much memory as the world, so a second preview is done in turn.
        if self.preview.as_ref().is_none_or(JoinHandle::is_finished)
            && let Some(work) = self.state.engine.preview_later(&operation)
        {
            let answer = move || call.answer(catching(work).flatten().map(CallOutput::Answer));
            self.preview = thread::Builder::new().spawn(answer).ok();
            return Ok(());
        }
        let before = self.state.engine.revision();
        let asked_at = if let Ask::Reread(_, at) = call.ask { at } else { before };
        let is_long = self.state.engine.may_take_long(&operation);
        let run = || {
            catching(|| {
                self.now().and_then(|now| self.state.engine.execute_again(operation, asked_at, now))
            })
        };
        let result = match if is_long { blocking(run) } else { run() } {
            _ if self.state.store.has_failed() => {
                self.inbox.put_back([call]);
                return Err(Stop::Again);
            }
            Ok(Err(problem)) if problem.code == Code::UnknownWorld => {
                Err(unknown_world(self.world))
            }
            // Rows of the index passed their checksums, but contradict the state.
            Ok(Err(problem)) if problem.code == Code::Damaged => {
                tracing::warn!(world = %self.world, "rebuilding the index from the log");
                call.answer(Err(problem));
                blocking(|| self.state.store.wipe())?;
                return Err(Stop::Again);
            }
            Ok(result) => result,
            Err(panic) => {
                call.answer(Err(panic));
                return Err(Stop::Again);
            }
        };
        if let Some(operation) = call.ask.operation()
            && self.state.engine.goes_on(operation, asked_at)
        {
            call.ask = Ask::Reread(operation.clone(), asked_at);
            self.inbox.put_last(call);
            batch.is_closed = true;
            return Ok(());
        }
        let executed = Executed { call, result, before, after: self.state.engine.revision() };
        if self.state.is_logged() && !self.needs_log(&executed) && self.is_leased() {
            self.release(executed);
        } else {
            batch.calls.push(executed);
        }
        Ok(())
    }

    pub(super) fn release(&mut self, Executed { mut call, result, after, .. }: Executed) {
        result.iter().for_each(|answer| call.await_look(answer, after));
        call.wait_until.take_if(|_| self.stopping);
        match (result, &call.ask) {
            (Err(problem), _) => call.answer(Err(problem)),
            (Ok(Answer::Summary(summary)), Ask::Status) => {
                call.answer(Ok(CallOutput::Status(self.followers.status(summary))));
            }
            (Ok(_), Ask::Reproject) => {
                self.followers.reproject(self.state.head);
                call.answer(Ok(CallOutput::Done));
            }
            (Ok(answer), _) => self.waits.answer_or_park(call, answer, &self.state.engine),
        }
    }
}
