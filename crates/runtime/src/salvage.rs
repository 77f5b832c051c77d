//! Reads a stopped world's events straight from its log, as far as they are sound.

use std::sync::Arc;

use futures::{Stream, StreamExt, TryStreamExt, stream};
use mwa_protocol::{
    Problem, Revision, WorldName,
    event::{Commit, Event},
};

use crate::{error::damaged, runtime::Shared};

/// The first `last` events. Messages after them are not parsed.
pub fn events(
    shared: Arc<Shared>,
    world: WorldName,
    last: Revision,
) -> impl Stream<Item = Result<Event, Problem>> {
    let pages = stream::try_unfold(0, move |after| {
        let (shared, world) = (shared.clone(), world.clone());
        async move {
            let page = shared.logs.page(&world, after, u64::MAX).await?;
            let through = after + page.len() as u64;
            Ok::<_, Problem>(Some((stream::iter(page).map(Ok::<_, Problem>), through)))
        }
    });
    let commits = pages.try_flatten().map(|message| Commit::parse(&message?));
    let events =
        commits.map_ok(|commit| stream::iter(commit.events).map(Ok::<_, Problem>)).try_flatten();
    stream::iter(1..=last.0).zip(events.take(last.0 as usize)).map(|(due, event)| match event? {
        event if event.revision.0 == due => Ok(event),
        _ => Err(damaged(format!("the log lacks revision {due}"))),
    })
}
