//! What a run rests on, what it writes beside its node, and how it outlives its claim.

use mwa_protocol::{Status::*, *};
use serde_json::{Value as Json, json};

use crate::table::*;

fn inputs(table: &mut Table, node: &str) -> Vec<String> {
    table.fact(node).unwrap().inputs.keys().map(NodeName::to_string).collect()
}

fn standing(table: &mut Table) -> Vec<String> {
    table.view().facts.keys().map(NodeName::to_string).collect()
}

/// `p` produces `out` from `topic`, and may look up documents.
fn looker() -> Table {
    let mut table = Table::of("topic>out doc[k]");
    table.produces("p", &["out"]);
    for node in ["topic", "doc[a]", "doc[b]", "doc[c]"] {
        table.write("user", node, 0);
    }
    table
}

fn planner(edges: &str) -> Table {
    let mut table = Table::of(edges);
    table.produces("p", &["plan", "answer"]);
    table.write("user", "topic", 0);
    table
}

fn answer_all(table: &mut Table) {
    while let Some(run) = table.offer("p", "answer") {
        run.answer(table, "because");
    }
}

const PLANS: [&str; 2] =
    ["topic>plan plan>subq[k] subq[k]>answer[k]", "topic>plan subq[k]>answer[k]"];

#[test]
fn a_look_up_that_changes_during_the_run_costs_one_more_redo() {
    let mut table = looker();
    // The second answer repeats the standing value.
    for change in [1, 2] {
        let mut run = table.run("p", "out");
        run.read(&mut table, "doc[a]");
        table.write("user", "doc[a]", change);
        assert!(run.answer(&mut table, "same").fact.unwrap().stale);
        assert_eq!(table.waiting(), [("out".into(), Cause::Redo)]);
    }
    table.produce("p", "out", Json::Null, "same");
    assert!(table.is_settled());
}

#[test]
fn nothing_carries_over_from_earlier_runs() {
    let mut table = looker();
    for (round, doc) in ["doc[a]", "doc[b]", "doc[c]"].into_iter().enumerate() {
        table.write("user", "topic", round);
        let mut run = table.run("p", "out");
        assert_eq!(json!(run.redo.inputs), json!({"topic": round}));
        run.read(&mut table, doc);
        run.answer(&mut table, round / 2);
        assert_eq!(inputs(&mut table, "out"), [doc, "topic"]);
    }
}

#[test]
fn a_failure_lasts_until_what_the_run_read_changes() {
    let mut table = looker();
    let mut run = table.run("p", "out");
    run.read(&mut table, "doc[a]");
    run.fail(&mut table, "KeyError: 'x'\nTraceback: line 3").unwrap();
    table.write("user", "doc[b]", 1);
    let WorldView { stuck, waiting, .. } = table.view();
    assert!(
        stuck && waiting[0].detail.contains("KeyError") && !waiting[0].detail.contains("line 3")
    );
    assert!(waiting[0].error.as_ref().unwrap().ends_with("line 3"));
    table.write("user", "doc[a]", 1);
    assert!(!table.view().stuck && table.offer("p", "out").is_some());
}

#[test]
fn the_server_picks_the_reads_that_count() {
    let mut table = Table::of("a>b,c[k] c[k]>d[k] other");
    let read = ["a", "other"].map(|node| (node, table.write("user", node, 0).revision.0));
    let read: Json = read.into_iter().collect();
    table.write("user", "a", 1);
    let fact = table.send("x", "b", 0, json!({"read": read})).fact.unwrap();
    assert!(fact.stale && fact.assumed.is_empty() && fact.inputs.len() == 1);
    assert_eq!(names(&table.write("x", "c[1]", 0).fact.unwrap().assumed), ["a"]);

    let listed = json!({"read": {"c": table.revision()}});
    table.write("x", "c[1]", 1);
    table.send("x", "d[1]", 0, listed);
    assert_eq!(table.fact("d[1]").map(|fact| (fact.stale, fact.assumed)), Some((true, vec![])));
    assert_eq!(inputs(&mut table, "d[1]"), ["c[1]"]);
}

#[test]
fn untied_reads_count_unless_they_lie_below_the_node() {
    let mut table = Table::of("out>below doc");
    table.send("x", "out", 0, json!({"untied": {"doc": 0, "below": 0, "out": 0, "gone": 3}}));
    assert_eq!(inputs(&mut table, "out"), ["doc"]);
}

#[test]
fn a_plan_that_shrinks_takes_its_questions_and_their_answers_along() {
    for edges in PLANS {
        let mut table = planner(edges);
        table.produce("p", "plan", json!({"subq[1]": "a", "subq[2]": "b", "subq[3]": "c"}), 3);
        answer_all(&mut table);
        assert!(table.is_settled() && standing(&mut table).len() == 8);
        assert_eq!(names(&table.fact("subq[1]").unwrap().belongs_to), ["plan"]);
        let on_map = edges.contains("plan>");
        assert_eq!(inputs(&mut table, "subq[1]").contains(&"plan".to_owned()), on_map);

        table.write("user", "topic", 1);
        table.produce("p", "plan", json!({"subq[1]": "a", "subq[2]": "new"}), 2);
        assert_eq!(table.waiting(), [("answer[2]".into(), Cause::Redo)]);
        answer_all(&mut table);
        let left = ["answer[1]", "answer[2]", "plan", "subq[1]", "subq[2]", "topic"];
        assert_eq!(standing(&mut table), left);

        table.produces("p", &["answer"]);
        table.retract("user", "plan", "start again");
        assert_eq!(standing(&mut table), ["topic"]);
    }
}

#[test]
fn what_the_map_puts_below_the_node_waits_for_the_answer() {
    let mut table = planner(PLANS[0]);
    let mut run = table.run("p", "plan");
    run.write(&mut table, "subq[1]", "a");
    run.write(&mut table, "plan", "early");
    assert!(table.offer("p", "answer").is_none());
    run.write(&mut table, "subq[2]", "b");
    assert_eq!(run.answer(&mut table, "early").status, Agreed);
    answer_all(&mut table);
    assert!(table.is_settled() && standing(&mut table).len() == 6);
}

#[test]
fn an_independent_write_outlives_its_node() {
    let mut table = planner(PLANS[0]);
    let mut run = table.run("p", "plan");
    run.send(&mut table, "subq[kept]", "a", json!({"independent": true, "based_on": {}}));
    run.answer(&mut table, 1);
    table.retract("user", "plan", "start again");
    assert!(table.fact("subq[kept]").is_some_and(|fact| !fact.stale && fact.inputs.is_empty()));
}

#[test]
fn a_run_may_list_the_family_that_it_writes() {
    for edges in PLANS {
        let mut table = planner(edges);
        for round in 0..3 {
            table.write("user", "topic", round);
            let mut run = table.run("p", "plan");
            run.list(&mut table, "subq");
            run.write(&mut table, "subq[1]", format!("first, worded {round}"));
            run.write(&mut table, "subq[2]", format!("second, worded {round}"));
            run.answer(&mut table, round);
            answer_all(&mut table);
            assert!(table.is_settled(), "{:#?}", table.view().waiting);
        }
    }
}

#[test]
fn runs_that_keep_unsettling_each_other_are_stopped() {
    for independent in [false, true] {
        let mut table = Table::new(with(graph("topic>one,two claim[k]"), json!({"lap_budget": 4})));
        table.produces("p", &["one", "two"]);
        table.write("user", "topic", 0);
        let rests = (0..40).any(|round| {
            let Some(mut run) = table.offer("p", "one").or_else(|| table.offer("p", "two")) else {
                return true;
            };
            run.list(&mut table, "claim");
            run.send(
                &mut table,
                &format!("claim[{round}]"),
                round,
                json!({"independent": independent}),
            );
            run.answer(&mut table, "done");
            false
        });
        assert!(rests && table.view().stuck && table.waiting()[0].1 == Cause::LapBudget);
    }
}

#[test]
fn a_half_done_run_is_made_good_though_its_input_went_back() {
    let mut table = planner(PLANS[1]);
    table.produce("p", "plan", json!({"subq[1]": "a"}), 1);
    table.write("user", "topic", 1);
    table.run("p", "plan").write(&mut table, "subq[1]", "other");
    table.write("user", "topic", 0);
    table.pass_ms(1000);
    table.produce("p", "plan", json!({"subq[1]": "a"}), 1);
    answer_all(&mut table);
    assert!(table.is_settled() && table.value("subq[1]") == "a");
}

#[test]
fn what_a_failed_first_run_wrote_goes_when_its_node_is_no_longer_called_for() {
    let mut table = planner(PLANS[1]);
    let mut run = table.run("p", "plan");
    run.write(&mut table, "subq[1]", "a");
    run.fail(&mut table, "no model").unwrap();
    table.retract("user", "topic", "never mind");
    assert!(table.is_settled() && standing(&mut table).is_empty());
}

#[test]
fn a_run_that_slept_past_its_claim_hands_in_its_answer() {
    for is_taken_again in [false, true] {
        let mut table = planner(PLANS[0]);
        let mut run = table.run("p", "plan");
        run.write(&mut table, "subq[1]", "a");
        table.pass_ms(40_000);
        let second = is_taken_again.then(|| table.run("p", "plan"));
        run.write(&mut table, "subq[2]", "b");
        assert_eq!(run.answer(&mut table, 2).status, Applied);
        if let Some(mut second) = second {
            assert_eq!(rule(&second.write(&mut table, "subq[3]", "c")), Rule::Claim);
        }
        answer_all(&mut table);
        assert!(table.is_settled() && standing(&mut table).len() == 6);
    }
}

#[test]
fn a_late_answer_is_refused_once_the_world_has_moved_on() {
    let moves: [fn(&mut Table); 3] = [
        |table| _ = table.write("user", "topic", 1),
        |table| _ = table.run("p", "plan").write(table, "subq[1]", "later"),
        |table| _ = table.run("other", "plan"),
    ];
    for moves_on in moves {
        let mut table = planner(PLANS[0]);
        let run = table.run("p", "plan");
        table.pass_ms(1000);
        moves_on(&mut table);
        assert_eq!(rule(&run.answer(&mut table, 1)), Rule::Claim);
        assert!(table.waiting().iter().all(|(_, cause)| *cause != Cause::Failed));
    }
}

#[test]
fn a_run_is_only_its_own_agents() {
    let mut table = planner(PLANS[0]);
    let token = table.run("p", "plan").token;
    for (agent, run) in [("q", token), ("p", Revision(1)), ("p", Revision(999))] {
        let write = json!({"agent": agent, "node": "subq[1]", "value": 1, "run": run});
        assert!(table.refuse(from::<Write>(write)).detail.contains("is no run of"));
    }
}

#[test]
fn a_member_that_is_produced_by_name_is_not_for_its_familys_producer() {
    let mut table = Table::of("file[k]>review[k]");
    table.produces("p", &["review", "review[main]"]);
    table.write("user", "file[main]", 0);
    assert!(table.offer("p", "review").is_none() && table.offer("p", "review[main]").is_some());
}

#[test]
fn a_members_redo_that_was_overtaken_is_announced_again() {
    let mut table = Table::of("topic>plan plan>part[k] key[k]>part[k]");
    table.produces("q", &["plan"]);
    table.produces("p", &["part"]);
    for node in ["topic", "key[a]", "key[b]"] {
        table.write("user", node, 0);
    }
    table.produce("q", "plan", Json::Null, "same");
    assert_eq!(table.redos("p").len(), 2);
    table.write("user", "topic", 1);
    assert!(table.offer("p", "part").is_none());
    table.produce("q", "plan", Json::Null, "same");
    assert_eq!(table.redos("p").len(), 2);
}

#[test]
fn another_producers_earlier_answer_does_not_carry_the_node() {
    let mut table = planner(PLANS[1]);
    table.produces("q", &["plan"]);
    table.produce("p", "plan", json!({"subq[1]": "a"}), "same");
    table.write("user", "topic", 1);
    table.produce("q", "plan", Json::Null, "same");
    table.write("user", "topic", 0);
    assert_eq!(table.waiting(), [("plan".into(), Cause::Redo)]);
}

#[test]
fn a_parent_of_a_fact_beside_the_node_calls_for_a_run() {
    let mut table = planner("topic>plan style>subq[k] answer[k]");
    for style in 0..3 {
        table.write("user", "style", style);
        table.produce("p", "plan", json!({"subq[1]": "a"}), "same");
        assert!(table.is_settled());
    }
}

#[test]
fn a_run_that_lost_a_write_to_another_agents_claim_stays_over() {
    let mut table = planner(PLANS[0]);
    let mut run = table.run("p", "plan");
    table.pass_ms(1000);
    table.run("other", "plan");
    assert_eq!(run.write(&mut table, "subq[1]", "a").status, Rejected);
    table.pass_ms(1000);
    assert_eq!(run.answer(&mut table, 1).status, Rejected);
}

#[test]
fn a_retried_request_gets_no_work_that_has_lapsed() {
    let mut table = Table::of("file[k]>sum[k]");
    table.produces("p", &["sum"]);
    table.write("user", "file[a]", 0);
    let request: NextWork = from(json!({"agent": "p", "id": "once"}));
    assert!(table.call(request.clone()).work.is_some());
    table.retract("user", "file[a]", "deleted");
    assert!(table.call(request).work.is_none() && table.is_settled());
}

#[test]
fn runs_that_each_add_to_one_count_or_list_run_once() {
    for strategy in ["arbiter", "merge"] {
        let mut map = graph("file[k]>sum[k] note[k] tally");
        map["nodes"]["tally"]["strategy"] = strategy.into();
        let mut table = Table::new(map);
        table.produces("p", &["sum"]);
        for key in 0..3 {
            table.write("user", &format!("file[{key}]"), 0);
            let mut run = table.run("p", "sum");
            let mut tally = run.read(&mut table, "tally").as_array().cloned().unwrap_or_default();
            run.write(&mut table, &format!("note[{key}]"), 0);
            tally.push(key.into());
            run.write(&mut table, "tally", tally);
            run.answer(&mut table, 0);
            assert!(table.is_settled(), "{:#?}", table.view().waiting);
        }
        assert_eq!(table.value("tally"), json!([0, 1, 2]));
    }
}

#[test]
fn a_member_that_lists_its_own_family_follows_its_siblings() {
    let mut table = Table::of("out[k]");
    table.produces("p", &["out[index]"]);
    for (round, sibling) in ["out[a]", "out[a]", "out[b]"].into_iter().enumerate() {
        table.write("user", sibling, round);
        let mut run = table.run("p", "out[index]");
        run.list(&mut table, "out");
        run.answer(&mut table, round / 2);
        assert!(table.is_settled());
    }
}

#[test]
fn a_member_read_after_its_family_was_listed_counts_by_itself() {
    let mut table = looker();
    let mut run = table.run("p", "out");
    run.list(&mut table, "doc");
    table.write("user", "doc[a]", 1);
    run.read(&mut table, "doc[a]");
    run.answer(&mut table, 1);
    table.write("user", "doc[a]", 0);
    assert_eq!(table.stale(), ["out"]);
}

#[test]
fn a_look_up_that_has_failed_does_not_keep_a_changed_node_from_running() {
    let mut table = Table::of("file[k]>sum[k]");
    table.produces("p", &["sum"]);
    table.write("user", "file[a]", 0);
    table.run("p", "sum[a]").fail(&mut table, "no").unwrap();
    table.write("user", "file[b]", "import a");
    let mut run = table.run("p", "sum[b]");
    run.read(&mut table, "sum[a]");
    run.answer(&mut table, 0);
    table.write("user", "file[b]", "nothing");
    assert!(!table.produce("p", "sum[b]", Json::Null, 1).fact.unwrap().stale);
}

#[test]
fn a_member_that_kills_its_producer_fails_alone() {
    let mut table = Table::of("file[k]>sum[k]");
    table.produces("p", &["sum"]);
    (0..8).for_each(|key| _ = table.write("user", &format!("file[{key}]"), 0));
    for _ in 0..20 {
        let runs: Vec<_> = std::iter::from_fn(|| table.offer("p", "sum")).collect();
        match runs.iter().any(|run| run.redo.node.as_str() == "sum[3]") {
            true => table.pass_ms(1000),
            false => runs.into_iter().for_each(|run| _ = run.answer(&mut table, 0)),
        }
    }
    assert_eq!(table.waiting(), [("sum[3]".into(), Cause::Failed)]);
}
