//! How servers share worlds.
//!
//! Each server renews one lease. A world's entry names a server, and holds for as long as that
//! server's lease does. The lease makes reads current; the log itself fences writes.

mod bucket;
mod forward;
mod lease;
mod peers;
mod watch;

use std::collections::BTreeSet;

use async_nats::jetstream::{Context, kv::UpdateErrorKind};
use mwa_protocol::{Problem, WorldName};

use self::{bucket::Bucket, lease::Lease, watch::Helpers};
pub use self::{
    forward::forward,
    lease::Term,
    peers::{Peers, Sent, answer_peers},
    watch::{adopt_worlds, find_helpers},
};
use crate::{
    Role,
    error::{nats_failed, unavailable},
};

pub struct Cluster {
    /// This server's name, new at each start.
    pub name: String,
    pub lease: Lease,
    /// Under `owner.`, each world's server. Under `condemned.`, the graphs to clear.
    pub records: Bucket,
    pub peers: Peers,
    pub helpers: Helpers,
}

pub enum Owner {
    This,
    Other(String),
}

impl Cluster {
    pub async fn join(
        jetstream: &Context,
        roles: BTreeSet<Role>,
        replicas: usize,
    ) -> Result<Self, Problem> {
        let name = format!("{:016x}", rand::random::<u64>());
        let records = Bucket::open(jetstream, "mwa_worlds", replicas, None).await?;
        let lease = Lease::new(jetstream, &name, replicas).await?;
        let peers = Peers::new(jetstream.client(), &name);
        Ok(Self { name, lease, records, peers, helpers: Helpers::new(roles) })
    }

    /// Finds the world's owner, taking the world if it has none.
    ///
    /// The entry is written even if it names this server already: a rival may have seen the lease
    /// lapsed and be about to replace the entry, and of the two writes only one can succeed.
    pub async fn claim(&self, world: &WorldName) -> Result<Owner, Problem> {
        let key = format!("owner.{}", world.as_str().to_ascii_lowercase());
        for _ in 0..5 {
            let entry = self.records.store.entry(&key).await.map_err(nats_failed)?;
            if let Some(entry) = &entry
                && let Ok(owner) = str::from_utf8(&entry.value)
                && owner != self.name
                && self.lease.is_held_by(owner).await?
            {
                return Ok(Owner::Other(owner.to_owned()));
            }
            if !self.helpers.is_local(Role::Sequencer) {
                return self.helpers.find(Role::Sequencer).map(Owner::Other);
            }
            let revision = entry.map_or(0, |entry| entry.revision);
            match self.records.store.update(&key, self.name.clone().into(), revision).await {
                Ok(_) => return Ok(Owner::This),
                Err(error) if error.kind() == UpdateErrorKind::WrongLastRevision => {}
                Err(error) => return Err(nats_failed(error)),
            }
        }
        Err(unavailable("the world keeps changing servers"))
    }

    /// Ends the lease of the server that last used this data folder, so that its worlds need not
    /// wait for it to lapse. One that still listens is using a copy of the folder, and is left be.
    pub async fn succeed(&self, predecessor: &str) -> Result<(), Problem> {
        if self.peers.is_gone(predecessor).await {
            self.lease.revoke(predecessor).await?;
        }
        Ok(())
    }
}
