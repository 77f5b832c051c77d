//! Answers NATS when it asks whether to let in a client that it does not know, and with what rights.

use async_nats::Subscriber;
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use futures::StreamExt;
use mwa_protocol::{Code, Problem, subject};
use serde::Deserialize;
use serde_json::json;

use super::issuer::{Issuer, TOKEN_USER};
use crate::App;
use crate::tokens::Fingerprint;

pub(super) const SUBJECT: &str = "$SYS.REQ.USER.AUTH";
const CALLOUTS_AT_ONCE: usize = 64;

#[derive(Deserialize)]
struct Claims {
    nats: Callout,
}

#[derive(Deserialize)]
struct Callout {
    server_id: Server,
    user_nkey: String,
    connect_opts: Credentials,
}

#[derive(Deserialize)]
struct Server {
    id: String,
}

#[derive(Deserialize)]
struct Credentials {
    pass: Option<String>,
    auth_token: Option<String>,
}

struct Admission {
    user: String,
    account: &'static str,
    publish: Vec<String>,
    subscribe: Vec<String>,
}

pub(super) async fn answer(app: &App, issuer: &Issuer, callouts: Subscriber) {
    let answers = callouts.for_each_concurrent(CALLOUTS_AT_ONCE, |message| async move {
        let (Some(reply), Some(callout)) = (message.reply, decode(&message.payload)) else {
            return;
        };
        let verdict = verdict(app, issuer, callout).await;
        // NATS refuses a client for which it gets no answer.
        let _ = app.runtime.nats().publish(reply, verdict.into()).await;
    });
    answers.await;
}

/// The signature is not checked: NATS lets no client publish on this subject.
fn decode(jwt: &[u8]) -> Option<Callout> {
    let claims = BASE64_URL_SAFE_NO_PAD.decode(jwt.split(|&byte| byte == b'.').nth(1)?).ok()?;
    serde_json::from_slice(&claims).ok().map(|claims: Claims| claims.nats)
}

async fn verdict(app: &App, issuer: &Issuer, callout: Callout) -> String {
    let Callout { server_id, user_nkey, connect_opts } = callout;
    let secret = connect_opts.pass.or(connect_opts.auth_token).unwrap_or_default();
    let mut response = json!({"type": "authorization_response", "version": 2});
    match admit(app, issuer, &secret).await {
        Ok(Admission { user, account, publish, subscribe }) => {
            let rights = json!({
                "type": "user", "version": 2,
                "pub": {"allow": publish}, "sub": {"allow": subscribe},
                "subs": -1, "data": -1, "payload": -1,
            });
            response["jwt"] = issuer.jwt(&user_nkey, account, &user, rights).into();
        }
        Err(problem) => response["error"] = problem.detail.into(),
    }
    issuer.jwt(&user_nkey, &server_id.id, "", response)
}

async fn admit(app: &App, issuer: &Issuer, secret: &str) -> Result<Admission, Problem> {
    if Fingerprint::of(secret).matches(&Fingerprint::of(&issuer.system_password())) {
        return Ok(Admission {
            user: "mwa.eviction".to_owned(),
            account: "$SYS",
            publish: vec!["$SYS.REQ.SERVER.PING.CONNZ".into(), "$SYS.REQ.SERVER.*.KICK".into()],
            subscribe: vec!["_INBOX.>".into()],
        });
    }
    let (token, _) = app.tokens.verify(secret).await?;
    // Every subject that answers requests lets its sender act as some agent.
    let agent = token.agent.ok_or_else(|| {
        Problem::new(Code::Forbidden, "a read-only token works over HTTP, not on NATS")
    })?;
    let world = &token.world;
    Ok(Admission {
        user: format!("{TOKEN_USER}{}", token.id),
        account: "$G",
        publish: vec![subject::write(world, &agent), subject::call(world, &agent)],
        subscribe: vec![subject::notify(world, &agent), Issuer::inbox_prefix(&token.id) + ".>"],
    })
}
