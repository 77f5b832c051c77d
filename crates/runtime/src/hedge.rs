//! Asks NATS again without giving up on the first answer.

use std::time::Duration;

use futures::{StreamExt, stream::FuturesUnordered};
use tokio::time::timeout;

const ASK_AGAIN_AFTER: Duration = Duration::from_millis(500);

/// Gives the first outcome of any attempt, so each must end by itself and be safe to repeat.
///
/// A cluster drops what it is sent while it elects a leader. A short timeout would notice the new
/// leader as soon, but would never get an answer from a slow disk.
pub async fn hedged<F: Future>(attempt: impl Fn() -> F) -> F::Output {
    let mut attempts = FuturesUnordered::new();
    loop {
        attempts.push(attempt());
        if let Ok(Some(outcome)) = timeout(ASK_AGAIN_AFTER, attempts.next()).await {
            return outcome;
        }
    }
}
