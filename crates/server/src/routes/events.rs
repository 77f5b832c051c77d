//! An agent's notices as server-sent events.

use axum::extract::State;
use axum::http::{HeaderMap, HeaderName};
use axum::response::IntoResponse;
use axum::response::sse::{Event, KeepAlive, Sse};
use futures::{StreamExt, stream};
use mwa_protocol::{AgentName, Notice, Problem, Transport};
use serde::Deserialize;

use crate::extract::{Arguments, World};
use crate::feed::Feed;
use crate::{App, Caller, Refusal, guard};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Follow {
    agent: AgentName,
    #[serde(default)]
    after: u64,
}

/// Streams an agent's notices
///
/// Each event has a notice as its data and the notice's `seq` as its id.
#[utoipa::path(
    get,
    path = "/v1/worlds/{world}/agents/{agent}/events",
    params(
        ("agent" = AgentName, Path),
        ("after" = Option<u64>, Query, description = "The last `seq` that the agent has"),
        ("Last-Event-ID" = Option<u64>, Header, nullable = false, description = "Overrides `after`")
    ),
    responses((status = OK, content_type = "text/event-stream", body = String))
)]
pub(super) async fn follow_events(
    State(app): State<App>,
    caller: Caller,
    World(world): World,
    Arguments(Follow { agent, after }): Arguments<Follow>,
    headers: HeaderMap,
) -> Result<impl IntoResponse, Refusal> {
    // A client that reconnects repeats its first URL, so the header is the newer of the two.
    let after = last_event_id(&headers)?.unwrap_or(after);
    let (feed, latest) = Feed::open(&app, caller, world, agent, after, Transport::Sse).await?;
    let greeting = Event::default().comment(format!("the latest seq is {latest}"));
    let notices = stream::unfold(Some((feed, Vec::new().into_iter())), next_event);
    let events = stream::iter([Ok(greeting)]).chain(notices);
    // Without this header nginx holds events back until it has a buffer full.
    Ok(([("x-accel-buffering", "no")], Sse::new(events).keep_alive(KeepAlive::new())))
}

/// A feed and the rest of its current page; none once it has failed.
type Progress = Option<(Feed, std::vec::IntoIter<Notice>)>;

async fn next_event(progress: Progress) -> Option<(Result<Event, axum::Error>, Progress)> {
    let (mut feed, mut page) = progress?;
    if page.len() == 0 {
        match feed.page().await {
            Ok(notices) => page = notices.into_iter(),
            Err(problem) => {
                return Some((Event::default().event("problem").json_data(problem), None));
            }
        }
    }
    let notice = page.next()?;
    feed.mark_sent(notice.seq);
    Some((Event::default().id(notice.seq.to_string()).json_data(notice), Some((feed, page))))
}

fn last_event_id(headers: &HeaderMap) -> Result<Option<u64>, Problem> {
    let Some(id) = guard::text(headers, HeaderName::from_static("last-event-id")) else {
        return Ok(None);
    };
    let not_a_seq = |_| Problem::invalid(format!("Last-Event-ID is {id:?}, not a notice's seq"));
    id.parse().map(Some).map_err(not_a_seq)
}
