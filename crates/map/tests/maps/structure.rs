//! Order, cycles, families and size.

use mwa_map::{DeclarationId, HarnessMap};
use mwa_protocol::Code;
use serde_json::{Map, json};

use crate::{assert_mentions, load, names, node};

#[test]
fn dependency_order_breaks_ties_by_order_then_name_and_keeps_cycles_together() {
    let map = load(json!({"nodes": {
        "end": {"order": 0},
        "draft": {"order": 9, "affects": ["critique", "end", "end"]},
        "critique": {"order": 1, "affects": ["draft"]},
        "notes": {"order": 5},
        "brief": {"affects": ["draft", "brief"]},
        "aside": {},
    }}));
    assert_eq!(names(&map, map.ids()), ["aside", "brief", "critique", "draft", "end", "notes"]);
    let cycles: Vec<_> = map.declarations().iter().map(|node| node.cycle).collect();
    assert_eq!(cycles, [None, None, Some(2), Some(2), None, None]);

    let [brief, draft] = ["brief", "draft"].map(|name| map.find(&node(name)).unwrap());
    assert_eq!(names(&map, map.declaration(draft).parents.clone()), ["brief", "critique"]);
    assert_eq!(names(&map, map.declaration(draft).children.clone()), ["critique", "end"]);
    assert_eq!(names(&map, map.downstream(brief)), ["critique", "draft", "end"]);
    assert_eq!(names(&map, map.upstream(draft)), ["brief", "critique", "draft"]);
}

#[test]
fn a_family_is_resolved_by_member_and_selected_whole_or_by_member() {
    let map = load(json!({"nodes": {
        "plan": {"affects": ["review"]},
        "review[file]": {"affects": ["score[n]"]},
        "score[n]": {},
    }}));
    let (plan, review) = (DeclarationId(0), DeclarationId(1));
    assert_eq!(names(&map, map.downstream(plan)), ["review[file]", "score[n]"]);
    assert_eq!(map.find(&node("review[app/[id].tsx]")), Some(review));

    for (name, expected) in [
        ("plan", (plan, None)),
        ("review", (review, None)),
        ("review[file]", (review, None)),
        ("review[a.rs]", (review, Some("a.rs"))),
    ] {
        assert_eq!(map.select(&node(name)).unwrap(), expected);
    }
    for (name, hint) in [
        ("review", "is a family"),
        ("review[]", "is a family"),
        ("plan[x]", "not a family"),
        ("reveiw[a.rs]", "Did you mean `review[file]`?"),
        ("weather", "`plan`, `review[file]`, `score[n]`"),
    ] {
        let problem = map.resolve(&node(name)).unwrap_err();
        assert_eq!(problem.code, Code::UnknownNode);
        assert_mentions(&problem.detail, &[name, hint]);
        assert_eq!(map.select(&node(name)).is_ok(), name == "review");
    }
}

fn numbered(count: usize, affects: impl Fn(usize) -> Vec<usize>) -> HarnessMap {
    let name = |number: usize| format!("n{number}");
    let declare = |number| {
        let affects: Vec<_> = affects(number).into_iter().map(name).collect();
        (name(number), json!({"affects": affects}))
    };
    let nodes: Map<_, _> = (0..count).map(declare).collect();
    HarnessMap::parse("large.json", &json!({"nodes": nodes}).to_string()).unwrap()
}

#[test]
fn deep_chains_and_long_cycles_load() {
    let chain = numbered(10_000, |number| (number + 1..10_000).take(1).collect());
    assert_eq!(chain.downstream(DeclarationId(0)).len(), 9_999);
    assert_eq!(chain.declarations()[9_999].name.as_str(), "n9999");

    let ring = numbered(10_000, |number| vec![(number + 1) % 10_000]);
    assert_eq!(ring.upstream(DeclarationId(5)).len(), 10_000);
}

#[test]
fn a_hundred_thousand_nodes_load() {
    let map = numbered(100_000, |number| if number == 0 { (1..100_000).collect() } else { vec![] });
    assert_eq!(map.declarations()[0].children.len(), 99_999);
    assert_eq!(map.upstream(map.find(&node("n99999")).unwrap()), [DeclarationId(0)]);
}
