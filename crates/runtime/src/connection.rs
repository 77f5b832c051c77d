//! Connects to NATS, and refuses one that could not keep a log safely.

use std::time::Duration;

use async_nats::{Client, ConnectOptions, Event, ServerAddr};
use mwa_protocol::limits;
use percent_encoding::percent_decode_str;

use crate::{Error, Settings};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);
const HEADER_BYTES: usize = 1024;

/// Splits a NATS URL into options that carry its credentials, which async-nats would not send,
/// and addresses that are free of them.
pub fn connect_options(urls: &str) -> Result<(ConnectOptions, Vec<ServerAddr>), Error> {
    let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let (mut options, mut addresses) = (ConnectOptions::new(), Vec::new());
    for text in urls.split(',') {
        let address: ServerAddr = text.trim().parse().map_err(|_| Error::NatsUrl)?;
        options = match (address.username(), address.password()) {
            (Some(user), Some(password)) => {
                options.user_and_password(decode(user), decode(password))
            }
            (Some(token), None) => options.token(decode(token)),
            (None, _) => options,
        };
        let mut url = address.into_inner();
        url.set_password(None).and_then(|()| url.set_username("")).map_err(|()| Error::NatsUrl)?;
        addresses.push(ServerAddr::from_url(url).map_err(|_| Error::NatsUrl)?);
    }
    Ok((options, addresses))
}

pub async fn connect(settings: &Settings) -> Result<Client, Error> {
    let (options, addresses) = connect_options(&settings.nats_url)?;
    let client = options
        .name("mwa")
        // Agents may listen on the usual prefix.
        .custom_inbox_prefix("mwa_internal.inbox")
        .request_timeout(Some(REQUEST_TIMEOUT))
        // Three unanswered pings end a connection to a frozen NATS.
        .ping_interval(Duration::from_secs(2))
        .reconnect_delay_callback(|tries| {
            Duration::from_millis(50 * (tries.clamp(1, 11) as u64 - 1))
        })
        .event_callback(|event| async move {
            match event {
                Event::Connected | Event::Closed | Event::ClientError(_) => {
                    tracing::debug!("NATS: {event}");
                }
                _ => tracing::warn!("NATS: {event}"),
            }
        })
        .connect(&addresses)
        .await
        .map_err(|cause| {
            let names: Vec<_> = addresses.iter().map(ServerAddr::as_url_str).collect();
            Error::Connect { address: names.join(", "), cause }
        })?;
    let max_payload = client.server_info().max_payload;
    if max_payload < limits::COMMIT_BYTES + HEADER_BYTES {
        return Err(Error::SmallPayload(max_payload));
    }
    if let Some(url) = &settings.nats_monitor_url
        && !syncs_always(url).await.map_err(|error| Error::Monitor(error.without_url()))?
    {
        return Err(Error::Unsynced);
    }
    Ok(client)
}

/// NATS tells this to its monitoring endpoint, but not to an ordinary client.
async fn syncs_always(monitor_url: &str) -> reqwest::Result<bool> {
    let http = reqwest::Client::builder().no_proxy().timeout(REQUEST_TIMEOUT).build()?;
    let response = http.get(format!("{}/jsz", monitor_url.trim_end_matches('/'))).send().await?;
    let report: serde_json::Value = response.error_for_status()?.json().await?;
    Ok(report["config"]["sync_always"] == true)
}
