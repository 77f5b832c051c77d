//! Erasing a secret from a world's whole history.

use std::fmt;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{NodeName, Problem, Revision, Value, WorldName};

/// An erased text gives way to this, a number and `_`. Such a mark is valid in a node's name, in a
/// constraint and in a pattern.
pub const ERASED_MARK: &str = "_erased_";
/// An erased value gives way to an object with this key.
pub const STAND_IN_KEY: &str = "redacted";

impl Value {
    /// Whether it seems to have lost something to an erasure.
    pub fn shows_erasure(&self) -> bool {
        let text = self.to_string();
        text.contains(ERASED_MARK) || text.contains(&format!("{{\"{STAND_IN_KEY}\":"))
    }
}

/// Takes one of `text`, `node` and `revision`.
#[derive(Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Erase {
    /// Erases this text wherever it occurs.
    pub text: Option<String>,
    /// Erases every value that this node, or a member of this family, ever had.
    pub node: Option<NodeName>,
    /// Erases what this revision wrote, wherever the same node repeats it.
    pub revision: Option<Revision>,
    /// Only says what would happen.
    pub preview: bool,
}

/// What is to be erased.
#[derive(Clone, Serialize, Deserialize)]
pub enum Secret {
    Text(String),
    Node(NodeName),
    Revisions(Vec<Revision>),
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a secret")
    }
}

impl Erase {
    pub fn secret(self) -> Result<Secret, Problem> {
        match (self.text, self.node, self.revision) {
            (Some(text), None, None) if text.trim().is_empty() => {
                Err(Problem::invalid("the text to erase is empty"))
            }
            (Some(text), None, None) => Ok(Secret::Text(text)),
            (None, Some(node), None) => Ok(Secret::Node(node)),
            (None, None, Some(revision)) => Ok(Secret::Revisions(vec![revision])),
            _ => Err(Problem::invalid("give exactly one of `text`, `node` and `revision`")),
        }
    }
}

/// What an erasure did, or would do. It never repeats the secret.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Erasure {
    /// False for a preview, and when nothing was found.
    pub applied: bool,
    /// The world's revision. If it was applied, that of the event which records it.
    pub revision: Revision,
    /// How many events hold the secret.
    pub events: u64,
    /// The first places in which it occurs.
    pub occurrences: Vec<Occurrence>,
    /// How many standing facts lose something.
    pub changed: usize,
    /// How many standing facts rest on those.
    pub stale: usize,
    /// The other worlds that hold it too, such as forks. They keep it.
    pub other_worlds: Vec<WorldName>,
    /// The other worlds whose logs could not be read to their end.
    pub unsearched: Vec<WorldName>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Occurrence {
    pub revision: Revision,
    /// Named as it is after the erasure.
    pub node: Option<NodeName>,
    pub part: EventPart,
}

/// The kinds of users' text in an event.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum EventPart {
    Value,
    /// Of a write, a verdict or a failure.
    Reason,
    NodeName,
    /// The `id` of a write or a claim, a skill, a model's name, or the text of a constraint.
    Label,
    Map,
}
