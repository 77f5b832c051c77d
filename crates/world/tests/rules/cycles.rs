//! Cycles come to rest, or are stopped and named.

use mwa_protocol::{Status::*, *};
use serde_json::json;

use crate::table::*;

/// Answers each `redo`, checking that there is one at a time, and counts them.
fn run(table: &mut Table, mut produce: impl FnMut(&Redo) -> i64) -> usize {
    for runs in 0..1000 {
        match &table.redos("p")[..] {
            [] => return runs,
            [redo] => _ = table.answer("p", redo, produce(redo)),
            several => panic!("{several:?}"),
        }
    }
    panic!("it never stops");
}

fn one_more(redo: &Redo) -> i64 {
    1 + redo.inputs.values().filter_map(|value| value.as_i64()).max().unwrap_or(0)
}

#[test]
fn a_cycle_that_converges_settles() {
    let mut table = Table::of("brief>draft draft>review review>draft,final");
    table.produces("p", &["draft", "review", "final"]);
    assert!(table.redos("p").is_empty());
    table.write("user", "brief", 0);
    let mut finals = 0;
    run(&mut table, |redo| {
        finals += i32::from(redo.node.as_str() == "final");
        one_more(redo).min(6)
    });
    assert!(table.is_settled() && table.value("final") == 6 && finals == 1);
}

#[test]
fn a_ring_of_producers_is_stopped_named_and_resumed() {
    let mut table = Table::of("a>b b>c c>a x>y");
    table.produces("p", &["a", "b", "c"]);
    let runs = run(&mut table, one_more);
    assert!((72..=78).contains(&runs), "{runs}");
    let stopped = table.view().waiting.remove(0);
    assert_eq!((stopped.cause, names(&stopped.cycle)), (Cause::LapBudget, vec!["a", "b", "c"]));

    table.produces("q", &["y"]);
    table.write("user", "x", 1);
    table.redo("q");
    let resume = |agent| from::<Resume>(json!({"agent": agent, "node": "b"}));
    assert_eq!(table.refuse(resume("p")).code, Code::Forbidden);
    table.call(resume("user"));
    assert_eq!(run(&mut table, one_more), 75);
}

#[test]
fn a_new_outside_change_gives_a_stopped_cycle_a_new_budget() {
    let mut table = Table::new(with(graph("in>a a>b b>a"), json!({"lap_budget": 3})));
    table.produces("p", &["a", "b"]);
    for input in [0, 1000] {
        table.write("user", "in", input);
        assert_eq!(run(&mut table, one_more), 6);
    }
}

#[test]
fn a_ring_of_watchers_off_the_map_is_stopped_too() {
    let mut table = Table::of("a b c");
    let ring = [("wa", "a", "b"), ("wb", "b", "c"), ("wc", "c", "a")];
    ring.iter().for_each(|(agent, watched, _)| table.watches(agent, &[watched]));
    table.write("wc", "a", 0);
    let rejected =
        ring.iter().cycle().zip(1..200).find_map(|((agent, watched, written), value)| {
            let based_on = table.based_on(&[watched, written]);
            Some(table.send(agent, written, value, json!({"based_on": based_on})))
                .filter(|receipt| receipt.status != Applied)
        });
    assert_eq!(rule(&rejected.unwrap()), Rule::LapBudget);
    assert_eq!(table.view().waiting[0].cycle.len(), 3);
}

#[test]
fn a_backlog_of_ordinary_writes_is_no_loop() {
    let mut table = Table::of("in>out a>b b>a");
    table.produces("p", &["out"]);
    for value in 0..10_000 {
        assert_eq!(table.write("feed", ["a", "b"][value % 2], value).status, Applied);
        assert_eq!(table.write("feed", "in", value).status, Applied);
        if value % 100 == 0 {
            let redo = table.redo("p");
            assert_eq!(table.answer("p", &redo, value).status, Applied);
        }
    }
}

#[test]
fn a_cycle_closed_by_a_recorded_input_does_not_deadlock() {
    let mut table = Table::of("top>a a>b");
    table.write("p", "b", 1);
    let read = table.based_on(&["b"]);
    table.send("p", "a", 1, json!({"based_on": read}));
    table.write("user", "top", 1);
    table.produces("p", &["a", "b"]);
    assert_eq!(run(&mut table, |_| 1), 2);
    assert!(table.is_settled());
}
