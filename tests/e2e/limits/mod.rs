//! The limits: the same on every way in, as `docs/limits.md` gives them, and safe to reach.

mod edges;
mod mcp;
mod overload;
mod table;
mod values;
mod ways;
