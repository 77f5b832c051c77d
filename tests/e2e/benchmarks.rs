//! The benchmarks at a tiny size. Each checks its own results.

use std::path::Path;

use futures::TryStreamExt;
use mwa_testing::fixture;
use serde_json::Value;

use crate::support::{ADMIN_TOKEN, Server};

async fn run(server: &Server, arguments: &str) -> Value {
    let mwa = Path::new(env!("CARGO_BIN_EXE_mwa"));
    let mut command = tokio::process::Command::new(mwa.with_file_name("mwa-bench"));
    command.arg("--json").args(arguments.split(' ')).env("MWA_BIN", mwa);
    command.env("MWA_URL", &server.url).env("MWA_TOKEN", ADMIN_TOKEN);
    command.env("NATS_URL", &server.nats().url).env("MWA_DATA", server.data());
    let output = command.output().await.expect("`cargo build --workspace` has built mwa-bench");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

async fn check(server: &Server, arguments: &str, rows: usize) {
    let report = run(server, arguments).await;
    let comparisons = report["comparisons"].as_array().unwrap();
    assert_eq!(comparisons.len(), rows, "{report}");
    assert!(comparisons[0]["ratio"].as_f64().unwrap() > 0.0, "{report}");
}

#[tokio::test]
async fn the_benchmarks_of_a_running_stack_leave_nothing_behind() {
    let server = Server::start().await;
    check(&server, "writes --writers 8 --writes 100", 1).await;
    check(&server, "notices --writes 10", 2).await;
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
    check(&server, "growth --size 100", 19).await;
    check(&server, "worlds --worlds 3 --watch 100ms", 2).await;
}

#[tokio::test]
async fn the_benchmarks_of_agents_leave_no_world_behind() {
    let server = Server::start().await;
    let counts = run(&server, "runs --edits 1 --sizes 8").await;
    assert_eq!(counts.as_array().unwrap().len(), 4);
    for count in counts.as_array().unwrap() {
        let runs = ["mwa", "dependants", "everyone"].map(|way| count[way].as_u64().unwrap());
        assert!(0 < runs[0] && runs[0] <= runs[1] && runs[1] < runs[2], "{count}");
    }
    let crew = &run(&server, "crew --runs 1").await["runs"][0];
    let [wall_ms, slowest_ms] = ["wall_ms", "slowest_ms"].map(|time| crew[time].as_u64().unwrap());
    assert!(wall_ms >= slowest_ms && slowest_ms >= 1000, "{crew}");
    assert!(server.client().worlds().await.unwrap().is_empty());
}
