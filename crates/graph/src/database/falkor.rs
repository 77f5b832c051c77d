//! FalkorDB. It cannot roll back across queries, but each one is atomic. So a transaction's writes
//! are joined into one query, which does nothing if the world's marker has changed since it was read.

use std::{collections::BTreeMap, fmt::Write, io};

use itertools::Itertools;
use mwa_protocol::WorldName;
use neo4rs::{BoltList, BoltString, BoltType, Query, Row};

use super::redis::{Connection, Reply, Start, unexpected};
use super::{REPLY_TIMEOUT, cypher, falkor_values as values};
use crate::{Error, graph::Marker};

const DEFAULT_PORT: u16 = 6379;
const DEFAULT_GRAPH: &str = "mwa";
const IDLE_CONNECTIONS: usize = 16;
/// Neo4j's way to take a relationship's type from a row.
const DYNAMIC_TYPE: &str = "$(row.type)";

/// The statements that FalkorDB needs in other words.
const DIALECT: [(&str, &str); 2] = [
    (cypher!("read/counts"), cypher!("falkordb/counts")),
    (cypher!("read/hubs"), cypher!("falkordb/hubs")),
];

pub(crate) struct Falkor {
    address: String,
    /// The user, unless it is the default one, and the password; or nothing.
    credentials: Vec<String>,
    graph: String,
    idle: parking_lot::Mutex<Vec<Connection>>,
}

impl Falkor {
    /// `address` is what follows the scheme.
    pub(super) fn new(
        address: &str,
        user: &str,
        password: &str,
        graph: Option<&str>,
    ) -> Result<Self, Error> {
        let address = address.trim_end_matches('/');
        if address.is_empty() || address.contains(['@', '/', '?']) {
            return Err(io::Error::other("its URL must be like falkor://host:6379").into());
        }
        let has_port = address.rsplit_once(':').is_some_and(|(_, port)| !port.ends_with(']'));
        let given =
            [user, password].into_iter().filter(|it| !it.is_empty() && !password.is_empty());
        Ok(Self {
            address: if has_port {
                address.to_owned()
            } else {
                format!("{address}:{DEFAULT_PORT}")
            },
            credentials: given.map(str::to_owned).collect(),
            graph: graph.unwrap_or(DEFAULT_GRAPH).to_owned(),
            idle: Default::default(),
        })
    }

    pub(super) async fn begin<'a>(
        &'a self,
        world: &'a WorldName,
    ) -> Result<Transaction<'a>, Error> {
        let idle = self.idle.lock().pop();
        let (connection, most_rows) = match idle {
            Some(mut connection) => match most_rows(&mut connection).await {
                Ok(most_rows) => (connection, most_rows),
                // The server has restarted, so the others are dead too.
                Err(_) => {
                    self.idle.lock().clear();
                    self.connect().await?
                }
            },
            None => self.connect().await?,
        };
        Ok(Transaction {
            falkor: self,
            world,
            connection,
            most_rows,
            result: None,
            locked: None,
            writes: Vec::new(),
        })
    }

    async fn connect(&self) -> io::Result<(Connection, Option<usize>)> {
        let mut connection = Connection::open(&self.address, REPLY_TIMEOUT).await?;
        if !self.credentials.is_empty() {
            let command = ["AUTH"].into_iter().chain(self.credentials.iter().map(String::as_str));
            connection.call(&command.collect_vec()).await?;
        }
        let most_rows = most_rows(&mut connection).await?;
        Ok((connection, most_rows))
    }

    pub(super) async fn ensure_schema(&self, world: &WorldName) -> Result<(), Error> {
        let mut transaction = self.begin(world).await?;
        let mut indexed = Vec::new();
        transaction.start(cypher!("falkordb/indexed").into()).await?;
        while let Some(row) = transaction.next_row().await? {
            indexed.push(format!("(v:{})", row.get::<String>("label")?));
        }
        let statements =
            cypher!("falkordb/schema").lines().filter(|line| line.starts_with("CREATE"));
        for statement in statements.filter(|it| !indexed.iter().any(|label| it.contains(label))) {
            match transaction.start(statement.into()).await {
                // Another world or server was quicker.
                Err(Error::Falkor(error)) if error.to_string().contains("already indexed") => {}
                created => created?,
            }
        }
        transaction.commit().await
    }
}

/// The server's `RESULTSET_SIZE`, at which it cuts a result without saying so.
async fn most_rows(connection: &mut Connection) -> io::Result<Option<usize>> {
    let Reply::Array(setting) = connection.call(&["GRAPH.CONFIG", "GET", "RESULTSET_SIZE"]).await?
    else {
        return Err(unexpected());
    };
    let Some(&Reply::Integer(most_rows)) = setting.last() else { return Err(unexpected()) };
    Ok(most_rows.try_into().ok())
}

pub(super) struct Transaction<'a> {
    falkor: &'a Falkor,
    world: &'a WorldName,
    connection: Connection,
    most_rows: Option<usize>,
    /// The columns of the result that is being read, and how many of its rows are left.
    result: Option<(BoltList, usize)>,
    /// The marker as it was read in the place of a lock.
    pub locked: Option<Marker>,
    /// They wait for the commit.
    pub writes: Vec<Query>,
}

impl Transaction<'_> {
    pub(super) async fn start(&mut self, query: Query) -> Result<(), Error> {
        let dialect = DIALECT.into_iter().find(|(common, _)| *common == query.query());
        let (statement, mut parameters) = (dialect.map_or(query.query(), |it| it.1), String::new());
        let statement = with_parameters(statement, &query, "", &mut parameters);
        self.send(&parameters, &statement).await
    }

    async fn send(&mut self, parameters: &str, statement: &str) -> Result<(), Error> {
        while self.next_row().await?.is_some() {}
        // A world's name has no character that could end the quotes.
        let text = format!("CYPHER world='{}'{parameters}\n{statement}", self.world);
        let (connection, timeout_ms) =
            (&mut self.connection, REPLY_TIMEOUT.as_millis().to_string());
        connection
            .send(&["GRAPH.QUERY", &self.falkor.graph, &text, "--compact", "TIMEOUT", &timeout_ms])
            .await?;
        match connection.start().await? {
            // Only statistics follow.
            Start::Array(1) => return Ok(connection.reply().await.map(drop)?),
            Start::Array(3) => {}
            _ => return Err(unexpected().into()),
        }
        let (Reply::Array(header), Start::Array(rows)) =
            (connection.reply().await?, connection.start().await?)
        else {
            return Err(unexpected().into());
        };
        if self.most_rows.is_some_and(|most| rows >= most) {
            let fix = "it has cut a result short; run `GRAPH.CONFIG SET RESULTSET_SIZE -1` there";
            return Err(io::Error::other(fix).into());
        }
        let name = |column| match column {
            Reply::Array(mut parts) => match parts.pop() {
                Some(Reply::Text(name)) => Ok(BoltType::from(name)),
                _ => Err(unexpected()),
            },
            _ => Err(unexpected()),
        };
        self.result =
            Some((header.into_iter().map(name).collect::<io::Result<Vec<_>>>()?.into(), rows));
        Ok(())
    }

    pub(super) async fn next_row(&mut self) -> Result<Option<Row>, Error> {
        let Some((columns, left)) = self.result.take() else { return Ok(None) };
        let reply = self.connection.reply().await?;
        // The statistics follow the last row.
        let (Reply::Array(cells), 1..) = (reply, left) else { return Ok(None) };
        self.result = Some((columns.clone(), left - 1));
        let cells = cells.into_iter().map(values::read).collect::<io::Result<Vec<_>>>()?;
        Ok(Some(Row::new(columns, cells.into())))
    }

    pub(super) async fn commit(mut self) -> Result<(), Error> {
        let writes = std::mem::take(&mut self.writes);
        if !writes.is_empty() {
            let locked =
                self.locked.take().map(|it| (it.schema, it.log, it.revision.map(u64::cast_signed)));
            let (is_locked, (schema, log, revision)) =
                (locked.is_some(), locked.unwrap_or_default());
            let guard = Query::from(cypher!("falkordb/guard"))
                .param("is_locked", is_locked)
                .param("schema", schema)
                .param("log", log)
                .param("revision", revision);
            let mut parameters = String::new();
            let mut text = with_parameters(guard.query(), &guard, "", &mut parameters);
            for (number, write) in writes.into_iter().flat_map(by_type).enumerate() {
                let statement =
                    with_parameters(write.query(), &write, &number.to_string(), &mut parameters);
                _ = writeln!(text, "CALL {{\n{statement}}} WITH unchanged");
            }
            self.send(&parameters, &(text + "RETURN unchanged")).await?;
            self.next_row().await?.ok_or(Error::Moved)?;
        }
        while self.next_row().await?.is_some() {}
        let mut idle = self.falkor.idle.lock();
        if idle.len() < IDLE_CONNECTIONS {
            idle.push(self.connection);
        }
        Ok(())
    }
}

/// Gives the statement without Neo4j's index hints. Its parameters get `suffix`, so that those of
/// several statements can be told apart, and are appended to `parameters`.
fn with_parameters(
    statement: &str,
    query: &Query,
    suffix: &str,
    parameters: &mut String,
) -> String {
    let mut lines = statement
        .lines()
        .filter(|line| !line.starts_with("USING INDEX") && !line.starts_with("//"));
    let mut statement = lines.join("\n") + "\n";
    for (key, value) in &query.get_params().value {
        statement = statement.replace(&format!("${key}"), &format!("${key}{suffix}"));
        _ = write!(parameters, " {key}{suffix}=");
        values::write(value, parameters);
    }
    statement
}

/// A statement that takes types from its rows becomes one for each type.
fn by_type(query: Query) -> Vec<Query> {
    if !query.query().contains(DYNAMIC_TYPE) {
        return vec![query];
    }
    let mut typed = BTreeMap::<_, Vec<_>>::new();
    let Some(BoltType::List(rows)) = query.get_params().value.get(&BoltString::new("rows")) else {
        return Vec::new();
    };
    for row in rows.iter() {
        let BoltType::Map(fields) = row else { continue };
        let mut kind = fields.get::<String>("type").unwrap_or_default();
        // The one place where a user's words become Cypher, so this does not rest on the caller.
        kind.retain(|letter| letter.is_alphanumeric() || letter == '_');
        typed.entry(kind).or_default().push(row.clone());
    }
    let statement = |kind| query.query().replace(DYNAMIC_TYPE, &format!("`{kind}`"));
    typed.into_iter().map(|(kind, rows)| Query::new(statement(kind)).param("rows", rows)).collect()
}
