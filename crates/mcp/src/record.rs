//! What an agent must remember between calls: its claims, and how far it has heard the news.
//!
//! Each hook is a process of its own, so a conversation's record is a locked file in the data
//! folder, which `mwa mcp` shares. It holds names of nodes and files, and no values. Other agents
//! keep theirs in memory.

use std::{
    collections::BTreeMap,
    fs::{self, File, TryLockError},
    io::Read,
    ops::{Deref, DerefMut},
    path::{Path, PathBuf},
    time::Duration,
};

use mwa_protocol::{
    AgentName, EntityWatch, NodeName, Registered, Revision, Time, WorldName,
    connection::CONVERSATIONS_FOLDER,
};
use serde::{Deserialize, Serialize};
use tokio::sync::{Mutex, MutexGuard};

use crate::{changes::Stamp, files};

const LOCK_POLL: Duration = Duration::from_millis(2);

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Record {
    /// The start of the agent's name. VS Code and Cursor also run Claude Code's hooks, so the first
    /// name that is given stays.
    pub host: Option<String>,
    pub membership: Option<Membership>,
    /// The `seq` of the last notice that was told, once the agent has registered.
    pub cursor: Option<u64>,
    /// It watches these, beside every node of the map.
    pub entities: Vec<EntityWatch>,
    /// Its last call or hook.
    pub active: Option<Time>,
    pub holds: BTreeMap<NodeName, Hold>,
    /// Claims that ended without the model's knowledge. Until it is told, its writes carry the old
    /// token and are rejected.
    pub lost: BTreeMap<NodeName, Option<Revision>>,
    /// Held files that somebody else changed, and who if that is known.
    pub changed: BTreeMap<NodeName, Option<AgentName>>,
    /// The mark of the process that ran its latest hook. None if it has no hooks.
    pub process: Option<String>,
    pub is_briefed: bool,
    /// The person has been told of the present outage.
    pub is_warned: bool,
    /// When its latest shell command began.
    pub shell_began: Option<Time>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Membership {
    pub world: WorldName,
    pub agent: AgentName,
    /// The name was made for this agent alone, so it is unregistered at the end.
    pub is_generated: bool,
    pub revision: Revision,
}

/// A node that the agent has claimed, or means to once the server is back.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Hold {
    pub token: Option<Revision>,
    /// The claim lasts at least this long, by this machine's clock.
    pub until: Time,
    pub file: Option<PathBuf>,
    /// The file as the holder left it. None while one of its own tools may be changing it.
    pub stamp: Option<Stamp>,
}

impl Record {
    pub(crate) fn is_idle(&self, idle_ms: u64) -> bool {
        self.active.is_some_and(|active| Time::now().ms_since(active) > idle_ms)
    }

    /// Notes a sign of life. Claims that ended in the idle time before it are not taken again.
    pub(crate) fn touch(&mut self, idle_ms: Option<u64>) {
        if idle_ms.is_some_and(|idle_ms| self.is_idle(idle_ms)) {
            let holds = std::mem::take(&mut self.holds);
            self.lost.extend(holds.into_iter().map(|(node, hold)| (node, hold.token)));
        }
        self.active = Some(Time::now());
    }

    pub(crate) fn lose(&mut self, node: &NodeName) {
        let token = self.holds.remove(node).and_then(|hold| hold.token);
        self.lost.insert(node.clone(), token);
    }

    /// In another world, or one that was made anew, the old numbers mean something else.
    pub(crate) fn join(&mut self, now: Membership, registered: &Registered) {
        if self.membership.as_ref().is_some_and(|old| {
            old.world != now.world || old.agent != now.agent || old.revision > now.revision
        }) {
            (self.cursor, self.is_briefed) = (None, false);
            self.lost.extend(std::mem::take(&mut self.holds).into_keys().map(|node| (node, None)));
        }
        self.membership = Some(now);
        self.cursor = Some(self.cursor.unwrap_or(u64::MAX).min(registered.seq));
    }

    pub(crate) fn token(&self, node: &NodeName) -> Option<Revision> {
        self.holds.get(node).map(|hold| hold.token).or(self.lost.get(node).copied()).flatten()
    }

    /// Reads a record without waiting for its lock.
    pub(crate) fn peek(path: &Path) -> Option<Self> {
        serde_json::from_slice(&fs::read(path).ok()?).ok()
    }

    pub(crate) fn folder(data: &Path) -> PathBuf {
        data.join(CONVERSATIONS_FOLDER)
    }

    pub(crate) fn path(data: &Path, key: &str) -> PathBuf {
        Self::folder(data).join(format!("{key}.json"))
    }
}

/// If the file cannot be opened, as in a sandbox, the copy in memory serves.
pub(crate) struct Store {
    memory: Mutex<Record>,
    path: Option<PathBuf>,
}

/// Saves the record when it is dropped.
pub(crate) struct Locked<'a> {
    record: MutexGuard<'a, Record>,
    file: Option<(File, Vec<u8>)>,
}

impl Store {
    pub(crate) fn new(path: Option<PathBuf>) -> Self {
        Self { memory: Mutex::default(), path }
    }

    /// The wait ends with the time limit of the caller's request.
    pub(crate) async fn lock(&self) -> Locked<'_> {
        let mut record = self.memory.lock().await;
        let Some(mut file) = self.path.as_deref().and_then(|path| files::open(path).ok()) else {
            return Locked { record, file: None };
        };
        while let Err(TryLockError::WouldBlock) = file.try_lock() {
            tokio::time::sleep(LOCK_POLL).await;
        }
        let mut saved = Vec::new();
        // A new or damaged file starts afresh, and the server still knows the claims.
        let _ = file.read_to_end(&mut saved);
        *record = serde_json::from_slice(&saved).unwrap_or_default();
        Locked { record, file: Some((file, saved)) }
    }

    pub(crate) fn peek(&self) -> Option<Record> {
        let saved = self.path.as_deref().and_then(Record::peek);
        saved.or_else(|| self.memory.try_lock().ok().map(|record| record.clone()))
    }

    /// Whether the record outlives this process.
    pub(crate) fn is_saved(&self) -> bool {
        self.path.as_deref().and_then(Record::peek).is_some()
    }
}

impl Deref for Locked<'_> {
    type Target = Record;

    fn deref(&self) -> &Record {
        &self.record
    }
}

impl DerefMut for Locked<'_> {
    fn deref_mut(&mut self) -> &mut Record {
        &mut self.record
    }
}

impl Drop for Locked<'_> {
    fn drop(&mut self) {
        if let Some((file, saved)) = &self.file
            && let Ok(bytes) = serde_json::to_vec(&*self.record)
            && bytes != *saved
        {
            let _ = files::overwrite(file, &bytes);
        }
    }
}
