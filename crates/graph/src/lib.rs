//! A world as a graph in Neo4j or FalkorDB. The crate knows nothing of NATS.
//!
//! A [`Batch`] turns what the rules say that events changed into statements, and [`Graph`] stores
//! it. An [`audit`] asks the rules' reads instead, and compares. All Cypher is under `cypher/`.

mod audit;
mod batch;
mod database;
mod error;
mod graph;
mod links;
mod property;
mod reach;
mod statement;
mod vertex;
mod walk;

pub use audit::audit;
pub use batch::Batch;
pub use database::is_falkor;
pub use error::Error;
pub use graph::{Graph, Position, browser_query};
pub use mwa_protocol::Source;
pub use reach::Reached;
