//! The Rust SDK of MWA.
//!
//! A [`Client`] reaches a server, and a [`World`] runs any operation of [`protocol`] on one of its
//! worlds.

mod client;
mod discovery;
mod error;
mod pages;
mod project;
mod world;

pub use client::Client;
pub use discovery::{Credential, Discovery};
pub use error::Error;
pub use mwa_protocol as protocol;
pub use pages::Paged;
pub use project::Project;
pub use reqwest::Method;
pub use world::World;
