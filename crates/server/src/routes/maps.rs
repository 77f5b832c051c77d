//! The routes whose body is a harness map as its author wrote it.

use axum::Json;
use axum::http::{HeaderMap, header};
use axum::response::IntoResponse;
use mwa_map::HarnessMap;
use mwa_protocol::{
    Access, ApplyMap, Code, Create, Created, GetMap, MapChange, Problem, Revision, Value,
    check_json,
};
use serde::Deserialize;
use utoipa::IntoParams;

use crate::extract::{Arguments, NoQuery, World};
use crate::{Body, Caller, Refusal, guard};

/// Creates a world from a harness map
///
/// The same map again changes nothing. Another map is refused with the difference.
#[utoipa::path(
    put,
    path = "/v1/worlds/{world}",
    request_body(content = Object, description = "A harness map"),
    responses((status = OK, body = Created))
)]
pub(super) async fn create(
    caller: Caller,
    World(world): World,
    _: NoQuery,
    body: Body,
) -> Result<Json<Created>, Refusal> {
    caller.permit(&world, Access::Create)?;
    Ok(Json(caller.call(&world, Create { map: parse(body).await? }).await?))
}

/// Reads the harness map
#[utoipa::path(
    get,
    path = "/v1/worlds/{world}/map",
    params(("at" = Option<u64>, Query, description = "The map in force at this revision")),
    responses((
        status = OK,
        description = "A harness map",
        body = Object,
        headers(("ETag" = String, description = "The revision that set it, in quotes"))
    ))
)]
pub(super) async fn get_map(
    caller: Caller,
    World(world): World,
    Arguments(request): Arguments<GetMap>,
) -> Result<impl IntoResponse, Refusal> {
    let view = caller.call(&world, request).await?;
    Ok((entity_tag(view.revision), Json(view.map)))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct Change {
    /// Only reports what would happen.
    #[serde(default)]
    preview: bool,
}

/// Changes the harness map
#[utoipa::path(
    put,
    path = "/v1/worlds/{world}/map",
    params(
        Change,
        ("If-Match" = Option<String>, Header, nullable = false, description = "The map's ETag")
    ),
    request_body(content = Object, description = "A harness map"),
    responses((
        status = OK,
        body = MapChange,
        headers(("ETag" = String, description = "That of the map now in force"))
    ))
)]
pub(super) async fn apply_map(
    caller: Caller,
    World(world): World,
    Arguments(Change { preview }): Arguments<Change>,
    headers: HeaderMap,
    body: Body,
) -> Result<impl IntoResponse, Refusal> {
    caller.permit(&world, Access::Admin)?;
    let request = ApplyMap { map: parse(body).await?, if_match: if_match(&headers)?, preview };
    let change: MapChange = caller.call(&world, request).await?;
    Ok((entity_tag(change.revision), Json(change)))
}

fn entity_tag(revision: Revision) -> [(header::HeaderName, String); 1] {
    [(header::ETAG, format!("\"{revision}\""))]
}

fn if_match(headers: &HeaderMap) -> Result<Option<Revision>, Problem> {
    let tag = guard::text(headers, header::IF_MATCH).filter(|tag| *tag != "*");
    let Some(tag) = tag else { return Ok(None) };
    // A proxy that compresses the map marks its tag as weak.
    tag.trim_start_matches("W/").trim_matches('"').parse().map(Some).map_err(|_| {
        let detail = format!("If-Match is {tag:?}; send the ETag that came with the map");
        Problem::new(Code::MapOutdated, detail)
    })
}

/// Only the text shows a key that is written twice, and the line of a mistake.
async fn parse(body: Body) -> Result<Value, Problem> {
    check_json(&body)?;
    let text = String::from_utf8(body.to_vec()).map_err(|error| {
        Problem::new(Code::InvalidJson, format!("the map is not UTF-8 ({error}); save it as UTF-8"))
    })?;
    let parse = move || Ok(HarnessMap::parse("map", &text)?.document().clone().into());
    tokio::task::spawn_blocking(parse).await.unwrap_or_else(|error| {
        Err(Problem::new(Code::InvalidMap, format!("the map cannot be read: {error}")))
    })
}
