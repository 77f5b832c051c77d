//! `mwa redo`: asks a node's producers to try again.

use anyhow::Result;
use mwa_protocol::{NodeName, Resume};

use crate::{
    exit::Exit,
    input::Author,
    options::Shared,
    output::{self, Line, Tone},
};

/// Ask again for a node whose producer failed, or give a stopped cycle new laps
#[derive(clap::Args)]
pub struct Args {
    /// The node that is waiting, as `mwa status` names it
    node: NodeName,
    #[command(flatten)]
    author: Author,
}

pub async fn run(Args { node, author }: Args, shared: &Shared) -> Result<Exit> {
    let request = Resume { agent: author.agent, node: node.clone() };
    let answer = shared.world().await?.call(request).await?;
    let outcome = if answer.changed {
        format!("A redo of {node} was asked for.")
    } else {
        format!("There is nothing to redo on {node}. `mwa status` shows what is waiting.")
    };
    output::either(shared.json, &answer, [Line::new(Tone::Plain, outcome)])?;
    Ok(Exit::Success)
}
