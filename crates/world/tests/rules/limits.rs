//! The limits past which a write is rejected, or a list is cut.

use mwa_protocol::{limits::*, *};
use mwa_world::{Engine, MemoryStore};
use serde_json::json;

use crate::{stored::Opened, table::*};

#[test]
fn a_full_conflict_takes_no_further_value_but_further_support() {
    // Not on a table, whose replays of so large a conflict would take long.
    let mut world = Opened { engine: Engine::new(MemoryStore::default()), now: Time::default() };
    world.run(&json!({"op": "create", "map": graph("n")})).unwrap();
    let mut write = |agent: usize, value: usize| {
        let write =
            json!({"op": "write", "agent": format!("a{agent}"), "node": "n", "value": value});
        from::<Receipt>(world.run(&write).unwrap())
    };
    write(0, 0);
    (1..=RIVALS).for_each(|rival| assert_eq!(write(rival, rival).status, Status::Contested));
    assert_eq!(rule(&write(RIVALS + 1, RIVALS + 1)), Rule::Conflict);
    let conflict = write(RIVALS + 1, 1).conflict.unwrap();

    world.run(&json!({"op": "judge", "conflict": conflict})).unwrap();
    let judged = world.engine.call(GetConflict { conflict }, world.now).unwrap();
    assert_eq!(judged.resolution.unwrap().scoring.len(), LISTED);
}

#[test]
fn one_write_retracts_only_so_many_facts() {
    let constraint = json!({"hard_constraints": ["mode strict is incompatible with item loose"]});
    let mut table = Table::new(with(graph("mode item[key]"), constraint));
    (0..=CLASHES).for_each(|key| _ = table.write("a", &format!("item[{key}]"), "loose"));
    assert_eq!(table.write("user", "mode", "strict").status, Status::Rejected);
    table.retract("a", "item[0]", "one too many");
    assert_eq!(table.write("user", "mode", "strict").status, Status::Applied);
    assert_eq!(table.view().facts.len(), 1);
}

#[test]
fn long_lists_are_cut() {
    let mut table = Table::of("source>item[key]");
    (0..=LISTED).for_each(|agent| _ = table.write(&format!("a{agent}"), "source", 1));
    assert_eq!(table.fact("source").unwrap().supporters.len(), LISTED);
    (0..=WAITING).for_each(|key| _ = table.write("a", &format!("item[{key}]"), 1));
    table.write("user", "source", 2);
    let view = table.view();
    assert_eq!((view.waiting.len(), view.facts.len()), (WAITING, DEFAULT_PAGE));
    assert!(view.next.is_some());
}
