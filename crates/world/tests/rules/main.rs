//! The rules, through the engine alone: no server, no clock.

mod claims;
mod clock;
mod constraints;
mod crawl;
mod cycles;
mod erasure;
mod families;
mod imports;
mod limits;
mod lists;
mod maps;
mod oracle;
mod random;
mod runs;
mod shifting;
mod size;
mod staleness;
mod stored;
mod story;
mod supports;
mod table;
mod time;
mod transactions;
mod verdicts;
mod waits;
mod writes;
