//! The conflict consumer: sees each open conflict through to a verdict or to a person.

use std::{panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures::FutureExt;
use mwa_protocol::{Advise, Case, Code, Judge, Judged, Problem, Revision, WorldName};
use tokio::time::{sleep, timeout};

use crate::surroundings::Surroundings;

const ADVICE_TIMEOUT: Duration = Duration::from_secs(10 * 60);
const RETRY_PAUSE: Duration = Duration::from_millis(500);

/// A model or a plug-in that is asked when the rules are unsure.
///
/// Each conflict is asked about in a task of its own, so a slow answer holds up nothing else.
#[async_trait::async_trait]
pub trait Adviser: Send + Sync {
    /// Whether to be consulted on this world's conflicts.
    fn advises(&self, world: &WorldName) -> bool;

    /// None sends the conflict to a person, as does a panic or taking ten minutes.
    async fn advise(&self, world: &WorldName, case: Case) -> Option<Advise>;
}

/// Has a conflict judged by whichever server has the role, trying until one does.
pub async fn follow_up(shared: Arc<impl Surroundings>, world: WorldName, conflict: Revision) {
    loop {
        match shared.have_judged(&world, conflict).await {
            Ok(()) => return,
            Err(problem) if problem.code.is_transient() => sleep(RETRY_PAUSE).await,
            // It reached a server that has been replaced and does not know it yet.
            Err(problem) if matches!(problem.code, Code::UnknownWorld | Code::UnknownRevision) => {
                sleep(RETRY_PAUSE).await;
            }
            Err(problem) => {
                return tracing::error!(%world, %conflict, code = ?problem.code, "cannot be judged");
            }
        }
    }
}

/// Puts a conflict to the rules and, if they are unsure, to the adviser.
pub async fn judge(
    shared: &Arc<impl Surroundings>,
    world: &WorldName,
    conflict: Revision,
) -> Result<(), Problem> {
    if let Some(adviser) = shared.adviser().filter(|adviser| adviser.advises(world)) {
        let judged = shared.run(world, Judge { conflict, consult: true }.into()).await?;
        let Some(case) = Judged::try_from(judged)?.case else { return Ok(()) };
        let advice = AssertUnwindSafe(adviser.advise(world, case)).catch_unwind();
        if let Ok(Ok(Some(advice))) = timeout(ADVICE_TIMEOUT, advice).await {
            // Advice has been paid for, so it is offered again rather than sought again.
            for _ in 0..10 {
                match shared.run(world, advice.clone().into()).await {
                    Ok(_) => return Ok(()),
                    Err(problem) if problem.code.is_transient() => sleep(RETRY_PAUSE).await,
                    Err(_) => break,
                }
            }
        }
    }
    shared.run(world, Judge { conflict, consult: false }.into()).await.map(drop)
}
