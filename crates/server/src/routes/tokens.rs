//! The routes that issue, list and revoke tokens.

use axum::Json;
use axum::extract::State;
use mwa_protocol::{GetSummary, Identity, IssueToken, IssuedToken, TokenView, Tokens, parse_json};
use serde::Deserialize;

use crate::extract::{Arguments, Body, NoQuery};
use crate::nats::Issuer;
use crate::page::Page;
use crate::{App, Caller, Refusal};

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
    Body(body): Body,
) -> Result<Json<IssuedToken>, Refusal> {
    caller.permit_admin()?;
    let request: IssueToken = parse_json(&body)?;
    // Were the world missing, the token's holder could create it with any map.
    caller.call(&request.world, GetSummary {}).await?;
    let (view, token) = app.tokens.issue(request).await?;
    let issuer = app.settings.issuer.as_ref().filter(|_| view.agent.is_some());
    let nats_url = issuer.and_then(|issuer| issuer.url(&view.id, &token));
    let nats_inbox_prefix = issuer.map(|_| Issuer::inbox_prefix(&view.id));
    Ok(Json(IssuedToken { view, token, nats_url, nats_inbox_prefix }))
}

/// Lists the issued tokens, without their secrets
#[utoipa::path(get, path = "/v1/tokens", params(Page), responses((status = OK, body = Tokens)))]
pub(super) async fn list_tokens(
    State(app): State<App>,
    caller: Caller,
    Arguments(page): Arguments<Page>,
) -> Result<Json<Tokens>, Refusal> {
    caller.permit_admin()?;
    let by_age = |view: &TokenView| format!("{}.{}", view.created_at, view.id);
    let (tokens, next) = page.cut(app.tokens.list().await?, by_age)?;
    Ok(Json(Tokens { tokens, next }))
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
