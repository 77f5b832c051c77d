//! One round of the sequencer: commit a batch, begin the next meanwhile, and answer.

use std::pin::pin;

use bytes::Bytes;
use mwa_protocol::{Code, Revision};
use mwa_world::{BatchEffects, Sealed};
use tokio::{
    task::{coop::unconstrained, yield_now},
    time::Instant,
};

use super::{
    SequencerIo,
    batch::{CallBatch, Executed, SLICE},
    waits::Topic,
    world::{Stop, WorldSequencer},
};
use crate::{
    error::{damaged, unavailable},
    index::SnapshotStore,
    isolate::{blocking, catching},
    log::{LogIo, LogPosition, NotAppended, append},
};

/// So many are published in about half a millisecond.
const FEW_NOTICES: usize = 512;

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

impl<S: SequencerIo> WorldSequencer<'_, S> {
    /// Gives the next batch, as far as it has got.
    pub(super) async fn round(&mut self, mut batch: CallBatch) -> Result<CallBatch, Stop> {
        let (head, mut next) = (self.state.head, CallBatch::default());
        let effects = match self.commit(&mut batch, &mut next).await {
            Ok(effects) => effects,
            Err(interruption) => {
                batch.calls.append(&mut next.calls);
                return Err(self.abandon(batch.calls, interruption));
            }
        };
        let began = batch.began.unwrap_or_else(Instant::now);
        for Executed { call, result, before, after } in &batch.calls {
            debug_assert!(
                *after <= self.state.head.revision,
                "an answer never precedes its commit"
            );
            self.observer.committed(call.trace.as_ref(), result, *before..*after, began);
        }
        // The task that is woken last runs first. With the notices queued before the answers, one
        // send to NATS takes both. Many notices would hold the answers up.
        let has_grown = self.state.head != head;
        let announces_first = has_grown && effects.notices.len() <= FEW_NOTICES;
        if announces_first {
            unconstrained(self.announce(&effects)).await;
        }
        batch.calls.into_iter().for_each(|executed| self.release(executed));
        if has_grown {
            if !announces_first {
                self.announce(&effects).await;
            }
            self.wake_waiters(effects);
        } else {
            // Time alone can put work on offer, when a producer's rate allows another run.
            self.inbox.put_back(self.waits.take_work(&effects.work));
            if batch.spent >= SLICE {
                yield_now().await;
            }
        }
        if next.stop.is_none() {
            self.state.save_after(batch.spent);
        }
        Ok(next)
    }

    async fn commit(
        &mut self,
        batch: &mut CallBatch,
        next: &mut CallBatch,
    ) -> Result<BatchEffects, Interruption> {
        if batch.stop.is_none() {
            self.confirm_ownership().await?;
            // A world of an earlier format first logs its upgrade, so that no read goes by old rules.
            if !self.state.engine.is_outdated() {
                self.gather(batch).await;
            }
        }
        if let Some(stop) = batch.stop.take() {
            return Err(stop.into());
        }
        let (commits, effects) = self.seal()?;
        if commits.is_empty() && batch.calls.iter().any(|executed| self.needs_log(executed)) {
            self.check_head().await?;
        }
        for mut sealed in commits {
            for value in std::mem::take(&mut sealed.large_values) {
                let stored =
                    self.io.logs().store_large_value(self.world, &self.state.log_id, &value);
                stored.await.map_err(Stop::Failed)?;
            }
            self.confirm_ownership().await?;
            self.append(sealed, next).await?;
        }
        // Should the lease have lapsed, a new owner may be serving reads that lack this commit.
        self.confirm_ownership().await?;
        Ok(effects)
    }

    fn seal(&mut self) -> Result<(Vec<Sealed>, BatchEffects), Stop> {
        let is_long = self.state.engine.has_much_due();
        let mut seal =
            || catching(|| self.now().and_then(|now| self.state.engine.seal(now))).flatten();
        let sealed = if is_long { blocking(seal) } else { seal() };
        match sealed {
            _ if self.state.store.has_failed() => Err(Stop::Again),
            Ok(sealed) => Ok(sealed),
            // Loading the world again at once could only fail again, so it is stopped for a while.
            Err(problem) => {
                if problem.code == Code::Damaged {
                    blocking(|| self.state.store.wipe())?;
                }
                let cause =
                    format!("what follows from its last change cannot be logged: {problem}");
                Err(damaged(cause).into())
            }
        }
    }

    async fn append(&mut self, sealed: Sealed, next: &mut CallBatch) -> Result<(), Interruption> {
        let (message, last_sequence) = (Bytes::from(sealed.bytes), self.state.head.sequence);
        let (io, world, sent) = (self.io, self.world, Instant::now());
        let mut sending = pin!(append(io.logs(), world, last_sequence, message.clone()));
        // A save needs the engine level with the log, and so does a waiter who is to see the world
        // settled before the next write unsettles it.
        let may_go_on = !self.state.is_save_due() && !self.waits.has(&Topic::Settled);
        let appended = loop {
            let more = async {
                self.inbox.ready().await;
                // Lets the commit and earlier answers leave first.
                yield_now().await;
            };
            tokio::select! {
                biased;
                appended = &mut sending => break appended,
                () = more, if may_go_on && next.is_open() => {
                    self.fill(next);
                }
            }
        };
        match appended {
            Ok(()) => {
                self.observer.appended(&message, sealed.last, sent.elapsed());
                let head = LogPosition { sequence: last_sequence + 1, revision: sealed.last };
                self.state.appended(&message, head);
                Ok(())
            }
            Err(NotAppended::Overtaken) => Err(Stop::Again.into()),
            Err(NotAppended::Unclear(problem)) => {
                tracing::warn!(%world, "a commit was not acknowledged: {problem}");
                Err(Interruption { doubtful_through: sealed.last, stop: problem.into() })
            }
        }
    }

    /// Puts back the calls of which the log surely holds nothing, and tells the callers of the
    /// others that their outcome is unknown.
    fn abandon(&mut self, calls: Vec<Executed>, interruption: Interruption) -> Stop {
        let Interruption { doubtful_through, stop } = interruption;
        let touched = doubtful_through.max(self.state.head.revision);
        let problem = match &stop {
            Stop::Failed(problem) if problem.code == Code::Unavailable => problem.clone(),
            _ => unavailable("the world changed servers or was reloaded during the commit"),
        };
        let mut again = Vec::new();
        for Executed { call, before, after, .. } in calls {
            if before == after || before >= touched {
                again.push(call);
            } else {
                call.answer(Err(problem.clone()));
            }
        }
        self.inbox.put_back(again);
        stop
    }
}
