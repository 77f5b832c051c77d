//! `mwa crew release`: lets members out of quarantine.

use std::path::PathBuf;

use anyhow::Result;
use itertools::Itertools;
use mwa_crew::Crew;
use mwa_protocol::AgentName;
use serde_json::json;

use crate::{
    exit::Exit,
    options::Shared,
    output::{self, Line, Tone},
};

/// Let members out of quarantine, so that the next run tries them again
#[derive(clap::Args)]
pub struct Args {
    /// The crew file
    file: PathBuf,
    /// Members or replicas [default: all that are in quarantine]
    members: Vec<AgentName>,
}

pub async fn run(args: Args, shared: &Shared) -> Result<Exit> {
    let world = super::world_of(&Crew::load(&args.file)?, shared).await?;
    let released = mwa_crew::release(&world, &args.members).await?;
    let told = match released.as_slice() {
        [] => "Nobody is in quarantine.".to_owned(),
        names => format!("Released {}. Run the crew again to resume.", names.iter().join(", ")),
    };
    output::either(shared.json, &json!({"released": released}), [Line::new(Tone::Plain, told)])?;
    Ok(Exit::Success)
}
