//! Erases a secret from a world by putting a rewritten log in the place of its own.
//!
//! The world's task does this between two spells of sequencing, so nothing is written meanwhile.

use std::{convert::Infallible, pin::pin, sync::Arc, time::Duration};

use futures::{Stream, TryStreamExt};
use mwa_protocol::{Code, Erasure, Problem, Secret, WorldName, event::Event};
use mwa_world::erasure::{Eraser, Survey};
use tokio::time::sleep;

use crate::{
    append::{NotAppended, append},
    call::{Ask, Call, Inbox, Outcome},
    cluster::Term,
    error::{damaged, stopping, unavailable, unknown_world},
    guard::{blocking, blocking_polls, catching},
    log::{Log, Progress, Spare},
    projector, remnants,
    runtime::Shared,
    salvage,
    surroundings::{Shelving, Surroundings},
    worlds,
};

/// How long the caller waits. The erasure goes on without it.
const PATIENCE: Duration = Duration::from_secs(24 * 60 * 60);
/// Other calls wait this long at most before they are told `busy`.
const HOLD_CALLS_FOR: Duration = Duration::from_secs(2);

/// Reads a world's events twice, to learn what has to change. `events` must give the same each time.
pub async fn prepare<S: Stream<Item = Result<Event, Problem>>>(
    secret: Secret,
    events: impl Fn() -> S,
) -> Result<Eraser, Problem> {
    let mut survey = Survey::new(secret);
    each(events(), |event| {
        survey.add(event);
        Ok(())
    })
    .await?;
    let mut rehearsal = survey.finish()?;
    each(events(), |event| rehearsal.add(event)).await?;
    Ok(rehearsal.finish())
}

async fn each(
    events: impl Stream<Item = Result<Event, Problem>>,
    mut visit: impl FnMut(Event) -> Result<(), Problem>,
) -> Result<(), Problem> {
    blocking_polls(
        events.try_for_each(|event| std::future::ready(catching(|| visit(event)).flatten())),
    )
    .await
}

/// Erases, or only previews, and then looks through the other worlds.
pub async fn request(
    shared: &Arc<Shared>,
    world: &WorldName,
    secret: Secret,
    preview: bool,
) -> Result<Erasure, Problem> {
    // This also finishes an erasure that was interrupted.
    shared.call(world, mwa_protocol::GetSummary {}).await?;
    let log = open(shared, world).await?;
    let eraser = prepare(secret.clone(), || salvage::whole(shared, world, &log)).await?;
    if open(shared, world).await?.id != log.id {
        return Err(unavailable("the world was erased or made anew meanwhile"));
    }
    let mut erasure = eraser.preview();
    if !preview {
        match worlds::submit(shared, world, Ask::Erase(secret), PATIENCE, false, None).await? {
            Outcome::Erased(done) => erasure = done,
            _ => return Err(damaged("the world gave an answer of another kind")),
        }
    }
    for other in shared.logs.list().await?.into_iter().filter(|other| other != world) {
        let holds = async {
            let events = salvage::whole(shared, &other, &open(shared, &other).await?);
            blocking_polls(events.try_any(|event| std::future::ready(eraser.is_in(event)))).await
        };
        match holds.await {
            Ok(false) => {}
            Ok(true) => erasure.other_worlds.push(other),
            Err(problem) if problem.code == Code::UnknownWorld => {}
            Err(_) => erasure.unsearched.push(other),
        }
    }
    Ok(erasure)
}

async fn open(shared: &Shared, world: &WorldName) -> Result<Log, Problem> {
    shared.logs.open(world).await?.ok_or_else(|| unknown_world(world))
}

/// Answers a call to erase, on the server that claimed the world in `term`.
pub async fn answer(
    shared: &Arc<Shared>,
    world: &WorldName,
    inbox: &mut Inbox,
    term: Term,
    (secret, call): (Secret, Box<Call>),
) {
    let erasing = shared.stopping.run_until_cancelled(Box::pin(erase(shared, world, term, secret)));
    let erased = holding_calls(inbox, erasing).await.unwrap_or_else(|| Err(stopping()));
    let erased = erased.map_err(|problem| match problem.code {
        Code::Unavailable => {
            let detail = format!(
                "the secret may still be there, so erase again; that needs room for a second \
                 copy of the world's log ({problem})"
            );
            Problem::new(problem.code, detail)
        }
        _ => problem,
    });
    let is_applied = erased.as_ref().is_ok_and(|erasure| erasure.applied);
    if is_applied {
        tracing::info!(%world, "erased a secret");
        holding_calls(inbox, projector::clear_soon(shared, world)).await;
    }
    call.answer(erased.map(Outcome::Erased));
}

/// Finishes or drops what an interrupted erasure has left. A world is not served before this.
pub async fn resume(
    shared: &Shared,
    world: &WorldName,
    inbox: &mut Inbox,
    term: Term,
) -> Result<(), Problem> {
    holding_calls(inbox, Box::pin(replace(shared, world, term))).await.map(drop)
}

async fn holding_calls<T>(inbox: &mut Inbox, work: impl Future<Output = T>) -> T {
    let detail = "a secret is being erased from this world; nothing was done, try again shortly";
    let refuse = async {
        loop {
            sleep(HOLD_CALLS_FOR).await;
            inbox.refuse_all(&Problem::new(Code::Busy, detail));
        }
    };
    tokio::select! {
        biased;
        done = work => done,
        never = refuse => match never as Infallible {},
    }
}

async fn erase(
    shared: &Arc<Shared>,
    world: &WorldName,
    term: Term,
    secret: Secret,
) -> Result<Erasure, Problem> {
    let log = open(shared, world).await?;
    let mut eraser = prepare(secret, || salvage::whole(shared, world, &log)).await?;
    let erasure = eraser.preview();
    if erasure.events == 0 {
        // A world that is gone may have held it.
        return remnants::note(shared).await.map(|()| erasure);
    }
    let mut spare = shared.logs.create_spare(world).await?;
    let rewrite = async {
        let mut events = pin!(salvage::whole(shared, world, &log));
        while let Some(event) = events.try_next().await? {
            catching(|| eraser.copy(event))??;
            store(shared, &mut spare, &mut eraser, false).await?;
        }
        let revision = catching(|| eraser.conclude(shared.now()))??;
        store(shared, &mut spare, &mut eraser, true).await.map(|()| revision)
    };
    let revision = match blocking_polls(Box::pin(rewrite)).await {
        Ok(revision) => revision,
        // At once, since it may be what has filled the disk.
        Err(problem) => {
            shared.logs.discard_spare(spare).await;
            return Err(problem);
        }
    };
    check_lease(shared, term)?;
    shared.logs.complete_spare(spare, &log).await?;
    match Box::pin(replace(shared, world, term)).await? {
        true => Ok(Erasure { applied: true, revision, ..erasure }),
        false => Err(unavailable("the world changed servers during the erasure")),
    }
}

async fn store(
    shared: &Shared,
    spare: &mut Spare,
    eraser: &mut Eraser,
    rest: bool,
) -> Result<(), Problem> {
    for sealed in eraser.commits(rest) {
        shared.logs.extend_spare(spare, sealed.bytes.into()).await?;
    }
    Ok(())
}

/// NATS cannot make the deletion of a stream depend on anything, so only the lease fences it.
fn check_lease(shared: &Shared, term: Term) -> Result<(), Problem> {
    match shared.cluster.lease.current() == Some(term) {
        true => Ok(()),
        false => Err(unavailable("this server's lease broke during an erasure")),
    }
}

/// Takes the world's spare log, if it has one, from wherever it has got to its end. Says whether
/// it became the world's log.
async fn replace(shared: &Shared, world: &WorldName, term: Term) -> Result<bool, Problem> {
    let logs = &shared.logs;
    let Some(spare) = logs.spare(world).await? else { return Ok(false) };
    let progress = logs.progress(&spare).await?;
    if let Progress::Old = progress {
        projector::condemn(shared, world).await?;
        remnants::note(shared).await?;
        if let Ok(Some(old)) = logs.open(world).await {
            // This only makes room: the index is thrown away in any case.
            let _ = blocking(|| shared.index.shelf(&old.id)?.wipe());
        }
        check_lease(shared, term)?;
        logs.delete(world).await?;
    }
    let is_due = !matches!(progress, Progress::Over);
    if is_due {
        check_lease(shared, term)?;
        copy(shared, world, &spare).await?;
    }
    check_lease(shared, term)?;
    logs.delete_spare(spare).await.map(|()| is_due)
}

async fn copy(shared: &Shared, world: &WorldName, spare: &Spare) -> Result<(), Problem> {
    shared.logs.begin_copy(spare).await?;
    let mut copied = 0;
    while copied < spare.log.last_sequence {
        for commit in shared.logs.spare_page(spare, copied).await? {
            match append(shared, world, copied, commit).await {
                Ok(()) => copied += 1,
                Err(NotAppended::Unclear(problem)) => return Err(problem),
                Err(NotAppended::Overtaken) => {
                    return Err(unavailable("a late commit got in the way of an erasure"));
                }
            }
        }
    }
    shared.logs.reveal(world, &spare.log.id).await
}
