//! Lists on `merge` nodes.

use mwa_protocol::*;
use serde_json::{Value as Json, json};

use crate::table::*;

fn issues() -> Table {
    let mut map = graph("file[k]>review[k] issues");
    map["nodes"]["issues"]["strategy"] = json!("merge");
    Table::new(map)
}

#[test]
fn a_blind_write_only_adds() {
    let mut table = issues();
    for item in ["x", "y", "z", "x"] {
        table.write("a", "issues", json!([item]));
    }
    assert_eq!(table.value("issues"), json!(["x", "y", "z"]));
}

#[test]
fn a_write_on_an_earlier_list_applies_its_own_difference() {
    let edits = [("a", json!(["y"])), ("b", json!(["x", "y", "new"]))];
    for order in [[0, 1], [1, 0]] {
        let mut table = issues();
        table.write("a", "issues", json!(["x", "y"]));
        let based_on = json!({"based_on": table.based_on(&["issues"])});
        for (agent, list) in order.map(|place| edits[place].clone()) {
            table.send(agent, "issues", list, based_on.clone());
        }
        assert_eq!(table.value("issues"), json!(["y", "new"]));
    }
}

#[test]
fn a_write_on_the_standing_list_comes_back_as_written() {
    let mut table = issues();
    for list in [json!([1, 2]), json!([2, 1]), json!([3, 2, 2]), json!([]), json!([4])] {
        table.update("a", "issues", list.clone());
        assert_eq!(table.value("issues"), list);
    }
}

#[test]
fn the_log_holds_the_difference_and_the_past_reads_whole() {
    let mut table = issues();
    let (mut list, mut past) = (Vec::new(), Vec::new());
    for item in 0..150 {
        list.push(format!("{item:0>100}"));
        if item % 7 == 6 {
            list.remove(0);
        }
        past.push((table.update("a", "issues", list.clone()).revision, json!(list)));
    }
    assert!(table.log.iter().all(|commit| commit.len() < 700));
    for (at, list) in past {
        assert_eq!(table.read("issues", json!({"at": at})).unwrap().value.to_json(), list);
    }
}

#[test]
fn the_items_of_a_run_go_when_it_no_longer_writes_them() {
    let mut table = issues();
    table.produces("p", &["review"]);
    let mut review = |file: &str, version: u8, found: Json| {
        table.write("user", &format!("file[{file}]"), version);
        table.produce("p", &format!("review[{file}]"), json!({"issues": found}), "done");
        table.fact("issues").filter(|fact| !fact.stale).unwrap().value.to_json()
    };
    review("a", 0, json!(["a1", "both"]));
    assert_eq!(review("b", 0, json!(["b1", "both"])), json!(["a1", "both", "b1"]));
    assert_eq!(review("a", 1, json!(["a2"])), json!(["both", "b1", "a2"]));
    table.retract("user", "file[b]", "deleted");
    assert!(table.value("issues") == json!(["a2"]) && table.is_settled());
    table.retract("user", "file[a]", "deleted");
    assert_eq!(table.fact("issues"), None::<Fact>);
}

#[test]
fn a_list_that_was_confirmed_goes_stale_again() {
    let mut table = issues();
    table.write("user", "file[a]", 0);
    for (version, agent) in [(1, "a"), (2, "user"), (3, "user")] {
        let based_on = table.based_on(&["file[a]"]);
        table.send(agent, "issues", json!(["x"]), json!({"based_on": based_on}));
        assert!(table.stale().is_empty());
        table.write("user", "file[a]", version);
        assert_eq!(table.stale(), ["issues"]);
    }
}

#[test]
fn an_edit_that_waits_for_a_person_leaves_the_list_whole() {
    let mut table = issues();
    table.write("a", "issues", json!(["x", "y"]));
    table.write("user", "issues", json!(["y"]));
    assert_eq!(table.update("a", "issues", json!(["y"])).status, Status::EscalatedToHuman);
    assert_eq!(table.value("issues"), json!(["x", "y"]));
}

#[test]
fn an_item_that_waits_for_a_person_outlasts_the_going_of_others() {
    let mut table = issues();
    table.produces("p", &["review"]);
    table.write("user", "file[a]", 0);
    table.produce("p", "review[a]", json!({"issues": ["old"]}), "done");
    table.write("user", "issues", json!([]));
    let waiting = table.write("q", "issues", json!(["new"]));
    table.retract("user", "file[a]", "deleted");
    assert_eq!(table.value("issues"), json!([]));
    assert_eq!(table.receipt(waiting.revision).status, Status::EscalatedToHuman);
}
