//! Deep and wide worlds overflow neither the stack nor a message.

use mwa_protocol::*;
use serde_json::json;

use crate::table::*;

const SIZE: usize = 10_000;

#[test]
fn a_deep_chain_goes_stale_and_comes_back() {
    let edges: Vec<_> = (1..SIZE).map(|index| format!("n{}>n{index}", index - 1)).collect();
    let mut table = Table::of(&edges.join(" "));
    (0..SIZE).for_each(|index| _ = table.write("p", &format!("n{index}"), 0));
    table.produces("p", &["n1"]);
    table.write("user", "n0", 1);
    assert_eq!(table.fact(&format!("n{}", SIZE - 1)).unwrap().stale_path.len(), SIZE);
    let redo = table.redo("p");
    table.answer("p", &redo, 0);
    assert!(table.is_settled());
}

#[test]
fn a_wide_fan_out_and_fan_in_fit_in_messages() {
    let mut table = Table::of("style>review[path] review[path]>summary");
    let node = |index: usize| format!("review[{index:0>120}]");
    (0..SIZE).for_each(|index| _ = table.write("p", &node(index), 0));
    table.produces("p", &["review"]);
    table.produces("editor", &["summary"]);
    let redo = table.redo("editor");
    assert!(redo.inputs.is_empty() && names(&redo.omitted) == ["review"]);
    table.answer("editor", &redo, "fine");

    table.write("user", "style", "terse");
    assert_eq!(table.redos("p").len(), SIZE);
    assert_eq!(table.call(GetSummary {}).stale, SIZE + 1);
}

#[test]
fn large_inputs_are_left_for_the_producer_to_read() {
    let mut table = Table::of("a>n b>n c>n d>n e>n");
    ["a", "b", "c", "d", "e"]
        .iter()
        .for_each(|node| _ = table.write("x", node, "x".repeat(250_000)));
    table.produces("p", &["n"]);
    let redo = table.redo("p");
    assert_eq!((redo.inputs.len(), redo.omitted.len()), (2, 3));
    assert!(json!(redo).to_string().len() < limits::COMMIT_BYTES);
}
