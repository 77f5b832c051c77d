//! The rules, through the engine alone: no server, no clock.

mod claims;
mod constraints;
mod cycles;
mod families;
mod imports;
mod limits;
mod maps;
mod oracle;
mod random;
mod size;
mod staleness;
mod stored;
mod story;
mod table;
mod time;
mod transactions;
mod verdicts;
mod writes;
