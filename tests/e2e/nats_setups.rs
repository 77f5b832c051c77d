//! NATS as an operator might run it: unsynced, out of space, or as a cluster.

use std::{fs, process::Command};

use async_nats::jetstream;
use mwa_stack::{Port, Process, fixture};
use reqwest::Method;
use serde_json::json;
use tempfile::TempDir;

use crate::{
    serve::refusal,
    support::{ADMIN_TOKEN, Plan, eventually},
    workload::{Workload, map},
};

/// Dropping it kills the server.
struct Nats {
    url: String,
    _process: Process,
    _folder: TempDir,
    _port: Port,
}

/// `jetstream` is the inside of that block of the configuration, and `rest` is outside it.
async fn nats(jetstream: &str, rest: &str) -> Nats {
    let (folder, port) = (fixture::scratch_folder(), Port::free().unwrap());
    let (path, url) = (folder.path(), format!("nats://127.0.0.1:{port}"));
    let configuration =
        format!("listen: \"127.0.0.1:{port}\"\njetstream {{ {jetstream} }}\n{rest}");
    fs::write(path.join("nats.conf"), configuration).unwrap();
    let mut command = Command::new(fixture::nats_program().await);
    command.current_dir(path).args(["--config", "nats.conf", "--log", "log", "--store_dir", "."]);
    let process = Process::spawn(&mut command).unwrap();
    eventually("NATS listens", async || async_nats::connect(&url).await.ok()).await;
    Nats { url, _process: process, _folder: folder, _port: port }
}

fn server_on(url: &str) -> Plan {
    Plan::default().variables([("MWA_TOKEN", ADMIN_TOKEN), ("NATS_URL", url)])
}

#[tokio::test]
async fn a_nats_that_does_not_sync_is_refused_unless_allowed() {
    for (sync_interval, arguments) in [("2m", &["--allow-unsynced"][..]), ("always", &[])] {
        let port = Port::free().unwrap();
        let monitoring = format!("http: \"127.0.0.1:{port}\"");
        let nats = nats(&format!("sync_interval: \"{sync_interval}\""), &monitoring).await;
        let monitor = ("NATS_MONITOR_URL", &*format!("http://127.0.0.1:{port}"));
        if !arguments.is_empty() {
            let said = refusal(&[("MWA_TOKEN", ADMIN_TOKEN), ("NATS_URL", &nats.url), monitor]);
            assert!(said.contains("sync_interval: always"), "{said}");
        }
        let plan = server_on(&nats.url).variables([monitor]).arguments(arguments.iter().copied());
        plan.start().await.get("/health").await;
    }
}

#[tokio::test]
async fn a_full_nats_refuses_writes_and_loses_none() {
    let nats = nats("max_file_store: 1MB", "").await;
    let server = server_on(&nats.url).start().await;
    let (world, spare) = (server.create_world(map()).await, server.create_world(map()).await);
    let (w, large) = (format!("/v1/worlds/{world}"), json!("x".repeat(200_000)));
    server.write(&spare, "a", "plan", large.clone()).await;
    server.write(&spare, "a", "budget", large.clone()).await;
    let mut stored = 0;
    let problem = loop {
        let write = json!({"agent": "a", "node": format!("item[{stored}]"), "value": large});
        match server.send(Method::POST, &format!("{w}/writes"), Some(&write)).await {
            (200, _) => stored += 1,
            (_, problem) => break problem,
        }
        assert!(stored < 10, "NATS has no limit");
    };
    assert_eq!(problem["code"], "unavailable");
    assert!(problem["detail"].as_str().unwrap().contains("resources"), "{problem}");
    eventually("reads are refused too, for the same cause", async || {
        let (_, problem) = server.send(Method::GET, &format!("{w}/status"), None).await;
        problem["detail"].as_str()?.contains("resources").then_some(())
    })
    .await;

    let admin = jetstream::new(async_nats::connect(&nats.url).await.unwrap());
    admin.delete_stream(format!("MWA_{spare}")).await.unwrap();
    let world = server.client().world(world.parse().unwrap());
    assert_eq!(world.call(mwa_protocol::GetSummary {}).await.unwrap().facts, stored);
    assert_eq!(
        server.write(world.name().as_str(), "a", "plan", json!(1)).await["status"],
        "applied"
    );
}

#[tokio::test]
async fn writes_go_on_when_a_cluster_loses_the_leader_of_the_log() {
    let ports = [(); 3].map(|()| Port::free().unwrap());
    let routes = json!(ports.each_ref().map(|port| format!("nats://127.0.0.1:{port}")));
    let mut nodes = Vec::new();
    for (name, port) in ports.iter().enumerate() {
        let cluster = format!("name: c, listen: \"127.0.0.1:{port}\", routes: {routes}");
        let rest = format!("server_name: \"{name}\"\ncluster {{ {cluster} }}");
        nodes.push(nats("sync_interval: always", &rest).await);
    }
    let admin = jetstream::new(async_nats::connect(&nodes[0].url).await.unwrap());
    eventually("the cluster has formed", async || admin.query_account().await.ok()).await;

    let urls = nodes.iter().map(|node| &*node.url).collect::<Vec<_>>().join(",");
    let start = || server_on(&urls).arguments(["--replicas", "3"]).start();
    let owner = start().await;
    let name = owner.create_world(map()).await;
    let other = start().await;
    let world = other.client().world(name.parse().unwrap());
    let workload = Workload::start(&world);
    workload.make_progress().await;

    let log = admin.get_stream(format!("MWA_{name}")).await.unwrap();
    let cluster = log.cached_info().cluster.clone().unwrap();
    assert_eq!(cluster.replicas.len(), 2);
    nodes.remove(cluster.leader.unwrap().parse().unwrap());
    workload.make_progress().await;
    workload.verify(&world).await;
}
