//! Random writes under maps that change at random.

use std::collections::BTreeSet;

use mwa_protocol::{event::FactRef, *};
use rand::{RngExt, SeedableRng, seq::IndexedRandom};
use rand_chacha::ChaCha8Rng;
use serde_json::{Value as Json, json};

use crate::table::*;

/// The second key is also a name that a family may be declared with.
const KEYS: [&str; 3] = ["x/1", "k", "y/2"];

/// A map in which each node may be missing, plain or a family, and all that can be written on it.
fn random_map(random: &mut ChaCha8Rng) -> (Json, Vec<String>) {
    let mut declared = Vec::new();
    for base in ["a", "b", "c", "d", "e"] {
        let usual = if base < "d" { "[k]" } else { "" };
        let endings = [Some(usual), Some(usual), Some(usual), Some("[j]"), Some(""), None];
        declared.extend(endings.choose(random).unwrap().map(|ending| format!("{base}{ending}")));
    }
    let (mut nodes, mut writable) = (json!({}), Vec::new());
    for (place, name) in declared.iter().enumerate() {
        let mut affects = Vec::new();
        for child in &declared[place + 1..] {
            match random.random_range(0..5) {
                0 if name.len() > 1 && child.len() > 1 => {
                    let by = ["dirname(key)", "'all'"].choose(random);
                    affects.push(json!({"node": child, "by": by}));
                }
                0 | 1 => affects.push(json!(child)),
                _ => {}
            }
        }
        nodes[name] = json!({"affects": affects, "strategy": "last_write_wins"});
        match name.split_once('[') {
            Some((base, _)) => writable.extend(KEYS.map(|key| format!("{base}[{key}]"))),
            None => writable.push(name.clone()),
        }
    }
    let mut map = json!({"nodes": nodes});
    if let [first, .., last] = &declared[..]
        && random.random_ratio(1, 3)
    {
        map["hard_constraints"] = json!([format!("{first} 0 incompatible with {last} 0")]);
    }
    (map, writable)
}

/// The links that the changes so far add up to.
fn links(table: &mut Table) -> BTreeSet<Link> {
    let (mut links, mut after) = (BTreeSet::new(), Revision::UNSET);
    while after < table.revision() {
        let page = table.call(GetChanges { after, ..GetChanges::default() });
        for change in page.events.into_iter().flat_map(|(_, changes)| changes) {
            match change {
                Change::Linked(link) => _ = links.insert(link),
                Change::Unlinked(link) => assert!(links.remove(&link), "{link:?} was not there"),
                _ => {}
            }
        }
        after = page.through;
    }
    links
}

fn check_links(table: &mut Table, writable: &[String]) {
    let links = links(table);
    let is_node = |name: &NodeName| writable.iter().any(|it| it == name.as_str());
    for (node, fact) in table.view().facts {
        let own = FactRef { node: node.clone(), revision: fact.revision };
        for (input, revision) in fact.inputs.into_iter().filter(|(input, _)| is_node(input)) {
            let informs = Link::Informs { input: input.clone(), reader: node.clone() };
            assert!(links.contains(&informs), "{informs:?} is missing");
            let input = FactRef { node: input, revision };
            let derived = Link::DerivedFrom { fact: own.clone(), input };
            // What a stale fact read may have been a family for a while since.
            if !fact.stale {
                assert_eq!(links.contains(&derived), revision != Revision::UNSET, "{derived:?}");
            }
        }
    }
    for link in &links {
        if let Link::MemberOf { member, .. } | Link::Informs { reader: member, .. } = link {
            let base = member.split().0;
            assert!(writable.iter().any(|it| it.starts_with(base)), "{link:?} is left over");
        }
    }
}

#[test]
fn a_map_does_what_its_preview_said_and_the_links_follow() {
    let (mut stale, mut refused) = (0, 0);
    for seed in seeds(0..20) {
        println!("seed {seed}");
        let random = &mut ChaCha8Rng::seed_from_u64(seed);
        let (map, mut writable) = random_map(random);
        let mut table = Table::new(map);
        for _ in 0..8 {
            for _ in 0..12 {
                let Some(node) = writable.choose(random) else { break };
                let read = Vec::from_iter(writable.sample(random, 2).map(String::as_str));
                let write = json!({
                    "agent": "x",
                    "node": node,
                    "value": random.random_range(0..2),
                    "based_on": table.based_on(&read),
                });
                let _ = table.attempt(from::<Write>(write));
            }
            let (map, nodes) = random_map(random);
            let request = |preview| ApplyMap { map: map.clone().into(), if_match: None, preview };
            let Ok(previewed) = table.attempt(request(true)) else { continue };
            if !previewed.violations.is_empty() {
                assert_eq!(table.refuse(request(false)).code, Code::MapViolated);
                refused += 1;
                continue;
            }
            let done = table.call(request(false));
            assert_eq!((&done.stale, &done.closed), (&previewed.stale, &previewed.closed));
            (stale, writable) = (stale + done.stale.len(), nodes);
            check_links(&mut table, &writable);
        }
    }
    assert!(stale > 0 && refused > 0);
}
