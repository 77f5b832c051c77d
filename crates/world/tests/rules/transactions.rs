//! All steps apply at one revision, or none does.

use mwa_protocol::{Status::*, *};
use serde_json::{Value as Json, json};

use crate::table::*;

fn writes(steps: Json) -> Transact {
    from(json!({"agent": "a", "writes": steps}))
}

#[test]
fn constraints_are_checked_on_the_result() {
    let mut table = Table::new(with(
        graph("low high"),
        json!({"hard_constraints": [{"cel": "low + 1 == high"}]}),
    ));
    let pair =
        |low, high| writes(json!([{"node": "low", "value": low}, {"node": "high", "value": high}]));
    table.call(pair(1, 2));
    assert_eq!(table.call(pair(5, 6)).status, Applied);
    assert_eq!(table.call(pair(7, 9)).status, Rejected);
    assert_eq!(table.call(pair(5, 9)).status, Rejected);
    assert_eq!((table.value("low"), table.value("high")), (json!(5), json!(6)));
}

#[test]
fn a_step_that_would_be_contested_rejects_them_all() {
    let mut table = Table::of("n m");
    table.write("b", "m", "theirs");
    let receipt = table.call(writes(json!([{"node": "n", "value": 1}, {"node": "m", "value": 1}])));
    assert_eq!(
        receipt.receipts.iter().map(rule).collect::<Vec<_>>(),
        [Rule::Transaction, Rule::Conflict]
    );
    assert!(table.fact("n").is_none() && table.conflicts().is_empty());
}

#[test]
fn steps_rest_on_each_other_in_any_order() {
    let mut table = Table::of("p>c gone>c");
    table.write("a", "gone", 1);
    let read = table.based_on(&["p"]);
    let mut steps =
        writes(json!([{"node": "c", "value": 1, "based_on": read}, {"node": "p", "value": 1}]));
    steps.retractions.push(from(json!({"node": "gone", "reason": "done"})));
    steps.id = Some("once".into());
    let receipt = table.call(steps.clone());
    assert!(table.is_settled() && table.call(steps) == receipt);
    assert_eq!(table.fact("c").unwrap().inputs["p"], receipt.revision);
}

#[test]
fn a_step_compares_and_sets_on_any_strategy() {
    let mut table = Table::new(json!({"nodes": {"n": {"strategy": "last_write_wins"}}}));
    table.write("b", "n", 1);
    assert_eq!(
        table.call(writes(json!([{"node": "n", "value": 2, "based_on": {"n": 0}}]))).status,
        Rejected
    );
}

#[test]
fn a_bad_transaction_is_refused_with_its_place() {
    let mut table = Table::of("n item[key]");
    let step = |node: &str, bytes| json!({"node": node, "value": "x".repeat(bytes)});
    let many = |count, bytes| (0..count).map(|key| step(&format!("item[{key}]"), bytes)).collect();
    for (steps, mention) in [
        (json!([step("n", 1), step("nope", 1)]), "writes[1]"),
        (json!([step("n", 1), step("n", 2)]), "two steps"),
        (json!([]), "empty"),
        (many(limits::TRANSACTION_STEPS + 1, 1), "limit is 1000"),
        (many(5, 250_000), "too large"),
    ] {
        let problem = table.refuse(writes(steps));
        assert!(problem.detail.contains(mention), "{problem}");
    }
}

#[test]
fn a_merged_list_goes_stale_when_another_step_changes_what_its_old_items_rest_on() {
    for agent in ["user", "b"] {
        let map =
            json!({"nodes": {"brief": {"affects": ["ideas"]}, "ideas": {"strategy": "merge"}}});
        let mut table = Table::new(map);
        table.write(agent, "brief", "old");
        table.write("a", "ideas", json!(["from the old brief"]));
        let writes =
            json!([{"node": "brief", "value": "new"}, {"node": "ideas", "value": ["more"]}]);
        table.call(from::<Transact>(json!({"agent": agent, "writes": writes})));
        assert_eq!(table.value("ideas"), json!(["from the old brief", "more"]));
        assert_eq!(table.stale(), ["ideas"]);
    }
}
