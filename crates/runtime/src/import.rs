//! Makes a world from another's events. Nobody can see it until all of them are in its log.

use std::{sync::Arc, time::Duration};

use mwa_protocol::{Problem, Revision, WorldName, event::Event};
use mwa_world::Copier;
use tokio::time::timeout;

use crate::{
    append::{NotAppended, append},
    cluster::is_gone,
    error::unavailable,
    guard::catching,
    log::Place,
    runtime::Shared,
};

/// How often abandoned imports are looked for while no server comes or goes.
const SWEEP_EVERY: Duration = Duration::from_secs(60);

/// A world in the making. Dropping it unfinished removes what it has written.
pub struct Import {
    shared: Arc<Shared>,
    world: WorldName,
    /// The id of the hidden log, until that is revealed.
    log: Option<String>,
    copier: Copier,
    head: Place,
}

impl Import {
    pub(crate) async fn begin(shared: Arc<Shared>, world: WorldName) -> Result<Self, Problem> {
        let log = Some(shared.logs.create_hidden(&world, &shared.cluster.name).await?);
        Ok(Self { shared, world, log, copier: Copier::default(), head: Place::default() })
    }

    /// An event that does not follow from those before it gives `Code::Damaged`.
    pub async fn add(&mut self, event: &Event) -> Result<(), Problem> {
        catching(|| self.copier.add(event))??;
        tokio::task::consume_budget().await;
        self.append(false).await
    }

    /// Reveals the world, and gives its revision once it is being served.
    pub async fn finish(mut self) -> Result<Revision, Problem> {
        self.append(true).await?;
        if self.head.sequence == 0 {
            return Err(Problem::invalid(
                "a world begins at revision 1, so there is nothing to copy",
            ));
        }
        self.shared.logs.reveal(&self.world, self.log.as_deref().unwrap_or_default()).await?;
        self.log = None;
        // This sets its conflicts, claims and graph going. A long log may take longer to load than
        // a call waits, and is whole all the same.
        let _ = self.shared.call(&self.world, mwa_protocol::GetSummary {}).await;
        Ok(self.head.revision)
    }

    /// Removes the hidden log before it returns, so that the name is free at once.
    pub async fn abandon(mut self) {
        if let Some(log) = self.log.take() {
            self.shared.logs.discard_hidden(&self.world, &log).await;
        }
    }

    async fn append(&mut self, rest: bool) -> Result<(), Problem> {
        for sealed in self.copier.commits(rest) {
            match append(&*self.shared, &self.world, self.head.sequence, sealed.bytes.into()).await
            {
                Ok(()) => {
                    self.head = Place { sequence: self.head.sequence + 1, revision: sealed.last }
                }
                Err(NotAppended::Unclear(problem)) => return Err(problem),
                Err(NotAppended::Overtaken) => {
                    return Err(unavailable("another import has taken the name"));
                }
            }
        }
        Ok(())
    }
}

impl Drop for Import {
    fn drop(&mut self) {
        if let Some(log) = self.log.take() {
            let (shared, world) = (self.shared.clone(), self.world.clone());
            self.shared.tasks.spawn(async move { shared.logs.discard_hidden(&world, &log).await });
        }
    }
}

/// Removes the hidden logs of imports whose server has died.
pub(crate) async fn sweep(shared: Arc<Shared>) {
    let mut live = shared.cluster.peers.live.subscribe();
    loop {
        let seen = live.borrow_and_update().clone();
        for log in shared.logs.unfinished().await.unwrap_or_default() {
            let holders = shared.cluster.lease.holders().await;
            if holders.is_ok_and(|holders| !holders.all.contains(&log.server))
                && (log.is_silent || is_gone(&shared.nats, &log.server).await)
            {
                tracing::info!(world = %log.world, "removing an import that was never finished");
                shared.logs.discard_hidden(&log.world, &log.id).await;
            }
        }
        let _ = timeout(SWEEP_EVERY, live.wait_for(|now| *now != seen)).await;
    }
}
