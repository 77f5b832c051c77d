//! `mwa resolve`: a person's ruling on a conflict.

use anyhow::Result;
use mwa_protocol::{Resolve, Revision};

use crate::{
    exit::Exit,
    narration,
    options::Shared,
    output::{self, Line, Tone},
};

/// Rule on a conflict, or overturn its verdict
#[derive(clap::Args)]
pub struct Args {
    /// The conflict's number, from `mwa conflicts`
    conflict: Revision,
    /// The number of the rival that wins
    rival: Revision,
    /// Why; the losers are told this
    #[arg(long, short)]
    reason: String,
}

pub async fn run(Args { conflict, rival, reason }: Args, shared: &Shared) -> Result<Exit> {
    let ruled = shared.world().await?.call(Resolve { conflict, winner: rival, reason }).await?;
    let winners = ruled.rivals.iter().filter(|winner| winner.revision == rival);
    let lines = winners.map(|winner| {
        let value = narration::value(&winner.value);
        Line::new(Tone::Good, "resolved")
            .plain(": ")
            .then(Tone::Strong, &winner.node)
            .plain(format!(" = {value}, by {}", winner.agent))
    });
    output::either(shared.json, &ruled, lines)?;
    Ok(Exit::Success)
}
