//! The limits past which a write is rejected, or a list is cut.

use mwa_protocol::{limits::*, *};
use serde_json::json;

use crate::table::*;

#[test]
fn a_full_conflict_takes_no_further_value_but_further_support() {
    let mut table = Table::of("n");
    table.slow_arbiter = true;
    table.write("first", "n", "standing");
    let mut challenge = |agent: usize, value: usize| {
        table
            .call(from::<Write>(json!({"agent": format!("a{agent}"), "node": "n", "value": value})))
    };
    let conflict = challenge(0, 0).conflict.unwrap();
    (1..RIVALS).for_each(|rival| assert_eq!(challenge(rival, rival).status, Status::Contested));
    assert_eq!(rule(&challenge(RIVALS, RIVALS)), Rule::Conflict);
    assert_eq!(challenge(RIVALS, 0).status, Status::Contested);

    table.call(Judge { conflict, consult: false });
    assert_eq!(table.call(GetConflict { conflict }).resolution.unwrap().scoring.len(), LISTED);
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
