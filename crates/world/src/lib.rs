//! The rules of a world: no IO, clock or randomness.

pub mod scoring;
