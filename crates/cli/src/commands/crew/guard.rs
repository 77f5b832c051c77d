//! `mwa crew guard`: the process that tidies a world after a killed `mwa crew run`.

use anyhow::Result;

use crate::{exit::Exit, options::Shared};

#[derive(clap::Args)]
pub struct Args {
    run: String,
}

pub async fn run(args: Args, shared: &Shared) -> Result<Exit> {
    let client = shared.client()?.with_patience(super::PATIENCE);
    mwa_crew::guard(&client.find_world(shared.world.clone(), None).await?, &args.run).await?;
    Ok(Exit::Success)
}
