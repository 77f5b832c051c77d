//! The NATS subjects and streams of a world.

use crate::{AgentName, WorldName};

pub fn stream(world: &WorldName) -> String {
    format!("MWA_{world}")
}

pub fn log(world: &WorldName) -> String {
    format!("mwa.{world}.log")
}

/// Takes a [`Write`](crate::Write) by `agent`.
pub fn write(world: &WorldName, agent: &AgentName) -> String {
    format!("mwa.{world}.write.{agent}")
}

/// Takes any [`Operation`](crate::Operation) that `agent` may run.
pub fn call(world: &WorldName, agent: &AgentName) -> String {
    format!("mwa.{world}.call.{agent}")
}

pub fn notify(world: &WorldName, agent: &AgentName) -> String {
    ["mwa.", world.as_str(), ".notify.", agent.as_str()].concat()
}
