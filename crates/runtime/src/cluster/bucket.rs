//! A NATS key-value bucket whose reads are never out of date.

use std::{collections::BTreeSet, time::Duration};

use async_nats::jetstream::{Context, kv::Store, stream::Config};
use futures::TryStreamExt;
use mwa_protocol::Problem;

use crate::error::nats_failed;

pub struct Bucket {
    pub store: Store,
    jetstream: Context,
    config: Config,
}

impl Bucket {
    /// The stream is made by hand because a usual bucket lets a lagging replica answer reads.
    pub async fn open(
        jetstream: &Context,
        name: &str,
        replicas: usize,
        max_age: Option<Duration>,
    ) -> Result<Self, Problem> {
        let config = Config {
            name: format!("KV_{name}"),
            subjects: vec![format!("$KV.{name}.>")],
            max_messages_per_subject: 1,
            max_age: max_age.unwrap_or_default(),
            num_replicas: replicas,
            allow_direct: false,
            ..Config::default()
        };
        jetstream.get_or_create_stream(&config).await.map_err(nats_failed)?;
        let store = jetstream.get_key_value(name).await.map_err(nats_failed)?;
        Ok(Self { store, jetstream: jetstream.clone(), config })
    }

    /// Makes the bucket again, if NATS has lost it.
    pub async fn ensure(&self) -> Result<(), Problem> {
        self.jetstream.get_or_create_stream(&self.config).await.map(drop).map_err(nats_failed)
    }

    pub async fn set(&self, key: &str) -> Result<(), Problem> {
        self.store.put(key, "".into()).await.map(drop).map_err(nats_failed)
    }

    pub async fn has(&self, key: &str) -> Result<bool, Problem> {
        Ok(self.store.get(key).await.map_err(nats_failed)?.is_some())
    }

    /// Leaves no marker behind, so that [`Self::keys`] need not read each key.
    pub async fn remove(&self, key: &str) -> Result<(), Problem> {
        let subject = format!("{}{key}", self.store.prefix);
        self.store.stream.purge().filter(subject).await.map(drop).map_err(nats_failed)
    }

    /// The keys that begin with `prefix`, without it.
    pub async fn keys(&self, prefix: &str) -> Result<BTreeSet<String>, Problem> {
        let prefix = format!("{}{prefix}", self.store.prefix);
        let subjects = self.store.stream.info_with_subjects(format!("{prefix}>"));
        let keys =
            subjects.await.map_err(nats_failed)?.map_ok(|(key, _)| key[prefix.len()..].to_owned());
        keys.try_collect().await.map_err(nats_failed)
    }
}
