//! Announces escalations. It reads the logs, as not every escalation passes the conflict consumer.
//!
//! Each log has one durable consumer that all servers share, with one commit out at a time. So an
//! announcement survives a crash, and is repeated only after one.

use std::{collections::HashMap, error::Error, sync::Arc, time::Duration};

use async_nats::jetstream::{
    self, AckKind, Message,
    consumer::{DeliverPolicy, pull},
    kv::Store,
};
use backon::{ExponentialBuilder, Retryable};
use futures::StreamExt;
use mwa_protocol::{
    Conflict, ConflictStatus, Decision, GetConflict, Revision, WorldName,
    event::{Body, Commit, Outcome},
    subject,
};
use mwa_runtime::Runtime;
use serde_json::json;
use tokio::{task::JoinSet, time::sleep};
use url::Url;

/// Marks the conflicts that have been announced, as each rival that joins one escalates again.
pub const BUCKET: &str = "mwa_announced";
pub const MEMORY: Duration = Duration::from_secs(30 * 24 * 60 * 60);
const CONSUMER: &str = "webhook";
const LOOK_FOR_WORLDS: Duration = Duration::from_secs(2);
const TIMEOUT: Duration = Duration::from_secs(5);
const RETRIES: usize = 4;
/// How long a server may be silent before another gets its commit.
const ACK_WAIT: Duration = Duration::from_secs(5);

type Failure = Box<dyn Error + Send + Sync>;

pub struct Webhook {
    pub url: Url,
    pub http: reqwest::Client,
    pub runtime: Runtime,
    pub announced: Store,
    /// A log that has no consumer yet is read from here, so that no history is announced.
    pub since: std::time::SystemTime,
}

impl Webhook {
    pub async fn run(self) {
        let webhook = Arc::new(self);
        let (mut tasks, mut following) = (JoinSet::new(), HashMap::new());
        loop {
            while let Some(ended) = tasks.try_join_next_with_id() {
                let id = ended.map_or_else(|error| error.id(), |(id, ())| id);
                following.retain(|_, task| *task != id);
            }
            for world in webhook.runtime.worlds().await.unwrap_or_default() {
                let (webhook, name) = (webhook.clone(), world.clone());
                let follow = async move {
                    if let Err(cause) = webhook.follow(&world).await {
                        tracing::debug!(%world, cause, "the webhook has lost the log for now");
                    }
                };
                following.entry(name).or_insert_with(|| tasks.spawn(follow).id());
            }
            sleep(LOOK_FOR_WORLDS).await;
        }
    }

    async fn follow(&self, world: &WorldName) -> Result<(), Failure> {
        let config = pull::Config {
            durable_name: Some(CONSUMER.to_owned()),
            deliver_policy: DeliverPolicy::ByStartTime { start_time: self.since.into() },
            max_ack_pending: 1,
            ack_wait: ACK_WAIT,
            inactive_threshold: MEMORY,
            ..pull::Config::default()
        };
        let jetstream = jetstream::new(self.runtime.nats().clone());
        let log = jetstream.get_stream(subject::stream(world)).await?;
        let mut commits = log.get_or_create_consumer(CONSUMER, config).await?.messages().await?;
        while let Some(message) = commits.next().await {
            let message = message?;
            for conflict in escalations(&message.payload) {
                let conflict = self.runtime.call(world, GetConflict { conflict }).await?;
                // The time tells it from a conflict in a deleted world of the same name.
                let key = format!("{world}.{}.{}", conflict.id, conflict.opened_at.micros());
                if conflict.status == ConflictStatus::Escalated
                    && self.announced.get(&key).await?.is_none()
                {
                    tokio::select! {
                        () = self.announce(world, &conflict) => {}
                        () = keep(&message) => {}
                    }
                    self.announced.put(key, "sent".into()).await?;
                }
            }
            message.ack().await?;
        }
        Ok(())
    }

    /// Values and reasons stay behind. `text`, which chat services format, holds no agent's words.
    async fn announce(&self, world: &WorldName, conflict: &Conflict) {
        let id = conflict.id;
        let body = json!({
            "event": "escalation",
            "text": format!("Conflict {id} waits for a person: mwa conflicts --world {world}"),
            "world": world,
            "conflict": id,
            "node": conflict.node,
            "rule": conflict.resolution.as_ref().map(|resolution| resolution.rule_applied),
            "rivals": conflict.rivals.len(),
            "opened_at": conflict.opened_at,
        });
        let send = || async {
            match self.http.post(self.url.clone()).json(&body).timeout(TIMEOUT).send().await {
                Ok(response) if response.status().is_success() => Ok(()),
                Ok(response) => Err(format!("HTTP {}", response.status())),
                Err(error) => Err(error.without_url().to_string()),
            }
        };
        let pauses = ExponentialBuilder::new().with_min_delay(Duration::from_millis(500));
        if let Err(cause) = send.retry(pauses.with_jitter().with_max_times(RETRIES)).await {
            tracing::warn!(%world, conflict = %id, cause, "the webhook did not take an escalation");
        }
    }
}

/// Never ends.
async fn keep(message: &Message) {
    loop {
        let _ = message.ack_with(AckKind::Progress).await;
        sleep(ACK_WAIT / 5).await;
    }
}

fn escalations(commit: &[u8]) -> Vec<Revision> {
    let mut conflicts = Vec::new();
    for event in Commit::parse(commit).map(|commit| commit.events).unwrap_or_default() {
        match event.body {
            Body::Judged(verdict) if verdict.resolution.decision == Decision::Escalate => {
                conflicts.push(verdict.conflict);
            }
            Body::Written(written) => {
                for episode in written.episodes.iter().filter(|one| one.resolution.is_some()) {
                    if let Outcome::Contested { conflict, escalated: true, .. } = episode.outcome {
                        conflicts.push(conflict);
                    }
                }
            }
            _ => {}
        }
    }
    conflicts.dedup();
    conflicts
}
