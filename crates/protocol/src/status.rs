//! How a world and the services around it are doing.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Revision, Summary};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct WorldStatus {
    #[serde(flatten)]
    pub summary: Summary,
    /// The server that sequences the world. A server has a new name at each start.
    pub server: String,
    /// Null when no server projects into Neo4j.
    pub graph: Option<GraphStatus>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct GraphStatus {
    /// The last revision known to be in the graph.
    pub revision: Revision,
    /// Events that have yet to be projected.
    pub lag: u64,
    /// Why the projector is not getting on.
    pub error: Option<String>,
    pub routes: RouteCheck,
}

/// What the graph's downstream traversal says of the routes by which notices are sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum RouteCheck {
    /// The graph has not answered since the map or a registration changed.
    Pending,
    Confirmed,
    /// The graph is damaged and needs a rebuild. Notices still follow the map.
    Contradicted,
}
