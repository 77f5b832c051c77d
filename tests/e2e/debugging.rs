//! Looking back and trying again: replay, why, impact, diff, fork, withdrawal, export and import.

use serde_json::{Value, json};

use crate::support::Server;

/// A world with a verdict, a notice and a stale fact.
struct Story {
    server: Server,
    world: String,
    folder: tempfile::TempDir,
}

impl Story {
    async fn told() -> Self {
        let server = Server::start().await;
        let nodes = json!({"goal": {"affects": ["plan"]}, "plan": {"affects": ["cost"]}, "cost": {}, "key": {}});
        let world = server.create_world(json!({"nodes": nodes})).await;
        server.put(&format!("/v1/worlds/{world}/agents/clerk"), json!({"watches": ["plan"]})).await;
        let story = Self { server, world, folder: tempfile::tempdir().unwrap() };
        for write in [
            "goal ship",
            "plan fast --agent ann --confidence 0.95",
            "plan slow --agent bob --confidence 0.3",
            "cost 1.5 --agent clerk",
            "goal polish",
        ] {
            story.run(&format!("write {write}")).await;
        }
        story
    }

    /// The exit code, and all that the command printed.
    async fn run(&self, line: &str) -> (i32, String) {
        let mut command = self.server.command();
        command.current_dir(self.folder.path()).env("MWA_WORLD", &self.world).args(line.split(' '));
        let output = tokio::task::spawn_blocking(move || command.output()).await.unwrap().unwrap();
        (
            output.status.code().unwrap(),
            String::from_utf8([output.stdout, output.stderr].concat()).unwrap(),
        )
    }

    async fn text(&self, line: &str) -> String {
        let (code, text) = self.run(line).await;
        assert_eq!(code, 0, "{line}: {text}");
        text
    }

    async fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.text(&format!("{line} --json")).await).unwrap()
    }

    fn save(&self, text: &str) {
        std::fs::write(self.folder.path().join("saved.jsonl"), text).unwrap();
    }
}

#[tokio::test]
async fn why_impact_and_as_explain_a_value() {
    let story = Story::told().await;
    let why = story.text("why cost").await;
    for part in [
        "└─ plan = \"fast\" by ann",
        "verdict: ",
        "\"ship\" by user (revision 3) no longer stands",
        "goal → plan → cost",
    ] {
        assert!(why.contains(part), "{why}");
    }
    assert_eq!(story.run("why key").await.0, 5);
    let impact = story.text("impact goal").await;
    assert!(
        impact.contains("1. plan") && impact.contains("2. cost") && impact.contains("clerk"),
        "{impact}"
    );
    assert_eq!(story.json("read --at 4 --as clerk").await["told"]["goal"]["value"], "ship");
    assert_eq!(story.json("read --as bob").await["told"]["plan"]["value"], "fast");
}

#[tokio::test]
async fn replay_filters_and_tells_the_same_story_offline() {
    let mut story = Story::told().await;
    let whole = story.text("replay").await;
    let ann = story.text("replay --agent ann").await;
    assert!(ann.contains("conflict 5") && !ann.contains("goal"), "{ann}");
    assert_eq!(story.text("replay --node goal --from 4").await.lines().count(), 1);
    assert!(story.text("replay --until 2020-01-01T00:00:00Z").await.contains("No event"));
    story.save(&story.text("export").await);
    story.server.kill();
    assert_eq!(story.text("replay saved.jsonl").await, whole);
}

#[tokio::test]
async fn each_side_of_a_fork_rebuilds_to_its_own_state() {
    let mut story = Story::told().await;
    story.text("fork other --at 7").await;
    story.text("resolve 5 5 --reason careful --world other").await;
    story.text("write key 1").await;
    let sides = [story.json("read").await, story.json("read --world other").await];
    assert_eq!(
        (&sides[1]["facts"]["plan"]["value"], &sides[1]["facts"]["goal"]["value"]),
        (&json!("slow"), &json!("ship"))
    );
    story.server.kill();
    std::fs::remove_dir_all(story.server.data()).unwrap();
    story.server.restart().await;
    assert_eq!([story.json("read").await, story.json("read --world other").await], sides);

    let nodes = |diff: Value| {
        diff["changes"]
            .as_array()
            .unwrap()
            .iter()
            .map(|change| change["node"].clone())
            .collect::<Value>()
    };
    assert_eq!(nodes(story.json("diff other").await), json!(["goal", "key", "plan"]));
    assert_eq!(nodes(story.json("diff 3 4").await), json!(["plan"]));
    let page =
        story.server.get(&format!("/v1/worlds/{}/diff?with=other&limit=2", story.world)).await;
    assert!(page["next"].is_string() && nodes(page) == json!(["goal"]));
    assert_eq!(story.run("fork other").await.0, 3);
    assert_eq!(story.run("fork third --at 99").await.0, 5);
}

#[tokio::test]
async fn an_agents_facts_are_withdrawn_after_a_preview() {
    let story = Story::told().await;
    story.text("write key 1 --agent ann").await;
    story.text("write key 1 --agent bob").await;
    let (code, asked) = story.run("retract --agent ann").await;
    assert!(
        code == 2 && asked.contains("Is retracted: plan") && asked.contains("Goes stale: cost"),
        "{asked}"
    );
    let done = story.json("retract --agent ann --yes").await;
    assert_eq!((&done["retracted"], &done["shared"]), (&json!(["plan"]), &json!(["key"])));
    assert_eq!(story.json("read cost").await["fact"]["stale_path"], json!(["plan", "cost"]));
}

#[tokio::test]
async fn an_export_comes_back_the_same_even_through_windows() {
    let story = Story::told().await;
    story.text("write key [18446744073709551615,0.1,\"\\u0000\u{202e}🙂\"]").await;
    story.save(&format!("\u{feff}{}\r\n", story.text("export").await.replace('\n', "\r\n")));
    story.text("import saved.jsonl --world copy").await;
    for read in ["read", "log", "history plan", "conflicts 5", "read --as clerk"] {
        let line = format!("{read} --json");
        assert_eq!(story.text(&line).await, story.text(&format!("{line} --world copy")).await);
    }
    assert_eq!(story.run("import saved.jsonl").await.0, 3);
}

#[tokio::test]
async fn a_cut_or_edited_export_is_refused_with_its_line_and_leaves_nothing() {
    let story = Story::told().await;
    // Large enough that commits are in the log by the time the fault shows.
    for filler in 0..6 {
        story
            .server
            .write(&story.world, "ann", "key", json!(filler.to_string().repeat(200_000)))
            .await;
    }
    let export = story.text("export").await;
    let lines: Vec<_> = export.lines().collect();
    for (broken, place) in [
        (export.replace("\"polish\"", "\"Polish\""), "line 9: the checksum"),
        (lines[..14].join("\n"), "line 14: the export is cut off"),
        (export[..export.len() - 20].to_owned(), "line 15: the line is cut off"),
        ([&lines[..3], &lines[4..]].concat().join("\n"), "line 4: the checksum"),
        (
            export.replacen("\"mwa_export\":", "\"mwa_export\":9", 1),
            "line 1: the export has format 9",
        ),
    ] {
        story.save(&broken);
        let (code, text) = story.run("import saved.jsonl --world copy").await;
        assert!(code == 2 && text.contains(place), "{text}");
        if place.contains("cut off") {
            let sent =
                story.server.request(reqwest::Method::POST, "/v1/worlds/copy/import").body(broken);
            assert!(sent.send().await.unwrap().text().await.unwrap().contains(place));
        }
    }
    assert_eq!(story.json("world list").await["worlds"], json!([story.world]));
    story.save(&export);
    story.text("import saved.jsonl --world copy").await;
}
