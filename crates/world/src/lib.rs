//! The rules of a world. There is no IO, clock or randomness here: time comes in as an argument,
//! and history through an [`IndexStore`].
//!
//! `decide` turns a command into an event, `apply` turns an event into `state`, `index` records
//! it for later look-ups, and `read` answers from both. [`Engine`] runs them in that order.

mod apply;
mod decide;
mod engine;
pub mod erasure;
pub mod export;
mod index;
mod read;
pub mod scoring;
mod size_cap;
mod state;
mod store;

pub use engine::{BatchEffects, Copier, Engine, INDEX_VERSION, NewWork, Replica, Sealed};
pub use read::Reader;
pub use store::{IndexStore, MemoryStore, Row, layered};

/// A list that each write makes and drops. While it is short, it takes nothing from the heap.
type Short<T> = smallvec::SmallVec<[T; 4]>;

fn sorted_set<T: Ord>(mut items: Short<T>) -> Short<T> {
    items.sort_unstable();
    items.dedup();
    items
}

/// A set or map of what is mostly one or two items. `collect` would sort them in a list first.
fn few<T, All: Default + Extend<T>>(items: impl IntoIterator<Item = T>) -> All {
    let mut all = All::default();
    all.extend(items);
    all
}
