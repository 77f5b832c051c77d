//! A server that answers as its script says, in the wire format that the request's path calls for.

pub mod embeddings;
mod wire;

use std::sync::Arc;

use axum::{
    Router,
    body::Bytes,
    http::{HeaderMap, StatusCode, Uri},
    response::{IntoResponse, Response},
};
use serde_json::Value;
use tokio::{net::TcpListener, sync::watch};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

/// What every answer claims to have used.
pub const INPUT_TOKENS: u64 = 100;
pub const OUTPUT_TOKENS: u64 = 20;

#[derive(Clone, Debug)]
pub struct Request {
    /// From 0, in order of arrival.
    pub index: usize,
    /// With its query.
    pub path: String,
    pub headers: HeaderMap,
    pub body: Value,
}

pub enum Step {
    /// The model's answer.
    Say(String),
    /// Any response at all.
    Raw(Response),
    /// The step, once the token is cancelled.
    After(CancellationToken, Box<Step>),
    Hang,
}

impl Step {
    pub fn say(text: impl ToString) -> Self {
        Self::Say(text.to_string())
    }

    pub fn status(status: u16, headers: &[(&'static str, &str)], body: impl ToString) -> Self {
        let status = StatusCode::from_u16(status).expect("a status");
        let mut response = (status, body.to_string()).into_response();
        for &(name, value) in headers {
            response.headers_mut().insert(name, value.parse().expect("a header"));
        }
        Self::Raw(response)
    }
}

/// Stops when dropped.
pub struct Scripted {
    /// Ends in `/v1`.
    pub url: String,
    requests: watch::Sender<Vec<Request>>,
    _task: AbortOnDropHandle<std::io::Result<()>>,
}

impl Scripted {
    pub async fn start(script: impl Fn(&Request) -> Step + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.expect("a free port");
        // The client of another test may still be calling a server that had this port.
        let own = format!("/{}", rand::random::<u32>());
        let url = format!("http://{}{own}/v1", listener.local_addr().expect("an address"));
        let (requests, script) = (watch::Sender::new(Vec::new()), Arc::new(script));
        let seen = requests.clone();
        let handler = move |uri: Uri, headers: HeaderMap, body: Bytes| async move {
            let body = serde_json::from_slice(&body).unwrap_or_default();
            let mut request = Request { index: 0, path: uri.to_string(), headers, body };
            seen.send_modify(|seen| {
                request.index = seen.len();
                seen.push(request.clone());
            });
            let mut step = script(&request);
            loop {
                match step {
                    Step::Say(text) => return wire::answer(&request, &text),
                    Step::Raw(response) => return response,
                    Step::Hang => return std::future::pending().await,
                    Step::After(gate, next) => {
                        gate.cancelled().await;
                        step = *next;
                    }
                }
            }
        };
        let server =
            axum::serve(listener, Router::new().nest(&own, Router::new().fallback(handler)));
        Self { url, requests, _task: AbortOnDropHandle::new(tokio::spawn(server.into_future())) }
    }

    pub fn requests(&self) -> Vec<Request> {
        self.requests.borrow().clone()
    }

    /// The requests, once there are so many. Panics after a minute.
    pub async fn received(&self, count: usize) -> Vec<Request> {
        let mut requests = self.requests.subscribe();
        let enough = requests.wait_for(|requests| requests.len() >= count);
        let arrived =
            tokio::time::timeout(std::time::Duration::from_secs(60), enough).await.is_ok();
        assert!(arrived, "fewer than {count} requests came");
        self.requests()
    }
}
