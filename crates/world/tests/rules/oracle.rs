//! Random maps and edits, against an oracle that recomputes everything.

use std::collections::{BTreeMap, BTreeSet};

use mwa_protocol::*;
use rand::{RngExt, SeedableRng, seq::IndexedRandom};
use rand_chacha::ChaCha8Rng;
use serde_json::json;

use crate::table::*;

const SEEDS: u64 = 60;

/// Nodes `n0`, `n1`, ... The user edits the first two, and each of the others has a producer.
struct Team {
    table: Table,
    parents: Vec<Vec<usize>>,
    cyclic: bool,
    /// Sent and not answered yet.
    thinking: Vec<Redo>,
}

const SOURCES: usize = 2;

fn name(node: usize) -> String {
    format!("n{node}")
}

fn index(node: &NodeName) -> usize {
    node.as_str()[1..].parse().unwrap()
}

impl Team {
    fn new(random: &mut ChaCha8Rng, cyclic: bool) -> Self {
        let size = random.random_range(4..12);
        let mut parents = vec![Vec::new(); size];
        let mut nodes = json!({});
        for (node, own) in parents.iter_mut().enumerate().skip(SOURCES) {
            let first = random.random_range(0..node);
            let others = (0..if cyclic { size } else { node }).filter(|&other| other != node);
            *own = others.filter(|&other| other == first || random.random_bool(0.2)).collect();
        }
        for node in 0..size {
            let children: Vec<_> =
                (0..size).filter(|&child| parents[child].contains(&node)).map(name).collect();
            nodes[name(node)] = json!({"affects": children});
        }
        let mut table = Table::new(json!({"nodes": nodes}));
        (SOURCES..size).for_each(|node| table.produces(&name(node), &[&name(node)]));
        (0..SOURCES).for_each(|node| _ = table.write("user", &name(node), 0));
        Self { table, parents, cyclic, thinking: Vec::new() }
    }

    /// Few values, so that a redo often changes nothing. In cycles it is monotone, so it converges.
    fn compute(&self, node: usize, inputs: impl Iterator<Item = i64>) -> i64 {
        match self.cyclic {
            true => inputs.max().unwrap_or(0).max(node as i64 % 3),
            false => (inputs.sum::<i64>() + node as i64) % 3,
        }
    }

    fn collect(&mut self) {
        for node in SOURCES..self.parents.len() {
            self.thinking.extend(self.table.redos(&name(node)));
        }
    }

    /// Lets one producer, any one, finish.
    fn answer_one(&mut self, random: &mut ChaCha8Rng) -> Option<usize> {
        self.collect();
        if self.thinking.is_empty() {
            return None;
        }
        let redo = self.thinking.swap_remove(random.random_range(0..self.thinking.len()));
        let node = index(&redo.node);
        let value = self.compute(node, redo.inputs.values().filter_map(|value| value.as_i64()));
        self.table.answer(redo.node.as_str(), &redo, value);
        self.check_no_stale_fact_reads_fresh();
        Some(node)
    }

    fn finish(&mut self, random: &mut ChaCha8Rng) -> Vec<usize> {
        let ran: Vec<_> = std::iter::from_fn(|| self.answer_one(random)).take(2000).collect();
        assert!(self.table.is_settled(), "{:#?}", self.table.view().waiting);
        ran
    }

    fn values(&mut self) -> BTreeMap<usize, i64> {
        self.table
            .view()
            .facts
            .iter()
            .map(|(node, fact)| (index(node), fact.value.as_i64().unwrap()))
            .collect()
    }

    fn recomputed(&self, node: usize, values: &BTreeMap<usize, i64>) -> i64 {
        self.compute(
            node,
            self.parents[node].iter().filter_map(|parent| values.get(parent).copied()),
        )
    }

    fn check_no_stale_fact_reads_fresh(&mut self) {
        let (facts, values) = (self.table.view().facts, self.values());
        for (node, _) in facts.iter().filter(|(node, fact)| !fact.stale && index(node) >= SOURCES) {
            let node = index(node);
            assert_eq!(values[&node], self.recomputed(node, &values), "n{node}");
            assert!(
                self.parents[node]
                    .iter()
                    .all(|&parent| facts.get(name(parent).as_str()).is_none_or(|fact| !fact.stale))
            );
        }
    }
}

#[test]
fn racing_edits_retractions_and_slow_producers_settle_on_the_oracles_values() {
    for seed in 0..SEEDS {
        println!("seed {seed}");
        let random = &mut ChaCha8Rng::seed_from_u64(seed);
        let mut team = Team::new(random, seed % 3 == 0);
        for _ in 0..40 {
            let source = name(random.random_range(0..SOURCES));
            match random.random_range(0..10) {
                0..3 => _ = team.table.write("user", &source, random.random_range(0..4)),
                3 => _ = team.table.retract("user", &source, "wrong"),
                _ => _ = team.answer_one(random),
            }
            team.check_no_stale_fact_reads_fresh();
        }
        (0..SOURCES)
            .for_each(|node| _ = team.table.write("user", &name(node), random.random_range(0..4)));
        team.finish(random);
        // Without cycles there is one such fixed point: the one that recomputing in order gives.
        let values = team.values();
        for node in SOURCES..team.parents.len() {
            assert_eq!(values.get(&node), Some(&team.recomputed(node, &values)));
        }
    }
}

#[test]
fn after_one_edit_exactly_those_with_a_changed_input_run_once() {
    for seed in 0..SEEDS {
        println!("seed {seed}");
        let random = &mut ChaCha8Rng::seed_from_u64(seed);
        let mut team = Team::new(random, false);
        team.finish(random);
        let before = team.values();
        team.table.write("user", ["n0", "n1"].choose(random).unwrap(), random.random_range(1..3));
        let mut ran = team.finish(random);
        ran.sort_unstable();
        let after = team.values();
        let changed: BTreeSet<_> =
            after.keys().filter(|node| after[node] != before[node]).collect();
        let has_changed_input =
            |&node: &usize| team.parents[node].iter().any(|parent| changed.contains(parent));
        assert_eq!(ran, (0..team.parents.len()).filter(has_changed_input).collect::<Vec<_>>());
    }
}

#[test]
fn stubborn_producers_with_constraints_and_cycles_come_to_rest_and_say_why() {
    for seed in 0..3 * SEEDS {
        println!("seed {seed}");
        let random = &mut ChaCha8Rng::seed_from_u64(seed);
        let size = random.random_range(2..5);
        let mut nodes = json!({});
        for node in 0..size {
            let children = (0..size).filter(|&child| child != node && random.random_bool(0.4));
            nodes[name(node)] = json!({"affects": children.map(name).collect::<Vec<_>>()});
        }
        let constraints = [
            format!("n0 1 incompatible with n{} 1", size - 1),
            "n0 1 incompatible with n1 1".to_owned(),
        ];
        let mut table =
            Table::new(json!({"nodes": nodes, "hard_constraints": constraints, "lap_budget": 3}));
        let confidences: Vec<_> =
            (0..size).map(|_| *[0.2, 0.8, 0.99].choose(random).unwrap()).collect();
        (0..size).for_each(|node| table.produces(&name(node), &[&name(node)]));
        let rests = (0..60).any(|_| {
            let redos: Vec<_> = (0..size).flat_map(|node| table.redos(&name(node))).collect();
            for Redo { node, based_on, .. } in &redos {
                let extra = json!({"based_on": based_on, "confidence": confidences[index(node)]});
                table.send(node.as_str(), node.as_str(), 1, extra);
            }
            redos.is_empty()
        });
        let view = table.view();
        assert!(
            rests
                && (view.settled
                    || !matches!(view.waiting[0].cause, Cause::Upstream | Cause::Redo)),
            "{:#?}",
            view.waiting
        );
    }
}
