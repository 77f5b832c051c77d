//! `mwa export`: a whole world as JSON lines.

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt};
use itertools::Itertools;
use mwa_client::Method;
use mwa_protocol::Revision;
use tokio_util::{
    codec::{FramedRead, LinesCodec},
    io::StreamReader,
};

use crate::{exit::Exit, options::Shared, output};

/// Print a whole world as JSON lines, for `mwa import` and `mwa replay`
#[derive(clap::Args)]
pub struct Args {
    /// End at this revision
    #[arg(long, value_name = "REVISION")]
    at: Option<Revision>,
    /// Leave out the value that this revision wrote, wherever its node repeats it; may be repeated
    #[arg(long, value_name = "REVISION", value_delimiter = ',')]
    redact: Vec<Revision>,
}

pub async fn run(Args { at, redact }: Args, shared: &Shared) -> Result<Exit> {
    let world = shared.world().await?;
    let is_redacted = !redact.is_empty();
    let redact = is_redacted.then(|| redact.iter().join(","));
    let request = world.client().route(Method::GET, &world.path("/export"));
    let response =
        world.client().stream(request.query(&[("at", at)]).query(&[("redact", redact)])).await?;
    let bytes = StreamReader::new(response.bytes_stream().map_err(std::io::Error::other));
    let mut lines = FramedRead::new(bytes, LinesCodec::new());
    while let Some(line) = lines.next().await {
        output::line(line.context("the export broke off")?)?;
    }
    if is_redacted {
        output::note(
            "Copies in other facts stay. To leave out a text everywhere, fork the world, \
             run `mwa erase --text -` on the fork, and export that.",
        );
    }
    Ok(Exit::Success)
}
