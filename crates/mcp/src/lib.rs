//! A world as MCP tools and resources, on stdio and streamable HTTP.
//!
//! Each connection is one agent. It remembers what its model was shown and sends that as
//! `based_on`, keeps its claims alive, and adds the world's news to every tool result.

mod arguments;
mod budget;
mod claims;
mod coerce;
mod connection;
mod crews;
mod handler;
mod host;
mod http;
mod link;
mod marks;
mod memory;
mod news;
mod repository;
mod resources;
mod stdio;
mod tools;

pub use crews::Offer;
pub use host::Host;
pub use http::Endpoint;
pub use link::FindWorld;
pub use marks::Marks;
pub use repository::Repository;
pub use stdio::serve_stdio;
