//! Maps that load: defaults, settings, schemas, and files as people save them.

use mwa_map::{HarnessMap, Impact, Strategy};
use mwa_protocol::{AgentName, Confidence, Value};
use serde_json::{Value as Json, json};

use crate::{assert_mentions, load};

fn agent(name: &str) -> AgentName {
    AgentName::new(name).unwrap()
}

fn weights(given: Json) -> [f64; 4] {
    let map = load(json!({"nodes": {"a": {}}, "conflict_resolution": {"scoring_weights": given}}));
    let weights = map.weights();
    [
        weights.structural_importance,
        weights.causal_depth,
        weights.downstream_impact,
        weights.confidence,
    ]
    .map(|weight| (weight * 1e6).round() / 1e6)
}

#[test]
fn what_is_left_out_has_a_default() {
    let map = load(json!({"nodes": {"a": {"affects": null}}, "hard_constraints": null}));
    let node = &map.declarations()[0];
    assert_eq!((node.impact, node.order, node.strategy), (Impact::Medium, 1, Strategy::Arbiter));
    assert!(node.admits(&agent("anyone")) && node.check(&Value::from(json!([1]))).is_ok());
    assert_eq!(map.threshold(), Confidence::new(0.85).unwrap());
    assert_eq!((map.lap_budget(), map.domain(), map.guidance()), (25, None, None));
    assert_eq!(weights(json!(null)), [0.35, 0.25, 0.25, 0.15]);
}

#[test]
fn settings_are_read() {
    let map = load(json!({
        "version": 2, "domain": "shop", "guidance": ["Be fair.", "Be brief."], "lap_budget": 3.0,
        "conflict_resolution": {"default_strategy": "reject", "auto_resolve_threshold": 1},
        "nodes": {
            "a": {"impact": "CRITICAL", "writers": ["planner"]},
            "b": {"impact": "low", "strategy": "merge", "writers": []},
        },
    }));
    assert_eq!((map.version(), map.domain(), map.lap_budget()), (Some("2"), Some("shop"), 3));
    assert_eq!(map.guidance(), Some("Be fair.\nBe brief."));
    assert_eq!(map.threshold(), Confidence::new(1.0).unwrap());
    let [a, b] = map.declarations() else { panic!("two nodes") };
    assert_eq!((a.impact.weight(), a.strategy), (1.0, Strategy::Reject));
    assert_eq!((b.impact.weight(), b.strategy), (0.25, Strategy::Merge));
    assert!(a.admits(&agent("planner")) && !a.admits(&agent("coder")));
    assert!(b.admits(&agent("user")) && !b.admits(&agent("planner")));
}

#[test]
fn weights_left_out_share_the_rest() {
    assert_eq!(weights(json!({"confidence": 0.15})), [0.35, 0.25, 0.25, 0.15]);
    assert_eq!(
        weights(json!({"structural_importance": 0.5, "confidence": 0.1})),
        [0.5, 0.2, 0.2, 0.1]
    );
    assert_eq!(weights(json!({"confidence": 1})), [0.0, 0.0, 0.0, 1.0]);
    for confidence in [0.14, 0.16] {
        let all = json!({"structural_importance": 0.35, "causal_depth": 0.25,
                         "downstream_impact": 0.25, "confidence": confidence});
        assert_eq!(weights(all), [0.35, 0.25, 0.25, confidence]);
    }
}

#[test]
fn user_outranks_all_unless_the_map_ranks_it() {
    let map = load(json!({"nodes": {"a": {}}, "authority": {"lead": 999_999_999, "intern": -1}}));
    let rank = |name| map.authority(&agent(name));
    assert!(rank("user") > rank("lead"));
    assert_eq!((rank("other"), rank("intern")), (0, -1));
    let ranked = load(json!({"nodes": {"a": {}}, "authority": {"lead": 5, "user": 1}}));
    assert_eq!(ranked.authority(&agent("user")), 1);
}

#[test]
fn notes_and_labels_are_kept_and_change_nothing() {
    let text = r#"{
        "$schema": "./map.schema.json", "name": "Shop", "metadata": {"owner": "ops"},
        "_comment": "one", "_comment": "two",
        "nodes": {"_comment": "inputs", "_private": {}, "a": {"tags": ["x"], "x-colour": "red"}},
        "conflict_resolution": {"description": "defaults", "scoring_weights": {"//": "none"}}
    }"#;
    let map = HarnessMap::parse("shop.json", text).unwrap();
    assert_eq!(map.difference(&load(json!({"nodes": {"a": {}, "_private": {}}}))), [""; 0]);
    assert_eq!(map.document(), &serde_json::from_str::<Json>(text).unwrap());
}

#[test]
fn a_map_saved_on_windows_is_the_same_map() {
    let clean = mwa_map::shipped("software_development").unwrap();
    let saved = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
    let [clean, saved] = [clean, &saved].map(|text| HarnessMap::parse("map.json", text).unwrap());
    assert_eq!(clean.document(), saved.document());
}

#[test]
fn a_schema_names_the_place_and_the_cause() {
    let schema = json!({
        "type": "object",
        "properties": {"counts": {"items": {"$ref": "#/$defs/count"}}, "due": {"format": "date"}},
        "$defs": {"count": {"type": "integer", "minimum": 0}},
    });
    let map = load(json!({"nodes": {"a": {"schema": schema}}}));
    let node = &map.declarations()[0];
    let check = |value: Json| node.check(&value.into());
    assert_eq!(node.schema(), Some(&schema));
    assert_eq!(check(json!({"counts": [1, 2.0], "due": "2030-01-31"})), Ok(()));
    assert_mentions(
        &check(json!({"counts": [1, -2]})).unwrap_err(),
        &["/counts/1", "-2", "minimum"],
    );
    assert_mentions(&check(json!({"due": "soon"})).unwrap_err(), &["/due", "date"]);
    let long = check(json!("x".repeat(100_000))).unwrap_err();
    assert!(long.len() < 200 && long.contains("object"), "{long}");
}

#[test]
fn a_schema_that_refers_only_to_itself_terminates() {
    let map = load(json!({"nodes": {"a": {"schema": {"$ref": "#", "type": "integer"}}}}));
    let check = |value: Json| map.declarations()[0].check(&value.into());
    assert!(check(json!(1)).is_ok() && check(json!("x")).is_err());
}
