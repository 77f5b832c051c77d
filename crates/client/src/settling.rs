//! Waiting until a world has settled, or cannot.

use std::time::Duration;

use mwa_protocol::{Cause, GetWorld, Revision, Waiting};
use tokio::time::Instant;

use crate::{Error, World, lease::milliseconds};

/// Each list has the root causes first.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Unsettled {
    /// A producer has failed or a cycle was stopped, and nothing else can move.
    #[error("the world is stuck{}", causes(.0))]
    Stuck(Vec<Waiting>),
    #[error("the world did not settle in time{}", causes(.0))]
    TimedOut(Vec<Waiting>),
    #[error(transparent)]
    Call(#[from] Error),
}

fn causes(waiting: &[Waiting]) -> String {
    let roots = waiting.iter().filter(|waiting| waiting.cause != Cause::Upstream).take(5);
    let cause = |Waiting { node, detail, error, .. }: &Waiting| {
        let trace = error.iter().flat_map(|error| error.lines().skip(1));
        trace.fold(format!("\n{node}: {detail}"), |text, line| text + "\n  " + line)
    };
    roots.map(cause).collect()
}

impl World {
    /// Waits until nothing is left to do, and gives that revision. A world that waits for a person
    /// is waited for; one that is stuck ends the wait at once.
    pub async fn settled(&self, timeout: Duration) -> Result<Revision, Unsettled> {
        let start = Instant::now();
        // A server cuts long waits short.
        loop {
            let wait_ms = Some(milliseconds(timeout.saturating_sub(start.elapsed())));
            let request =
                GetWorld { wait_ms, or_stuck: true, limit: Some(1), ..GetWorld::default() };
            match self.call(request).await? {
                view if view.settled => return Ok(view.revision),
                view if view.stuck => return Err(Unsettled::Stuck(view.waiting)),
                view if start.elapsed() >= timeout => {
                    return Err(Unsettled::TimedOut(view.waiting));
                }
                _ => {}
            }
        }
    }
}
