//! Constraints in CEL: names, numbers, failures and limits.

use mwa_map::HarnessMap;
use mwa_protocol::Value;
use serde_json::{Value as Json, json};

use crate::{assert_mentions, check, constrained, load, names, refusal};

fn evaluate(expression: &str, values: Json) -> Result<(), String> {
    check(json!({"cel": expression}), values)
}

#[test]
fn numbers_mix_however_they_are_written() {
    let expressions = [
        "a == 7 && a == 7.0 && a > 6.5 && a in [7.0] && b < 1",
        "a + b == 7.5 && a - b == 6.5 && a * 1.5 == 10.5 && -a < 0",
        "a / 2 == 3.5 && a / b == 14 && a % 2 == 1 && [1, 2][a / 7] == 2",
        "size([a]) + b == 1.5 && type(a) == int",
    ];
    for expression in expressions {
        for seven in [json!(7), json!(7.0)] {
            assert_eq!(evaluate(expression, json!({"a": seven, "b": 0.5})), Ok(()), "{expression}");
        }
    }
    assert_eq!(
        evaluate("a < b", json!({"a": 7, "b": 0.5})).unwrap_err(),
        "`a` is 7 and `b` is 0.5"
    );
}

#[test]
fn the_standard_functions_and_macros_work() {
    let values = json!({"a": {"tags": ["x", "yy"], "due": "2030-01-02T00:00:00Z"}, "b": "abc"});
    let expressions = [
        "has(a.tags) && !has(a.owner) && 'due' in a && a['tags'][0] == 'x'",
        "a.tags.all(tag, size(tag) < 3) && a.tags.exists(tag, tag == 'x')",
        "a.tags.exists_one(tag, tag == 'yy') && a.exists(key, key == 'due')",
        "a.tags.filter(tag, tag != 'x').map(tag, tag + '!') + ['z'] == ['yy!', 'z']",
        "b.startsWith('a') && b.contains('b') && b.matches('^[a-c]+$') && b.size() == 3",
        "matches(b, 'b') && !b.matches('^b') && a.tags.all(tag, tag.matches('^[xy]+$'))",
        "timestamp(a.due) - timestamp('2030-01-01T00:00:00Z') == duration('24h')",
        "(b == 'abc' ? {'n': int('4')} : {'n': 0}).n == 4 && string(1) + b == '1abc'",
    ];
    for expression in expressions {
        assert_eq!(evaluate(expression, values.clone()), Ok(()), "{expression}");
        assert!(
            !evaluate(&format!("!({expression})"), values.clone()).unwrap_err().contains("can't")
        );
    }
}

#[test]
fn nodes_are_named_once_each_and_loop_variables_are_not_nodes() {
    let expression = "b.all(a, a > 0) && node('release date') != review && b != [] && type == 'x'";
    let map = load(constrained(json!({"cel": expression})));
    let named = map.constraints()[0].nodes.clone();
    assert_eq!(names(&map, named.clone()), ["b", "release date", "review[file]", "type"]);
    for id in map.ids() {
        assert_eq!(map.declaration(id).constraints == [0], named.contains(&id));
    }
    let values = json!({"b": [1], "release date": 1, "review": 2, "type": "x"});
    assert_eq!(evaluate(expression, values), Ok(()));
    assert_eq!(evaluate("b.all(a, a < node('a'))", json!({"a": 2, "b": [1]})), Ok(()));
}

#[test]
fn a_failure_counts_as_broken_and_says_why() {
    let cases = [
        ("a.missing == 1", json!({}), "missing"),
        ("a < 5", json!("x"), "can't be evaluated when `a` is \"x\""),
        ("1 / a > 0", json!(0), "zero"),
        ("a + 1 > 0", json!(i64::MAX), "Overflow"),
        ("a.matches('1')", json!(1), "can't be evaluated"),
        ("a", json!(1), "not bool"),
    ];
    for (expression, value, hint) in cases {
        assert_mentions(&evaluate(expression, json!({"a": value})).unwrap_err(), &[hint]);
    }
}

#[test]
fn the_authors_message_explains_a_breach() {
    let reason = check(json!({"cel": "a < 5", "message": "Keep it small"}), json!({"a": 9}));
    assert_eq!(reason.unwrap_err(), "Keep it small (`a` is 9)");
}

#[test]
fn cost_is_bounded_whatever_makes_it_grow() {
    let values = json!({"a": (0..5_000).collect::<Vec<_>>()});
    assert_eq!(evaluate("a.all(x, x >= 0)", values.clone()), Ok(()));
    assert_eq!(evaluate("size(a.filter(x, x >= 0)) == 5000", values.clone()), Ok(()));
    let wide = ".map(x, [x, x, x, x, x, x, x, x])".repeat(12);
    for expression in ["a.all(x, x in a) || true", &format!("size([a]{wide}) > 0")] {
        assert_mentions(&evaluate(expression, values.clone()).unwrap_err(), &["cost limit"]);
    }
}

#[test]
fn a_bad_expression_is_refused_at_load() {
    let cases = [
        ("a <", "doesn't compile"),
        ("", "doesn't compile"),
        ("1 < 2", "names no node"),
        ("[1].all(a, a > 0)", "names no node"),
        ("a < reviw", "Did you mean `review[file]`?"),
        ("[1].all(x, x > 0) && x > a", "no node `x`"),
        ("node(a) > 1", "one name in quotes"),
        ("node('release day') > 1", "Did you mean `release date`?"),
        ("len(a) > 1", "unknown function `len`"),
        ("a.matches('(')", "unclosed group"),
        ("a.matches(b)", "fixed pattern"),
        ("a == Thing{x: 1}", "message type"),
        (&format!("{}a", "a || ".repeat(500)), "longer than"),
    ];
    for (expression, hint) in cases {
        let refusal = refusal(constrained(json!({"cel": expression})));
        assert_mentions(&refusal, &["$.hard_constraints[0].cel", hint]);
    }
}

/// Test threads have the same 2 MiB of stack as the server's workers.
#[test]
fn nesting_is_refused_before_it_overflows_the_stack() {
    let shapes = [
        ("(", ")"),
        ("[", "]"),
        ("{1: ", "}"),
        ("dyn(", ")"),
        ("a + ", ""),
        ("", ".x"),
        ("", "[0]"),
        ("a ? a : ", ""),
        ("[1].all(x, ", ")"),
    ];
    for (open, close) in shapes {
        let nested = |depth| {
            let expression = format!("{}a{}", open.repeat(depth), close.repeat(depth));
            HarnessMap::from_document(&constrained(json!({"cel": expression})))
        };
        let deepest = (5..100).map_while(|depth| nested(depth).ok()).last().expect(open);
        let _ = deepest.constraints()[0].check(&[&Value::from(json!(false))]);
        assert_mentions(&nested(150).unwrap_err().to_string(), &["nests more than"]);
    }
}
