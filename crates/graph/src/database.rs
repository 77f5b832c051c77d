//! Transactions on Neo4j, each about one world, and the schema that they rely on.

use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use mwa_protocol::WorldName;
use neo4rs::{BoltType, ConfigBuilder, Query, Row, Txn};
use serde::de::DeserializeOwned;

use crate::Error;

/// The text of a statement under `cypher/`.
macro_rules! cypher {
    ($path:literal) => {
        include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/cypher/", $path, ".cypher"))
    };
}
pub(crate) use cypher;

/// For one reply. It allows for a full batch on a busy machine.
const REPLY_TIMEOUT: Duration = Duration::from_secs(60);
/// For a connection, which includes the wait for a free one.
const BEGIN_TIMEOUT: Duration = Duration::from_secs(20);

const INDEXES: [(&str, &str); 9] = [
    ("mwa_world", cypher!("schema/world")),
    ("mwa_node", cypher!("schema/node")),
    ("mwa_agent", cypher!("schema/agent")),
    ("mwa_episode", cypher!("schema/episode")),
    ("mwa_fact", cypher!("schema/fact")),
    ("mwa_conflict", cypher!("schema/conflict")),
    ("mwa_window", cypher!("schema/window")),
    ("mwa_family", cypher!("schema/family")),
    ("mwa_search", cypher!("schema/search")),
];

pub(crate) struct Database {
    pool: neo4rs::Graph,
    /// Many worlds start at once, and Neo4j deadlocks when they all create the same index.
    creating: tokio::sync::Mutex<()>,
}

impl Database {
    pub(crate) fn new(uri: &str, user: &str, password: &str) -> Result<Self, Error> {
        let config = ConfigBuilder::new().uri(uri).user(user).password(password);
        let config = config.connection_timeout(REPLY_TIMEOUT).fetch_size(500).build()?;
        Ok(Self { pool: neo4rs::Graph::connect(config)?, creating: Default::default() })
    }

    /// Everything runs in an explicit transaction, because the driver repeats other statements.
    async fn connect(&self) -> Result<Txn, Error> {
        let begun = tokio::time::timeout(BEGIN_TIMEOUT, self.pool.start_txn()).await;
        Ok(begun.map_err(|_| Error::Timeout)??)
    }

    pub(crate) async fn begin<'a>(&self, world: &'a WorldName) -> Result<Transaction<'a>, Error> {
        Ok(Transaction { inner: self.connect().await?, world })
    }

    /// Asks Neo4j each time, since it may have been wiped since the last.
    pub(crate) async fn ensure_schema(&self, world: &WorldName) -> Result<(), Error> {
        let create = || async {
            if !self.missing_indexes(world).await?.is_empty() {
                let _turn = self.creating.lock().await;
                for (name, statement) in self.missing_indexes(world).await? {
                    let wait = Query::from(cypher!("schema/await")).param("name", name);
                    for query in [statement.into(), wait] {
                        let mut transaction = self.connect().await?;
                        transaction.run(query).await?;
                        transaction.commit().await?;
                    }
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

    async fn missing_indexes(
        &self,
        world: &WorldName,
    ) -> Result<Vec<(&'static str, &'static str)>, Error> {
        let mut transaction = self.begin(world).await?;
        let online: Vec<String> = transaction.all(cypher!("schema/online")).await?;
        transaction.commit().await?;
        Ok(INDEXES.into_iter().filter(|(name, _)| !online.iter().any(|it| it == name)).collect())
    }
}

/// Gives every statement `$world`. End it explicitly: one that is only dropped keeps its locks
/// until its connection is next used.
pub(crate) struct Transaction<'a> {
    inner: Txn,
    pub(crate) world: &'a WorldName,
}

impl Transaction<'_> {
    pub(crate) async fn each(
        &mut self,
        query: impl Into<Query>,
        mut visit: impl FnMut(Row) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let mut rows = self.inner.execute(query.into().param("world", self.world.as_str())).await?;
        // The rows are read to their end in any case, so that a rollback can follow.
        let mut outcome = Ok(());
        while let Some(row) = rows.next(self.inner.handle()).await? {
            outcome = outcome.and_then(|()| visit(row));
        }
        outcome
    }

    pub(crate) async fn all<T: DeserializeOwned>(
        &mut self,
        query: impl Into<Query>,
    ) -> Result<Vec<T>, Error> {
        let mut all = Vec::new();
        self.each(query, |row| {
            all.push(row.to()?);
            Ok(())
        })
        .await?;
        Ok(all)
    }

    /// The first row, or the default if there is none.
    pub(crate) async fn one<T: DeserializeOwned + Default>(
        &mut self,
        query: impl Into<Query>,
    ) -> Result<T, Error> {
        Ok(self.all(query).await?.into_iter().next().unwrap_or_default())
    }

    pub(crate) async fn run(&mut self, query: impl Into<Query>) -> Result<(), Error> {
        self.each(query, |_| Ok(())).await
    }

    pub(crate) async fn commit(self) -> Result<(), Error> {
        Ok(self.inner.commit().await?)
    }

    /// An error is of no interest: Neo4j rolls back by itself when a statement or a connection fails.
    pub(crate) async fn roll_back(self) {
        let _ = self.inner.rollback().await;
    }

    /// Commits after a success, and rolls back after a failure.
    pub(crate) async fn finish<T>(self, outcome: Result<T, Error>) -> Result<T, Error> {
        match outcome {
            Ok(_) => self.commit().await?,
            Err(_) => self.roll_back().await,
        }
        outcome
    }
}

/// A statement with its `$rows`, unless there are none.
pub(crate) fn with_rows<T: Into<BoltType>>(
    statement: &str,
    rows: impl IntoIterator<Item = T>,
) -> Option<Query> {
    let mut rows = rows.into_iter().peekable();
    rows.peek()?;
    Some(Query::from(statement).param("rows", rows.collect::<BoltType>()))
}
