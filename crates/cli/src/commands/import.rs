//! `mwa import`: a new world from an export.

use std::path::PathBuf;

use anyhow::{Context, Result};
use mwa_client::Method;
use mwa_protocol::{Code, Moment, Problem};
use tokio_util::io::ReaderStream;

use crate::{
    exit::Exit,
    input,
    options::Shared,
    output::{self, Line, Tone},
};

/// Make a new world from an export, whole or not at all
///
/// The world is named by --world or MWA_WORLD, or else as in the file.
#[derive(clap::Args)]
pub struct Args {
    /// The output of `mwa export`, or - for standard input
    file: PathBuf,
}

pub async fn run(Args { file }: Args, shared: &Shared) -> Result<Exit> {
    // The file is checked as it is copied, so a pipe works too, and a bad line is found before
    // anything is sent.
    let mut copy = tempfile::tempfile()?;
    let header = input::each_exported(&file, &mut copy, |_| Ok(()))?;
    std::io::Seek::rewind(&mut copy)?;

    let world = shared.client()?.world(shared.named_world()?.unwrap_or(header.world));
    let body = reqwest::Body::wrap_stream(ReaderStream::new(tokio::fs::File::from_std(copy)));
    // A server that refuses the name stops reading, and its answer could be lost with the upload.
    if world.client().worlds().await?.contains(world.name()) {
        let detail =
            format!("the world {} exists; give the import another name with --world", world.name());
        return Err(Problem::new(Code::WorldExists, detail).into());
    }
    let request = world.client().route(Method::POST, &world.path("/import")).body(body);
    let made: Moment =
        world.client().stream(request).await?.json().await.context("the answer broke off")?;
    let line = Line::new(Tone::Plain, "The world ").then(Tone::Strong, &made.world);
    output::either(
        shared.json,
        &made,
        [line.plain(format!(" was imported, up to revision {}.", made.revision))],
    )?;
    Ok(Exit::Success)
}
