//! Maps, worlds, projects, and finding the server.

use mwa_stack::Port;
use mwa_testing::fixture;
use serde_json::json;

use super::{Shell, check};
use crate::support::{ADMIN_TOKEN, Server, mwa};

#[tokio::test]
async fn a_fault_in_a_map_is_drawn_with_its_fix() {
    let home = fixture::scratch_folder();
    check(mwa(&home), "map check openclaw_agent_builder", 0, &["14 nodes", "3 constraints"]).await;
    check(mwa(&home), "map check nothing", 2, &["no file nothing", "research_pipeline"]).await;
    let map = "{\"nodes\": {\r\n  \"plan\": {\"affects\": [\"cdoe\"]},\r\n  \"code\": {}\r\n}}";
    std::fs::write(home.path().join("map.json"), map).unwrap();
    check(mwa(&home), "map check map.json", 2, &["map.json:2:", "[\"cdoe\"]", "help:", "code"])
        .await;
    check(mwa(&home), "map check map.json --json", 2, &["invalid_map", "line 2"]).await;
}

#[tokio::test]
async fn init_needs_no_server_and_overwrites_nothing() {
    let home = fixture::scratch_folder();
    std::fs::write(home.path().join("harness.json"), r#"{"nodes": {"mine": {}}}"#).unwrap();
    check(mwa(&home), "init research_pipeline", 3, &["another map"]).await;
    check(mwa(&home), "init", 0, &["No server is running"]).await;
    check(mwa(&home), "init", 3, &["mwa.toml already"]).await;
    check(mwa(&home), "map check", 0, &["1 node,"]).await;
}

#[tokio::test]
async fn a_project_has_a_world_of_its_own() {
    let shell = Shell::with_world("research_pipeline").await;
    shell.ok("world create research_pipeline", &["exists already"]).await;
    shell.check("world create software_development -w research_pipeline", 3, &["  - "]).await;
    shell.ok("world create research_pipeline -w second", &[]).await;
    shell.check("read", 2, &["2 worlds", "--world"]).await;

    let world = shell.json("init").await["world"].take();
    shell.ok("write requirements 'a login page'", &["applied"]).await;
    let reading = format!("read requirements -w {world}");
    shell.ok(&reading, &["a login page"]).await;

    shell.check(&format!("world delete {world}"), 2, &["1 fact", "--yes"]).await;
    shell.ok(&reading, &[]).await;
    shell.ok(&format!("world delete {world} --yes"), &["deleted"]).await;
    assert_eq!(shell.json("world list").await["worlds"], json!(["research_pipeline", "second"]));
}

#[tokio::test]
async fn a_new_map_is_previewed_before_it_applies() {
    let shell = Shell(Server::start().await);
    let save = |nodes| shell.save("map.json", json!({"domain": "w", "nodes": nodes}).to_string());
    save(json!({"kept": {}, "dropped": {}}));
    shell.ok("world create map.json", &[]).await;
    shell.ok("write kept text", &[]).await;
    shell.ok("write dropped 1", &[]).await;

    save(json!({"kept": {"schema": {"type": "integer"}}}));
    shell.check("world apply map.json --yes", 3, &["Violation: ", "Nothing changed"]).await;
    save(json!({"kept": {}}));
    shell.ok("world apply map.json --preview", &["Is closed: dropped"]).await;
    shell.check("world apply map.json", 2, &["Close 1 fact?"]).await;
    shell.ok("read", &["2 facts"]).await;
    shell.ok("world apply map.json --yes", &["since revision 4"]).await;
    assert_eq!(shell.json("map show").await["nodes"], json!({"kept": {}}));
}

#[tokio::test]
async fn a_map_that_many_facts_violate_shows_the_first() {
    let shell = Shell(Server::start().await);
    let save = |item| {
        shell.save("map.json", json!({"domain": "w", "nodes": {"item[key]": item}}).to_string())
    };
    save(json!({}));
    shell.ok("world create map.json", &[]).await;
    for key in 0..22 {
        shell.ok(&format!("write item[{key}] text"), &[]).await;
    }
    save(json!({"schema": {"type": "integer"}}));
    shell.check("world apply map.json", 3, &["item[19]", "And 2 more"]).await;
}

#[tokio::test]
async fn the_local_token_goes_only_to_its_own_server() {
    let (server, home) = (Server::start().await, fixture::scratch_folder());
    check(mwa(&home), "status", 7, &["mwa up"]).await;
    let admin = json!({"url": server.url, "token": ADMIN_TOKEN, "nats_url": ""});
    std::fs::write(home.path().join("admin.json"), admin.to_string()).unwrap();
    let alias = server.url.replace("http://127.0.0.1", "ws://localhost");
    check(mwa(&home), &format!("status --data . --url {alias}"), 0, &["MWA is up"]).await;

    let port = Port::free().unwrap();
    let elsewhere = format!("http://127.0.0.1:{port}");
    check(mwa(&home), &format!("status --data . --url {elsewhere}"), 2, &["MWA_TOKEN"]).await;
    let mut behind_proxy = mwa(&home);
    behind_proxy.env("http_proxy", &elsewhere);
    check(behind_proxy, "status --data .", 0, &["MWA is up"]).await;
    check(server.command(), &format!("status --url {elsewhere}"), 7, &["cannot reach"]).await;
}
