//! The rules of a world. There is no IO, clock or randomness here: time comes in as an argument,
//! and history through a [`Store`].
//!
//! `decide` turns a command into an event, `apply` turns an event into `state`, `archive` indexes
//! it, and `read` answers from both. [`Engine`] runs them in that order.

mod apply;
mod archive;
mod budget;
mod decide;
mod engine;
pub mod erasure;
pub mod export;
mod read;
pub mod scoring;
mod state;
mod store;

pub use engine::{Copier, Effects, Engine, INDEX_VERSION, Sealed};
pub use store::{MemoryStore, Row, Store, layered};
