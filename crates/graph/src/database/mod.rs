//! Transactions on a graph database, each about one world. Both databases take the driver's types
//! for queries and rows, and nearly all of the same Cypher.

mod falkor;
mod falkor_values;
mod neo4j;
mod no_delay;
mod redis;

use std::{io, path::Path, time::Duration};

use mwa_protocol::WorldName;
use neo4rs::{BoltType, Query, Row};
use serde::de::DeserializeOwned;

use crate::{Error, graph::Marker};

/// The text of a statement under `cypher/`.
macro_rules! cypher {
    ($($path:literal),+) => {
        include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/../../cypher/", $($path,)+ ".cypher"))
    };
}
pub(crate) use cypher;

/// For one reply. It allows for a full batch on a busy machine.
const REPLY_TIMEOUT: Duration = Duration::from_secs(60);

pub(crate) enum Database {
    Neo4j(Box<neo4j::Neo4j>),
    Falkor(falkor::Falkor),
}

/// Whether a graph's URL names a FalkorDB, with or without TLS.
pub fn is_falkor(uri: &str) -> bool {
    uri.starts_with("falkor") || uri.starts_with("redis")
}

impl Database {
    pub(crate) fn new(
        uri: &str,
        user: &str,
        password: &str,
        database: Option<&str>,
        ca: Option<&Path>,
    ) -> Result<Self, Error> {
        match uri.split_once("://") {
            Some(("falkor" | "falkordb" | "redis", address)) if ca.is_none() => {
                Ok(Self::Falkor(falkor::Falkor::new(address, user, password, database)?))
            }
            _ if is_falkor(uri) => {
                let fix = "its URL must be like falkor://host:6379; for TLS, use a tunnel";
                Err(io::Error::other(fix).into())
            }
            _ => Ok(Self::Neo4j(neo4j::Neo4j::new(uri, user, password, database, ca)?.into())),
        }
    }

    pub(crate) async fn begin<'a>(
        &'a self,
        world: &'a WorldName,
    ) -> Result<Transaction<'a>, Error> {
        Ok(Transaction(match self {
            Self::Neo4j(neo4j) => Inner::Neo4j(neo4j.begin(world).await?.into()),
            Self::Falkor(falkor) => Inner::Falkor(falkor.begin(world).await?.into()),
        }))
    }

    /// Asks the database each time, since it may have been wiped since the last.
    pub(crate) async fn ensure_schema(&self, world: &WorldName) -> Result<(), Error> {
        match self {
            Self::Neo4j(neo4j) => neo4j.ensure_schema(world).await,
            Self::Falkor(falkor) => falkor.ensure_schema(world).await,
        }
    }
}

/// Gives every statement `$world`. Dropping it undoes whatever was given to [`Self::run`].
pub(crate) struct Transaction<'a>(Inner<'a>);

enum Inner<'a> {
    Neo4j(Box<neo4j::Transaction<'a>>),
    Falkor(Box<falkor::Transaction<'a>>),
}

impl Transaction<'_> {
    /// FalkorDB lists every path to a node, which can take for ever, so it is walked hop by hop.
    pub(crate) fn searches_breadth_first(&self) -> bool {
        matches!(self.0, Inner::Neo4j(_))
    }

    /// Gives the world's marker. The transaction commits only if nobody else changes it meanwhile.
    pub(crate) async fn lock(&mut self) -> Result<Marker, Error> {
        if let Inner::Neo4j(_) = self.0 {
            return self.one(cypher!("project/lock")).await;
        }
        let marker: Marker = self.one(cypher!("read/position")).await?;
        if let Inner::Falkor(inner) = &mut self.0 {
            inner.locked = Some(marker.clone());
        }
        Ok(marker)
    }

    /// Runs a query at once. Its rows come from [`Self::next_row`].
    pub(crate) async fn start(&mut self, query: impl Into<Query>) -> Result<(), Error> {
        match &mut self.0 {
            Inner::Neo4j(inner) => inner.start(query.into()).await,
            Inner::Falkor(inner) => inner.start(query.into()).await,
        }
    }

    pub(crate) async fn next_row(&mut self) -> Result<Option<Row>, Error> {
        match &mut self.0 {
            Inner::Neo4j(inner) => inner.next_row().await,
            Inner::Falkor(inner) => inner.next_row().await,
        }
    }

    pub(crate) async fn all<T: DeserializeOwned>(
        &mut self,
        query: impl Into<Query>,
    ) -> Result<Vec<T>, Error> {
        self.start(query).await?;
        let mut all = Vec::new();
        while let Some(row) = self.next_row().await? {
            all.push(row.to()?);
        }
        Ok(all)
    }

    /// The first row, or the default if there is none.
    pub(crate) async fn one<T: DeserializeOwned + Default>(
        &mut self,
        query: impl Into<Query>,
    ) -> Result<T, Error> {
        Ok(self.all(query).await?.into_iter().next().unwrap_or_default())
    }

    /// Writes. Later writes see the change, but queries may not before the commit.
    pub(crate) async fn run(&mut self, query: impl Into<Query>) -> Result<(), Error> {
        match &mut self.0 {
            Inner::Neo4j(inner) => return inner.run(query.into()).await,
            Inner::Falkor(inner) => inner.writes.push(query.into()),
        }
        Ok(())
    }

    pub(crate) async fn commit(self) -> Result<(), Error> {
        match self.0 {
            Inner::Neo4j(inner) => inner.commit().await,
            Inner::Falkor(inner) => inner.commit().await,
        }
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
