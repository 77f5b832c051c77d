//! Push: publishes notices, and holds their routes against the graph's.
//!
//! The rules route by the map's own closure, so that a notice's `seq` follows from the log and a
//! graph that is down or damaged can neither delay nor misroute one.

use std::sync::Arc;

use mwa_protocol::{
    AgentName, GetRoutes, Notice, Problem, RouteCheck, WorldName, subject, to_json,
};

use crate::{
    Role,
    call::Outcome,
    jobs::{self, Job},
    runtime::Shared,
    surroundings::Surroundings,
    telemetry::Observer,
};

/// A notice that does not arrive shows as a gap in `seq`, and can be asked for.
pub async fn publish(
    shared: &impl Surroundings,
    world: &WorldName,
    observer: &Observer,
    notices: Vec<(AgentName, Notice)>,
) {
    for (agent, notice) in notices {
        let body = to_json(&notice);
        let headers = observer.notice(&agent, &notice);
        if let Err(error) =
            shared.publish(subject::notify(world, &agent), headers, body.into()).await
        {
            tracing::warn!(%world, %agent, seq = notice.seq, "a notice was not published: {error}");
        }
    }
}

pub async fn graph_routes(shared: &Shared, world: &WorldName) -> Result<Outcome, Problem> {
    let (graph, _turn) = shared.projector.turn().await?;
    let (projected, sources) = graph.routes(world).await?;
    Ok(Outcome::Routes { projected, sources })
}

pub async fn check_routes(shared: &Arc<Shared>, world: &WorldName) -> Result<RouteCheck, Problem> {
    let found = jobs::run(shared, Role::Push, Job::Routes(world.clone())).await?;
    // Asked second, so that the graph cannot know of a change that the rules do not.
    let routes = shared.call(world, GetRoutes {}).await?;
    Ok(match found {
        Outcome::Routes { projected, sources } if projected >= routes.revision => {
            if sources == routes.sources {
                RouteCheck::Confirmed
            } else {
                tracing::warn!(%world, "the graph's routes differ from the map's; run `mwa rebuild`");
                RouteCheck::Contradicted
            }
        }
        _ => RouteCheck::Pending,
    })
}
