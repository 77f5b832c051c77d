//! Measures MWA beside etcd, with the same keys and values, and both syncing every write.

mod chart;
mod contest;
mod etcd;
mod relay;

use std::path::PathBuf;

use anyhow::Result;
use clap::{Parser, ValueEnum};
use mwa_bench::Comparison;

use crate::contest::Contest;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Measure MWA beside etcd, in alternating rounds
#[derive(Parser)]
struct Args {
    /// What to measure; by default, all of it
    measures: Vec<Measure>,
    #[command(flatten)]
    contest: Contest,
    /// Print each result as a line of JSON
    #[arg(long)]
    json: bool,
    /// Draw the results in this SVG file
    #[arg(long)]
    chart: Option<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Measure {
    Writes,
    NewKeys,
    Projecting,
    Relay,
    OneWriter,
    Nats,
    Websocket,
}

// One thread, since the client shares its cores with what it measures.
#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let Args { measures, contest, json, chart } = Args::parse();
    let mut all = Vec::new();
    for measure in if measures.is_empty() { Measure::value_variants() } else { &measures } {
        let comparisons = match measure {
            Measure::Writes => contest.writes(false).await?,
            Measure::NewKeys => contest.writes(true).await?,
            Measure::Projecting => contest.projecting().await?,
            Measure::Relay => contest.relay().await?,
            Measure::OneWriter => contest.lone_writer().await?,
            Measure::Nats => contest.notices(false).await?,
            Measure::Websocket => contest.notices(true).await?,
        };
        for compared in &comparisons {
            println!(
                "{}",
                if json { serde_json::to_string(compared)? } else { sentence(compared) }
            );
        }
        all.extend(comparisons);
    }
    chart.map_or(Ok(()), |path| chart::draw(&all, &path))
}

fn sentence(Comparison { measure, unit, base, subject, ratio, note }: &Comparison) -> String {
    let [base, subject] =
        [base, subject].map(|side| format!("{} {}", side.name, unit.show(side.value)));
    format!(
        "{measure}: {base}, {subject}, {ratio:.2} times. {}",
        note.as_deref().unwrap_or_default()
    )
}
