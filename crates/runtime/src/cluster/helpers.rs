//! Finds the servers that offer the roles which this one lacks.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use mwa_protocol::{Code, Problem};
use tokio::{sync::watch, time::sleep};

use crate::{Role, runtime::Shared};

const LOOK_EVERY: Duration = Duration::from_secs(1);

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
        self.remote[role as usize].borrow().clone().ok_or_else(|| missing(role))
    }
}

pub fn missing(role: Role) -> Problem {
    let needs = match role {
        Role::Projector | Role::Push => ", which also needs NEO4J_URI",
        Role::Sequencer | Role::Conflicts => "",
    };
    let detail = format!("no server is running with the role `{}`{needs}", role.name());
    Problem::new(Code::Unavailable, detail)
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
