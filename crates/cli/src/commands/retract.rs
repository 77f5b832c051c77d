//! `mwa retract`: unsets a node.

use anyhow::Result;
use mwa_protocol::{NodeName, Retract};

use crate::{
    exit::Exit,
    input::{Author, Footing},
    narration,
    options::Shared,
    output,
};

/// Unset a node. What rests on it goes stale
#[derive(clap::Args)]
pub struct Args {
    node: NodeName,
    /// Why; an agent that writes the value again is told this
    #[arg(long, short)]
    reason: String,
    #[command(flatten)]
    author: Author,
    #[command(flatten)]
    footing: Footing,
}

pub async fn run(Args { node, reason, author, footing }: Args, shared: &Shared) -> Result<Exit> {
    let (based_on, Footing { id, claim, .. }) = (footing.based_on(), footing);
    let retraction = Retract { agent: author.agent, node, reason, id, based_on, claim };
    let receipt = shared.world().await?.call(retraction).await?;
    output::either(shared.json, &receipt, narration::receipt(&receipt))?;
    Ok(receipt.status.into())
}
