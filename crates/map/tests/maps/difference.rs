//! Comparing two maps.

use serde_json::json;

use crate::load;

#[test]
fn two_spellings_of_one_map_do_not_differ() {
    let short = load(json!({
        "nodes": {"a": {"affects": ["b", "c"], "schema": {"minimum": 1}}, "b": {}, "c[key]": {}},
        "hard_constraints": ["a x is incompatible with b y", {"cel": "a != c"}],
    }));
    let long = load(json!({
        "lap_budget": 25,
        "authority": {"planner": 0},
        "conflict_resolution": {"default_strategy": "arbiter", "auto_resolve_threshold": 0.85},
        "hard_constraints": [{"cel": "a != c"}, "B Y không compatible với A X."],
        "nodes": {
            "c[key]": {"impact": "medium", "order": 1, "description": ""},
            "b": {"affects": [], "strategy": "arbiter"},
            "a": {"schema": {"minimum": 1.0}, "affects": ["c[key]", "b"]},
        },
    }));
    assert_eq!(short.difference(&long), [""; 0]);
}

#[test]
fn every_change_has_a_line() {
    let before = load(json!({
        "nodes": {"a": {"affects": ["b"]}, "b": {}, "old": {}},
        "hard_constraints": ["a x is incompatible with b y"],
    }));
    let after = load(json!({
        "authority": {"user": 0},
        "conflict_resolution": {"auto_resolve_threshold": 0.5},
        "nodes": {"a": {"impact": "high", "writers": [], "affects": ["new"]}, "b[key]": {}, "new": {}},
        "hard_constraints": ["a x is incompatible with b z"],
    }));
    let expected = [
        r#"authority changes from {} to {"user":0}"#,
        "auto_resolve_threshold changes from 0.85 to 0.5",
        r#"node `a`: impact changes from "medium" to "high""#,
        "node `a`: writers changes from none to []",
        r#"node `b`: name changes from "b" to "b[key]""#,
        "node removed: `old`",
        "node added: `new`",
        "edge removed: `a` affects `b`",
        "edge added: `a` affects `new`",
        "constraint removed: a x is incompatible with b y",
        "constraint added: a x is incompatible with b z",
    ];
    assert_eq!(before.difference(&after), expected);
}
