//! Writers that keep going while a test breaks things, and the check of what they were promised.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
};

use mwa_client::World;
use mwa_protocol::{GetLog, Revision, Status, Write, event::Body};
use serde_json::{Value, json};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::support::eventually;

const WRITERS: usize = 16;

/// `plan` affects `budget`; `item` is a family.
pub fn map() -> Value {
    json!({"nodes": {"plan": {"affects": ["budget"]}, "budget": {}, "item[key]": {}}})
}

/// Each value is written once, as far as its writer knows.
pub struct Workload {
    acknowledged: Arc<Mutex<BTreeMap<String, Revision>>>,
    writers: JoinSet<()>,
    stop: CancellationToken,
}

impl Workload {
    /// The SDK sends a write again, with the same `id`, until it has an answer.
    pub fn start(world: &World) -> Self {
        let (acknowledged, stop) =
            (Arc::new(Mutex::new(BTreeMap::new())), CancellationToken::new());
        let mut writers = JoinSet::new();
        for writer in 0..WRITERS {
            let (world, acknowledged, stop) = (world.clone(), acknowledged.clone(), stop.clone());
            writers.spawn(async move {
                let (agent, node) = (format!("writer{writer}"), format!("item[{writer}]"));
                for number in (0..).take_while(|_| !stop.is_cancelled()) {
                    let value = format!("{writer}/{number}");
                    let write = Write::new(
                        agent.parse().unwrap(),
                        node.parse().unwrap(),
                        value.as_str().into(),
                    );
                    let receipt = world.call(write).await.unwrap();
                    assert_eq!(receipt.status, Status::Applied);
                    acknowledged.lock().unwrap().insert(value, receipt.revision);
                }
            });
        }
        Self { acknowledged, writers, stop }
    }

    /// Waits until a good many more writes have been acknowledged.
    pub async fn make_progress(&self) {
        let count = || self.acknowledged.lock().unwrap().len();
        let goal = count() + 10 * WRITERS;
        eventually("writes are acknowledged", async || (count() >= goal).then_some(())).await;
    }

    /// Stops, and checks that the log holds exactly the acknowledged writes, each once and at the
    /// revision on its receipt.
    pub async fn verify(self, world: &World) {
        self.stop.cancel();
        self.writers.join_all().await;
        let mut logged = BTreeMap::new();
        for event in world.all(GetLog::default()).await.unwrap().events {
            if let Body::Written(written) = event.body {
                let value = written.episodes[0].value.as_str().unwrap().to_owned();
                assert_eq!(logged.insert(value, event.revision), None, "a write was doubled");
            }
        }
        assert_eq!(logged, *self.acknowledged.lock().unwrap());
    }
}
