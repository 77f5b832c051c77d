//! How `mwa serve` starts, refuses to start, and stops.

use std::{fs, process::Command};

use mwa_stack::{Port, Process, fixture};
use serde_json::json;

use crate::{
    support::{ADMIN_TOKEN, AGENT_TOKEN, Server, eventually, mwa},
    workload::map,
};

/// What a server that will not start says.
fn refusal(variables: &[(&str, &str)]) -> String {
    let home = fixture::scratch_folder();
    let output = mwa(&home).args(["serve", "--port", "0"]).envs(variables.iter().copied()).output();
    let output = output.unwrap();
    assert!(!output.status.success());
    String::from_utf8(output.stderr).unwrap()
}

#[test]
fn a_missing_or_wrong_setting_is_named_and_no_secret_is() {
    assert!(refusal(&[]).contains("MWA_TOKEN is not set"));
    assert!(refusal(&[("MWA_TOKEN", ADMIN_TOKEN)]).contains("NATS_URL is not set"));
    let port = Port::free().unwrap();
    let url = format!("nats://admin:hunter2@127.0.0.1:{port}");
    let said = refusal(&[("MWA_TOKEN", ADMIN_TOKEN), ("NATS_URL", &url)]);
    assert!(said.contains(&format!("NATS at nats://127.0.0.1:{port}")), "{said}");
    assert!(!said.contains("hunter2"), "{said}");
}

#[tokio::test]
async fn a_nats_that_does_not_sync_is_refused_unless_allowed() {
    let folder = fixture::scratch_folder();
    for (sync_interval, arguments) in [("2m", &["--allow-unsynced"][..]), ("always", &[])] {
        let (port, monitor_port) = (Port::free().unwrap(), Port::free().unwrap());
        let configuration = folder.path().join("nats.conf");
        fs::write(
            &configuration,
            format!(
                "listen: \"127.0.0.1:{port}\"\nhttp: \"127.0.0.1:{monitor_port}\"\n\
             jetstream {{ store_dir: {:?}, sync_interval: \"{sync_interval}\" }}",
                folder.path()
            ),
        )
        .unwrap();
        let mut command = Command::new(fixture::nats_program().await);
        command.arg("--config").arg(configuration).arg("--log").arg(folder.path().join("log"));
        let _nats = Process::spawn(&mut command).unwrap();
        let (url, monitor) =
            (format!("nats://127.0.0.1:{port}"), format!("http://127.0.0.1:{monitor_port}"));
        eventually("NATS listens", async || async_nats::connect(&url).await.ok()).await;

        let variables =
            [("MWA_TOKEN", ADMIN_TOKEN), ("NATS_URL", &url), ("NATS_MONITOR_URL", &monitor)];
        if !arguments.is_empty() {
            assert!(refusal(&variables).contains("sync_interval: always"));
        }
        let plan = crate::support::Plan::default().variables(variables);
        plan.arguments(arguments.iter().copied()).start().await.get("/health").await;
    }
}

#[tokio::test]
async fn stopping_ends_waits_and_the_log_holds_no_value_or_secret() {
    let mut server = Server::plan().await.variables([("MWA_LOG", "trace")]).start().await;
    let world = server.create_world(map()).await;
    server.write(&world, "a", "plan", json!("confidential")).await;
    let agent = fixture::connect(&server.nats().agent_url).await;
    let (subject, inbox) = (format!("mwa.{world}.call.b"), agent.new_inbox());
    let mut replies = agent.subscribe(inbox.clone()).await.unwrap();
    let wait = json!({"op": "get_notices", "agent": "b", "wait_ms": 300_000}).to_string();
    agent.publish_with_reply(subject.clone(), inbox, wait.into()).await.unwrap();
    agent.request(subject, json!({"op": "get_summary"}).to_string().into()).await.unwrap();

    server.stop().await;
    let reply =
        tokio::time::timeout(crate::support::PATIENCE, futures::StreamExt::next(&mut replies));
    assert_eq!(reply.await.unwrap().unwrap().payload, r#"{"notices":[],"seq":0}"#);
    let log = server.log();
    assert!(log.contains(&format!("MWA is serving at {}", server.url)), "{log}");
    let password = reqwest::Url::parse(&server.nats().url).unwrap().password().unwrap().to_owned();
    for secret in ["confidential", ADMIN_TOKEN, AGENT_TOKEN, &password, &server.nats().issuer_seed]
    {
        assert!(!log.contains(secret), "{log}");
    }
}
