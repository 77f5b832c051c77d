//! Comparing and copying worlds.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Fact, NodeName, Revision, WorldName};

/// A world as it was at a revision.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Moment {
    pub world: WorldName,
    pub revision: Revision,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Diff {
    pub from: Moment,
    pub to: Moment,
    /// How the maps differ; on the first page only.
    pub map: Vec<String>,
    /// Nodes that differ in value, or in being stale or contested. A page may have none.
    pub changes: Vec<NodeDiff>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub next: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct NodeDiff {
    pub node: NodeName,
    pub before: Option<Fact>,
    pub after: Option<Fact>,
}

/// Starts a new world with this one's history.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Fork {
    pub name: WorldName,
    /// The last revision to take; by default the latest.
    #[serde(default)]
    pub at: Option<Revision>,
}
