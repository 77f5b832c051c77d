//! One round of the sequencer: execute what is waiting, commit it, answer it.

use std::time::Duration;

use bytes::Bytes;
use mwa_protocol::{Answer, Code, GetSummary, Problem, Revision};
use mwa_world::Sealed;
use tokio::time::Instant;

use super::{Sequencer, Stop};
use crate::{
    append::{NotAppended, append},
    call::{Ask, Call, Outcome},
    error::{unavailable, unknown_world},
    guard::{blocking, catching},
    log::Place,
    surroundings::{Shelving, Surroundings},
};

/// A batch is cut once it has taken as long as the last append did, within these bounds. With
/// longer ones, all writers move in one wave and each stage idles while the others work; with
/// shorter ones, a slow disk is not made the most of.
pub(super) const SHORTEST_CUT: Duration = Duration::from_millis(2);
const LONGEST_CUT: Duration = Duration::from_millis(10);

/// A call that has run, and whose answer waits for the log.
struct Executed {
    call: Call,
    result: Result<Answer, Problem>,
    /// The engine's revision before and after.
    before: Revision,
    after: Revision,
}

/// Why a batch was not committed in full.
struct Interruption {
    /// Events after the head and up to here may be in the log.
    doubtful_through: Revision,
    stop: Stop,
}

impl From<Stop> for Interruption {
    fn from(stop: Stop) -> Self {
        Self { doubtful_through: Revision::UNSET, stop }
    }
}

impl<S: Surroundings> Sequencer<'_, S> {
    /// With `stopping`, nobody is left waiting.
    pub(super) async fn run_batch(&mut self, stopping: bool) -> Result<(), Stop> {
        self.hold().await?;
        let (began, head) = (Instant::now(), self.state.head);
        let mut batch = Vec::with_capacity(self.inbox.waiting().min(1024));
        let committed = match self.execute(&mut batch, began, stopping) {
            Ok(()) => self.commit().await,
            Err(stop) => Err(stop.into()),
        };
        if let Err(interruption) = committed {
            return Err(self.abandon(batch, interruption));
        }
        let is_crowd = batch.len() > 1;
        for executed in batch {
            let Executed { call, result, before, after } = &executed;
            self.observer.committed(call, result, *before..*after, began);
            self.release(executed);
        }
        let committed = self.state.head != head;
        if committed {
            if is_crowd {
                // Lets the answers leave first, so that their callers can work meanwhile.
                tokio::task::yield_now().await;
            }
            let confirmed = self.state.engine.confirm().map_err(|_| Stop::Again)?;
            self.announce(confirmed).await;
        }
        self.state.save_if_due();
        if !committed && began.elapsed() >= self.cut_after {
            tokio::task::yield_now().await;
        }
        Ok(())
    }

    fn execute(
        &mut self,
        batch: &mut Vec<Executed>,
        began: Instant,
        stopping: bool,
    ) -> Result<(), Stop> {
        while !self.state.engine.is_full()
            && let Some(mut call) = self.inbox.take()
        {
            let operation = match &call.ask {
                Ask::Run(operation) => operation.clone(),
                Ask::Status | Ask::Reproject => GetSummary {}.into(),
                Ask::Delete if batch.is_empty() => return Err(Stop::Delete(Box::new(call))),
                Ask::Move(heir) if batch.is_empty() => {
                    return Err(Stop::Move(heir.clone(), Box::new(call)));
                }
                Ask::Delete | Ask::Move(_) => {
                    self.inbox.put_back([call]);
                    break;
                }
            };
            let before = self.state.engine.revision();
            let is_long = self.state.engine.may_take_long(&operation);
            let run = || catching(|| self.state.engine.execute(operation, self.shared.now()));
            let result = match if is_long { blocking(run) } else { run() } {
                _ if self.state.shelf.has_failed() => {
                    self.inbox.put_back([call]);
                    return Err(Stop::Again);
                }
                Ok(Err(problem)) if problem.code == Code::UnknownWorld => {
                    Err(unknown_world(self.world))
                }
                // Rows that read well and make no sense.
                Ok(Err(problem)) if problem.code == Code::Damaged => {
                    tracing::warn!(world = %self.world, "rebuilding the index from the log");
                    call.answer(Err(problem));
                    blocking(|| self.state.shelf.wipe())?;
                    return Err(Stop::Again);
                }
                Ok(result) => result,
                Err(panic) => {
                    call.answer(Err(panic));
                    return Err(Stop::Again);
                }
            };
            call.wait_until.take_if(|_| stopping);
            let executed = Executed { call, result, before, after: self.state.engine.revision() };
            if executed.after == self.state.head.revision && self.is_leased() {
                self.release(executed);
            } else {
                batch.push(executed);
            }
            if began.elapsed() >= self.cut_after {
                break;
            }
        }
        Ok(())
    }

    fn seal(&mut self) -> Option<Sealed> {
        let (engine, now) = (&mut self.state.engine, self.shared.now());
        if engine.has_much_due() {
            blocking(|| engine.next_commit(now))
        } else {
            engine.next_commit(now)
        }
    }

    async fn commit(&mut self) -> Result<(), Interruption> {
        while let Some(sealed) = self.seal() {
            if self.state.shelf.has_failed() {
                return Err(Stop::Again.into());
            }
            self.hold().await?;
            let (message, last_sequence) = (Bytes::from(sealed.bytes), self.state.head.sequence);
            let sent = Instant::now();
            match append(&**self.shared, self.world, last_sequence, message.clone()).await {
                Ok(()) => {
                    self.cut_after = sent.elapsed().clamp(SHORTEST_CUT, LONGEST_CUT);
                    self.observer.appended(&message, sealed.last, sent.elapsed());
                    let place = Place { sequence: last_sequence + 1, revision: sealed.last };
                    self.state.appended(&message, place);
                }
                Err(NotAppended::Overtaken) => return Err(Stop::Again.into()),
                Err(NotAppended::Unclear(problem)) => {
                    tracing::warn!(world = %self.world, "a commit was not acknowledged: {problem}");
                    return Err(Interruption {
                        doubtful_through: sealed.last,
                        stop: problem.into(),
                    });
                }
            }
        }
        if self.state.engine.revision() != self.state.head.revision {
            // The engine broke on an event that nobody asked for, and has sealed nothing since.
            return Err(Stop::Again.into());
        }
        // Should the lease have lapsed, a new owner may be serving reads that lack this commit.
        Ok(self.hold().await?)
    }

    /// Puts back the calls of which the log surely holds nothing, and tells the callers of the
    /// others that their outcome is unknown.
    fn abandon(&mut self, batch: Vec<Executed>, interruption: Interruption) -> Stop {
        let Interruption { doubtful_through, stop } = interruption;
        let touched = doubtful_through.max(self.state.head.revision);
        let problem = match &stop {
            Stop::Failed(problem) if problem.code == Code::Unavailable => problem.clone(),
            _ => unavailable("the world changed servers or was reloaded during the commit"),
        };
        let mut again = Vec::new();
        for Executed { call, before, after, .. } in batch {
            if before == after || before >= touched {
                again.push(call);
            } else {
                call.answer(Err(problem.clone()));
            }
        }
        self.inbox.put_back(again);
        stop
    }

    fn release(&mut self, Executed { call, result, .. }: Executed) {
        match (result, &call.ask) {
            (Err(problem), _) => call.answer(Err(problem)),
            (Ok(Answer::Summary(summary)), Ask::Status) => {
                call.answer(Ok(Outcome::Status(self.shared.status(summary, &self.follower))));
            }
            (Ok(_), Ask::Reproject) => {
                let state = &self.state;
                self.follower = self.shared.follow(self.world, &state.log_id, state.head);
                call.answer(Ok(Outcome::Done));
            }
            (Ok(answer), _) => self.waits.answer_or_park(call, answer),
        }
    }
}
