//! Reads a world's events straight from its log, which needs no sequencer.

use std::sync::Arc;

use futures::{Stream, StreamExt, TryStreamExt, stream};
use mwa_protocol::{
    Problem, Revision, WorldName,
    event::{Commit, Event},
};

use crate::{error::damaged, log::Log, runtime::Shared};

/// The first `last` events of a stopped world. Messages after them are not parsed.
pub fn events(
    shared: Arc<Shared>,
    world: WorldName,
    last: Revision,
) -> impl Stream<Item = Result<Event, Problem>> {
    let events = read(shared, world, u64::MAX);
    stream::iter(1..=last.0).zip(events.take(last.0 as usize)).map(|(due, event)| match event? {
        event if event.revision.0 == due => Ok(event),
        _ => Err(damaged(format!("the log lacks revision {due}"))),
    })
}

/// All that `log` held when it was looked up.
pub fn whole(
    shared: &Arc<Shared>,
    world: &WorldName,
    log: &Log,
) -> impl Stream<Item = Result<Event, Problem>> + use<> {
    read(shared.clone(), world.clone(), log.last_sequence).boxed()
}

fn read(
    shared: Arc<Shared>,
    world: WorldName,
    last_sequence: u64,
) -> impl Stream<Item = Result<Event, Problem>> {
    let pages = stream::try_unfold(0, move |after| {
        let (shared, world) = (shared.clone(), world.clone());
        async move {
            if after == last_sequence {
                return Ok(None);
            }
            let page = shared.logs.page(&world, after, last_sequence).await?;
            let through = after + page.len() as u64;
            Ok::<_, Problem>(Some((stream::iter(page).map(Ok::<_, Problem>), through)))
        }
    });
    let commits = pages.try_flatten().map(|message| Commit::parse(&message?));
    commits.map_ok(|commit| stream::iter(commit.events).map(Ok::<_, Problem>)).try_flatten()
}
