//! `docs/guarantees.md` names only tests that exist.

use std::{collections::BTreeSet, fs, path::Path};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// The functions under `path` that follow a test attribute, or that pytest collects.
fn find_tests(path: &Path, tests: &mut BTreeSet<String>) {
    if path.is_dir() && !path.ends_with("node_modules") {
        fs::read_dir(path).unwrap().for_each(|entry| find_tests(&entry.unwrap().path(), tests));
    } else if path.extension().is_some_and(|kind| kind == "rs" || kind == "py") {
        let source = fs::read_to_string(path).unwrap();
        let rust =
            ["#[test]", "#[tokio::test"].into_iter().flat_map(|mark| source.split(mark).skip(1));
        let rust = rust.filter_map(|after| Some(after.split_once("fn ")?.1));
        let python = source.split("def ").filter(|after| after.starts_with("test_"));
        tests
            .extend(rust.chain(python).filter_map(|rest| Some(rest.split_once('(')?.0.to_owned())));
    }
}

#[test]
fn every_test_that_the_guarantees_name_exists() {
    let mut tests = BTreeSet::new();
    for folder in ["crates", "tests"] {
        find_tests(&Path::new(ROOT).join(folder), &mut tests);
    }
    let page = fs::read_to_string(Path::new(ROOT).join("docs/guarantees.md")).unwrap();
    // A test's name is a sentence. No field or setting has as many words.
    let is_sentence = |text: &&str| {
        text.matches('_').count() >= 3
            && text.chars().all(|letter| matches!(letter, 'a'..='z' | '0'..='9' | '_'))
    };
    let named: Vec<_> = page.split('`').filter(is_sentence).collect();
    let missing: Vec<_> = named.iter().filter(|name| !tests.contains(**name)).collect();
    assert!(!named.is_empty() && missing.is_empty(), "these are no tests: {missing:?}");
}
