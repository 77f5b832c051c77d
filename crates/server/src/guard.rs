//! The checks that come before any route: where a request came from, and whose token it has.

use std::time::Duration;

use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::{HeaderMap, HeaderName, header};
use axum::middleware::Next;
use axum::response::Response;
use futures::StreamExt;
use mwa_protocol::{Code, Identity, Problem};
use tokio_util::sync::CancellationToken;
use url::{Host, Url};

use crate::caller::invalid_token;
use crate::settings::Grant;
use crate::{App, Caller, Refusal};

/// Time for a write to get its answer once the server is stopping. Long polls end after it.
pub(crate) const LAST_ANSWER: Duration = Duration::from_secs(2);

/// Keeps out web pages of other sites, including one whose name has been pointed at this machine.
pub(crate) async fn check_site(
    State(app): State<App>,
    request: Request,
    next: Next,
) -> Result<Response, Refusal> {
    let public_url = app.settings.public_url.as_ref();
    let host = text(request.headers(), header::HOST).unwrap_or_default();
    let is_public = |url: &Url| public_url.is_some_and(|public| public.host() == url.host());
    let own_url = Url::parse(&format!("http://{host}"))
        .ok()
        .filter(|url| is_loopback(url) || is_public(url))
        .ok_or_else(|| foreign("Host", host))?;

    if let Some(origin) = text(request.headers(), header::ORIGIN) {
        let is_own = |url: Url| {
            let own_by_another_name = is_loopback(&url) && url.port() == own_url.port();
            own_by_another_name || public_url.is_some_and(|public| public.origin() == url.origin())
        };
        if !Url::parse(origin).is_ok_and(is_own) {
            return Err(foreign("Origin", origin).into());
        }
    }
    Ok(next.run(request).await)
}

fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    }
}

fn foreign(header: &str, value: &str) -> Problem {
    let detail = format!(
        "the {header} {value:?} is not this server's; use its loopback address, or start it with \
         MWA_PUBLIC_URL set to the address that clients use"
    );
    Problem::new(Code::Forbidden, detail)
}

/// Gives the request its [`Caller`], and ends it with its token or with the server.
pub(crate) async fn check_token(
    State(app): State<App>,
    mut request: Request,
    next: Next,
) -> Result<Response, Refusal> {
    let (identity, revoked) = identify(&app, bearer(request.headers())?).await?;
    request.extensions_mut().insert(Caller::new(identity, revoked.clone(), app.runtime.clone()));
    let stopping = async {
        app.stages.stopping.cancelled().await;
        tokio::time::sleep(LAST_ANSWER).await;
    };
    let response = tokio::select! {
        biased;
        response = next.run(request) => response,
        () = revoked.cancelled() => return Err(invalid_token().into()),
        () = stopping => {
            let detail = "the server is stopping; try again, a write with the same `id`";
            return Err(Problem::new(Code::Unavailable, detail).into());
        }
    };
    let content_type = text(response.headers(), header::CONTENT_TYPE).unwrap_or_default();
    if !content_type.starts_with("text/event-stream") {
        return Ok(response);
    }
    let end = async move { app.stages.stopping.run_until_cancelled(revoked.cancelled()).await };
    Ok(response.map(|body| Body::from_stream(body.into_data_stream().take_until(end))))
}

pub(crate) fn bearer(headers: &HeaderMap) -> Result<&str, Problem> {
    match text(headers, header::AUTHORIZATION).and_then(|value| value.split_once(' ')) {
        Some((scheme, token)) if scheme.eq_ignore_ascii_case("bearer") => Ok(token.trim()),
        _ => Err(Problem::new(
            Code::Unauthorized,
            "send the header `Authorization: Bearer TOKEN`; `mwa connection` shows the token",
        )),
    }
}

pub(crate) async fn identify(
    app: &App,
    token: &str,
) -> Result<(Identity, CancellationToken), Problem> {
    match app.settings.grant(token) {
        Some(Grant::Admin) => return Ok((Identity::Admin, CancellationToken::new())),
        Some(Grant::Agents) => return Ok((Identity::Agents, CancellationToken::new())),
        Some(Grant::Metrics) => {
            return Err(Problem::new(Code::Forbidden, "this token reads only /metrics"));
        }
        None => {}
    }
    let (view, revoked) = app.tokens.verify(token).await?;
    let identity = match view.agent {
        Some(agent) => Identity::Agent { world: view.world, agent },
        None => Identity::Reader { world: view.world },
    };
    Ok((identity, revoked))
}

/// A header that is not text reads as empty, so that it fails a check instead of skipping it.
pub(crate) fn text(headers: &HeaderMap, name: HeaderName) -> Option<&str> {
    headers.get(name).map(|value| value.to_str().unwrap_or_default())
}
