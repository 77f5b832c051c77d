//! A bare MCP client, which can send JSON that an SDK would mend or refuse.

use std::process::Stdio;

use reqwest::{Method, RequestBuilder};
use serde_json::{Value as Json, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines},
    process::{Child, ChildStdout},
};

use super::ways::Outcome;
use crate::{support::Server, transports::wire::soon};

const INITIALIZE: &str = r#"{"jsonrpc":"2.0","id":0,"method":"initialize","params":{"protocolVersion":"2025-06-18","capabilities":{},"clientInfo":{"name":"bare","version":"1"}}}"#;
const INITIALIZED: &str = r#"{"jsonrpc":"2.0","method":"notifications/initialized"}"#;

pub enum Mcp {
    /// A request of the session, without its body.
    Http(RequestBuilder),
    Stdio(Child, Lines<BufReader<ChildStdout>>),
}

impl Mcp {
    pub async fn over_http(server: &Server, world: &str) -> Self {
        let request = || {
            let request = server.request(Method::POST, &format!("/mcp?world={world}"));
            let request = request.header("accept", "application/json, text/event-stream");
            request.header("content-type", "application/json")
        };
        let opened = request().body(INITIALIZE).send().await.unwrap();
        let session = || request().header("mcp-session-id", &opened.headers()["mcp-session-id"]);
        session().body(INITIALIZED).send().await.unwrap().error_for_status().unwrap();
        Self::Http(session()).join().await
    }

    pub async fn on_stdio(server: &Server, world: &str) -> Self {
        let mut command = tokio::process::Command::from(server.command());
        command.args(["mcp", "--world", world]).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.kill_on_drop(true).spawn().unwrap();
        let lines = BufReader::new(child.stdout.take().unwrap()).lines();
        let mut mcp = Self::Stdio(child, lines);
        mcp.exchange(format!("{INITIALIZE}\n{INITIALIZED}")).await;
        mcp.join().await
    }

    /// The first call registers the connection.
    async fn join(mut self) -> Self {
        self.call("mwa_list_nodes", "{}").await.unwrap();
        self
    }

    pub async fn call(&mut self, tool: &str, arguments: &str) -> Outcome {
        let parameters = format!(r#"{{"name":"{tool}","arguments":{arguments}}}"#);
        let call = r#""jsonrpc":"2.0","id":1,"method":"tools/call""#;
        let mut reply = self.exchange(format!(r#"{{{call},"params":{parameters}}}"#)).await;
        match reply["result"]["isError"].as_bool() {
            Some(false) => Ok(reply["result"]["structuredContent"].take()),
            _ => Err(reply.to_string()),
        }
    }

    async fn exchange(&mut self, message: String) -> Json {
        let reply = match self {
            Self::Http(request) => {
                let response = request.try_clone().unwrap().body(message).send().await.unwrap();
                let body = response.text().await.unwrap();
                let event = body.lines().rev().find_map(|line| line.strip_prefix("data: "));
                event.unwrap_or(&body).to_owned()
            }
            Self::Stdio(child, lines) => {
                let (input, line) = (child.stdin.as_mut().unwrap(), message + "\n");
                soon(input.write_all(line.as_bytes())).await.unwrap();
                soon(lines.next_line()).await.unwrap().expect("an answer")
            }
        };
        serde_json::from_str(&reply).unwrap()
    }
}

#[tokio::test]
async fn the_next_connection_unregisters_those_that_were_killed() {
    let mut server = Server::start().await;
    let world = server.create_world(json!({"nodes": {"plan": {}}})).await;
    let watchers = async |server: &Server| {
        let agents = server.get(&format!("/v1/worlds/{world}/agents")).await["agents"].take();
        let agents = agents.as_array().unwrap().iter();
        let watching = agents.filter(|agent| agent["watches"] != json!([]));
        watching.map(|agent| agent["agent"].to_string()).collect::<Vec<_>>()
    };
    let Mcp::Stdio(mut killed, _output) = Mcp::on_stdio(&server, &world).await else { panic!() };
    let _lost_with_the_server = Mcp::over_http(&server, &world).await;
    let doomed = watchers(&server).await;
    let _living = Mcp::on_stdio(&server, &world).await;
    assert_eq!((doomed.len(), watchers(&server).await.len()), (2, 3));

    killed.kill().await.unwrap();
    server.restart().await;
    let _new = (Mcp::on_stdio(&server, &world).await, Mcp::over_http(&server, &world).await);
    let left = watchers(&server).await;
    assert!(left.len() == 3 && doomed.iter().all(|name| !left.contains(name)), "{left:?}");
}
