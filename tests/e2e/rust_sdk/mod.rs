//! The Rust SDK against a real server.

mod agents;
mod connections;
mod scenarios;

use std::sync::{Arc, Mutex};

use mwa_client::{World, protocol::GetWorld};
use serde_json::{Value, json};

use crate::support::{PATIENCE, Server};

fn map() -> Value {
    json!({"nodes": {
        "source": {"affects": ["copy"]}, "copy": {}, "note": {},
        "item[key]": {"affects": ["review[key]", "report"]}, "review[key]": {}, "report": {},
    }})
}

async fn new_world(server: &Server, map: Value) -> World {
    server.client().world(server.create_world(map).await.parse().unwrap())
}

async fn settle(world: &World) {
    let wait_ms = Some(PATIENCE.as_millis() as u64);
    let view = world.call(GetWorld { wait_ms, ..GetWorld::default() }).await.unwrap();
    assert!(view.settled, "{:?}", view.waiting);
}

/// What handlers have noted down.
#[derive(Clone, Default)]
struct Heard<T>(Arc<Mutex<Vec<T>>>);

impl<T: Clone> Heard<T> {
    fn push(&self, item: T) {
        self.0.lock().unwrap().push(item);
    }

    fn all(&self) -> Vec<T> {
        self.0.lock().unwrap().clone()
    }

    async fn at_least(&self, count: usize) -> Vec<T> {
        let enough = async || Some(self.all()).filter(|all| all.len() >= count);
        crate::support::eventually(&format!("{count} are heard"), enough).await
    }
}
