//! The benchmarks of the server at a tiny size. Each checks its own results.

use std::{env, fs};

use futures::TryStreamExt;
use mwa_stack::fixture;
use serde_json::{Value, json};

use crate::support::{ADMIN_TOKEN, Server};

async fn check(server: &Server, arguments: &str, rows: usize) {
    let mut command = tokio::process::Command::from(server.command());
    command.args(["--json", "bench"]).args(arguments.split(' ')).env("MWA_DATA", server.data());
    // With an empty cache it would build a NATS of its own.
    for name in ["HOME", "XDG_CACHE_HOME", "MWA_CACHE"] {
        command.envs(env::var_os(name).map(|value| (name, value)));
    }
    let output = command.output().await.unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stdout));
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    let comparisons = report["comparisons"].as_array().unwrap();
    assert_eq!(comparisons.len(), rows, "{report}");
    assert!(comparisons[0]["ratio"].as_f64().unwrap() > 0.0, "{report}");
}

#[tokio::test]
async fn the_benchmarks_of_a_running_stack_leave_nothing_behind() {
    let server = Server::plan().await.with_graph().await.start().await;
    check(&server, "writes --writers 8 --writes 100", 1).await;
    check(&server, "notices --writes 10", 2).await;
    let neo4j = fixture::neo4j().await;
    let admin = json!({"url": server.url, "token": ADMIN_TOKEN, "nats_url": server.nats().url,
 "neo4j_url": neo4j.uri, "neo4j_http_url": neo4j.http_url,
 "neo4j_user": neo4j.user, "neo4j_password": neo4j.password});
    fs::write(server.data().join("admin.json"), admin.to_string()).unwrap();
    check(&server, "projection --writes 20 --rounds 2", 1).await;
    let admin = async_nats::jetstream::new(fixture::connect(&server.nats().url).await);
    let streams: Vec<String> = admin.stream_names().try_collect().await.unwrap();
    assert!(streams.iter().all(|name| name.starts_with("KV_")), "{streams:?}");
}

#[tokio::test]
async fn the_benchmarks_of_size_run_on_servers_of_their_own() {
    let server = Server::start().await;
    check(&server, "scale --small 5 --large 300 --writes 10", 1).await;
    check(&server, "history --small 20 --large 300 --samples 10", 4).await;
    check(&server, "agents --small 2 --large 20 --writes 10", 1).await;
    check(&server, "restart --small 20 --large 200 --rounds 1", 3).await;
    check(&server, "worlds --worlds 3 --watch 100ms", 2).await;
}
