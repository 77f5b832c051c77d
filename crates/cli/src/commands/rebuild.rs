//! `mwa rebuild`: has a world's graph projected anew, and follows its progress.

use std::time::{Duration, Instant};

use anyhow::Result;
use indicatif::{ProgressBar, ProgressStyle};
use mwa_client::{Method, World};
use mwa_protocol::{Code, Problem, Revision, WorldStatus};

use crate::{
    exit::Exit,
    options::Shared,
    output::{self, Line, Tone},
};

const POLL_EVERY: Duration = Duration::from_millis(200);
/// How long the projector may keep failing.
const FAILING: Duration = Duration::from_secs(15);
/// How long it may show no progress. Clearing a large graph shows none.
const STALLED: Duration = Duration::from_secs(15 * 60);

/// Clear a world's graph in Neo4j and project it again from the log
///
/// Writes, reads and notices go on meanwhile. The server finishes the work even if this command
/// is interrupted.
#[derive(clap::Args)]
pub struct Args {}

pub async fn run(_: Args, shared: &Shared) -> Result<Exit> {
    let world = shared.world().await?;
    let start = world.client().route(Method::POST, &world.path("/rebuild"));
    let end = world.client().send::<WorldStatus>(start).await?.summary.revision;
    let status = projected(&world, end).await;
    let line = Line::new(Tone::Good, "Rebuilt")
        .plain(format!(" the graph of {} up to revision {end}.", world.name()));
    output::either(shared.json, &status?, [line])?;
    Ok(Exit::Success)
}

/// Waits, with a progress bar, until the graph has reached `end`.
pub(super) async fn projected(world: &World, end: Revision) -> Result<WorldStatus> {
    let style = ProgressStyle::with_template("Projecting {bar:40} {pos}/{len} events, {eta} left")?;
    let bar = ProgressBar::new(end.0).with_style(style);
    let status = follow(world, end.0, &bar).await;
    bar.finish_and_clear();
    status
}

async fn follow(world: &World, end: u64, bar: &ProgressBar) -> Result<WorldStatus> {
    let (mut moved, mut sound) = (Instant::now(), Instant::now());
    loop {
        let status: WorldStatus = world.client().get(&world.path("/status")).await?;
        let (projected, error) = match &status.graph {
            Some(graph) => (graph.revision.0, graph.error.as_deref()),
            None => (0, Some("no server has Neo4j")),
        };
        if projected >= end {
            return Ok(status);
        }
        if projected != bar.position() {
            moved = Instant::now();
        }
        bar.set_position(projected);
        if error.is_none() {
            sound = Instant::now();
        }
        if sound.elapsed() > FAILING || moved.elapsed() > STALLED {
            let cause = error.unwrap_or("it makes no progress");
            let detail = format!(
                "the rebuild is at revision {projected} of {end}: {cause}. \
                 The server keeps trying; follow it with `mwa status`"
            );
            return Err(Problem::new(Code::Unavailable, detail).into());
        }
        tokio::time::sleep(POLL_EVERY).await;
    }
}
