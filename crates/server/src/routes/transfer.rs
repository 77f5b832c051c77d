//! Export, import and fork: the routes that move a whole log.

use std::{collections::BTreeSet, io, time::Duration};

use axum::Json;
use axum::body::Body as Stream;
use axum::extract::State;
use axum::http::header;
use axum::response::IntoResponse;
use backon::{ConstantBuilder, Retryable};
use futures::{StreamExt, TryStreamExt, future::ready, stream};
use mwa_protocol::event::Event;
use mwa_protocol::{
    Code, Digest, Fork, GetLog, GetWorld, Moment, Problem, Revision, Secret, WorldName, parse_json,
};
use mwa_runtime::{Import, blocking, prepare_erasure};
use mwa_world::export::{Exporter, Importer, LINE_BYTES};
use serde::Deserialize;
use tokio::time::timeout;
use tokio_util::codec::{AnyDelimiterCodec, FramedRead};
use tokio_util::io::StreamReader;
use utoipa::IntoParams;

use crate::extract::{Arguments, NoQuery, World};
use crate::{App, Body, Caller, Refusal};

const JSON_LINES: &str = "application/x-ndjson";
/// Sending each line of an export by itself would cost more than making it.
const CHUNK_BYTES: usize = 64 * 1024;
/// Shorter than the silence after which another import may take the name.
const LINE_PAUSE: Duration = Duration::from_secs(20);
/// A second apart.
const PAGE_TRIES: ConstantBuilder = ConstantBuilder::new().with_max_times(15);

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct ExportQuery {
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
async fn page(caller: &Caller, world: &WorldName, after: Revision) -> Result<Vec<Event>, Problem> {
    let read = || caller.call(world, GetLog { after, ..GetLog::default() });
    let read = read.retry(PAGE_TRIES).when(|problem| problem.code.is_transient());
    Ok(read.await?.events)
}

/// One log of a world, up to a revision.
#[derive(Clone)]
struct LogPrefix {
    app: App,
    caller: Caller,
    world: WorldName,
    log: Option<String>,
    last: Revision,
}

impl LogPrefix {
    async fn of(
        app: &App,
        caller: &Caller,
        world: &WorldName,
        at: Option<Revision>,
    ) -> Result<Self, Problem> {
        let last = last_revision(caller, world, at).await?;
        let log = log_id(app, world).await?;
        Ok(Self { app: app.clone(), caller: caller.clone(), world: world.clone(), log, last })
    }

    fn events(&self) -> impl futures::Stream<Item = Result<Event, Problem>> + use<> {
        let pages =
            stream::try_unfold((self.clone(), Revision::UNSET), |(prefix, after)| async move {
                let Self { app, caller, world, log, last } = &prefix;
                if after >= *last {
                    return Ok::<_, Problem>(None);
                }
                let mut events = page(caller, world, after).await?;
                events.retain(|event| event.revision <= *last);
                let gone = || {
                    let detail = format!("{world} was deleted or had a secret erased meanwhile");
                    Problem::new(Code::UnknownWorld, detail)
                };
                let after = events.last().ok_or_else(gone)?.revision;
                // Later pages could have come from another log of the same name.
                if after == *last && log_id(app, world).await? != *log {
                    return Err(gone());
                }
                Ok(Some((stream::iter(events).map(Ok), (prefix, after))))
            });
        pages.try_flatten()
    }
}

async fn log_id(app: &App, world: &WorldName) -> Result<Option<String>, Problem> {
    let read = || app.runtime.log_id(world);
    read.retry(PAGE_TRIES).when(|problem| problem.code.is_transient()).await
}

/// Gives the whole world as JSON lines
#[utoipa::path(
    get,
    path = "/v1/worlds/{world}/export",
    params(ExportQuery),
    responses((status = OK, content_type = JSON_LINES, body = String))
)]
pub(super) async fn export_world(
    State(app): State<App>,
    caller: Caller,
    World(world): World,
    Arguments(ExportQuery { at, redact }): Arguments<ExportQuery>,
) -> Result<impl IntoResponse, Refusal> {
    caller.permit_admin()?;
    let (last, prefix) = match (LogPrefix::of(&app, &caller, &world, at).await, at) {
        (Ok(prefix), _) => (prefix.last, Some(prefix)),
        (Err(problem), Some(at)) if problem.code == Code::Damaged => (at, None),
        (Err(problem), _) => return Err(problem.into()),
    };
    let events = || match &prefix {
        Some(prefix) => prefix.events().boxed(),
        None => app.runtime.salvage(world.clone(), last),
    };
    let values = app.runtime.large_values(&world).await?;
    let mut eraser = match redact {
        Some(list) => Some(prepare_erasure(redacted(&list, last)?, &events, &values).await?.0),
        None => None,
    };
    let mut exporter = Exporter::default();
    let first = stream::once(ready(Ok(exporter.header(world.clone(), last))));
    let lines = events().map(move |event| match &mut eraser {
        Some(eraser) => eraser.rewrite(event?),
        None => event,
    });
    let state = (lines.fuse(), exporter, values, BTreeSet::new());
    let lines = stream::try_unfold(state, async |(mut events, mut exporter, values, mut seen)| {
        let mut lines = String::new();
        while lines.len() < CHUNK_BYTES
            && let Some(event) = events.try_next().await?
        {
            for digest in first_referred_to(&event, &mut seen) {
                let value = values.load_logged(digest).await?;
                lines += &blocking(|| exporter.large_value(&value));
            }
            lines += &exporter.event(&event);
        }
        Ok::<_, Problem>((!lines.is_empty()).then_some((lines, (events, exporter, values, seen))))
    });
    Ok(([(header::CONTENT_TYPE, JSON_LINES)], Stream::from_stream(first.chain(lines))))
}

/// The large values that no earlier event has referred to.
fn first_referred_to(event: &Event, seen: &mut BTreeSet<Digest>) -> Vec<Digest> {
    event.large_values().filter(|digest| seen.insert(*digest)).collect()
}

fn redacted(list: &str, last: Revision) -> Result<Secret, Problem> {
    let revision = |text: &str| {
        let revision = text.parse().ok().filter(|Revision(number)| (1..=last.0).contains(number));
        revision.ok_or_else(|| {
            let detail = format!("`redact` takes revisions from 1 to {last}, not {text:?}");
            Problem::new(Code::UnknownRevision, detail)
        })
    };
    list.split(',').map(revision).collect::<Result<_, _>>().map(Secret::Revisions)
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
    finish_import(import, filled, world).await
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
        // The last piece of a large value has all of it checked.
        let event = match line.starts_with(br#"{"large_value""#) {
            true => blocking(|| importer.read(&line))?,
            false => importer.read(&line)?,
        };
        if let Some(value) = &importer.large_value {
            import.add_large_value(value).await?;
        }
        if let Some(event) = event {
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
    let last = last_revision(&caller, &world, at).await?;
    let mut import = app.runtime.import(&name).await?;
    let filled = import.copy(&world, last).await;
    finish_import(import, filled, name).await
}

async fn finish_import(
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
