//! Work that finds its shape at run time, against an oracle that recomputes it from nothing.
//!
//! Producers choose their look-ups from what they read, write a varying set of facts beside their
//! node, fail, sleep and die, while sources come and go and a person edits. A run takes one step at
//! a time, so anything can happen between two of them.

use std::collections::{BTreeMap, BTreeSet};

use mwa_protocol::*;
use rand::{RngExt, SeedableRng, seq::IndexedRandom};
use rand_chacha::ChaCha8Rng;
use serde_json::{Value as Json, json};

use crate::table::*;

const PRODUCED: [&str; 8] =
    ["digest", "note", "index", "overview", "plan", "answer", "report", "published"];
const KEYS: u64 = 3;
/// No producer gives this value.
const BY_HAND: u64 = 100;

type Values = BTreeMap<String, Json>;

fn map(plan_is_parent: bool) -> Json {
    let mut map = graph(
        "doc[k]>digest[k] digest[k]>note[k],overview note[k]>index ref[k] claim[k] issues \
         topic>plan subq[k]>answer[k] answer[k]>report report>approval,published approval>published",
    );
    map["nodes"]["plan"]["affects"] = if plan_is_parent { json!(["subq[k]"]) } else { json!([]) };
    map["nodes"]["overview"]["partial"] = true.into();
    map["nodes"]["issues"]["strategy"] = "merge".into();
    map["nodes"]["approval"]["writers"] = json!([]);
    map
}

fn family(node: &str) -> &str {
    node.split('[').next().unwrap()
}

fn parents(node: &str) -> Vec<String> {
    let keyed = |parent: &str| node.replacen(family(node), parent, 1);
    match family(node) {
        "digest" => vec![keyed("doc")],
        "note" => vec![keyed("digest")],
        "answer" => vec![keyed("subq")],
        "plan" => vec!["topic".into()],
        "index" => vec!["note".into()],
        "overview" => vec!["digest".into()],
        "report" => vec!["answer".into()],
        _ => vec!["report".into(), "approval".into()],
    }
}

fn parent_values(node: &str, values: &Values) -> Values {
    let parents = parents(node);
    let is_parent =
        |name: &str| parents.iter().any(|parent| parent == name || parent == family(name));
    values.clone().into_iter().filter(|(name, _)| is_parent(name)).collect()
}

struct Product {
    value: Json,
    beside: Vec<(String, Json)>,
}

/// What every producer computes. The error is a node that it has yet to look up.
fn compute(
    node: &str,
    inputs: &Values,
    mut look_up: impl FnMut(&str) -> Option<Json>,
) -> Result<Product, String> {
    let mut number = inputs.values().map(|it| it.as_u64().map_or(0, |it| it + 1)).sum::<u64>();
    let looks_in: &[_] = match family(node) {
        "digest" | "plan" => &["ref", "ref"],
        "answer" | "index" => &["claim", "ref"],
        _ => &[],
    };
    for family in looks_in {
        let name = format!("{family}[{}]", number % KEYS);
        number += look_up(&name).ok_or(name)?.as_u64().map_or(0, |found| found + 1);
    }
    let beside = match family(node) {
        "plan" => {
            (0..number % 4).map(|key| (format!("subq[{key}]"), json!((number + key) % 2))).collect()
        }
        "digest" => {
            let claims = (0..number % 3)
                .map(|it| (format!("claim[{}]", (number + it) % KEYS), json!(number % 2)));
            claims
                .chain(
                    (number % 4 > 0)
                        .then(|| ("issues".into(), json!([number % 5, number % 3 + 5]))),
                )
                .collect()
        }
        _ => Vec::new(),
    };
    Ok(Product { value: json!(number % 3), beside })
}

/// Mistakes of a client, which the checks must notice.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Bug {
    HidesItsLookUps,
    DisownsWhatItWrites,
    ForgetsToWrite,
}

struct Job {
    run: Run,
    found: Values,
    written: usize,
}

struct Team {
    table: Table,
    random: ChaCha8Rng,
    jobs: Vec<Job>,
    bug: Option<Bug>,
}

impl Team {
    fn key(&mut self, family: &str) -> String {
        format!("{family}[{}]", self.random.random_range(0..KEYS))
    }

    fn take_work(&mut self) -> bool {
        let first = self.random.random_range(0..PRODUCED.len());
        let mut nodes = PRODUCED.iter().cycle().skip(first).take(PRODUCED.len());
        let run = nodes.find_map(|node| self.table.offer("p", node));
        run.map(|run| self.jobs.push(Job { run, found: Values::new(), written: 0 })).is_some()
    }

    fn any_job(&mut self) -> Option<Job> {
        let place = self.random.random_range(0..self.jobs.len().max(1));
        (!self.jobs.is_empty()).then(|| self.jobs.swap_remove(place))
    }

    /// One look-up, one write or the answer.
    fn advance(&mut self) -> bool {
        let Some(mut job) = self.any_job() else { return false };
        let inputs = from(json!(job.run.redo.inputs));
        match compute(job.run.redo.node.as_str(), &inputs, |name| job.found.get(name).cloned()) {
            Err(name) => {
                let found = job.run.read(&mut self.table, &name);
                if self.bug == Some(Bug::HidesItsLookUps) {
                    job.run.reads.remove(name.as_str());
                }
                job.found.insert(name, found);
            }
            Ok(product) => {
                let Some((node, value)) = product.beside.get(job.written).cloned() else {
                    job.run.answer(&mut self.table, product.value);
                    return true;
                };
                let extra = json!({
                    "confidence": ([0.3, 0.8, 0.95].choose(&mut self.random)),
                    "independent": self.bug == Some(Bug::DisownsWhatItWrites),
                });
                if self.bug != Some(Bug::ForgetsToWrite) {
                    job.run.send(&mut self.table, &node, value, extra);
                }
                job.written += 1;
            }
        }
        self.jobs.push(job);
        true
    }

    fn disturb(&mut self) {
        let source = match self.random.random_range(0..5) {
            0 => "topic".to_owned(),
            1 => self.key("ref"),
            _ => self.key("doc"),
        };
        match self.random.random_range(0..16) {
            0..7 => _ = self.table.write("user", &source, self.random.random_range(0..4)),
            7 | 8 if source != "topic" => _ = self.table.retract("user", &source, "deleted"),
            9 => {
                let note = self.key("note");
                self.table.write("user", &note, BY_HAND);
            }
            10 | 11 => _ = self.any_job().map(|job| job.run.fail(&mut self.table, "503")),
            12 => _ = self.any_job(),
            13 => self.table.pass_ms(1000),
            _ => _ = self.attend(),
        }
    }

    /// Does the first thing that `waiting` asks of a person.
    fn attend(&mut self) -> bool {
        let mut waiting = self.table.view().waiting.into_iter();
        let Some(wait) = waiting.find(|it| matches!(it.cause, Cause::Person | Cause::Failed))
        else {
            return false;
        };
        let node = wait.node.as_str();
        match (wait.cause, wait.conflict) {
            (Cause::Failed, _) => {
                _ = self.table.call(from::<Resume>(json!({"agent": "user", "failed": true})))
            }
            (_, Some(conflict)) => {
                let rivals = self.table.call(GetConflict { conflict }).rivals;
                let fresh: Vec<_> = rivals.iter().filter(|rival| !rival.stale).collect();
                // A ruling for a stale rival would vouch for a value that no source gives.
                let Some(winner) = fresh.choose(&mut self.random) else { return false };
                self.table.resolve(conflict, winner.revision);
            }
            _ if node == "approval" => _ = self.table.write("user", node, 1),
            _ if self.random.random() => _ = self.table.write("user", node, BY_HAND),
            _ => _ = self.table.retract("user", node, "let it be produced"),
        }
        true
    }

    /// A fresh fact is what its producer would make of the present values, all of them fresh.
    fn check_freshness(&mut self) -> Result<(), String> {
        let view = self.table.view();
        if view.waiting.first().is_some_and(|first| first.cause == Cause::Upstream) {
            return Err(format!("no root cause: {:#?}", view.waiting));
        }
        let values = values(&view);
        let is_fresh = |node: &str| view.facts.get(node).is_none_or(|fact| !fact.stale);
        let product = |node: &str, missing: &[NodeName]| {
            let mut inputs = parent_values(node, &values);
            inputs.retain(|name, _| missing.iter().all(|missing| missing.as_str() != name));
            let look_up =
                |name: &str| is_fresh(name).then(|| values.get(name).cloned().unwrap_or_default());
            compute(node, &inputs, look_up)
                .ok()
                .filter(|_| inputs.keys().all(|name| is_fresh(name)))
        };
        for (node, fact) in
            view.facts.iter().filter(|(_, fact)| !fact.stale && !fact.agent.is_user())
        {
            let (node, value) = (node.as_str(), fact.value.to_json());
            let holds = if PRODUCED.contains(&family(node)) {
                let is_due = |source: &String| {
                    let member = source.replacen(family(source), &parents(node)[0], 1);
                    !values.contains_key(&member)
                        && fact.missing.iter().all(|it| it.as_str() != member)
                };
                let sources = match node {
                    "index" | "overview" => "doc",
                    "report" => "subq",
                    _ => "",
                };
                product(node, &fact.missing).is_some_and(|made| made.value == value)
                    && !values.keys().filter(|it| family(it) == sources).any(is_due)
            } else {
                let made = fact.belongs_to.iter().filter_map(|owner| product(owner.as_str(), &[]));
                let written = made.flat_map(|made| made.beside).filter(|(name, _)| name == node);
                let written: BTreeSet<_> = written.flat_map(|(_, value)| items(&value)).collect();
                fact.belongs_to.is_empty() || items(&value).is_subset(&written)
            };
            if !holds {
                return Err(format!("stale as fresh: {node} in {}", json!(values)));
            }
        }
        Ok(())
    }

    /// From the person's facts alone. Among rival claims, the verdicts may have picked any.
    fn check_end(&mut self) -> Result<(), String> {
        let view = self.table.view();
        let found = values(&view);
        let mut expected = found.clone();
        expected.retain(|node, _| view.facts[node.as_str()].supporters.contains(&AgentName::USER));
        let mut written = BTreeMap::<String, BTreeSet<u64>>::new();
        for name in ["digest", "plan", "note", "answer", "index", "overview", "report", "published"]
        {
            let is_family = matches!(name, "digest" | "note" | "answer");
            let members = (0..4).map(|key| format!("{name}[{key}]")).filter(|_| is_family);
            for node in members.chain((!is_family).then(|| name.to_owned())) {
                let inputs = parent_values(&node, &expected);
                // A plain node that has been made stays when its parents go.
                let is_called_for =
                    inputs.len() >= parents(&node).len() || !is_family && found.contains_key(&node);
                if !is_called_for || expected.contains_key(&node) {
                    continue;
                }
                let look_up = |name: &str| Some(expected.get(name).cloned().unwrap_or_default());
                let made = compute(&node, &inputs, look_up).unwrap();
                expected.insert(node, made.value);
                for (other, value) in made.beside {
                    let all = written.entry(other.clone()).or_default();
                    all.extend(items(&value));
                    let standing = found.get(&other).filter(|it| match it.is_array() {
                        true => items(it) == *all,
                        false => items(it).is_subset(all),
                    });
                    expected.insert(other, standing.cloned().unwrap_or(json!(all)));
                }
            }
        }
        match found.keys().find(|node| !expected.contains_key(*node)) {
            Some(node) => Err(format!("an orphan: {node} in {}", json!(found))),
            None if !view.settled => Err(format!("not settled: {:#?}", view.waiting)),
            None if found != expected => {
                Err(format!("another result: {} for {}", json!(found), json!(expected)))
            }
            None => Ok(()),
        }
    }
}

fn values(view: &WorldView) -> Values {
    view.facts.iter().map(|(node, fact)| (node.to_string(), fact.value.to_json())).collect()
}

fn items(value: &Json) -> BTreeSet<u64> {
    value
        .as_array()
        .map_or(std::slice::from_ref(value), Vec::as_slice)
        .iter()
        .filter_map(Json::as_u64)
        .collect()
}

/// The table is for counting what happened.
fn play(seed: u64, bug: Option<Bug>) -> (Table, Result<(), String>) {
    let mut table = Table::new(map(seed.is_multiple_of(2)));
    table.produces("p", &PRODUCED);
    table.write("user", "topic", 0);
    let mut team = Team { table, random: ChaCha8Rng::seed_from_u64(seed), jobs: Vec::new(), bug };
    let mut play = || {
        let calm = team.random.random_range(3..12);
        for _ in 0..150 {
            match team.random.random_range(0..calm) {
                0 => team.disturb(),
                1 => _ = team.take_work() || team.advance(),
                _ => _ = team.advance() || team.take_work(),
            }
            team.check_freshness()?;
        }
        team.table.pass_ms(1000);
        for _ in 0..1000 {
            if !(team.advance() || team.take_work() || team.attend()) {
                break;
            }
            team.check_freshness()?;
        }
        team.check_end()
    };
    let result = play();
    (team.table, result)
}

#[test]
fn the_world_ends_as_a_recomputation_and_never_shows_stale_as_fresh() {
    let mut log = Vec::new();
    for seed in seeds(0..12) {
        let (table, result) = play(seed, None);
        assert!(result.is_ok(), "seed {seed}: {}", result.unwrap_err());
        log.extend(table.log.iter().take(1_000_000_usize.saturating_sub(log.len())).flatten());
    }
    let log = String::from_utf8_lossy(&log);
    for sign in
        ["it went with", "its last support", "\"rested\"", "\"again\"", "\"judged\"", "redo_failed"]
    {
        assert!(log.contains(sign), "no history had {sign}");
    }
}

#[test]
fn each_check_notices_its_bug() {
    for (bug, finding) in [
        (Bug::HidesItsLookUps, "stale as fresh"),
        (Bug::DisownsWhatItWrites, "an orphan"),
        (Bug::ForgetsToWrite, "another result"),
    ] {
        let is_found = |seed| play(seed, Some(bug)).1.is_err_and(|it| it.starts_with(finding));
        assert!((0..20).any(is_found), "{bug:?} went unnoticed");
    }
}
