//! Installs, starts and supervises NATS, Neo4j and the MWA server on one machine.
//!
//! Tests get their servers from [`fixture`].

mod error;
mod files;
pub mod fixture;
mod install;
mod log;
mod nats;
mod neo4j;
mod port;
mod probe;
mod process;
mod progress;
mod secrets;
mod service;

pub use error::Error;
pub use nats::NatsAccess;
pub use neo4j::Neo4jAccess;
pub use port::Port;
pub use process::Process;
