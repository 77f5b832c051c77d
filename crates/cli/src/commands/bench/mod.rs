//! `mwa bench`: measurements of the server, and of what agents gain by it.

mod arbiter;
mod crew;
mod runs;
mod server;

use crate::{exit::Exit, options::Shared};

/// Measure MWA on this machine
#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    subject: Subject,
}

#[derive(clap::Subcommand)]
enum Subject {
    #[command(flatten)]
    Server(server::Measure),
    #[command(flatten)]
    Agents(Command),
}

super::commands! {
    Runs => runs,
    Arbiter => arbiter,
    Crew => crew,
}

pub async fn run(args: Args, shared: &Shared) -> anyhow::Result<Exit> {
    match args.subject {
        Subject::Server(measure) => measure.run(shared).await,
        Subject::Agents(command) => command.run(shared).await,
    }
}
