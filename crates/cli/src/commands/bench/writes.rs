//! `mwa bench writes`: what group commit gains over one JetStream message per write.

use std::num::NonZeroUsize;

use anyhow::{Result, ensure};
use async_nats::jetstream::{self, stream::Config};
use mwa_protocol::{GetSummary, subject};
use serde_json::json;

use super::scratch::{Scratch, Stack, rate, unless_interrupted, write_body};
use crate::{exit::Exit, options::Shared, output};

/// Durable writes a second over NATS, against one JetStream message per write
///
/// Uses the running stack. Each writer replaces a 200-byte value of its own, and waits for the
/// receipt before its next write. The scratch world and stream are deleted afterwards.
#[derive(clap::Args)]
pub struct Args {
    /// Writers at once
    #[arg(long, default_value = "256")]
    writers: NonZeroUsize,
    /// Writes in all, on each side
    #[arg(long, default_value = "50000")]
    writes: NonZeroUsize,
}

pub async fn run(args: Args, shared: &Shared) -> Result<Exit> {
    let (writers, writes) = (args.writers.get(), args.writes.get());
    let stack = Stack::find(shared).await?;
    let measure = async |scratch: &Scratch<'_>| {
        // First, while the projector has nothing to do that would slow it.
        let plain = jetstream_rate(&stack, scratch, writers, writes).await?;
        let mwa =
            rate(writers, writes, async |key, number| scratch.write(key, number).await).await?;
        let logged = scratch.world.call(GetSummary {}).await?.revision.0 - 1;
        ensure!(logged == writes as u64, "{writes} writes were sent and {logged} are in the log");
        Ok((mwa, plain))
    };
    let (mwa, plain) = stack.in_scratch_world(measure).await?;
    if shared.json {
        output::json(&json!({
            "writers": writers,
            "writes": writes,
            "mwa_per_second": mwa,
            "jetstream_per_second": plain,
            "ratio": mwa / plain,
        }))?;
    } else {
        let row = |name: &str, rate: f64| [name.to_owned(), format!("{rate:.0}")];
        let rows = [row("MWA", mwa), row("JetStream, a message per write", plain)];
        output::table(
            [output::count(writers, "writer"), "durable writes a second".to_owned()],
            rows,
        )?;
        output::line(format_args!("MWA makes {:.1} times as many.", mwa / plain))?;
    }
    Ok(Exit::Success)
}

/// The same requests, each stored as it is in a stream that is kept like the world's log.
async fn jetstream_rate(
    stack: &Stack,
    scratch: &Scratch<'_>,
    writers: usize,
    writes: usize,
) -> Result<f64> {
    let context = jetstream::new(stack.nats.clone());
    let log = context.get_stream(subject::stream(scratch.world.name())).await?;
    let name = scratch.world.name().to_string();
    let num_replicas = log.cached_info().config.num_replicas;
    context.create_stream(Config { name: name.clone(), num_replicas, ..Config::default() }).await?;
    let publish = async |key, number| {
        context.publish(name.clone(), write_body(key, number).into()).await?.await?;
        Ok(())
    };
    let measured = unless_interrupted(rate(writers, writes, publish)).await;
    context.delete_stream(&name).await?;
    measured
}
