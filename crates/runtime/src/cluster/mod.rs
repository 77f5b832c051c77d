//! How servers share worlds.
//!
//! Each server renews one lease. A world's entry names a server, and holds for as long as that
//! server's lease does. The log itself fences writes, and shows that a read is current. A server
//! that has met no other answers reads on the strength of its lease.

mod adoption;
mod bucket;
mod forward;
mod gauge;
mod helpers;
mod lease;
mod peers;
mod placement;

use std::{
    collections::BTreeSet,
    sync::{Arc, atomic::AtomicBool},
    time::Duration,
};

use async_nats::jetstream::Context;
use mwa_protocol::{Problem, WorldName};
use tokio::time::{Instant, sleep};

pub use self::{
    adoption::adopt_worlds,
    forward::forward,
    helpers::find_helpers,
    lease::Term,
    peers::{Peers, Sent, answer_peers, is_gone},
};
use self::{bucket::Bucket, helpers::Helpers, lease::Lease};
use crate::{Role, error::unavailable, room::Room};

/// How long a claim goes on while others' writes get in its way.
const CLAIM_PATIENCE: Duration = Duration::from_secs(4);

pub struct Cluster {
    /// This server's name, new at each start.
    pub name: String,
    /// The server that last used this data folder, if it is known to have ended.
    predecessor: Option<String>,
    pub lease: Lease,
    /// Under `owner.`, each world's server. Under `condemned.`, the graphs to clear.
    /// `removals` tells of [remnants](crate::remnants).
    pub records: Bucket,
    pub peers: Peers,
    pub helpers: Helpers,
    /// Another sequencer has been seen. It stays set, since a missing lease proves nothing.
    pub has_rivals: AtomicBool,
}

pub enum Owner {
    This,
    Other(String),
}

fn owner_key(world: &WorldName) -> String {
    format!("owner.{}", world.as_str().to_ascii_lowercase())
}

impl Cluster {
    /// Ends the lease of `predecessor`, so that its worlds need not wait for it to lapse. One that
    /// still listens is using a copy of the data folder, and is left be.
    pub async fn join(
        jetstream: &Context,
        roles: BTreeSet<Role>,
        replicas: usize,
        mut predecessor: Option<String>,
        room: Arc<Room>,
    ) -> Result<Self, Problem> {
        let client = jetstream.client();
        if let Some(name) = &predecessor
            && !peers::is_gone(&client, name).await
        {
            predecessor = None;
        }
        let name = placement::new_name(predecessor.as_deref());
        let records = Bucket::open(jetstream, "mwa_worlds", replicas, None).await?;
        let lease =
            Lease::new(jetstream, &name, roles.contains(&Role::Sequencer), replicas, room).await?;
        if let Some(name) = &predecessor {
            lease.revoke(name).await?;
        }
        let peers = Peers::new(client, &name);
        let (helpers, has_rivals) = (Helpers::new(roles), AtomicBool::new(false));
        Ok(Self { name, predecessor, lease, records, peers, helpers, has_rivals })
    }

    /// Finds the world's owner. A world without one goes to the sequencer that it prefers, which
    /// takes it when a call gets there.
    pub async fn claim(&self, world: &WorldName) -> Result<Owner, Problem> {
        let began = Instant::now();
        while began.elapsed() < CLAIM_PATIENCE {
            if let Some(owner) = self.try_to_claim(world).await? {
                return Ok(owner);
            }
            sleep(Duration::from_millis(rand::random_range(10..100))).await;
        }
        Err(unavailable("the world keeps changing servers"))
    }

    /// The entry is written even if it names this server already: a rival may have seen the lease
    /// lapsed and be about to replace the entry, and of the two writes only one can succeed.
    async fn try_to_claim(&self, world: &WorldName) -> Result<Option<Owner>, Problem> {
        let key = owner_key(world);
        let entry = self.records.get(&key).await?;
        if entry.value != self.name {
            let mut sequencers = self.lease.holders().await?.sequencers;
            if sequencers.contains(&entry.value) {
                return Ok(Some(Owner::Other(entry.value)));
            }
            let may_live = entry.revision > 0 && Some(&entry.value) != self.predecessor.as_ref();
            if may_live && self.lease.has_just_resumed() {
                return Ok(None);
            }
            sequencers.extend(self.helpers.is_local(Role::Sequencer).then(|| self.name.clone()));
            match placement::preferred(world, &sequencers) {
                None => return Err(helpers::missing(Role::Sequencer)),
                Some(other) if *other != self.name => return Ok(Some(Owner::Other(other.clone()))),
                Some(_) if may_live && !self.lease.has_lapsed(&entry.value).await? => {
                    return Ok(None);
                }
                Some(_) => {}
            }
        }
        let taken = self.records.set_if(&key, &self.name, (&key, entry.revision)).await?;
        Ok(taken.then_some(Owner::This))
    }

    /// Gives a world of this server's to another. It must have stopped serving it.
    pub async fn hand_over(&self, world: &WorldName, heir: &str) -> Result<(), Problem> {
        let key = owner_key(world);
        let entry = self.records.get(&key).await?;
        if entry.value == self.name
            && self.records.set_if(&key, heir, (&key, entry.revision)).await?
        {
            tracing::info!(%world, %heir, "handed over");
        }
        Ok(())
    }
}
