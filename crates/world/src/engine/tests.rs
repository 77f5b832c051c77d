//! The work of an operation follows what it touches. Work is counted in visits to slots and in bytes
//! read from the index.

use std::cell::Cell;

use mwa_protocol::{Operation, Problem, Time};
use serde_json::{Value as Json, json};

use super::Engine;
use crate::{IndexStore, MemoryStore, Row, state::SLOT_VISITS};

#[derive(Default)]
struct CountingStore {
    rows: MemoryStore,
    bytes: Cell<usize>,
}

impl IndexStore for CountingStore {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, Problem> {
        let row = self.rows.get(key)?;
        self.bytes.update(|bytes| bytes + row.as_ref().map_or(0, Vec::len));
        Ok(row)
    }

    fn scan(
        &self,
        from: &[u8],
        to: &[u8],
        reverse: bool,
        limit: usize,
    ) -> Result<Vec<Row>, Problem> {
        let rows = self.rows.scan(from, to, reverse, limit)?;
        self.bytes.update(|bytes| bytes + rows.iter().map(|(_, row)| row.len()).sum::<usize>());
        Ok(rows)
    }

    fn put(&mut self, rows: Vec<Row>) -> Result<(), Problem> {
        self.rows.put(rows)
    }
}

/// The slots visited and the bytes read by `last`, after the others, with this many files.
fn work(files: usize, others: &[Json], last: &Json) -> [usize; 2] {
    let nodes = json!({
        "plan": {"affects": ["file[k]"]},
        "file[k]": {"affects": ["results"]},
        "results": {},
    });
    let file = |key| json!({"node": format!("file[{key}]"), "value": key});
    let start = [
        json!({"op": "create", "map": {"nodes": nodes}}),
        json!({"op": "transact", "agent": "a", "writes": Vec::from_iter((0..files).map(file))}),
        write("results", json!({})),
    ];
    let (mut engine, mut counts) = (Engine::new(CountingStore::default()), [0; 2]);
    for operation in start.iter().chain(others).chain([last]) {
        let operation: Operation = serde_json::from_str(&operation.to_string()).unwrap();
        engine.flush().unwrap();
        SLOT_VISITS.set(0);
        engine.store().bytes.set(0);
        engine.execute(operation, Time::default()).unwrap();
        engine.seal(Time::default()).unwrap();
        counts = [SLOT_VISITS.get(), engine.store().bytes.get()];
    }
    counts
}

fn write(node: &str, based_on: Json) -> Json {
    json!({"op": "write", "agent": "a", "node": node, "value": "new", "based_on": based_on})
}

/// At four times the files, each kind of work may grow by the factor in `most`.
#[track_caller]
fn check(others: &[Json], last: Json, most: [usize; 2]) {
    let [small, large] = [150, 600].map(|files| work(files, others, &last));
    assert!(
        (0..2).all(|kind| large[kind] <= small[kind] * most[kind]),
        "{last}: {small:?}, {large:?}"
    );
}

#[test]
fn a_write_on_a_cycle_does_not_search_it_again() {
    let closing = [write("plan", json!({"results": 3})), write("file[0]", json!({}))];
    for node in ["file[1]", "file[new]"] {
        check(&closing, write(node, json!({})), [1, 2]);
    }
}

#[test]
fn what_covers_a_whole_family_grows_no_faster_than_it() {
    for operation in [
        json!({"op": "get_why", "node": "results"}),
        json!({"op": "withdraw", "agent": "a", "preview": true}),
        json!({"op": "get_impact", "node": "plan"}),
        json!({"op": "get_cost", "family": "file"}),
        json!({"op": "get_outline"}),
        write("plan", json!({})),
    ] {
        check(&[], operation, [5, 5]);
    }
}

#[test]
fn an_outline_of_the_past_looks_up_only_what_has_changed_since() {
    check(&[write("file[0]", json!({}))], json!({"op": "get_outline", "at": 3}), [5, 2]);
}

#[test]
fn a_flush_is_due_before_more_members_have_gone_than_it_retires() {
    let mut engine = Engine::new(MemoryStore::default());
    let run = |engine: &mut Engine<_>, operation: Json| {
        engine.execute(serde_json::from_str(&operation.to_string()).unwrap(), Time::default())
    };
    run(&mut engine, json!({"op": "create", "map": {"nodes": {"file[k]": {}}}})).unwrap();
    let mut keys = 0..5000;
    while !engine.must_flush() {
        let node = format!("file[{}]", keys.next().expect("no flush became due"));
        run(&mut engine, write(&node, json!({}))).unwrap();
        run(&mut engine, json!({"op": "retract", "agent": "a", "node": node, "reason": "gone"}))
            .unwrap();
    }
    engine.flush().unwrap();
    assert!(engine.world().unwrap().slots.len() < 100 && !engine.must_flush());
}
