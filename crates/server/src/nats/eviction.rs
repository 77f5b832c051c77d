//! Disconnects from NATS the clients whose tokens are gone.
//!
//! NATS checks a token only at connection, so each of its servers is asked who is connected and
//! told to kick those who no longer belong. Nothing is remembered, so a restart misses nobody.

use std::time::Duration;

use async_nats::Error;
use futures::StreamExt;
use serde::Deserialize;
use serde_json::json;
use tokio::time::{sleep, timeout};

use super::issuer::{Issuer, TOKEN_USER};
use crate::App;

/// How long the servers of a cluster have to list their connections.
const LISTING: Duration = Duration::from_secs(2);
/// Longer than NATS waits for a callout. A client admitted just before the revocation may still
/// have been connecting during the first sweep, so a second follows after this.
const SECOND_SWEEP: Duration = Duration::from_secs(5);
/// The most clients that a NATS server takes by default.
const CONNECTIONS: usize = 65_536;

#[derive(Deserialize)]
struct Listing {
    data: Connections,
}

#[derive(Deserialize)]
struct Connections {
    server_id: String,
    connections: Vec<Connection>,
}

#[derive(Deserialize)]
struct Connection {
    cid: u64,
    #[serde(default)]
    authorized_user: String,
}

/// Never returns.
pub(super) async fn run(app: &App, issuer: &Issuer) {
    loop {
        app.tokens.revocation().await;
        let mut sweeps_left = 2;
        while sweeps_left > 0 {
            match sweep(app, issuer).await {
                Ok(()) => sweeps_left -= 1,
                Err(error) => tracing::warn!(%error, "revoked tokens may still be on NATS"),
            }
            if sweeps_left > 0 && timeout(SECOND_SWEEP, app.tokens.revocation()).await.is_ok() {
                sweeps_left = 2;
            }
        }
    }
}

async fn sweep(app: &App, issuer: &Issuer) -> Result<(), Error> {
    let system = app.runtime.connect_with_token(issuer.system_password()).await?;
    let inbox = system.new_inbox();
    let listings = system.subscribe(inbox.clone()).await?;
    let question = json!({"auth": true, "limit": CONNECTIONS}).to_string();
    system.publish_with_reply("$SYS.REQ.SERVER.PING.CONNZ", inbox, question.into()).await?;

    let mut listings = std::pin::pin!(listings.take_until(sleep(LISTING)));
    let mut outcome = Err("NATS did not list its connections".into());
    while let Some(message) = listings.next().await {
        let Listing { data } = serde_json::from_slice(&message.payload)?;
        // A token that another server has only just issued must not be taken for a revoked one.
        app.tokens.refresh().await?;
        for Connection { cid, authorized_user } in data.connections {
            if authorized_user.strip_prefix(TOKEN_USER).is_some_and(|id| !app.tokens.holds(id)) {
                let subject = format!("$SYS.REQ.SERVER.{}.KICK", data.server_id);
                system.request(subject, json!({"cid": cid}).to_string().into()).await?;
            }
        }
        outcome = Ok(());
    }
    outcome
}
