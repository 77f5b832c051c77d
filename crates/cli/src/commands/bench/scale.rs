//! `mwa bench scale`: whether a write costs more in a large world than in a small one.

use std::{num::NonZeroUsize, time::Instant};

use anyhow::{Result, ensure};
use mwa_protocol::GetSummary;
use serde_json::json;

use super::scratch::{Scratch, Stack, rate};
use crate::{exit::Exit, options::Shared, output};

const FILLING_WRITERS: usize = 256;

/// The time of one write to a leaf, in a large world against a small one
///
/// Uses the running stack. One writer goes back and forth between two scratch worlds, so that
/// whatever else the machine does slows both alike. They are deleted afterwards.
#[derive(clap::Args)]
pub struct Args {
    /// Facts in the small world
    #[arg(long, default_value = "100")]
    small: NonZeroUsize,
    /// Facts in the large world
    #[arg(long, default_value = "100000")]
    large: NonZeroUsize,
    /// Timed writes in each
    #[arg(long, default_value = "2000")]
    writes: NonZeroUsize,
}

pub async fn run(args: Args, shared: &Shared) -> Result<Exit> {
    let sizes = [args.small.get(), args.large.get()];
    let stack = Stack::find(shared).await?;
    let in_both = async |small: &Scratch<'_>| {
        let measure =
            async |large: &Scratch<'_>| medians_ms([small, large], sizes, args.writes.get()).await;
        stack.in_scratch_world(measure).await
    };
    let times_ms = stack.in_scratch_world(in_both).await?;
    let ratio = times_ms[1] / times_ms[0];
    if shared.json {
        output::json(&json!({"facts": sizes, "median_ms": times_ms, "ratio": ratio}))?;
    } else {
        let rows =
            [0, 1].map(|side| [sizes[side].to_string(), format!("{:.3} ms", times_ms[side])]);
        output::table(["facts", "median write"], rows)?;
        output::line(format_args!("A write in the large world takes {ratio:.2} times as long."))?;
    }
    Ok(Exit::Success)
}

async fn medians_ms(
    worlds: [&Scratch<'_>; 2],
    sizes: [usize; 2],
    writes: usize,
) -> Result<[f64; 2]> {
    for (scratch, size) in worlds.into_iter().zip(sizes) {
        rate(FILLING_WRITERS, size, async |_, key| scratch.write(key, 0).await).await?;
        let facts = scratch.world.call(GetSummary {}).await?.facts;
        ensure!(facts == size, "{size} facts were written and {facts} stand");
    }
    let mut times = [Vec::new(), Vec::new()];
    for number in 1..=writes {
        for side in [0, 1] {
            let (key, began) = (rand::random_range(0..sizes[side]), Instant::now());
            worlds[side].write(key, number).await?;
            times[side].push(began.elapsed());
        }
    }
    Ok(times.map(|mut times| times.select_nth_unstable(writes / 2).1.as_secs_f64() * 1000.0))
}
