//! Export, import and fork: the routes that move a whole log.

use std::{io, pin::pin, time::Duration};

use axum::Json;
use axum::body::Body as Stream;
use axum::extract::State;
use axum::http::header;
use axum::response::IntoResponse;
use backon::{ConstantBuilder, Retryable};
use futures::{StreamExt, TryStreamExt, future::ready, stream};
use mwa_protocol::event::Event;
use mwa_protocol::{
    Code, Fork, GetLog, GetWorld, Moment, Problem, Revision, WorldName, parse_json,
};
use mwa_runtime::Import;
use mwa_world::export::{Exporter, Importer, LINE_BYTES, Redaction};
use serde::Deserialize;
use tokio::time::timeout;
use tokio_util::codec::{AnyDelimiterCodec, FramedRead};
use tokio_util::io::StreamReader;
use utoipa::IntoParams;

use crate::extract::{Arguments, NoQuery, World};
use crate::{App, Body, Caller, Refusal};

const JSON_LINES: &str = "application/x-ndjson";
/// Shorter than the silence after which another import may take the name.
const LINE_PAUSE: Duration = Duration::from_secs(20);
/// A second apart.
const PAGE_TRIES: ConstantBuilder = ConstantBuilder::new().with_max_times(15);

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct Extract {
    /// The last revision to export; by default the latest.
    at: Option<Revision>,
    /// Revisions whose values to leave out, separated by commas.
    redact: Option<String>,
}

/// Checks that the world has the revision.
async fn last_revision(
    caller: &Caller,
    world: &WorldName,
    at: Option<Revision>,
) -> Result<Revision, Problem> {
    Ok(caller.call(world, GetWorld { at, limit: Some(1), ..GetWorld::default() }).await?.revision)
}

/// Outlasts overload and a change of the world's server, since a copy cannot go on from a failure.
async fn page(
    caller: &Caller,
    world: &WorldName,
    after: Revision,
    limit: Option<usize>,
) -> Result<Vec<Event>, Problem> {
    let read = || caller.call(world, GetLog { after, limit, ..GetLog::default() });
    let read = read.retry(PAGE_TRIES).when(|problem| problem.code.is_transient());
    Ok(read.await?.events)
}

fn events(
    caller: Caller,
    world: WorldName,
    last: Revision,
) -> impl futures::Stream<Item = Result<Event, Problem>> {
    let start = (caller, world, Revision::UNSET, None);
    let pages = stream::try_unfold(start, move |(caller, world, after, born)| async move {
        if after >= last {
            return Ok::<_, Problem>(None);
        }
        let mut events = page(&caller, &world, after, None).await?;
        events.retain(|event| event.revision <= last);
        let gone = || Problem::new(Code::UnknownWorld, format!("{world} was deleted meanwhile"));
        let after = events.last().ok_or_else(gone)?.revision;
        // Later pages could have come from a new world of the same name.
        if after == last && born.is_some() {
            let first = page(&caller, &world, Revision::UNSET, Some(1)).await?;
            if first.first().map(|event| event.time) != born {
                return Err(gone());
            }
        }
        let born = born.or(events.first().map(|event| event.time));
        Ok(Some((stream::iter(events).map(Ok), (caller, world, after, born))))
    });
    pages.try_flatten()
}

/// Gives the whole world as JSON lines
#[utoipa::path(
    get,
    path = "/v1/worlds/{world}/export",
    params(Extract),
    responses((status = OK, content_type = JSON_LINES, body = String))
)]
pub(super) async fn export_world(
    State(app): State<App>,
    caller: Caller,
    World(world): World,
    Arguments(Extract { at, redact }): Arguments<Extract>,
) -> Result<impl IntoResponse, Refusal> {
    caller.permit_admin()?;
    let (last, events) = match (last_revision(&caller, &world, at).await, at) {
        (Ok(last), _) => (last, events(caller.clone(), world.clone(), last).boxed()),
        (Err(problem), Some(at)) if problem.code == Code::Damaged => {
            (at, app.runtime.salvage(world.clone(), at))
        }
        (Err(problem), _) => return Err(problem.into()),
    };
    let mut redaction = Redaction::default();
    for text in redact.iter().flat_map(|list| list.split(',')) {
        let revision =
            text.parse::<Revision>().ok().filter(|revision| (1..=last.0).contains(&revision.0));
        let unknown = || {
            Problem::new(
                Code::UnknownRevision,
                format!("`redact` takes revisions from 1 to {last}, not {text:?}"),
            )
        };
        let after = Revision(revision.ok_or_else(unknown)?.0 - 1);
        page(&caller, &world, after, Some(1))
            .await?
            .iter()
            .try_for_each(|event| redaction.add(event))?;
    }
    let mut exporter = Exporter::default();
    let first = stream::once(ready(Ok(exporter.header(world.clone(), last))));
    let lines = events.map_ok(move |mut event| {
        redaction.apply(&mut event);
        exporter.event(&event)
    });
    Ok(([(header::CONTENT_TYPE, JSON_LINES)], Stream::from_stream(first.chain(lines))))
}

/// Makes a new world from an export, whole or not at all
#[utoipa::path(
    post,
    path = "/v1/worlds/{world}/import",
    request_body(content = String, content_type = JSON_LINES),
    responses((status = OK, body = Moment))
)]
pub(super) async fn import_world(
    State(app): State<App>,
    caller: Caller,
    World(world): World,
    _: NoQuery,
    body: Stream,
) -> Result<Json<Moment>, Refusal> {
    caller.permit_admin()?;
    let mut import = app.runtime.import(&world).await?;
    let filled = read_export(body, &mut import).await;
    conclude(import, filled, world).await
}

async fn read_export(body: Stream, import: &mut Import) -> Result<(), Problem> {
    let bytes = StreamReader::new(body.into_data_stream().map_err(io::Error::other));
    let mut lines = FramedRead::new(
        bytes,
        AnyDelimiterCodec::new_with_max_length(vec![b'\n'], Vec::new(), LINE_BYTES),
    );
    let mut importer = Importer::default();
    loop {
        let line = match timeout(LINE_PAUSE, lines.next()).await {
            Ok(None) => return importer.finish().map(drop),
            Ok(Some(Ok(line))) => line,
            _ => {
                return Err(importer.refuse(format_args!(
                    "the next line broke off, or has over {LINE_BYTES} bytes"
                )));
            }
        };
        if let Some(event) = importer.read(&line)? {
            let in_line = |problem: Problem| {
                if problem.code.is_transient() { problem } else { importer.refuse(problem) }
            };
            import.add(&event).await.map_err(in_line)?;
        }
    }
}

/// Starts an independent world from this one's past
#[utoipa::path(post, path = "/v1/worlds/{world}/forks", request_body = Fork, responses((status = OK, body = Moment)))]
pub(super) async fn fork_world(
    State(app): State<App>,
    caller: Caller,
    World(world): World,
    _: NoQuery,
    body: Body,
) -> Result<Json<Moment>, Refusal> {
    caller.permit_admin()?;
    let Fork { name, at } = parse_json(&body)?;
    let mut events =
        pin!(events(caller.clone(), world.clone(), last_revision(&caller, &world, at).await?));
    let mut import = app.runtime.import(&name).await?;
    let fill = async {
        while let Some(event) = events.try_next().await? {
            import.add(&event).await?;
        }
        Ok(())
    };
    let filled = fill.await;
    conclude(import, filled, name).await
}

async fn conclude(
    import: Import,
    filled: Result<(), Problem>,
    world: WorldName,
) -> Result<Json<Moment>, Refusal> {
    match filled {
        Ok(()) => Ok(Json(Moment { revision: import.finish().await?, world })),
        Err(problem) => {
            import.abandon().await;
            Err(problem.into())
        }
    }
}
