//! `mwa map`: checks a harness map, or prints one.

use std::path::PathBuf;

use anyhow::Result;
use mwa_protocol::GetMap;
use serde_json::json;

use crate::{
    exit::Exit,
    input,
    options::Shared,
    output::{self, Line, Tone, count},
};

/// Check or print a harness map
#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Find the faults in a map, each with its place and its fix. Needs no server
    Check {
        /// A JSON file or a shipped map's name [default: the map of mwa.toml]
        map: Option<PathBuf>,
    },
    /// Print a map as JSON
    Show {
        /// A JSON file or a shipped map's name [default: the world's own map]
        map: Option<PathBuf>,
    },
}

pub async fn run(args: Args, shared: &Shared) -> Result<Exit> {
    match args.command {
        Command::Check { map } => {
            let map = input::map(map.as_deref())?;
            let nodes = map.declarations();
            let edges: usize = nodes.iter().map(|node| node.children.len()).sum();
            let constraints = map.constraints().len();
            let sizes = [
                count(nodes.len(), "node"),
                count(edges, "edge"),
                count(constraints, "constraint"),
            ];
            let answer = json!({"nodes": nodes.len(), "edges": edges, "constraints": constraints});
            let line = Line::new(Tone::Good, "ok").plain(": ").plain(sizes.join(", "));
            output::either(shared.json, &answer, [line])?;
        }
        Command::Show { map: Some(map) } => output::json(input::map(Some(&map))?.document())?,
        Command::Show { map: None } => {
            output::json(&shared.world().await?.call(GetMap::default()).await?.map)?;
        }
    }
    Ok(Exit::Success)
}
