//! The projector beside bare `UNWIND` batches that build the same episodes and facts, in turns.
//! `MWA_BENCH_BATCH` sets the writes in a batch; as a test it is tiny and asserts only the result.

use std::time::Instant;

use neo4rs::BoltType;
use serde_json::{Value as Json, json};

use crate::support::World;

const ROUNDS: u64 = 8;
const NODES: u64 = 100;

/// Each node has an agent of its own, and all but the first have one parent.
async fn world() -> World {
    let node = |at: u64| {
        let children = [2 * at + 1, 2 * at + 2].into_iter().filter(|&child| child < NODES);
        let affects: Vec<_> = children.map(|child| format!("n{child}")).collect();
        (format!("n{at}"), json!({"impact": "low", "affects": affects}))
    };
    let mut world = World::new(json!({"nodes": (0..NODES).map(node).collect::<Json>()})).await;
    for at in 0..NODES {
        world.run(json!({"op": "register", "agent": format!("a{at}"), "watches": ["n0"]}));
    }
    world.catch_up().await;
    world
}

#[tokio::test]
async fn the_projector_and_bare_batches_build_the_same_graph() {
    let batch: u64 = std::env::var("MWA_BENCH_BATCH").map_or(30, |batch| batch.parse().unwrap());
    let (mut projected, bare) = (world().await, world().await);
    for round in 0..ROUNDS {
        let after = projected.position.revision.0;
        for write in round * batch..(round + 1) * batch {
            let at = write % NODES;
            projected.set(&format!("a{at}"), &format!("n{at}"), format!("{write:0198}"));
        }
        let began = Instant::now();
        projected.catch_up().await;
        let projector_rate = batch as f64 / began.elapsed().as_secs_f64();

        let span = [("after", after as i64), ("until", projected.position.revision.0 as i64)];
        let dump = projected.rows(include_str!("../../cypher/bench/dump.cypher"), span).await;
        let rows = [("rows", dump[0].get::<BoltType>("rows").unwrap())];
        let began = Instant::now();
        bare.rows(include_str!("../../cypher/bench/bare.cypher"), rows).await;
        let bare_rate = batch as f64 / began.elapsed().as_secs_f64();
        println!(
            "round {round}: projector {projector_rate:.0}, bare {bare_rate:.0} writes a second"
        );
    }
    for world in [&projected, &bare] {
        let counts = world.graph.counts(&world.name).await.unwrap();
        let writes = ROUNDS * batch;
        let (structure, inputs) = (2 * NODES - 1, writes - writes.div_ceil(NODES));
        assert_eq!((counts.episodes, counts.facts), (writes, writes));
        assert_eq!(counts.relationships, structure + 4 * writes + (writes - NODES) + inputs);
        world.graph.clear(&world.name).await.unwrap();
    }
}
