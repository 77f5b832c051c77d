//! Seeded random names and sentences mean what they were built to mean. `PROPTEST_CASES` and
//! `PROPTEST_RNG_SEED` give a longer run.

use mwa_map::HarnessMap;
use mwa_protocol::{NodeName, Value, limits, parse_json};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use serde_json::{Value as Json, json};
use unicode_normalization::UnicodeNormalization;

use crate::load;

const PHRASES: &[&str] = &[
    "is incompatible with",
    "isn’t compatible with",
    "NOT Compatible WITH",
    "không tương thích với",
];
const QUOTES: &[(char, char)] = &[('"', '"'), ('\'', '\''), ('`', '`'), ('“', '”'), ('‘', '’')];
const GAPS: &[&str] = &[" ", "  ", "\t", "\u{a0}", "\r\n"];
/// Brackets, accents that compose, controls and any other character.
const NAME: &str = r"([\[\]e\u{301}\u{323}=\u{338}ᄀ ᅡ\x00\n]|.){0,8}";

/// A value as a sentence spells it, and as a writer sends it.
fn literal() -> impl Strategy<Value = (String, Json)> {
    let word = "[a-zếộßσ][a-z0-9ếộ_/-]{0,6}".prop_map(|word| (word.clone(), json!(word)));
    let text = r"( |is |incompatible |with |and |[a-zÉộ.,<\[🌍]){0,6}";
    let quoted = (text, select(QUOTES))
        .prop_map(|(text, (open, close))| (format!("{open}{text}{close}"), json!(text)));
    let scalar = prop_oneof![
        any::<i64>().prop_map(Json::from),
        any::<u64>().prop_map(Json::from),
        prop::num::f64::NORMAL.prop_map(Json::from),
        any::<bool>().prop_map(Json::from),
    ];
    prop_oneof![word, quoted, scalar.prop_map(|json| (json.to_string(), json))]
}

/// The two nodes of a sentence. No word of theirs belongs to a phrase.
fn two_nodes() -> impl Strategy<Value = [String; 2]> {
    let rest = || "[a-zộÉ_.-]{0,4}( z[a-zớ]{0,3})?";
    (rest(), rest()).prop_map(|(left, right)| [format!("x{left}"), format!("y{right}")])
}

fn document([left, right]: &[String; 2], sentence: &str) -> Json {
    json!({"nodes": {left: {}, right: {}}, "hard_constraints": [sentence]})
}

fn forbids(map: &HarnessMap, left: &Json, right: &Json) -> bool {
    map.constraints()[0].check(&[&Value::from(left.clone()), &Value::from(right.clone())]).is_err()
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_sentence_forbids_its_two_values_together_however_it_is_typed(
        nodes in two_nodes(),
        (left, left_value) in literal(),
        (right, right_value) in literal(),
        phrase in select(PHRASES),
        gap in select(GAPS),
        end in select(&["", ".", ". "][..]),
        decomposed: bool,
    ) {
        let sentence = [&nodes[0].to_uppercase(), &left, phrase, &nodes[1], &right].join(gap) + end;
        let sentence = if decomposed { sentence.nfd().collect() } else { sentence };
        let (map, other) = (load(document(&nodes, &sentence)), json!("?"));
        prop_assert!(forbids(&map, &left_value, &right_value));
        let lists = (json!([other, left_value]), json!([right_value]));
        prop_assert!(forbids(&map, &lists.0, &lists.1));
        prop_assert!(!forbids(&map, &left_value, &other) && !forbids(&map, &other, &right_value));
    }

    #[test]
    fn no_word_of_a_sentence_is_ignored(
        nodes in two_nodes(),
        extra in select(&["not", "unless", "or", "and", "only", "5", "\"b\""][..]),
        place: Index,
    ) {
        let sentence = format!("{} a is incompatible with {} b", nodes[0], nodes[1]);
        let mut words: Vec<_> = sentence.split(' ').collect();
        words.insert(place.index(words.len() + 1), extra);
        prop_assert!(HarnessMap::from_document(&document(&nodes, &words.join(" "))).is_err());
    }

    #[test]
    fn a_name_is_one_name_in_every_form(text in NAME, repeats in select(&[1, 1, 100, 400][..])) {
        let text = text.repeat(repeats);
        let composed: String = text.nfc().collect();
        let name = NodeName::new(&text);
        prop_assert_eq!(name.is_ok(), (1..=limits::NODE_NAME_BYTES).contains(&composed.len()));
        let Ok(name) = name else { return Ok(()) };
        prop_assert_eq!(&NodeName::new(&text.nfd().collect::<String>()).unwrap(), &name);
        prop_assert_eq!(&parse_json::<NodeName>(json!(name).to_string().as_bytes()).unwrap(), &name);
        match name.split() {
            (base, Some(key)) => prop_assert_eq!(&NodeName::member(base, key).unwrap(), &name),
            (whole, None) => prop_assert_eq!(whole, composed),
        }
    }

    #[test]
    fn a_declared_name_is_found_with_all_its_members(declared in NAME, key in NAME) {
        let document = json!({"nodes": {&declared: {}}});
        let Ok(map) = HarnessMap::from_document(&document) else { return Ok(()) };
        let declaration = &map.declarations()[0];
        let bare = NodeName::new(&declaration.base).unwrap();
        prop_assert_eq!(map.select(&bare).unwrap().1, None);
        prop_assert_eq!(map.find(&bare).is_some(), !declaration.family);
        let member = NodeName::member(&declaration.base, &key).unwrap();
        if declaration.family {
            prop_assert_eq!(map.find(&member).is_some(), !key.is_empty());
            prop_assert!(bare.covers(&member) && !member.covers(&bare));
        } else {
            prop_assert!(map.find(&member).is_none());
        }
    }

    #[test]
    fn an_integer_keeps_its_digits_or_is_refused(
        number in prop_oneof![any::<i128>(), (any::<i8>(), 62..66_u32).prop_map(|(near, bits)| {
            i128::from(near.signum()) * (1_i128 << bits) + i128::from(near % 3)
        })],
        text in r#"[0-9"\\u\-]{0,30}"#,
    ) {
        let json = format!("[{},{number}]", json!(text));
        let fits = i64::try_from(number).is_ok() || u64::try_from(number).is_ok();
        let parsed = parse_json::<Value>(json.as_bytes()).map(|value| value.to_string());
        prop_assert_eq!(parsed.ok(), fits.then_some(json));
    }
}
