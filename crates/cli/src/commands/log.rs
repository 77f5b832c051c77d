//! `mwa log`: the events of a world as sentences.

use anyhow::Result;
use mwa_client::World;
use mwa_protocol::{GetLog, GetSummary, Revision, event::Event, limits};

use crate::{exit::Exit, narration, options::Shared, output};

/// Show all that has happened in a world. With --json, an event on each line
#[derive(clap::Args)]
pub struct Args {
    /// Start after this revision
    #[arg(long, value_name = "REVISION", default_value = "0")]
    after: Revision,
    /// Show only the last so many events
    #[arg(long, short = 'n', value_name = "COUNT", conflicts_with = "after")]
    last: Option<u64>,
    /// Go on showing events as they happen, until Ctrl-C
    #[arg(long, short)]
    follow: bool,
}

pub async fn run(args: Args, shared: &Shared) -> Result<Exit> {
    let world = shared.world().await?;
    let after = match args.last {
        Some(last) => Revision(world.call(GetSummary {}).await?.revision.0.saturating_sub(last)),
        None => args.after,
    };
    each_event(&world, after, args.follow, |event| show(event, shared.json)).await?;
    Ok(Exit::Success)
}

pub fn show(event: &Event, json: bool) -> Result<()> {
    if json {
        return output::json_line(event);
    }
    narration::entry(event).iter().try_for_each(output::Line::print)
}

/// Visits the events that follow `after`: up to the present, or with `follow` for ever, through
/// restarts of the server.
pub async fn each_event(
    world: &World,
    mut after: Revision,
    follow: bool,
    mut visit: impl FnMut(&Event) -> Result<()>,
) -> Result<()> {
    // The first request does not wait, so a server that was never there is an error.
    let (mut wait_ms, mut end) = (None, None);
    loop {
        let page = match world.call(GetLog { after, wait_ms, ..GetLog::default() }).await {
            Err(error) if wait_ms.is_some() && error.is_transient() => continue,
            page => page?,
        };
        page.events.iter().try_for_each(&mut visit)?;
        after = page.events.last().map_or(after, |event| event.revision);
        if follow {
            wait_ms = Some(limits::LONGEST_WAIT_MS);
        } else if page.events.is_empty() || after >= *end.get_or_insert(page.revision) {
            return Ok(());
        }
    }
}
