//! `mwa erase` and `mwa world delete`: the secret goes, from every file, and nothing else does.

use std::{
    collections::BTreeSet,
    fs,
    io::Write,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    time::Duration,
};

use futures::{StreamExt, TryStreamExt, stream};
use mwa_protocol::connection::AdminFile;
use mwa_testing::fixture::{self, PrivateNats};
use nix::sys::signal::Signal;
use rand::distr::{Alphanumeric, SampleString};
use reqwest::Method;
use serde_json::{Value, json};

use crate::{
    support::{AGENT_TOKEN, PATIENCE, Server, eventually},
    up::Machine,
};

const SECRET: &str = "sk-1234abcd";

fn map() -> Value {
    let nodes = json!({"key": {"affects": ["plan"]}, "plan": {}, "review": {}, "other": {}, "seat[who]": {}, "file[path]": {}});
    json!({"nodes": nodes})
}

/// The exit code, and all that the command printed.
async fn run(mut command: Command, input: &str) -> (i32, String) {
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    // It may end without reading.
    let _ = child.stdin.take().unwrap().write_all(input.as_bytes());
    let output = tokio::task::spawn_blocking(|| child.wait_with_output()).await.unwrap().unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    (output.status.code().unwrap(), text)
}

struct Leak {
    server: Server,
    world: String,
    api: String,
}

impl Leak {
    /// The secret is in a value, a reason and a node's name, and `plan` rests on it.
    async fn new() -> Self {
        let server = Server::start().await;
        let world = server.create_world(map()).await;
        let api = format!("/v1/worlds/{world}");
        server.put(&format!("{api}/agents/clerk"), json!({"watches": ["key", "seat"]})).await;
        let review =
            json!({"verdict": "approved", "comments": [format!("{SECRET} is hard-coded")]});
        for mut write in [
            json!({"node": "key", "value": SECRET, "id": "first"}),
            json!({"node": "plan", "value": "ship", "reason": format!("with {SECRET}")}),
            json!({"node": "review", "value": review}),
            json!({"node": "other", "value": "approved"}),
            json!({"node": format!("seat[{SECRET}]"), "value": 1}),
        ] {
            write["agent"] = json!("ann");
            server.post(&format!("{api}/writes"), write).await;
        }
        Self { server, world, api }
    }

    async fn mwa(&self, line: &str) -> (i32, String) {
        let mut command = self.server.command();
        command.env("MWA_WORLD", &self.world).args(line.split(' '));
        run(command, &format!("{SECRET}\n")).await
    }

    async fn succeed(&self, line: &str) -> String {
        let (code, text) = self.mwa(line).await;
        assert_eq!(code, 0, "{line}: {text}");
        text
    }

    async fn get(&self, path: &str) -> Value {
        self.server.get(&format!("{}{path}", self.api)).await
    }

    async fn streams(&self) -> BTreeSet<String> {
        let jetstream = async_nats::jetstream::new(fixture::connect(&self.server.nats().url).await);
        let names: Vec<String> = jetstream.stream_names().try_collect().await.unwrap();
        names.into_iter().filter(|name| name.starts_with("MWA")).collect()
    }

    fn erase(&self) -> impl Future<Output = reqwest::Result<reqwest::Response>> + use<> {
        let request = self.server.request(Method::POST, &format!("{}/erasures", self.api));
        request.json(&json!({"text": SECRET})).send()
    }
}

#[tokio::test]
async fn an_erased_text_is_gone_and_all_else_is_as_it_was() {
    let leak = Leak::new().await;
    leak.succeed("fork copy").await;
    leak.succeed("fork early --at 2").await;
    let token = leak.server.post("/v1/tokens", json!({"world": leak.world, "agent": "ann"})).await;
    let (before, notices) = (leak.get("").await, leak.get("/agents/clerk/notices").await);

    let preview = leak.succeed("erase --text - --preview").await;
    for part in
        ["#3 value on key", "#4 reason on plan", "#7 node name on seat[_erased_1_]", ": copy\n"]
    {
        assert!(preview.contains(part) && !preview.contains(SECRET), "{preview}");
    }
    let (code, text) = leak.mwa("erase --text -").await;
    assert!(code == 2 && text.contains("--yes"), "{text}");
    let (code, text) = leak.mwa(&format!("erase --text {SECRET} --yes")).await;
    assert!(code == 2 && !text.contains(SECRET), "{text}");
    let as_agent = mwa_client::Client::new(&leak.server.url, AGENT_TOKEN).unwrap();
    let request = as_agent.route(Method::POST, &format!("{}/erasures", leak.api));
    assert_eq!(request.json(&json!({"text": SECRET})).send().await.unwrap().status(), 403);
    for (wrong, status) in [
        (json!({}), 400),
        (json!({"text": " "}), 400),
        (json!({"text": "x", "node": "key"}), 400),
        (json!({"text": "clerk"}), 400),
        (json!({"text": "affects"}), 400),
        (json!({"node": "nothing"}), 404),
        (json!({"revision": 2}), 404),
    ] {
        let path = format!("{}/erasures", leak.api);
        assert_eq!(leak.server.send(Method::POST, &path, Some(&wrong)).await.0, status, "{wrong}");
    }
    assert_eq!(leak.get("").await, before);

    assert!(leak.succeed("erase --text - --yes").await.contains("revision 8"));
    let export = leak.succeed("export").await;
    assert!(!export.contains(SECRET) && export.contains(r#""type":"erased""#), "{export}");
    let struck = |json: &Value| -> Value {
        serde_json::from_str(&json.to_string().replace(SECRET, "_erased_1_")).unwrap()
    };
    assert_eq!(leak.get("?at=7").await["facts"], struck(&before["facts"]));
    assert_eq!(leak.get("/agents/clerk/notices").await["notices"], struck(&notices["notices"]));
    let facts = leak.get("").await["facts"].take();
    assert_eq!((&facts["plan"]["stale"], &facts["key"]["stale"]), (&json!(true), &json!(false)));
    assert_eq!(facts["other"], before["facts"]["other"]);
    leak.succeed("audit").await;

    // A write whose answer was lost does not bring the secret back.
    let ann = mwa_client::Client::new(&leak.server.url, token["token"].as_str().unwrap()).unwrap();
    let again = json!({"agent": "ann", "node": "key", "value": SECRET, "id": "first"});
    let again = ann.route(Method::POST, &format!("{}/writes", leak.api)).json(&again);
    assert_eq!(ann.send::<Value>(again).await.unwrap()["revision"], 3);
    assert!(leak.succeed("erase --text - --yes").await.contains("nothing to erase"));
}

#[tokio::test]
async fn erasing_or_redacting_a_value_leaves_other_facts_untouched() {
    let leak = Leak::new().await;
    let mut expected = leak.get("").await["facts"].take();
    expected["review"]["value"] = json!({"redacted": 5});
    let export = leak.server.request(Method::GET, &format!("{}/export?redact=5", leak.api));
    let export = export.send().await.unwrap().text().await.unwrap();
    assert!(!export.contains("hard-coded"), "{export}");
    let import = leak.server.request(Method::POST, "/v1/worlds/clean/import").body(export);
    import.send().await.unwrap().error_for_status().unwrap();
    assert_eq!(leak.server.get("/v1/worlds/clean").await["facts"], expected);
    assert_eq!(leak.mwa("export --redact 1").await.0, 5);

    leak.succeed("erase --revision 5 --yes").await;
    assert_eq!(leak.get("").await["facts"], expected);
    leak.succeed("erase --node key --yes").await;
    let facts = leak.get("").await["facts"].take();
    assert_eq!(
        (&facts["key"]["value"], &facts["plan"]["stale"]),
        (&json!({"redacted": 3}), &json!(true))
    );
}

#[tokio::test]
async fn agents_that_write_during_an_erasure_lose_nothing() {
    let leak = Leak::new().await;
    let write = async |number: u32| {
        let write = json!({"agent": "bob", "node": format!("seat[{number}]"), "value": number});
        loop {
            match leak
                .server
                .send(Method::POST, &format!("{}/writes", leak.api), Some(&write))
                .await
            {
                (200, _) => break,
                (status, answer) => assert_eq!(status, 429, "{answer}"),
            }
        }
    };
    let writes = |numbers| stream::iter(numbers).for_each_concurrent(8, write);
    writes(0..100).await;
    let ((), erased) = tokio::join!(writes(100..600), leak.erase());
    erased.unwrap().error_for_status().unwrap();
    assert_eq!(leak.get("").await["facts"].as_object().unwrap().len(), 605);
    assert_eq!(leak.get("/agents/clerk/notices").await["seq"], 602);
    assert!(!leak.succeed("export").await.contains(SECRET));
}

#[tokio::test]
async fn a_kill_at_any_step_of_an_erasure_leaves_the_world_whole() {
    let mut leak = Leak::new().await;
    let nats = fixture::connect(&leak.server.nats().url).await;
    // An erasure makes, changes and deletes streams six times.
    for step in 0..6 {
        let (before, name) = (leak.get("").await, leak.world.clone());
        let mut changes = stream::SelectAll::new();
        for verb in ["CREATE", "UPDATE", "DELETE"] {
            changes.push(nats.subscribe(format!("$JS.API.STREAM.{verb}.*")).await.unwrap());
        }
        nats.flush().await.unwrap();
        let erasing = tokio::spawn(leak.erase());
        tokio::time::timeout(PATIENCE, changes.skip(step).next()).await.unwrap();
        leak.server.kill();
        erasing.abort();
        leak.server.restart().await;

        assert_eq!(leak.server.get("/v1/worlds").await["worlds"], json!([name]));
        let facts = leak.get(&format!("?at={}", before["revision"])).await["facts"].take();
        assert_eq!(facts["other"], before["facts"]["other"]);
        assert_eq!(facts.as_object().unwrap().len(), 5);
        leak.succeed("erase --text - --yes").await;
        assert!(!leak.succeed("export").await.contains(SECRET));
        assert_eq!(leak.streams().await, [format!("MWA_{name}")].into());
        leak.server.write(&name, "user", "key", json!(SECRET)).await;
    }
}

#[tokio::test]
async fn an_import_that_was_killed_leaves_no_stream() {
    let mut leak = Leak::new().await;
    let start =
        leak.succeed("export").await.lines().take(4).map(|line| format!("{line}\n")).collect();
    let endless = stream::iter([Ok::<String, std::io::Error>(start)]).chain(stream::pending());
    let import = leak.server.request(Method::POST, "/v1/worlds/half/import");
    let importing = tokio::spawn(import.body(reqwest::Body::wrap_stream(endless)).send());
    let has_it = async |leak: &Leak| leak.streams().await.contains("MWA_half");
    eventually("the import begins", async || has_it(&leak).await.then_some(())).await;
    leak.server.restart().await;
    importing.abort();
    let cleared = eventually("it is cleared", async || (!has_it(&leak).await).then_some(()));
    tokio::time::timeout(Duration::from_secs(20), cleared).await.expect("not by its silence");
}

fn files(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    entries.flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] }).collect()
}

/// Compression cannot shorten it, and an index of words keeps it as it is.
pub fn random_secret() -> String {
    Alphanumeric.sample_string(&mut rand::rng(), 40).to_ascii_lowercase()
}

/// The top folders that hold a piece of a secret, since a store may split it between two blocks.
pub fn holders(data: &Path, secret: &str) -> BTreeSet<String> {
    let holds = |path: &PathBuf| {
        let bytes = fs::read(path).unwrap_or_default();
        // Journals are made large in advance, and a search through their zeros is slow.
        let zeros = [0; 4096];
        let bytes =
            bytes.chunks(zeros.len()).filter(|page| *page != zeros).collect::<Vec<_>>().concat();
        secret.as_bytes().chunks(10).any(|piece| memchr::memmem::find(&bytes, piece).is_some())
    };
    let top = |path: PathBuf| {
        path.strip_prefix(data).unwrap().iter().next().unwrap().display().to_string()
    };
    files(data).into_iter().filter(holds).map(top).collect()
}

#[tokio::test]
async fn a_server_that_once_had_the_world_drops_its_index_too() {
    let (nats, secret) = (PrivateNats::start().await, random_secret());
    let mut former = Server::on(&nats).start().await;
    let world = former.create_world(map()).await;
    former.write(&world, "ann", "key", json!(secret)).await;
    former.stop().await;
    assert!(!holders(&former.data(), &secret).is_empty());

    let _owner = Server::on(&nats).start().await;
    let forwarder = Server::on(&nats).arguments(["--roles", "conflicts"]).start().await;
    let erasure =
        forwarder.post(&format!("/v1/worlds/{world}/erasures"), json!({"node": "key"})).await;
    assert_eq!(erasure["applied"], true);
    former.restart().await;
    assert_eq!(holders(&former.data(), &secret), BTreeSet::new());
}

/// Every store under the data folder belongs in this test.
#[tokio::test]
async fn no_file_under_mwa_up_holds_an_erased_or_deleted_secret() {
    let machine = Machine::without(&["docker"]);
    let [erased, deleted] = [random_secret(), random_secret()];
    let mwa = async |line: &str, input: &str| {
        let (code, text) = run(machine.command(&line.split(' ').collect::<Vec<_>>()), input).await;
        assert_eq!(code, 0, "{line}: {text}");
        text
    };
    let in_graph = async |admin: &AdminFile, secret: &str| {
        let graph = neo4rs::Graph::new(&admin.neo4j_url, &admin.neo4j_user, &admin.neo4j_password);
        let query = "MATCH (v) WHERE v.name CONTAINS $text OR v.value CONTAINS $text RETURN count(v) AS found";
        let mut rows =
            graph.unwrap().execute(neo4rs::query(query).param("text", secret)).await.unwrap();
        rows.next().await.unwrap().unwrap().get::<i64>("found").unwrap() > 0
    };
    // A store may compress or encode what a search would find, so its files must be gone altogether.
    let is_rid_of = |secret: &str| {
        assert_eq!(holders(&machine.data, secret), BTreeSet::new());
        let large = |path: &PathBuf| fs::metadata(path).unwrap().len() > 1024;
        let left = ["server", "neo4j"].map(|store| files(&machine.data.join(store))).concat();
        assert_eq!(left.into_iter().filter(large).collect::<Vec<_>>(), [] as [PathBuf; 0]);
    };

    let (mut up, admin) = machine.up().await;
    let map_file = machine.data.with_file_name("map.json");
    fs::write(&map_file, map().to_string()).unwrap();
    for (world, secret) in [("kept", &erased), ("doomed", &deleted)] {
        mwa(&format!("world create {world} {}", map_file.display()), "").await;
        mwa(&format!("write seat[{secret}] x{secret} --reason x{secret} --world {world}"), "")
            .await;
        mwa(&format!("write other safe --world {world}"), "").await;
        let stores = ["nats", "neo4j", "server"].map(String::from).into();
        let is_stored = async || (holders(&machine.data, secret) == stores).then_some(());
        eventually("each store has the secret", is_stored).await;
    }
    let mut hook = machine.command(&["hook", "host", "--world", "kept"]);
    hook.current_dir(map_file.parent().unwrap());
    let edit = json!({"event": "before_tool", "session_id": "s", "tool_name": "write", "tool_input": {"path": erased}});
    run(hook, &edit.to_string()).await;
    assert!(holders(&machine.data, &erased).contains("conversations"));
    mwa("erase --text - --yes --world kept", &erased).await;
    assert!(!in_graph(&admin, &erased).await && in_graph(&admin, "_erased_1_").await);
    mwa("audit --world kept", "").await;
    assert!(up.end(Signal::SIGTERM).await.success());
    is_rid_of(&erased);

    let (mut up, admin) = machine.up().await;
    mwa("audit --world kept", "").await;
    eventually("the graph is back", async || in_graph(&admin, &deleted).await.then_some(())).await;
    assert!(mwa("read other --world kept", "").await.contains("safe"));
    assert_eq!(holders(&machine.data, &erased), BTreeSet::new());
    mwa("world delete doomed --yes", "").await;
    // What a kill leaves goes at the next start.
    up.end(Signal::SIGKILL).await;
    let java = machine.data.with_file_name("bin").join("java");
    std::os::unix::fs::symlink("/usr/bin/false", java).unwrap();
    let (_up, _) = machine.up().await;
    assert_eq!(holders(&machine.data, &deleted), BTreeSet::new());
    assert_eq!(files(&machine.data.join("neo4j/data/databases")), [] as [PathBuf; 0]);
}
