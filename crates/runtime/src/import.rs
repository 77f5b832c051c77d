//! Makes a world from another's events. Nobody can see it until all of them are in its log.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use backon::{ConstantBuilder, Retryable};
use mwa_protocol::{
    Code, LargeValue, Problem, Revision, Value, WorldName,
    event::{Commit, Event},
};
use mwa_world::Copier;
use serde_json::value::RawValue;
use tokio::time::timeout;

use crate::{
    cluster::{Cluster, is_gone},
    error::unavailable,
    isolate::catching,
    log::{LogIo, LogPosition, Logs, NotAppended, append},
    worlds::Worlds,
};

/// How often abandoned imports are looked for while no server comes or goes.
const SWEEP_EVERY: Duration = Duration::from_secs(60);

/// A second apart, to outlast an election in NATS.
const READ_TRIES: ConstantBuilder = ConstantBuilder::new().with_max_times(15);

/// A world that is being imported. Dropping it unfinished removes what it has written.
pub struct Import {
    cluster: Arc<Cluster>,
    logs: Arc<Logs>,
    worlds: Worlds,
    world: WorldName,
    /// The id of the hidden log, until that is revealed.
    log: Option<String>,
    copier: Copier,
    head: LogPosition,
}

impl Import {
    pub(crate) async fn begin(
        cluster: Arc<Cluster>,
        logs: Arc<Logs>,
        worlds: Worlds,
        world: WorldName,
    ) -> Result<Self, Problem> {
        let log = Some(logs.create_hidden(&world, &cluster.name).await?);
        Ok(Self {
            cluster,
            logs,
            worlds,
            world,
            log,
            copier: Copier::default(),
            head: LogPosition::default(),
        })
    }

    /// An event that does not follow from those before it gives `Code::Damaged`.
    pub async fn add(&mut self, event: &Event) -> Result<(), Problem> {
        catching(|| self.copier.add(event))??;
        tokio::task::consume_budget().await;
        self.append(false).await
    }

    /// Takes the events of `source` through `last`, which it has committed, with their large values.
    pub async fn copy(&mut self, source: &WorldName, last: Revision) -> Result<(), Problem> {
        let logs = self.logs.clone();
        let is_transient = |problem: &Problem| problem.code.is_transient();
        let open = || (|| logs.existing(source)).retry(READ_TRIES).when(is_transient);
        let gone = || {
            let detail = format!("{source} was deleted or had a secret erased meanwhile");
            Problem::new(Code::UnknownWorld, detail)
        };
        let (log, values) = (open().await?, logs.large_values(source).await?);
        let (mut at, mut copied) = (LogPosition::default(), BTreeSet::new());
        while at.revision < last {
            let (after, through) = (at.sequence, log.last_sequence);
            let read = || async {
                match logs.read_log(source, after, through).await {
                    Err(_) if logs.existing(source).await?.id != log.id => Err(gone()),
                    page => page,
                }
            };
            if after == through {
                return Err(gone());
            }
            for message in read.retry(READ_TRIES).when(is_transient).await? {
                at.sequence += 1;
                let events = Commit::<&RawValue>::parse_as(&message)?.events;
                for event in events.into_iter().take((last.0 - at.revision.0) as usize) {
                    let json = event.get().as_bytes();
                    for (_, LargeValue { digest, .. }) in LargeValue::find_all(json) {
                        if copied.insert(digest) {
                            self.add_large_value(&values.load_logged(digest).await?).await?;
                        }
                    }
                    at.revision = at.revision.next();
                    self.copier.add_logged(at.revision, json);
                }
                self.append(false).await?;
            }
        }
        // Later pages could have come from another log of the same name.
        if open().await?.id == log.id { Ok(()) } else { Err(gone()) }
    }

    /// To be called for each large value before the first event that refers to it.
    pub async fn add_large_value(&self, value: &Value) -> Result<(), Problem> {
        let log = self.log.as_deref().unwrap_or_default();
        self.logs.store_large_value(&self.world, log, value).await
    }

    /// Reveals the world, and gives its revision once it is being served.
    pub async fn finish(mut self) -> Result<Revision, Problem> {
        self.append(true).await?;
        if self.head.sequence == 0 {
            return Err(Problem::invalid(
                "a world begins at revision 1, so there is nothing to copy",
            ));
        }
        self.logs.reveal(&self.world, self.log.as_deref().unwrap_or_default()).await?;
        self.log = None;
        // This sets its conflicts, claims and graph going. A long log may take longer to load than
        // a call waits, and is whole all the same.
        let _ = self.worlds.call(&self.world, mwa_protocol::GetSummary {}).await;
        Ok(self.head.revision)
    }

    /// Removes the hidden log before it returns, so that the name is free at once.
    pub async fn abandon(mut self) {
        if let Some(log) = self.log.take() {
            self.logs.discard_hidden(&self.world, &log).await;
        }
    }

    async fn append(&mut self, rest: bool) -> Result<(), Problem> {
        for sealed in self.copier.commits(rest) {
            match append(&*self.logs, &self.world, self.head.sequence, sealed.bytes.into()).await {
                Ok(()) => {
                    self.head =
                        LogPosition { sequence: self.head.sequence + 1, revision: sealed.last }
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
            let (logs, world) = (self.logs.clone(), self.world.clone());
            self.cluster
                .shutdown
                .tasks
                .spawn(async move { logs.discard_hidden(&world, &log).await });
        }
    }
}

/// Removes the hidden logs of imports whose server has died, and the large values of logs that are
/// gone.
pub(crate) async fn sweep(cluster: Arc<Cluster>, logs: Arc<Logs>) {
    let mut live = cluster.peers.live.subscribe();
    loop {
        let seen = live.borrow_and_update().clone();
        for log in logs.unfinished().await.unwrap_or_default() {
            let holders = cluster.lease.holders().await;
            if holders.is_ok_and(|holders| !holders.all.contains(&log.server))
                && (log.is_silent || is_gone(&cluster.nats, &log.server).await)
            {
                tracing::info!(world = %log.world, "removing an import that was never finished");
                logs.discard_hidden(&log.world, &log.id).await;
            }
        }
        let _ = logs.delete_unused_values(None).await;
        let _ = timeout(SWEEP_EVERY, live.wait_for(|now| *now != seen)).await;
    }
}
