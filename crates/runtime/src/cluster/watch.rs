//! Keeps an eye on the other servers: which have gone, and which offer the roles this one lacks.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use mwa_protocol::{Code, Problem};
use tokio::{sync::watch, time::sleep};

use crate::{Role, call::Ask, runtime::Shared, worlds};

const LOOK_EVERY: Duration = Duration::from_secs(1);
const WORLDS_AT_ONCE: usize = 4;

/// For each role, who does its work.
pub struct Helpers {
    local: BTreeSet<Role>,
    /// In the order of [`Role::ALL`].
    remote: [watch::Sender<Option<String>>; Role::ALL.len()],
}

impl Helpers {
    pub fn new(local: BTreeSet<Role>) -> Self {
        Self { local, remote: Default::default() }
    }

    pub fn is_local(&self, role: Role) -> bool {
        self.local.contains(&role)
    }

    pub fn is_offered(&self, role: Role) -> bool {
        self.is_local(role) || self.find(role).is_ok()
    }

    /// Waits until some server has the role.
    pub async fn offered(&self, role: Role) {
        if !self.is_local(role) {
            // The sender lives as long as `self`.
            let _ = self.remote[role as usize].subscribe().wait_for(Option::is_some).await;
        }
    }

    /// Another server with the role.
    pub fn find(&self, role: Role) -> Result<String, Problem> {
        self.remote[role as usize].borrow().clone().ok_or_else(|| {
            let needs = match role {
                Role::Projector | Role::Push => ", which also needs NEO4J_URI",
                Role::Sequencer | Role::Conflicts => "",
            };
            let detail = format!("no server is running with the role `{}`{needs}", role.name());
            Problem::new(Code::Unavailable, detail)
        })
    }
}

pub async fn find_helpers(shared: Arc<Shared>) {
    let (peers, helpers) = (&shared.cluster.peers, &shared.cluster.helpers);
    loop {
        for role in Role::ALL.into_iter().filter(|role| !helpers.is_local(*role)) {
            helpers.remote[role as usize].send_replace(peers.offering(role).await);
        }
        sleep(LOOK_EVERY).await;
    }
}

/// Wakes every world at the start and whenever a server has gone, so that open conflicts, running
/// claims and unprojected commits are seen to without anybody asking.
pub async fn adopt_worlds(shared: Arc<Shared>) {
    let sequences = shared.cluster.helpers.is_local(Role::Sequencer);
    let due = tokio::sync::Notify::new();
    due.notify_one();
    let look = async {
        loop {
            if let Ok(holders) = shared.cluster.lease.holders().await {
                let before = shared.cluster.peers.live.send_replace(holders.clone());
                if !before.is_subset(&holders) {
                    due.notify_one();
                }
            }
            sleep(LOOK_EVERY).await;
        }
    };
    let adopt = async {
        loop {
            due.notified().await;
            while sequences && !wake_all(&shared).await {
                sleep(LOOK_EVERY).await;
            }
        }
    };
    tokio::join!(look, adopt);
}

/// False if some world should be tried again.
async fn wake_all(shared: &Arc<Shared>) -> bool {
    let Ok(worlds) = shared.logs.list().await else { return false };
    let woken = stream::iter(worlds)
        .map(|world| worlds::submit(shared, &world, Ask::Status, Duration::ZERO, false, None))
        .buffer_unordered(WORLDS_AT_ONCE);
    let failed = woken.filter(|result| {
        std::future::ready(result.as_ref().is_err_and(|problem| problem.code.is_transient()))
    });
    failed.count().await == 0
}
