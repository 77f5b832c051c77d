//! Constraint sentences: what loads, what it forbids, and what is refused.

use serde_json::{Value as Json, json};
use unicode_normalization::UnicodeNormalization;

use crate::{assert_mentions, check, constrained, refusal};

fn is_broken(sentence: &str, values: Json) -> bool {
    check(json!(sentence), values).is_err()
}

#[test]
fn every_wording_of_incompatible_is_enforced() {
    let wordings = [
        "a x is incompatible with b y.",
        "a x incompatible with b y",
        "a x is not compatible with b y",
        "a x not compatible with b y .",
        "  a  x\tisn’t compatible with b y\n",
        "a x không compatible với b y",
        "b y không tương thích với a x.",
    ];
    for wording in wordings {
        for sentence in [wording.to_owned(), wording.to_uppercase(), wording.nfd().collect()] {
            assert!(is_broken(&sentence, json!({"a": "x", "b": "y"})), "{sentence}");
            assert!(is_broken(&sentence, json!({"a": ["w", "x"], "b": ["y"]})), "{sentence}");
            assert!(!is_broken(&sentence, json!({"a": "x", "b": "yes"})), "{sentence}");
            assert!(!is_broken(&sentence, json!({"a": {"x": "x"}, "b": "y"})), "{sentence}");
        }
    }
}

#[test]
fn not_both_is_broken_only_by_a_list_with_both() {
    let wordings =
        ["a cannot be both x and y", "a can't be both y and x.", "a không thể đồng thời là x và y"];
    for wording in wordings {
        for sentence in [wording.to_owned(), wording.to_uppercase(), wording.nfd().collect()] {
            assert!(is_broken(&sentence, json!({"a": ["y", "z", "x"]})), "{sentence}");
            for allowed in [json!("x"), json!(["x", "x"]), json!("x and y"), json!(null)] {
                assert!(!is_broken(&sentence, json!({"a": allowed})), "{sentence}");
            }
        }
    }
}

#[test]
fn values_are_what_they_look_like() {
    let cases = [
        ("1.5", json!(1.5), json!(15)),
        ("1.5", json!("1.5"), json!(1)),
        ("-1", json!(-1.0), json!(1)),
        ("15s", json!("15s"), json!(15)),
        ("3.10", json!("3.10"), json!("3.1")),
        ("TRUE", json!(true), json!(1)),
        ("null", json!(null), json!("")),
        ("edge", json!("Edge"), json!("edges")),
        ("\"two words\"", json!("two words"), json!("two")),
        ("“Exact”", json!("Exact"), json!("exact")),
        ("'5'", json!("5"), json!(5)),
        ("\"not compatible with\"", json!("not compatible with"), json!("not")),
        ("nhớ", json!("nhớ".nfd().collect::<String>()), json!("nho")),
        ("9007199254740993", json!(9_007_199_254_740_993_u64), json!(9_007_199_254_740_992_u64)),
    ];
    for (written, matching, other) in cases {
        let sentence = format!("a x is incompatible with b {written}.");
        assert!(is_broken(&sentence, json!({"a": "x", "b": matching})), "{sentence}");
        assert!(!is_broken(&sentence, json!({"a": "x", "b": other})), "{sentence}");
    }
}

#[test]
fn sentences_name_nodes_of_several_words_and_families() {
    let decomposed: String = "Bộ Nhớ x incompatible with release date today".nfd().collect();
    assert!(is_broken(&decomposed, json!({"bộ nhớ": "x", "release date": "today"})));
    for family in ["review", "review[file]", "REVIEW[FILE]"] {
        let sentence = format!("{family} bad is incompatible with \"release date\" today");
        assert!(is_broken(&sentence, json!({"review": "bad", "release date": "today"})));
    }
}

#[test]
fn the_reason_gives_the_values() {
    let reason = check(json!("a x incompatible with b y"), json!({"a": "x", "b": ["y"]}));
    assert_eq!(reason.unwrap_err(), r#"`a` is "x" and `b` is ["y"]"#);
}

#[test]
fn a_sentence_that_would_not_do_what_it_says_is_refused() {
    let cases = [
        ("a must be below 5", "cel"),
        ("", "neither of the two shapes"),
        ("a is incompatible with b y", "`a` is not `NODE VALUE`"),
        ("a two words is incompatible with b y", "quotes"),
        ("a x is incompatible with b y unless tested", "`b y unless tested` is not"),
        ("a x is not incompatible with b y", "`a x is not` is not"),
        ("a >5 is incompatible with b y", "needs CEL"),
        ("a cannot be both x, y and z", "`x, y and z` is not `A and B`"),
        ("a cannot be both x and X", "against itself"),
        ("a \"x is incompatible with b y", "never closed"),
        ("reveiw x is incompatible with b y", "Did you mean `review[file]`?"),
        ("review[a.rs] x is incompatible with b y", "one member"),
    ];
    for (sentence, hint) in cases {
        assert_mentions(&refusal(constrained(json!(sentence))), &["$.hard_constraints[0]", hint]);
    }
}

#[test]
fn letter_case_never_picks_between_two_nodes() {
    let map = |sentence| json!({"nodes": {"ab": {}, "Ab": {}}, "hard_constraints": [sentence]});
    assert_mentions(&refusal(map("AB cannot be both x and y")), &["no node `AB`"]);
    let exact = crate::load(map("Ab cannot be both x and y"));
    assert_eq!(crate::names(&exact, exact.constraints()[0].nodes.clone()), ["Ab"]);
}
