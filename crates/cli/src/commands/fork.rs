//! `mwa fork`: an independent world from the past of another.

use anyhow::{Context, Result};
use mwa_client::Method;
use mwa_protocol::{Fork, Moment, Revision, WorldName};

use crate::{
    exit::Exit,
    options::Shared,
    output::{self, Line, Tone},
};

/// Start an independent world from this one's past, to try another value or verdict
#[derive(clap::Args)]
pub struct Args {
    /// The new world
    name: WorldName,
    /// The last revision to take [default: the latest]
    #[arg(long, value_name = "REVISION")]
    at: Option<Revision>,
}

pub async fn run(Args { name, at }: Args, shared: &Shared) -> Result<Exit> {
    let world = shared.world().await?;
    let request =
        world.client().route(Method::POST, &world.path("/forks")).json(&Fork { name, at });
    let made: Moment =
        world.client().stream(request).await?.json().await.context("the answer broke off")?;
    let lines = [
        Line::new(Tone::Plain, "The world ").then(Tone::Strong, &made.world).plain(format!(
            " starts from revision {} of {}.",
            made.revision,
            world.name()
        )),
        Line::new(
            Tone::Faint,
            format!(
                "Use it with --world {0}, and compare with `mwa diff {1} {0}`.",
                made.world,
                world.name()
            ),
        ),
    ];
    output::either(shared.json, &made, lines)?;
    Ok(Exit::Success)
}
