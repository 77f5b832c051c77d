//! Harness maps through the crate's public interface.

mod cel;
mod difference;
mod loading;
mod meaning;
mod properties;
mod refusals;
mod sentences;
mod shipped;
mod structure;

use mwa_map::{DeclarationId, HarnessMap};
use mwa_protocol::{NodeName, Problem, Value};
use serde_json::{Value as Json, json};

fn load(document: Json) -> HarnessMap {
    HarnessMap::from_document(&document).unwrap_or_else(|error| panic!("{error}"))
}

/// Everything that the API would say about a refused map.
fn refusal(document: Json) -> String {
    let problem = Problem::from(HarnessMap::from_document(&document).unwrap_err());
    if problem.items.is_empty() { problem.detail } else { problem.items.join("\n") }
}

fn node(name: &str) -> NodeName {
    NodeName::new(name).unwrap()
}

fn names(map: &HarnessMap, ids: impl IntoIterator<Item = DeclarationId>) -> Vec<&str> {
    ids.into_iter().map(|id| map.declaration(id).name.as_str()).collect()
}

/// A few nodes with awkward names, under one constraint.
fn constrained(constraint: Json) -> Json {
    json!({
        "nodes": {"a": {}, "b": {}, "release date": {}, "bộ nhớ": {}, "review[file]": {}, "type": {}},
        "hard_constraints": [constraint],
    })
}

/// Checks a constraint against values given by base name.
fn check(constraint: Json, values: Json) -> Result<(), String> {
    let map = load(constrained(constraint));
    let constraint = &map.constraints()[0];
    let value_of = |&id| Value::from(values.get(&*map.declaration(id).base).unwrap().clone());
    let values: Vec<_> = constraint.nodes.iter().map(value_of).collect();
    constraint.check(&values.iter().collect::<Vec<_>>())
}

#[track_caller]
fn assert_mentions(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is missing from: {text}");
    }
}
