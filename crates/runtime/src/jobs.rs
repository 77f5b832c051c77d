//! The work of each role, in a form that one server can hand to another.

use std::{sync::Arc, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use mwa_protocol::{Problem, Revision, WorldName};
use serde::{Deserialize, Serialize};

use crate::{
    Role,
    call::{Ask, Outcome},
    cluster::{Peers, Sent},
    conflicts,
    error::{stopping, unavailable},
    projector::{self, Step},
    push,
    runtime::Shared,
    telemetry::Trace,
    worlds,
};

/// Longer than any job takes, so that only one whose answer was lost meets it.
const TIMEOUT: Duration = Duration::from_secs(11 * 60);

#[derive(Serialize, Deserialize)]
#[allow(clippy::large_enum_variant, reason = "the large one is the common one")]
pub enum Job {
    Ask {
        world: WorldName,
        ask: Ask,
        wait: Duration,
        trace: Option<Trace>,
    },
    Judge {
        world: WorldName,
        conflict: Revision,
    },
    Project(Step),
    /// Clears the world's graph, if it is condemned.
    Clear(WorldName),
    Routes(WorldName),
}

/// Does a job on this server. An [`Ask`] is in its world's queue before this returns.
pub fn start(shared: &Arc<Shared>, job: Job) -> BoxFuture<'static, Result<Outcome, Problem>> {
    let shared = shared.clone();
    let stopped = shared.stopping.clone();
    let work = match job {
        Job::Ask { world, ask, wait, trace } => {
            return worlds::submit(&shared, &world, ask, wait, true, trace).boxed();
        }
        Job::Judge { world, conflict } => {
            async move { conflicts::judge(&shared, &world, conflict).await.map(|()| Outcome::Done) }
                .boxed()
        }
        Job::Project(step) => async move { projector::project(&shared, step).await }.boxed(),
        Job::Clear(world) => {
            async move { projector::clear(&shared, &world).await.map(|()| Outcome::Done) }.boxed()
        }
        Job::Routes(world) => async move { push::graph_routes(&shared, &world).await }.boxed(),
    };
    stopped.run_until_cancelled_owned(work).map(|done| done.unwrap_or(Err(stopping()))).boxed()
}

/// Does a job here if this server has the role, and otherwise on one that has.
pub async fn run(shared: &Arc<Shared>, role: Role, job: Job) -> Result<Outcome, Problem> {
    if shared.cluster.helpers.is_local(role) {
        return start(shared, job).await;
    }
    let sent = Peers::send(shared, &shared.cluster.helpers.find(role)?, &job).await;
    match tokio::time::timeout(TIMEOUT, sent.outcome()).await {
        Ok(Some(Ok(Outcome::Misdirected))) => {
            Err(unavailable(format_args!("the server with the role `{}` has gone", role.name())))
        }
        Ok(Some(result)) => result,
        Ok(None) | Err(_) => Err(Sent::lost()),
    }
}
