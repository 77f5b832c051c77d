//! The files through which `mwa up` tells local clients how to connect.
//!
//! They hold secrets, so neither type implements `Debug`.

use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

pub const DEFAULT_PORT: u16 = 8765;

/// Every HTTP answer has this header, with [`API_LEVEL`].
pub const API_HEADER: &str = "mwa-api";
/// Rises when clients come to need something that earlier servers lack. Level 1 sent no header.
pub const API_LEVEL: u16 = 2;

/// `mwa up` keeps this file of its data folder locked, with its process id in it.
pub const PID_FILE: &str = "run/up.pid";

/// The folder in which MCP and the hooks keep a record for each conversation.
pub const CONVERSATIONS_FOLDER: &str = "conversations";

/// A server leaves this file in its data folder when it deletes or rewrites a log. `mwa up` then
/// removes the files of its Neo4j, the records of conversations, and this one.
pub const REMNANTS_FILE: &str = "remnants";

/// For the CLI and the operator.
#[derive(Clone, Serialize, Deserialize)]
pub struct AdminFile {
    pub url: String,
    pub token: String,
    pub nats_url: String,
    pub neo4j_url: String,
    pub neo4j_http_url: String,
    pub neo4j_user: String,
    pub neo4j_password: String,
}

/// For agents.
#[derive(Clone, Serialize, Deserialize)]
pub struct ConnectionFile {
    pub url: String,
    pub token: String,
    pub nats_url: String,
}

impl AdminFile {
    pub const NAME: &str = "admin.json";
}

impl ConnectionFile {
    pub const NAME: &str = "connection.json";
}

/// `MWA_DATA`, or else `mwa` in the user's local data folder.
pub fn data_folder() -> Option<PathBuf> {
    let chosen = std::env::var_os("MWA_DATA").filter(|path| !path.is_empty()).map(PathBuf::from);
    chosen.or_else(|| Some(directories::BaseDirs::new()?.data_local_dir().join("mwa")))
}

/// Whether an `mwa up` runs on this data folder.
pub fn is_held(folder: &Path) -> bool {
    File::open(folder.join(PID_FILE))
        .is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
}

/// Whether the connection files in this folder lead to a server. A power cut leaves them behind,
/// and under Compose no `mwa up` comes with them.
pub fn is_served(folder: &Path) -> bool {
    folder.join(ConnectionFile::NAME).exists()
        && (is_held(folder) || !folder.join(PID_FILE).exists())
}

/// Whether a service's error or output holds the system's words for a disk without room.
pub fn says_disk_is_full(text: &str) -> bool {
    let text = text.to_ascii_lowercase();
    ["no space left on device", "quota exceeded"].iter().any(|words| text.contains(words))
}
