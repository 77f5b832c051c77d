//! The tools. `catalogue.json` describes them to the model, and [`Call`] takes their arguments.

mod read;
mod work;
mod write;

use std::{sync::LazyLock, time::Duration};

use mwa_client::Error;
use mwa_protocol::{BasedOn, Code, Confidence, GetContext, NodeName, Problem};
use rmcp::model::{CallToolResult, JsonObject, Tool};
use serde::Deserialize;
use serde_json::{Value as Json, json};
use tokio::time::{Instant, timeout, timeout_at};

use self::write::Proposal;
use crate::{
    budget::{LIST_BYTES, fit, terse},
    coerce,
    connection::{Connection, Visit},
};

/// Hosts give up after 30 seconds. A call and its news end within 25.
pub(crate) const LONGEST_WAIT: Duration = Duration::from_secs(20);
const CALL_TIME: Duration = Duration::from_secs(22);
const NEWS_TIME: Duration = Duration::from_secs(2);

pub(crate) static CATALOGUE: LazyLock<Vec<Tool>> = LazyLock::new(|| {
    serde_json::from_str(include_str!("catalogue.json")).expect("the catalogue is a list of tools")
});

#[derive(Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
enum Call {
    ListNodes {},
    ReadWorld { node: NodeName },
    ReadHistory { node: NodeName, include_rejected: Option<bool> },
    Context { node: Option<NodeName>, question: Option<String>, budget_bytes: Option<usize> },
    Conflicts { node: Option<NodeName> },
    Write(Proposal),
    SeedWorld(Labelled),
    SubmitWrite(Labelled),
    Retract { node: NodeName, reason: String },
    Claim { nodes: Vec<NodeName>, wait_s: Option<u64> },
    Release { nodes: Option<Vec<NodeName>>, failure: Option<String> },
    NextWork { nodes: Option<Vec<NodeName>>, wait_s: Option<u64> },
    Wait { until: Option<work::Until>, wait_s: Option<u64> },
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Labelled {
    agent_id: Option<String>,
    node: NodeName,
    value: Json,
    confidence: Option<Confidence>,
}

/// An answer, and the facts that it shows in full.
pub(crate) struct Reply {
    pub body: Json,
    shown: BasedOn,
}

impl From<Json> for Reply {
    fn from(body: Json) -> Self {
        Self { body, shown: BasedOn::new() }
    }
}

/// Every failure is a result, since hosts hide protocol errors from the model.
pub(crate) async fn run(
    connection: &Connection,
    client: &str,
    tool: &Tool,
    arguments: JsonObject,
) -> CallToolResult {
    let deadline = Instant::now() + CALL_TIME;
    let visit = match within(deadline, connection.visit(client)).await {
        Ok(visit) => visit,
        Err(error) => return CallToolResult::structured_error(failure(&error)),
    };
    let outcome = within(deadline, async { visit.answer(parse(tool, arguments)?).await }).await;
    let (mut body, failed) = match outcome {
        Ok(Reply { body, shown }) => {
            connection.memory.lock().learn(shown);
            (body, false)
        }
        Err(error) => (failure(&error), true),
    };
    let looks = tool.annotations.as_ref().is_some_and(|hints| hints.read_only_hint == Some(true));
    // News that cannot be fetched now rides on a later result.
    let _ = timeout(NEWS_TIME, visit.add_news(&mut body, looks)).await;
    if failed { CallToolResult::structured_error(body) } else { CallToolResult::structured(body) }
}

/// Runs a request that is not a tool's.
pub(crate) async fn in_time<T>(work: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    within(Instant::now() + CALL_TIME, work).await
}

async fn within<T>(
    deadline: Instant,
    work: impl Future<Output = Result<T, Error>>,
) -> Result<T, Error> {
    let detail = "MWA did not answer in time. A write may have happened all the same, so read the \
                  node before you try again";
    let late = |_| Problem::new(Code::Unavailable, detail);
    timeout_at(deadline, work).await.map_err(late)?
}

fn parse(tool: &Tool, arguments: JsonObject) -> Result<Call, Problem> {
    let mut arguments = Json::Object(arguments);
    coerce::by_type(&tool.schema_as_json_value(), &mut arguments);
    let name = tool.name.trim_start_matches("mwa_");
    serde_path_to_error::deserialize(json!({name: arguments}))
        .map_err(|mistake| Problem::invalid(format!("wrong arguments for mwa_{mistake}")))
}

pub(crate) fn failure(error: &Error) -> Json {
    let (code, items, next) = match error {
        Error::Problem(problem) => (problem.code, problem.items.as_slice(), None),
        Error::Setup(_) => {
            (Code::InvalidRequest, &[][..], Some("Tell the person, who can fix it."))
        }
        _ => {
            let next = "Ask the person to start `mwa up` in a terminal, then call this tool again.";
            (Code::Unavailable, &[][..], Some(next))
        }
    };
    let items = fit(items.iter().map(|item| json!(item)), LIST_BYTES);
    terse(json!({"error": error.to_string(), "code": code, "items": items, "next": next}))
}

fn wait_ms(wait_s: u64) -> u64 {
    wait_s.min(LONGEST_WAIT.as_secs()) * 1000
}

impl Visit<'_> {
    async fn answer(&self, call: Call) -> Result<Reply, Error> {
        let looks_up =
            matches!(call, Call::ReadWorld { .. } | Call::Context { .. } | Call::Claim { .. });
        let reply = self.dispatch(call).await?;
        if looks_up {
            self.connection.claims.look_up(&reply.shown);
        }
        Ok(reply)
    }

    async fn dispatch(&self, call: Call) -> Result<Reply, Error> {
        let optional = |name: Option<NodeName>| name.map(|name| self.node(name)).transpose();
        match call {
            Call::ListNodes {} => self.list_nodes().await,
            Call::ReadWorld { node } => self.read(self.node(node)?).await,
            Call::ReadHistory { node, include_rejected } => {
                self.history(self.node(node)?, include_rejected.unwrap_or_default()).await
            }
            Call::Context { node, question, budget_bytes } => {
                let node = optional(node)?;
                self.context(GetContext { node, question, budget_bytes, ..GetContext::default() })
                    .await
            }
            Call::Conflicts { node } => self.conflicts(optional(node)?).await,
            Call::Write(proposal) => self.write(proposal).await,
            Call::SeedWorld(write) | Call::SubmitWrite(write) => {
                let Labelled { agent_id, node, value, confidence } = write;
                let reason = agent_id.map(|label| format!("written under the label {label:?}"));
                self.write(Proposal { node, value, reason, inputs: None, confidence }).await
            }
            Call::Retract { node, reason } => self.retract(self.node(node)?, reason).await,
            Call::Claim { nodes, wait_s } => {
                self.claim(self.nodes(Some(nodes))?, wait_ms(wait_s.unwrap_or(0))).await
            }
            Call::Release { nodes, failure } => {
                let all = || Ok(self.connection.claims.nodes());
                self.release(nodes.map_or_else(all, |nodes| self.nodes(Some(nodes)))?, failure)
                    .await
            }
            Call::NextWork { nodes, wait_s } => {
                self.next_work(self.nodes(nodes)?, wait_ms(wait_s.unwrap_or(0))).await
            }
            Call::Wait { until, wait_s } => {
                self.wait(until.unwrap_or_default(), wait_ms(wait_s.unwrap_or(u64::MAX))).await
            }
        }
    }
}
