//! Changing the map of a live world.

use mwa_protocol::*;
use serde_json::{Value as Json, json};

use crate::table::*;

fn apply(map: Json, preview: bool) -> ApplyMap {
    ApplyMap { map: map.into(), if_match: None, preview }
}

fn filled(edges: &str, nodes: &[&str]) -> Table {
    let mut table = Table::of(edges);
    nodes.iter().for_each(|node| _ = table.write("x", node, 1));
    table
}

#[test]
fn the_same_map_changes_nothing_and_another_shows_the_difference() {
    let mut table = Table::of("a>b");
    assert!(!table.call(Create { map: graph("a>b").into() }).created);
    assert!(!table.call(apply(graph("a>b"), false)).applied);
    let problem = table.refuse(Create { map: graph("a>b extra").into() });
    assert!(problem.code == Code::MapDiffers && problem.detail.contains("extra"));
    let outdated = ApplyMap { if_match: Some(Revision(7)), ..apply(graph("a"), false) };
    assert_eq!(table.refuse(outdated).code, Code::MapOutdated);
}

#[test]
fn a_new_edge_makes_the_child_stale_as_previewed() {
    let mut table = filled("a b>c", &["a", "b", "c"]);
    table.produces("p", &["b"]);
    assert_eq!(names(&table.call(apply(graph("a>b b>c"), true)).stale), ["b", "c"]);
    assert!(table.is_settled());
    table.call(apply(graph("a>b b>c"), false));
    assert!(table.redo("p").inputs.contains_key("a"));
    table.call(apply(graph("a b>c"), false));
    assert!(table.is_settled());
}

#[test]
fn a_removed_node_is_closed_and_keeps_its_past() {
    let mut table = filled("a>b", &["a", "b"]);
    table.watches("w", &["a", "b"]);
    let conflict = table.write("y", "a", 2).revision;
    let before = table.revision();
    assert_eq!(names(&table.call(apply(graph("b"), false)).closed), ["a"]);
    assert!(table.fact("a").is_none() && table.read("a", json!({"at": before})).is_some());
    assert_eq!((table.stale(), rule(&table.receipt(conflict))), (vec!["b".to_owned()], Rule::Void));
    assert_eq!(
        table.refuse(from::<Write>(json!({"agent": "x", "node": "a", "value": 1}))).code,
        Code::UnknownNode
    );
    assert_eq!(table.call(GetMap { at: Some(before) }).map, graph("a>b").into());
    assert!(table.view().waiting[0].detail.starts_with("a has left the map"));
    table.update("x", "b", 1);
    assert!(table.is_settled());
}

#[test]
fn a_map_that_standing_facts_violate_is_refused_with_the_list() {
    let mut table = filled("a b item[key]", &["a", "b", "item[k]"]);
    let nodes = json!({"a": {}, "b": {}, "item[key]": {"schema": {"type": "string"}}});
    let strict = json!({"nodes": nodes, "hard_constraints": ["a 1 incompatible with b 1"]});
    assert_eq!(table.call(apply(strict.clone(), true)).violations.len(), 2);
    let problem = table.refuse(apply(strict, false));
    assert!(problem.code == Code::MapViolated && problem.items[0].contains("item[k]"));
}

#[test]
fn a_new_family_gets_a_member_for_each_key_above_it() {
    let mut table = filled("file[path] review", &["file[a]", "file[b]", "review"]);
    table.produces("p", &["review"]);
    table.call(apply(graph("file[path]>review[path]"), false));
    assert_eq!(table.redos("p").len(), 2);
}

#[test]
fn a_redo_is_sent_anew_when_its_parents_change() {
    let mut table = filled("a>b", &["a"]);
    table.produces("p", &["b"]);
    table.redo("p");
    table.call(apply(graph("b"), false));
    assert!(table.redo("p").inputs.is_empty());
}

#[test]
fn a_large_world_is_previewed_on_a_copy_that_later_writes_do_not_reach() {
    let mut table = Table::of("style part[k]").without_twin();
    for key in 0..2000 {
        table.write("x", &format!("part[{key}]"), 1);
    }
    table.write("x", "style", 1);
    let preview = apply(graph("style>part[k]"), true);
    let expected = table.call(preview.clone());
    assert_eq!(expected.stale.len(), 2000);
    assert!(table.engine.preview_later(&apply(graph("style"), false).into()).is_none());
    let later = table.engine.preview_later(&preview.into()).unwrap();
    table.write("x", "part[late]", 1);
    assert_eq!(later(), Ok(expected.into()));
}
