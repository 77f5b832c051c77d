//! `mwa crew keep`: the process that runs one attempt of a member and ends all that it started.

use std::{ffi::OsString, path::PathBuf};

use anyhow::{Context, Result};

use crate::{exit::Exit, options::Shared};

#[derive(clap::Args)]
pub struct Args {
    scratch: PathBuf,
    program: OsString,
    arguments: Vec<OsString>,
}

pub async fn run(args: Args, _: &Shared) -> Result<Exit> {
    let code = mwa_crew::keep(&args.scratch, &args.program, &args.arguments).await;
    std::process::exit(code.with_context(|| format!("cannot run {}", args.program.display()))?)
}
