//! Why a server cannot start, and the problems that callers get once it has.

use std::{fmt::Display, io, path::PathBuf};

use mwa_protocol::{Code, Problem, WorldName};

/// No message holds a credential.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the NATS URL cannot be read; write it as nats://user:password@host:4222")]
    NatsUrl,
    #[error("cannot connect to NATS at {address}: {cause}")]
    Connect { address: String, cause: async_nats::ConnectError },
    #[error("NATS takes messages of {0} bytes at most; set its max_payload to 1MB or more")]
    SmallPayload(usize),
    #[error("cannot use JetStream; it must be enabled, with a server for each replica ({0})")]
    JetStream(Problem),
    #[error(
        "NATS acknowledges writes before it syncs them, so a power cut would lose some; \
         set `jetstream {{ sync_interval: always }}`, or accept that with --allow-unsynced"
    )]
    Unsynced,
    #[error("cannot read the NATS monitoring endpoint: {0}")]
    Monitor(reqwest::Error),
    #[error("cannot use the data folder {}: {cause}", path.display())]
    Folder { path: PathBuf, cause: io::Error },
    #[error("cannot open the index: {0}")]
    Index(Problem),
}

pub fn unavailable(cause: impl Display) -> Problem {
    Problem::new(Code::Unavailable, format!("{cause}; try again, and keep the `id` of a write"))
}

pub fn nats_failed(cause: impl Display) -> Problem {
    unavailable(format_args!("NATS failed ({cause})"))
}

pub fn stopping() -> Problem {
    unavailable("the server is stopping")
}

pub fn busy(what: &str) -> Problem {
    Problem::new(Code::Busy, format!("too many {what}; nothing was done, try again shortly"))
}

pub fn unknown_world(world: &WorldName) -> Problem {
    let detail = format!("there is no world `{world}`; make one with `mwa world create`");
    Problem::new(Code::UnknownWorld, detail)
}

pub fn damaged(cause: impl Into<String>) -> Problem {
    Problem::new(Code::Damaged, cause)
}
