//! Seeded random input: no parser panics, and the graph agrees with a plain search.

use std::collections::BTreeSet;

use miette::{GraphicalReportHandler, GraphicalTheme};
use mwa_map::HarnessMap;
use mwa_protocol::Value;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use serde_json::{Map, Value as Json, json};

use crate::{constrained, load, names, node};

const SENTENCE_PARTS: &[&str] = &[
    "a ",
    "b ",
    "x ",
    "is incompatible with ",
    "cannot be both ",
    "and ",
    "và ",
    "\"",
    "“",
    "'",
    ".",
    "review[",
    "]",
    "1.5 ",
    "İ",
    "\u{301}",
    " ",
    "\0",
    "release date ",
];
const CEL_PARTS: &[&str] = &[
    "a", "b", "x", ".", "(", ")", "[", "]", "{", "}", ",", ":", "?", "==", "&&", "+", "/", "-",
    "!", " in ", "1", "1e999", "'s'", "'", "\\", "é", "\n", "`", "node(", "has(", ".all(x,", "0x",
    "b'",
];
const JSON_PARTS: &[&str] = &[
    "", "\"", "{", "}", "[", "]", ",", ":", "\\", "\\ud800", "é", "\r", "null", "1e999", "\u{feff}",
];

fn soup(parts: &'static [&'static str]) -> impl Strategy<Value = String> {
    prop::collection::vec(select(parts), 0..9).prop_map(|parts| parts.concat())
}

fn any_json() -> impl Strategy<Value = Json> {
    let leaf = prop_oneof![
        Just(Json::Null),
        any::<bool>().prop_map(Json::from),
        any::<f64>().prop_map(Json::from),
        select(&[0, 1, -1, i64::MAX, i64::MIN][..]).prop_map(Json::from),
        ".{0,4}".prop_map(Json::from),
    ];
    leaf.prop_recursive(2, 8, 3, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..3).prop_map(Json::from),
            inner.prop_map(|value| json!({"x": value})),
        ]
    })
}

fn any_expression() -> impl Strategy<Value = String> {
    let leaf =
        select(&["a", "b", "0", "-1", "0.5", "2u", "'é'", "null", "[]", "duration('1h')"][..]);
    leaf.prop_map(str::to_owned).prop_recursive(3, 8, 2, |inner| {
        let shapes = &[
            "(L + R)",
            "(L - R)",
            "(L * R)",
            "(L / R)",
            "(L % R)",
            "(L < R)",
            "(L in R)",
            "(L || R)",
            "-(L)",
            "(L)[R]",
            "(L).x",
            "{L: R}",
            "size(L)",
            "int(L)",
            "type(L)",
            "timestamp(L)",
            "(L).matches('a+')",
            "(L).all(b, R)",
            "[L].map(b, R)",
        ];
        (select(&shapes[..]), inner.clone(), inner)
            .prop_map(|(shape, left, right)| shape.replace('L', &left).replace('R', &right))
    })
}

/// Loads the text, then uses whatever comes of it.
fn exercise(text: &str, value: Json) {
    match HarnessMap::parse("random.json", text) {
        Ok(map) => {
            let value = Value::from(value);
            for constraint in map.constraints() {
                let outcome = constraint.check(&vec![&value; constraint.nodes.len()]);
                assert_ne!(outcome, Err(String::new()));
            }
            let reloaded = HarnessMap::from_document(map.document()).unwrap();
            assert_eq!(map.difference(&reloaded), [""; 0]);
        }
        Err(error) => {
            let handler = GraphicalReportHandler::new_themed(GraphicalTheme::none());
            handler.render_report(&mut String::new(), &error).unwrap();
            assert!(error.faults().iter().all(|fault| !fault.fix().is_empty()));
        }
    }
}

fn sample() -> Json {
    json!({
        "nodes": {"a": {"impact": "high", "affects": ["bộ[k]"], "schema": {"minimum": 1}}, "bộ[k]": {}},
        "hard_constraints": ["a x incompatible with bộ y"],
        "conflict_resolution": {"scoring_weights": {"confidence": 0.5}},
        "authority": {"lead": 1},
    })
}

const SAMPLE_PLACES: &[&str] = &[
    "",
    "/nodes",
    "/nodes/a",
    "/nodes/a/impact",
    "/nodes/a/affects",
    "/nodes/a/affects/0",
    "/nodes/a/schema",
    "/nodes/a/schema/minimum",
    "/hard_constraints",
    "/hard_constraints/0",
    "/conflict_resolution",
    "/conflict_resolution/scoring_weights",
    "/conflict_resolution/scoring_weights/confidence",
    "/authority",
    "/authority/lead",
];

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn damaged_text_never_panics(place: Index, cut in 0..4_usize, patch in soup(JSON_PARTS)) {
        let text: Vec<_> = format!("{:#}", sample()).chars().collect();
        let start = place.index(text.len());
        let (before, after) = (&text[..start], &text[text.len().min(start + cut)..]);
        exercise(&(String::from_iter(before) + &patch + &String::from_iter(after)), json!("x"));
    }

    #[test]
    fn a_value_of_any_type_in_any_place_never_panics(place in select(SAMPLE_PLACES), value in any_json()) {
        let mut document = sample();
        *document.pointer_mut(place).unwrap() = value.clone();
        exercise(&format!("{document:#}"), value);
    }

    #[test]
    fn sentences_never_panic(left in soup(SENTENCE_PARTS), right in soup(SENTENCE_PARTS), value in any_json()) {
        for sentence in [format!("{left}{right}"), format!("a {left} incompatible with b {right}")] {
            exercise(&constrained(json!(sentence)).to_string(), value.clone());
        }
    }

    #[test]
    fn expressions_never_panic(text in prop_oneof![soup(CEL_PARTS), any_expression()], value in any_json()) {
        exercise(&constrained(json!({"cel": text})).to_string(), value);
    }

    #[test]
    fn the_graph_agrees_with_a_plain_search(edges in prop::collection::vec((0..8_u8, 0..8_u8), 0..14)) {
        let children = |parent: u8| {
            edges.iter().filter(move |edge| edge.0 == parent && edge.1 != parent).map(|edge| edge.1)
        };
        let reach = |start: u8| {
            (0..8).fold(BTreeSet::new(), |found: BTreeSet<u8>, _| {
                found.into_iter().chain([start]).flat_map(children).collect()
            })
        };
        let declare = |parent: u8| {
            let affects: Vec<_> = children(parent).map(|child| child.to_string()).collect();
            (parent.to_string(), json!({"affects": affects}))
        };
        let map = load(json!({"nodes": (0..8).map(declare).collect::<Map<_, _>>()}));
        let id = |number: u8| map.find(&node(&number.to_string())).unwrap();

        for (from, to) in (0..8).flat_map(|from| (0..8).map(move |to| (from, to))) {
            let (forward, back) = (reach(from).contains(&to), reach(to).contains(&from));
            prop_assert_eq!(map.downstream(id(from)).contains(&id(to)), forward);
            prop_assert_eq!(map.upstream(id(to)).contains(&id(from)), forward);
            let cycles = [from, to].map(|number| map.declaration(id(number)).cycle);
            prop_assert_eq!(cycles[0].is_some() && cycles[0] == cycles[1], forward && back);
            prop_assert!(!forward || back || id(from) < id(to), "{:?}", names(&map, map.ids()));
        }
    }
}
