//! Installs, starts and supervises NATS, Neo4j and the MWA server on one machine.
//!
//! [`Stack`] is what `mwa up` runs, and [`container`] what the compose file runs. Tests get
//! their servers from [`fixture`].

pub mod container;
mod disk;
mod docker;
mod error;
mod files;
pub mod fixture;
mod folder;
mod install;
mod log;
mod nats;
mod neo4j;
mod port;
mod probe;
mod process;
mod progress;
mod remnants;
mod rotation;
mod secrets;
mod server;
mod service;
mod stack;

pub use error::Error;
pub use nats::NatsAccess;
pub use neo4j::Neo4jAccess;
pub use port::Port;
pub use process::Process;
pub use rotation::{Holder, Rotated, rotate};
pub use stack::{Interrupts, Options, Stack};
