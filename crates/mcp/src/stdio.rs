//! MCP on standard input and output: one process, one connection.

use std::{io, sync::Arc};

use futures::future::select_all;
use mwa_protocol::AgentName;
use rmcp::{ServiceExt, model::ProtocolVersion, service::ServerInitializeError};
use tokio::signal::unix::{SignalKind, signal};

use crate::{
    FindWorld, Host, Offer, Repository, connection::Connection, handler::Handler, link::Origin,
};

/// Serves until the host closes standard input or sends a signal, and then releases the claims.
pub async fn serve_stdio(
    find: FindWorld,
    agent: Option<AgentName>,
    crews: Vec<Offer>,
) -> io::Result<()> {
    let kinds = [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()];
    let mut signals = kinds.into_iter().map(signal).collect::<io::Result<Vec<_>>>()?;
    let signalled = select_all(signals.iter_mut().map(|signal| Box::pin(signal.recv())));

    let connection =
        Connection::new(Origin::Remote(find), agent, Repository::here()?, Host::find());
    let connection = Arc::new(connection);
    let handler = Handler::new(connection.clone(), ProtocolVersion::LATEST).with_crews(crews);
    let serving = async {
        match handler.serve(rmcp::transport::stdio()).await {
            Ok(service) => service.waiting().await.map(drop).map_err(io::Error::other),
            Err(ServerInitializeError::ConnectionClosed(_)) => Ok(()),
            Err(error) => Err(io::Error::other(error)),
        }
    };
    let end = async {
        tokio::select! {
            outcome = serving => outcome,
            _ = signalled => Ok(()),
        }
    };
    connection.live_until(end).await
}
