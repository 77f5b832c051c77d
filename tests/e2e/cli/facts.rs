//! Writing, reading, ruling and claiming.

use serde_json::json;

use super::Shell;

const MAP: &str = "openclaw_agent_builder";

#[tokio::test]
async fn a_change_shows_what_it_made_stale() {
    let shell = Shell::with_world(MAP).await;
    shell.check("read user_intent", 5, &["unset"]).await;
    shell.ok("write user_intent 'a docs bot'", &[r#"applied: user_intent = "a docs bot""#]).await;
    shell.ok("write llm_provider openai -a modeller -c 0.9 -r cheap", &["applied"]).await;
    shell.ok("read --wait", &["2 facts", "; settled"]).await;
    shell.ok("write user_intent 'a coder'", &[]).await;

    shell.ok("read llm_provider", &["stale: user_intent → llm_provider", "cheap", "0.9"]).await;
    shell.check("read --wait=50ms", 4, &["not settled", "  llm_provider: "]).await;
    shell.ok("status", &["not settled", "1 stale", "  llm_provider: "]).await;
    assert_eq!(shell.ok("read user_intent --at 2 --value", &[]).await, "a docs bot\n");

    shell.ok("retract llm_provider --reason 'too dear'", &["llm_provider is unset"]).await;
    shell.ok("history llm_provider", &["modeller", "(retraction)", "too dear"]).await;
    let log = shell.ok("log", &["created with 14 nodes", "user retracted llm_provider"]).await;
    assert_eq!(log.lines().count(), 5);
    assert_eq!(shell.ok("log -n 2 --json", &[]).await.lines().count(), 2);
}

#[tokio::test]
async fn a_write_takes_its_footing_and_its_time() {
    let shell = Shell::with_world(MAP).await;
    let first = shell.json("write sub_agent_count 8 -a a --id one").await;
    assert_eq!(first["fact"]["value"], 8);
    assert_eq!(shell.json("write sub_agent_count 8 -a a --id one").await, first);
    shell.check("write sub_agent_count 9 -a a --id one", 3, &["id"]).await;
    let update =
        shell.json("write sub_agent_count 9 --text -a b --based-on sub_agent_count=2").await;
    assert_eq!(update["fact"]["value"], "9");

    shell.ok("write cost_budget 3 --valid-from 2020-03-01T00:00:00Z", &[]).await;
    shell.ok("write cost_budget -1 --valid-from 2020-01-01T00:00:00Z", &[]).await;
    assert_eq!(shell.ok("read cost_budget --value", &[]).await, "3\n");
    let february = "read cost_budget --value --valid-at 2020-02-01T00:00:00+01:00";
    assert_eq!(shell.ok(february, &[]).await, "-1\n");
}

#[tokio::test]
async fn a_person_sees_the_rivals_and_rules() {
    let shell = Shell::with_world(MAP).await;
    shell.ok("write llm_provider openai -a a -c 0.7 -r 'we have a key'", &[]).await;
    let rival = "write llm_provider ollama -a b -c 0.75 -r 'it is free' --wait 1m";
    shell.check(rival, 4, &["escalated_to_human", "mwa conflicts 3"]).await;

    let shown = shell.ok("conflicts", &["needs a person", "mwa resolve 3"]).await;
    assert!(
        shown.lines().any(|line| line.contains("we have a key") && line.contains("it is free"))
    );
    shell.check("resolve 99 3 -r cheaper", 5, &[]).await;
    shell.ok("resolve 3 3 -r cheaper", &[r#"llm_provider = "ollama""#]).await;
    shell.ok("conflicts", &["No conflict is waiting"]).await;
    shell.ok("conflicts --all", &["is resolved", "3 (challenger, won)", "cheaper"]).await;
}

#[tokio::test]
async fn a_transaction_applies_whole_or_not_at_all() {
    let shell = Shell::with_world(MAP).await;
    let save = |target: &str| {
        let writes = [("memory_strategy", "stateful"), ("deployment_target", target)];
        let writes = writes.map(|(node, value)| json!({"node": node, "value": value}));
        let text = format!("\u{feff}{:#}", json!({"writes": writes})).replace('\n', "\r\n");
        shell.save("steps.json", text);
    };
    save("edge");
    shell.check("transact steps.json", 3, &["rejected", "incompatible"]).await;
    shell.ok("read", &["0 facts"]).await;
    save("cloud");
    shell.ok("transact steps.json", &["applied: memory_strategy", "applied: deployment"]).await;
    shell.save("steps.json", r#"{"writes": [{"node": "cost_budget"}]}"#);
    shell.check("transact steps.json", 2, &["steps.json", "writes[0]", "`value`"]).await;
}

#[tokio::test]
async fn a_claim_keeps_others_out() {
    let shell = Shell::with_world("software_development").await;
    let token = &shell.json("claim take 'file[a b.rs]' -a a --ttl 10m").await["claim"]["token"];
    shell.check("claim take 'file[a b.rs]' -a b", 3, &["a holds file[a b.rs]"]).await;
    shell.check("write 'file[a b.rs]' theirs -a b", 3, &["rejected"]).await;
    shell.ok(&format!("write 'file[a b.rs]' mine -a a --claim {token}"), &["applied"]).await;
    shell.ok(&format!("claim renew {token} -a a --ttl 1h"), &["granted"]).await;
    shell.ok("claim list", &["file[a b.rs]"]).await;
    shell.ok(&format!("claim release {token}"), &["was released"]).await;
    shell.ok("claim list", &["No claim"]).await;

    shell.check("write 'file[a b.rs]' theirs -a b", 3, &["--based-on 'file[a b.rs]=4'"]).await;
    shell.ok("write 'decision[auth]' oauth", &[]).await;
    shell.ok("read file", &["file[a b.rs]", "1 fact "]).await;
}

#[tokio::test]
async fn a_failed_node_is_asked_for_again() {
    let shell = Shell::with_world(MAP).await;
    let world = format!("/v1/worlds/{MAP}");
    shell.0.put(&format!("{world}/agents/a"), json!({"produces": ["llm_provider"]})).await;
    shell.ok("write user_intent x", &[]).await;
    let failure = json!({"agent": "a", "node": "llm_provider", "reason": "no quota"});
    shell.0.post(&format!("{world}/failures"), failure).await;
    shell.ok("status", &["no quota"]).await;
    shell.ok("redo llm_provider", &["was asked for"]).await;
    assert_eq!(shell.json("read").await["waiting"][0]["cause"], "redo");
}

#[tokio::test]
async fn mistakes_have_a_cause_and_an_exit_code_and_log_nothing() {
    let shell = Shell::with_world(MAP).await;
    shell.check("write llm_provder x", 5, &["llm_provider"]).await;
    shell.check("write llm_provider x -c 1.5", 2, &["from 0 to 1"]).await;
    shell.check("write llm_provider '{a: 1}'", 2, &["not valid JSON", "--text"]).await;
    shell.check("write llm_provider x -a a.b", 2, &["contains '.'"]).await;
    shell.check("write llm_provider x --based-on user_intent", 2, &["plan=12"]).await;
    shell.check("read -w elsewhere --json", 5, &[r#""code":"unknown_world""#]).await;
    let mut stranger = shell.0.command();
    stranger.env("MWA_TOKEN", "wrong");
    super::check(stranger, "read", 6, &["token"]).await;
    shell.ok("read", &["at revision 1;"]).await;
}

/// Every check also fails on a control code in the output.
#[tokio::test]
async fn control_codes_are_shown_and_never_obeyed() {
    let shell = Shell::with_world("software_development").await;
    let (text, shown) = ("\u{1b}[2J\u{9b}\u{202e}", r"\u001b[2J\u009b\u202e");
    let node = format!("'decision[{text}]'");
    shell.ok(&format!("write {node} '{text}' -a a -r '{text}'"), &[shown]).await;
    shell.check(&format!("write {node} b -a b -r '{text}' --wait 1m"), 4, &[shown]).await;
    shell.ok(&format!("claim take {node}"), &[shown]).await;
    for line in ["read", "log", "conflicts", "status", "claim list", &format!("history {node}")] {
        shell.ok(line, &[shown]).await;
    }
    assert_eq!(shell.json(&format!("read {node}")).await["fact"]["value"], text);
    shell.check(&format!("read '{text}'"), 5, &[]).await;
    shell.check(&format!("'--{text}'"), 2, &[]).await;
}
