//! Graph RAG: what an agent needs to know about a node or a question, within a budget.
//!
//! Neo4j only says which nodes a question is about. Every value comes from the live world, so a
//! graph that lags cannot bring back an old one, and context for a node needs no graph at all.

mod fill;
mod text;
mod walk;

use mwa_map::HarnessMap;
use mwa_protocol::{
    Code, Context, GetContext, GetMap, GetSummary, NodeName, Problem, WorldName,
    limits::QUESTION_BYTES,
};
use neo4rs::Query;
use serde::Deserialize;

use self::fill::Filler;
pub use self::text::context_text;
use self::walk::Walk;
use crate::database::cypher;
use crate::{Graph, Source, search};

const DEFAULT_BUDGET_BYTES: usize = 16 * 1024;
const BUDGET_BYTES: std::ops::RangeInclusive<usize> = 512..=4 * 1024 * 1024;
const DEFAULT_DEPTH: u8 = 3;
/// The most nodes that a question puts in focus.
const MATCHES: usize = 8;
/// A match counts if it scores this share of the best one.
const LEAST_SHARE: f64 = 0.3;

pub async fn context(
    source: &impl Source,
    graph: Option<&Graph>,
    world: &WorldName,
    request: &GetContext,
) -> Result<Context, Problem> {
    let budget_bytes = request.budget_bytes.unwrap_or(DEFAULT_BUDGET_BYTES);
    if !BUDGET_BYTES.contains(&budget_bytes) {
        let (least, most) = BUDGET_BYTES.into_inner();
        let detail = format!("budget_bytes must be from {least} to {most}, not {budget_bytes}");
        return Err(Problem::invalid(detail));
    }
    if request.node.is_none() && request.question.is_none() {
        return Err(Problem::invalid("context needs a `node`, a `question` or both"));
    }
    let revision = source.call(GetSummary {}).await?.revision;
    let map = HarnessMap::from_log(&source.call(GetMap::default()).await?.map);
    let mut walk = Walk::new(source, &map, request.depth.unwrap_or(DEFAULT_DEPTH));
    if let Some(node) = &request.node {
        walk.focus(node).await?;
    }
    if let Some(question) = &request.question {
        let matches = matches(graph, world, question).await?;
        // The graph may still hold a node that the map has just lost.
        for node in matches.iter().filter(|node| map.select(node).is_ok()) {
            walk.focus(node).await?;
        }
    }
    let mut filler = Filler::new(source, &map, request, revision, budget_bytes);
    while let Some(visit) = walk.next().await? {
        if !filler.add(visit).await? {
            break;
        }
    }
    Ok(filler.finish(walk.has_skipped()))
}

/// The nodes that a question is about, best first.
async fn matches(
    graph: Option<&Graph>,
    world: &WorldName,
    question: &str,
) -> Result<Vec<NodeName>, Problem> {
    #[derive(Deserialize)]
    struct Match {
        name: NodeName,
        score: f64,
    }
    if question.len() > QUESTION_BYTES {
        return Err(Problem::too_large("the question", question.len(), QUESTION_BYTES));
    }
    let Some(lucene) = search::query(world, question) else { return Ok(Vec::new()) };
    let unavailable = |cause: String| {
        Problem::new(Code::Unavailable, format!("{cause}. Context for a `node` works without it"))
    };
    let graph =
        graph.ok_or_else(|| unavailable("a question needs Neo4j, and there is none".into()))?;
    let query = Query::from(cypher!("read/search")).param("query", lucene);
    let found: Vec<Match> =
        graph.read(world, query).await.map_err(|error| unavailable(error.to_string()))?;
    let least = found.first().map_or(0.0, |best| best.score * LEAST_SHARE);
    Ok(found.into_iter().filter(|it| it.score >= least).take(MATCHES).map(|it| it.name).collect())
}
