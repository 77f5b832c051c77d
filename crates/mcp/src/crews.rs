//! The tools for crews. They exist only if the operator named crew files at the start.

use std::{collections::HashMap, sync::LazyLock};

use futures::{
    FutureExt,
    future::{BoxFuture, Shared},
};
use mwa_client::Error;
use mwa_protocol::{Code, Problem, Value};
use parking_lot::Mutex;
use rmcp::model::{CallToolResult, JsonObject, Tool};
use serde::Deserialize;
use serde_json::{Value as Json, json};
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use crate::{
    budget::{LIST_BYTES, fit, with_value},
    tools::{LONGEST_WAIT, failure},
};

static TOOLS: LazyLock<Vec<Tool>> =
    LazyLock::new(|| serde_json::from_str(include_str!("crews.json")).expect("a list of tools"));

type Outcome = BoxFuture<'static, Result<Json, Error>>;

/// A crew that may be run.
pub struct Offer {
    /// With the crew's `name`.
    pub description: Json,
    /// Runs it on a task, and gives what `mwa crew run --json` prints.
    pub run: Box<dyn Fn(String) -> Outcome + Send + Sync>,
}

#[derive(Default)]
pub(crate) struct Crews {
    offers: Vec<Offer>,
    /// By crew: a task, and the run whose result has not been fetched yet.
    runs: Mutex<HashMap<usize, (String, Shared<Outcome>)>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Order {
    task: String,
    crew: Option<String>,
}

impl Crews {
    pub fn new(offers: Vec<Offer>) -> Self {
        Self { offers, ..Self::default() }
    }

    pub fn tools(&self) -> &'static [Tool] {
        if self.offers.is_empty() { &[] } else { &TOOLS }
    }

    pub async fn call(&self, tool: &str, arguments: JsonObject) -> CallToolResult {
        let answer = match tool {
            "orchestrate" => self.orchestrate(arguments).await,
            _ => {
                let crews: Vec<_> = self.offers.iter().map(|offer| &offer.description).collect();
                Ok(json!({"crews": crews}))
            }
        };
        match answer {
            Ok(body) => CallToolResult::structured(body),
            Err(error) => CallToolResult::structured_error(failure(&error)),
        }
    }

    async fn orchestrate(&self, arguments: JsonObject) -> Result<Json, Error> {
        let Order { task, crew } = serde_json::from_value(arguments.into())
            .map_err(|mistake| Problem::invalid(format!("wrong arguments: {mistake}")))?;
        let chosen = match crew {
            None => (self.offers.len() == 1).then_some(0),
            Some(name) => self.offers.iter().position(|offer| offer.description["name"] == name),
        };
        let index = chosen
            .ok_or_else(|| Problem::invalid("set `crew` to a name that describe_crews lists"))?;
        let Ok(report) = timeout(LONGEST_WAIT, self.join(index, task)?).await else {
            let next = "The crew works on. Call orchestrate again with the same arguments.";
            return Ok(json!({"running": true, "next": next}));
        };
        self.runs.lock().remove(&index);
        report.map(shorten)
    }

    /// The run of this task, started now unless it is under way.
    fn join(&self, index: usize, task: String) -> Result<Shared<Outcome>, Problem> {
        let mut runs = self.runs.lock();
        match runs.get(&index) {
            Some((current, run)) if *current == task => return Ok(run.clone()),
            Some((_, run)) if run.clone().now_or_never().is_none() => {
                return Err(Problem::new(Code::Busy, "the crew is still at another task"));
            }
            _ => {}
        }
        let run = AbortOnDropHandle::new(tokio::spawn((self.offers[index].run)(task.clone())));
        let run =
            run.map(|ended| ended.unwrap_or_else(|error| Err(Error::Setup(error.to_string()))));
        let run = run.boxed().shared();
        runs.insert(index, (task, run.clone()));
        Ok(run)
    }
}

/// Keeps a report within a model's means, and says what was left out.
fn shorten(mut report: Json) -> Json {
    let mut take = |list: &str| report[list].as_array_mut().map(std::mem::take).unwrap_or_default();
    let (findings, members) = (take("findings"), take("members"));
    let count = findings.len();
    let findings = findings.into_iter().map(|mut finding| {
        let value = finding.as_object_mut().and_then(|fields| fields.remove("value"));
        with_value(finding, &Value::from(value.unwrap_or_default()), LIST_BYTES / 2)
    });
    let findings = fit(findings, LIST_BYTES);
    let troubled = members.into_iter().filter(|member| !member["error"].is_null());
    report["findings_left_out"] = json!(count - findings.len());
    report["findings"] = json!(findings);
    report["members"] = json!(fit(troubled, LIST_BYTES));
    report
}
