//! `mwa status`: how the server and its worlds are doing.

use anyhow::Result;
use mwa_client::{Project, World};
use mwa_protocol::{GetWorld, GraphStatus, RouteCheck, WorldStatus};
use serde_json::json;

use super::read;
use crate::{
    exit::Exit,
    options::Shared,
    output::{self, Line, Tone, count},
};

/// Show whether a world is settled, what it waits for, and how far the graph has got
///
/// If no world is chosen, it shows each world on the server.
#[derive(clap::Args)]
pub struct Args {}

pub async fn run(_: Args, shared: &Shared) -> Result<Exit> {
    let client = shared.client()?;
    let names =
        match shared.world.clone().map_or_else(Project::chosen_world, |name| Ok(Some(name)))? {
            Some(name) => vec![name],
            None => client.worlds().await?,
        };
    let mut worlds = serde_json::Map::new();
    if names.is_empty() && !shared.json {
        output::line(format!("MWA is up at {}, with no world yet.", client.url()))?;
    }
    for world in names.into_iter().map(|name| client.world(name)) {
        let status: WorldStatus = client.get(&world.path("/status")).await?;
        if shared.json {
            worlds.insert(world.name().to_string(), json!(status));
        } else {
            show(&world, &status).await?;
        }
    }
    output::either(shared.json, &json!({"url": client.url(), "worlds": worlds}), [])?;
    Ok(Exit::Success)
}

async fn show(world: &World, WorldStatus { summary, graph, .. }: &WorldStatus) -> Result<()> {
    let (tone, state) =
        if summary.settled { (Tone::Good, "settled") } else { (Tone::Warning, "not settled") };
    Line::new(Tone::Strong, world.name())
        .plain(format!(" on {} is ", world.client().url()))
        .then(tone, state)
        .plain(format!(" at revision {}", summary.revision))
        .print()?;
    let (open, escalated) = (summary.open_conflicts, summary.escalated_conflicts);
    output::fields([
        ("facts", format!("{}, of which {} stale", summary.facts, summary.stale)),
        ("conflicts", format!("{open} with the arbiter, {escalated} with a person")),
        ("agents", format!("{}, holding {}", summary.agents, count(summary.claims, "claim"))),
        ("graph", graph.as_ref().map_or("none: no server has Neo4j".to_owned(), progress)),
    ])?;
    if !summary.settled {
        let view = world.call(GetWorld { limit: Some(1), ..GetWorld::default() }).await?;
        output::line("Waiting for")?;
        read::show_waiting(&view.waiting)?;
    }
    Ok(())
}

fn progress(graph: &GraphStatus) -> String {
    let position = match graph.lag {
        0 => "up to date".to_owned(),
        lag => format!("{} behind", count(lag.try_into().unwrap_or(usize::MAX), "event")),
    };
    match (&graph.error, graph.routes) {
        (Some(error), _) => format!("{position}: {error}"),
        (None, RouteCheck::Contradicted) => format!("{position}, but damaged: run `mwa rebuild`"),
        (None, _) => position,
    }
}
