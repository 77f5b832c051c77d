//! Removes the files in which a deleted world or an erased secret remains.
//!
//! Neo4j keeps what was deleted in its store and its transaction logs, and Community Edition can
//! drop those only while it is stopped. The graph is then projected again from the logs.

use std::fs;
use std::path::Path;

use mwa_protocol::connection::{CONVERSATIONS_FOLDER, REMNANTS_FILE};

use crate::error::Result;
use crate::{files, neo4j, server};

/// Only while no service runs. The server's note goes last, so an interruption loses nothing.
pub fn remove(folder: &Path) -> Result<()> {
    let note = server::data(folder).join(REMNANTS_FILE);
    if !note.exists() {
        return Ok(());
    }
    neo4j::wipe(folder)?;
    // Neo4j's errors can quote a value.
    for log in ["neo4j/logs", "logs/neo4j.log", "logs/neo4j.log.1"] {
        files::remove(&folder.join(log))?;
    }
    // They name the nodes and files that each conversation holds.
    files::remove(&folder.join(CONVERSATIONS_FOLDER))?;
    // NATS hides a deleted stream behind a dot, and may stop before it has removed the files.
    let streams = fs::read_dir(folder.join("nats/jetstream/$G/streams"));
    for stream in streams.into_iter().flatten().flatten() {
        if stream.file_name().as_encoded_bytes().starts_with(b".") {
            files::remove(&stream.path())?;
        }
    }
    files::remove(&note)
}
