//! `mwa bench`: measurements, a file for each.

mod arbiter;
mod crew;
mod runs;
mod scale;
mod scratch;
mod writes;

use crate::{exit::Exit, options::Shared};

/// Measure MWA on this machine
#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

super::commands! {
    Writes => writes,
    Scale => scale,
    Runs => runs,
    Arbiter => arbiter,
    Crew => crew,
}

pub async fn run(args: Args, shared: &Shared) -> anyhow::Result<Exit> {
    args.command.run(shared).await
}
