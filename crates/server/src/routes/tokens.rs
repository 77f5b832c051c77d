//! The routes that issue, list, rotate, revoke and restore tokens.

use std::collections::BTreeSet;

use axum::Json;
use axum::extract::State;
use mwa_protocol::{GetSummary, Identity, IssueToken, IssuedToken, TokenView, Tokens, parse_json};
use serde::Deserialize;

use crate::extract::{Arguments, NoQuery};
use crate::nats::Issuer;
use crate::page::Page;
use crate::{App, Body, Caller, Refusal, RestoredTokens, TokenRecord, TokenRecords};

/// Issues a token for one world
#[utoipa::path(
    post,
    path = "/v1/tokens",
    request_body = IssueToken,
    responses((status = OK, body = IssuedToken))
)]
pub(super) async fn issue_token(
    State(app): State<App>,
    caller: Caller,
    _: NoQuery,
    body: Body,
) -> Result<Json<IssuedToken>, Refusal> {
    caller.permit_admin()?;
    let request: IssueToken = parse_json(&body)?;
    // Were the world missing, the token's holder could create it with any map.
    caller.call(&request.world, GetSummary {}).await?;
    Ok(hand_over(&app, app.tokens.issue(request).await?))
}

fn hand_over(app: &App, (view, token): (TokenView, String)) -> Json<IssuedToken> {
    let issuer = app.settings.issuer.as_ref().filter(|_| view.agent.is_some());
    let nats_url = issuer.and_then(|issuer| issuer.url(&view.id, &token));
    let nats_inbox_prefix = issuer.map(|_| Issuer::inbox_prefix(&view.id));
    Json(IssuedToken { view, token, nats_url, nats_inbox_prefix })
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Rotate {
    id: String,
    #[serde(default)]
    grace_ms: u64,
}

/// Replaces a token with a new one that has the same rights and expiry
#[utoipa::path(
    post,
    path = "/v1/tokens/{id}/rotation",
    params(
        ("id" = String, Path),
        ("grace_ms" = Option<u64>, Query, description = "How long the old token goes on working")
    ),
    responses((status = OK, body = IssuedToken))
)]
pub(super) async fn rotate_token(
    State(app): State<App>,
    caller: Caller,
    Arguments(Rotate { id, grace_ms }): Arguments<Rotate>,
) -> Result<Json<IssuedToken>, Refusal> {
    caller.permit_admin()?;
    Ok(hand_over(&app, app.tokens.rotate(&id, grace_ms).await?))
}

/// Lists the issued tokens, without their secrets
#[utoipa::path(get, path = "/v1/tokens", params(Page), responses((status = OK, body = Tokens)))]
pub(super) async fn list_tokens(
    State(app): State<App>,
    caller: Caller,
    Arguments(page): Arguments<Page>,
) -> Result<Json<Tokens>, Refusal> {
    let Json(TokenRecords { records, next }) =
        list_token_records(State(app), caller, Arguments(page)).await?;
    Ok(Json(Tokens { tokens: records.into_iter().map(|record| record.view).collect(), next }))
}

/// Lists the issued tokens with their hashes, for a backup
#[utoipa::path(
    get,
    path = "/v1/token-records",
    params(Page),
    responses((status = OK, body = TokenRecords))
)]
pub(super) async fn list_token_records(
    State(app): State<App>,
    caller: Caller,
    Arguments(page): Arguments<Page>,
) -> Result<Json<TokenRecords>, Refusal> {
    caller.permit_admin()?;
    let by_age =
        |TokenRecord { view, .. }: &TokenRecord| format!("{}.{}", view.created_at, view.id);
    let (records, next) = page.cut(app.tokens.list().await?, by_age)?;
    Ok(Json(TokenRecords { records, next }))
}

/// Adds tokens from a backup, except those that have ended
#[utoipa::path(
    post,
    path = "/v1/token-records",
    request_body = TokenRecords,
    responses((status = OK, body = RestoredTokens))
)]
pub(super) async fn restore_token_records(
    State(app): State<App>,
    caller: Caller,
    _: NoQuery,
    body: Body,
) -> Result<Json<RestoredTokens>, Refusal> {
    caller.permit_admin()?;
    let TokenRecords { records, .. } = parse_json(&body)?;
    for world in records.iter().map(|record| &record.view.world).collect::<BTreeSet<_>>() {
        caller.call(world, GetSummary {}).await?;
    }
    Ok(Json(app.tokens.restore(&records).await?))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Revoke {
    id: String,
}

/// Revokes a token and ends its connections
#[utoipa::path(
    delete,
    path = "/v1/tokens/{id}",
    params(("id" = String, Path)),
    responses((status = OK, body = TokenView))
)]
pub(super) async fn revoke_token(
    State(app): State<App>,
    caller: Caller,
    Arguments(Revoke { id }): Arguments<Revoke>,
) -> Result<Json<TokenView>, Refusal> {
    caller.permit_admin()?;
    Ok(Json(app.tokens.revoke(&id).await?))
}

/// Tells what the token may do
#[utoipa::path(get, path = "/v1/whoami", responses((status = OK, body = Identity)))]
pub(super) async fn whoami(caller: Caller, _: NoQuery) -> Json<Identity> {
    Json(caller.identity().clone())
}
