//! Tokens, and what a server says about its callers.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{AgentName, Time, WorldName};

/// What a token lets its holder do.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(tag = "role", rename_all = "snake_case")]
pub enum Identity {
    /// Everything, in every world.
    Admin,
    /// Creates and reads any world, and acts as any agent but `user`.
    Agents,
    /// Reads one world and acts in it as one agent.
    Agent { world: WorldName, agent: AgentName },
    /// Reads one world.
    Reader { world: WorldName },
}

/// Asks for a token. Give either `agent` or `read_only`.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct IssueToken {
    pub world: WorldName,
    #[serde(default)]
    pub agent: Option<AgentName>,
    #[serde(default)]
    pub read_only: bool,
    /// How long it lasts. By default, until it is revoked.
    #[serde(default)]
    pub ttl_ms: Option<u64>,
}

/// An issued token, without its secret.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct TokenView {
    pub id: String,
    pub world: WorldName,
    /// Null for a read-only token.
    pub agent: Option<AgentName>,
    pub created_at: Time,
    pub expires_at: Option<Time>,
}

/// A new token with its secret, which no later answer repeats.
#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct IssuedToken {
    #[serde(flatten)]
    pub view: TokenView,
    pub token: String,
    /// Holds the secret too. Null for a read-only token, and where NATS has no auth callout.
    pub nats_url: Option<String>,
    /// A NATS client hears replies only if it is given this inbox prefix.
    pub nats_inbox_prefix: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Tokens {
    pub tokens: Vec<TokenView>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub next: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Worlds {
    pub worlds: Vec<WorldName>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub next: Option<String>,
}

/// Who follows notices through the server that answered.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Presence {
    pub subscribers: Vec<Subscriber>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub next: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Subscriber {
    pub agent: AgentName,
    pub transport: Transport,
    pub since: Time,
    /// The `seq` of the last notice that it was sent.
    pub sent: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Transport {
    WebSocket,
    Sse,
    /// A request for notices that is waiting.
    Poll,
}
