//! Handlers that fail, producers that share work, and claims that come and go.

use std::{future::pending, time::Duration};

use mwa_client::{
    World,
    protocol::{Claim, Code, GetClaims, GetWorld},
};
use serde_json::{Value, json};

use super::{Heard, agent, map, new_world, settle};
use crate::support::{Server, eventually};

async fn claims(world: &World) -> Vec<Claim> {
    world.call(GetClaims::default()).await.unwrap().claims
}

#[tokio::test]
async fn a_handler_that_panics_or_hangs_harms_no_other() {
    let server = Server::start().await;
    let world = new_world(&server, map()).await;
    let (heard, failures) = (Heard::<Value>::default(), Heard::<String>::default());
    let (notes, reports) = (heard.clone(), failures.clone());
    let _running = agent()
        .on_world_update("source", |_, _| async { panic!("out of tea") })
        .on_world_update("source", |_, _| pending())
        .on_world_update("source", move |update, _| {
            notes.push(json!(update.value));
            async { Ok(()) }
        })
        .produces("copy", |redo, _| async move {
            Ok(json!(redo.inputs["source"].as_u64().expect("a number")))
        })
        .on_failure(move |failure| reports.push(failure.reason))
        .start(&world)
        .await
        .unwrap();

    server.write(world.name().as_str(), "a", "source", json!("text")).await;
    eventually("the world hears of the producer's panic", async || {
        let waiting = world.call(GetWorld::default()).await.unwrap().waiting;
        waiting.iter().any(|waiting| waiting.detail.contains("a number")).then_some(())
    })
    .await;
    server.write(world.name().as_str(), "a", "source", json!(2)).await;
    settle(&world).await;
    assert_eq!(heard.at_least(2).await, [json!("text"), json!(2)]);
    let failures = failures.at_least(3).await;
    assert_eq!(failures.iter().filter(|reason| reason.contains("out of tea")).count(), 2);
}

#[tokio::test]
async fn replicas_do_no_work_twice() {
    let server = Server::start().await;
    let world = new_world(&server, map()).await;
    let runs = Heard::<String>::default();
    let mut replicas = Vec::new();
    for _ in 0..3 {
        let runs = runs.clone();
        let replica = agent().produces("review[key]", move |redo, _| {
            runs.push(redo.node.to_string());
            async { Ok("fine") }
        });
        replicas.push(replica.start(&world).await.unwrap());
    }
    for key in 10..30 {
        server.write(world.name().as_str(), "a", &format!("item[{key}]"), json!(key)).await;
    }
    settle(&world).await;
    let mut runs = runs.all();
    runs.sort();
    assert_eq!(runs, (10..30).map(|key| format!("review[{key}]")).collect::<Vec<_>>());
}

#[tokio::test]
async fn a_claim_is_renewed_and_handed_on_at_a_stop() {
    let server = Server::start().await;
    let world = new_world(&server, map()).await;
    server.write(world.name().as_str(), "a", "source", json!(1)).await;
    let slow = agent().with_claim_term(Duration::from_secs(6));
    let slow = slow.produces("copy", |_, _| pending::<Result<Value, _>>());
    let slow = slow.start(&world).await.unwrap();
    let first = eventually("it claims", async || claims(&world).await.pop()).await;
    eventually("it renews", async || {
        let now = claims(&world).await.pop().expect("the claim lasts");
        (now.token == first.token && now.expires_at > first.expires_at).then_some(())
    })
    .await;

    let quick = agent().produces("copy", |_, _| async { Ok("done") });
    let _quick = quick.start(&world).await.unwrap();
    slow.stop().await.unwrap();
    settle(&world).await;
    let copy = world.session("a".parse().unwrap()).read("copy").await.unwrap();
    assert_eq!((copy, claims(&world).await), (Some("done".into()), vec![]));
}

#[tokio::test]
async fn a_producer_gets_inputs_that_are_too_large_for_a_notice() {
    let server = Server::start().await;
    let world = new_world(&server, map()).await;
    for key in 0..4 {
        let (node, value) = (format!("item[{key}]"), json!("x".repeat(200_000)));
        server.write(world.name().as_str(), "a", &node, value).await;
    }
    let adder = agent().produces("report", |redo, _| async move {
        let lengths = redo.inputs.values().filter_map(|value| value.as_str().map(str::len));
        Ok(json!(lengths.sum::<usize>()))
    });
    let _running = adder.start(&world).await.unwrap();
    settle(&world).await;
    let report = world.session("a".parse().unwrap()).read("report").await.unwrap();
    assert_eq!(report, Some(json!(800_000).into()));
}

#[tokio::test]
async fn a_map_creates_a_missing_world_and_never_changes_one() {
    let server = Server::start().await;
    let world = server.client().world("fresh".parse().unwrap());
    let running = agent().with_map(map()).start(&world).await.unwrap();
    let other = agent().with_map(json!({"nodes": {"other": {}}})).start(&world).await;
    assert_eq!(other.err().and_then(|error| error.code()), Some(Code::MapDiffers));

    assert!(server.run(&["world", "delete", "fresh", "--yes"]).await.status.success());
    assert_eq!(running.wait().await.unwrap_err().code(), Some(Code::UnknownWorld));
}
