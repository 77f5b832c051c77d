//! Work that finds more work: a crawler on pages whose links change, and may go in circles.

use std::collections::BTreeSet;

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::json;

use crate::table::*;

const PAGES: usize = 6;

/// Lets one run write the pages that its own links to.
fn crawl_one(table: &mut Table) -> bool {
    let Some(mut run) = table.offer("p", "visit") else { return false };
    let page = run.redo.node.split().1.unwrap().to_owned();
    for link in run.read(table, &format!("links[{page}]")).as_array().into_iter().flatten() {
        run.write(table, &format!("page[{link}]"), true);
    }
    run.answer(table, "seen");
    true
}

#[test]
fn the_pages_that_stand_are_those_that_can_be_reached() {
    for seed in seeds(0..10) {
        let mut random = ChaCha8Rng::seed_from_u64(seed);
        let mut table = Table::of("page[k]>visit[k] links[k]");
        table.produces("p", &["visit"]);
        table.write("user", "page[0]", true);
        let mut links = vec![Vec::new(); PAGES];
        for _ in 0..10 {
            for _ in 0..random.random_range(1..4) {
                let page = random.random_range(0..PAGES);
                links[page] = (0..PAGES).filter(|_| random.random_bool(0.3)).collect();
                table.write("user", &format!("links[{page}]"), json!(links[page]));
                if random.random() {
                    crawl_one(&mut table);
                }
            }
            assert!((0..200).any(|_| !crawl_one(&mut table)), "seed {seed} never rests");

            let mut reached = BTreeSet::from([0]);
            for _ in 0..PAGES {
                reached.extend(reached.clone().into_iter().flat_map(|page| links[page].clone()));
            }
            let view = table.view();
            assert!(view.settled, "seed {seed}: {:#?}", view.waiting);
            for family in ["page", "visit"] {
                let stands = |page: &usize| view.facts.contains_key(&*format!("{family}[{page}]"));
                assert_eq!(BTreeSet::from_iter((0..PAGES).filter(stands)), reached, "seed {seed}");
            }
        }
    }
}
