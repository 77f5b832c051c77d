//! Neo4j: its transactions, and the schema that they rely on.

use std::{path::Path, time::Duration};

use backon::{ExponentialBuilder, Retryable};
use mwa_protocol::WorldName;
use neo4rs::{Config, ConfigBuilder, Query, Row, RowStream, Txn};

use super::{REPLY_TIMEOUT, cypher, no_delay};
use crate::Error;

/// For a connection, which includes the wait for a free one.
const BEGIN_TIMEOUT: Duration = Duration::from_secs(20);

const INDEXES: [(&str, &str); 8] = [
    ("mwa_world", cypher!("schema/world")),
    ("mwa_node", cypher!("schema/node")),
    ("mwa_agent", cypher!("schema/agent")),
    ("mwa_episode_key", cypher!("schema/episode_key")),
    ("mwa_fact_key", cypher!("schema/fact_key")),
    ("mwa_conflict", cypher!("schema/conflict")),
    ("mwa_entity", cypher!("schema/entity")),
    ("mwa_entity_name", cypher!("schema/entity_name")),
];
/// An earlier version made these, and every write would pay for them.
const UNUSED_INDEXES: [(&str, &str); 5] = [
    ("mwa_window", cypher!("schema/drop")),
    ("mwa_family", cypher!("schema/drop")),
    ("mwa_search", cypher!("schema/drop")),
    ("mwa_episode", cypher!("schema/drop_constraint")),
    ("mwa_fact", cypher!("schema/drop_constraint")),
];

pub(crate) struct Neo4j {
    config: Config,
    pool: parking_lot::Mutex<neo4rs::Graph>,
    /// Many worlds start at once, and Neo4j deadlocks when they all create the same index.
    creating: tokio::sync::Mutex<()>,
}

impl Neo4j {
    pub(super) fn new(
        uri: &str,
        user: &str,
        password: &str,
        database: Option<&str>,
        ca: Option<&Path>,
    ) -> Result<Self, Error> {
        let mut config = ConfigBuilder::new().uri(uri).user(user).password(password);
        if let Some(database) = database {
            config = config.db(database);
        }
        if let Some(ca) = ca {
            // Despite its name, this sets whom to trust.
            config = config.with_client_certificate(ca);
        }
        let config = config.connection_timeout(REPLY_TIMEOUT).fetch_size(500).build()?;
        let pool = neo4rs::Graph::connect(config.clone())?.into();
        Ok(Self { config, pool, creating: Default::default() })
    }

    /// Everything runs in an explicit transaction, because the driver repeats other statements.
    pub(super) async fn begin<'a>(
        &'a self,
        world: &'a WorldName,
    ) -> Result<Transaction<'a>, Error> {
        let pool = self.pool.lock().clone();
        let begun = tokio::time::timeout(BEGIN_TIMEOUT, pool.start_txn()).await;
        let inner = begun.map_err(|_| Error::Timeout)??;
        Ok(Transaction { inner, rows: None, world, unfinished: Unfinished(self) })
    }

    /// Asks Neo4j each time, since it may have been wiped since the last.
    pub(super) async fn ensure_schema(&self, world: &WorldName) -> Result<(), Error> {
        let create = || async {
            let is_ready = |online: &[String]| {
                INDEXES.iter().all(|(name, _)| has(online, name))
                    && !UNUSED_INDEXES.iter().any(|(name, _)| has(online, name))
            };
            if !is_ready(&self.online_indexes(world).await?) {
                let _turn = self.creating.lock().await;
                let online = self.online_indexes(world).await?;
                for (name, drop) in UNUSED_INDEXES.into_iter().filter(|it| has(&online, it.0)) {
                    self.change_schema(world, name, drop).await?;
                }
                for (name, statement) in INDEXES.into_iter().filter(|it| !has(&online, it.0)) {
                    self.create_index(world, name, statement).await?;
                }
            }
            Ok(())
        };
        // Another server may be creating the same indexes.
        let raced = |error: &Error| match error {
            Error::Neo4j(neo4rs::Error::Neo4j(error)) => !error.code().contains(".Security."),
            _ => false,
        };
        create.retry(ExponentialBuilder::new().with_jitter()).when(raced).await
    }

    async fn create_index(
        &self,
        world: &WorldName,
        name: &str,
        statement: &str,
    ) -> Result<(), Error> {
        let run = |statement| self.change_schema(world, name, statement);
        match run(statement).await {
            // A Neo4j that dies while it makes a constraint leaves the index half made, for good.
            Err(Error::Neo4j(neo4rs::Error::Neo4j(error)))
                if error.code().ends_with("IndexWithNameAlreadyExists") =>
            {
                run(cypher!("schema/drop")).await?;
                run(statement).await?;
            }
            created => created?,
        }
        run(cypher!("schema/await")).await
    }

    async fn change_schema(
        &self,
        world: &WorldName,
        name: &str,
        statement: &str,
    ) -> Result<(), Error> {
        let mut transaction = self.begin(world).await?;
        transaction.run(Query::from(statement).param("name", name)).await?;
        transaction.commit().await
    }

    async fn online_indexes(&self, world: &WorldName) -> Result<Vec<String>, Error> {
        let mut transaction = self.begin(world).await?;
        let mut online = Vec::new();
        transaction.start(cypher!("schema/online").into()).await?;
        while let Some(row) = transaction.next_row().await? {
            online.push(row.to()?);
        }
        transaction.commit().await?;
        Ok(online)
    }
}

fn has(indexes: &[String], name: &str) -> bool {
    indexes.iter().any(|it| it == name)
}

pub(super) struct Transaction<'a> {
    inner: Txn,
    rows: Option<RowStream>,
    world: &'a WorldName,
    unfinished: Unfinished<'a>,
}

/// The driver puts a dropped transaction's connection back in its pool, locks and all. Replacing
/// the pool closes that connection, and Neo4j then rolls back.
struct Unfinished<'a>(&'a Neo4j);

impl Drop for Unfinished<'_> {
    fn drop(&mut self) {
        if let Ok(fresh) = neo4rs::Graph::connect(self.0.config.clone()) {
            *self.0.pool.lock() = fresh;
        }
    }
}

impl Transaction<'_> {
    pub(super) async fn start(&mut self, query: Query) -> Result<(), Error> {
        self.rows = Some(self.inner.execute(query.param("world", self.world.as_str())).await?);
        Ok(())
    }

    pub(super) async fn next_row(&mut self) -> Result<Option<Row>, Error> {
        let Some(rows) = &mut self.rows else { return Ok(None) };
        Ok(rows.next(self.inner.handle()).await?)
    }

    pub(super) async fn run(&mut self, query: Query) -> Result<(), Error> {
        no_delay::set_now_and_then();
        self.inner.run(query.param("world", self.world.as_str())).await?;
        Ok(())
    }

    pub(super) async fn commit(self) -> Result<(), Error> {
        self.inner.commit().await?;
        std::mem::forget(self.unfinished);
        Ok(())
    }
}
