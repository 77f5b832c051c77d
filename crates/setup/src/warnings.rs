//! Settings of the user's that keep MWA's from working. They are named, and never changed.

use serde_json::{Value, json};

use crate::{Host, Site, content::Content, document, files};

/// Options that give `mwa mcp` another identity, world or server than the hooks have.
const OPTIONS: [&str; 4] = ["--agent", "--world", "--url", "--data"];
const ENTRIES: [&str; 4] = ["/mcpServers/mwa", "/mcp_servers/mwa", "/mcp/mwa", "/mcp/servers/mwa"];

impl Host {
    pub fn warnings(self, site: &Site) -> Vec<String> {
        let files = self.files(site).into_iter();
        let mut paths: Vec<_> = files
            .filter_map(|file| matches!(file.content, Content::Settings(_)).then_some(file.path))
            .collect();
        if self == Self::Claude {
            paths.push(site.folder.join(".claude/settings.local.json"));
        }
        let mut warnings = Vec::new();
        for path in paths {
            let text = files::read(&path).ok().flatten().unwrap_or_default();
            if let Ok(document) = document::parse(&path, &text) {
                let settings = document.value();
                let mut found = in_the_way(&settings, &text);
                if self == Self::OpenClaw && !may_have_agent_here(&settings, site) {
                    let folder = site.folder.display();
                    found.push(format!("no agent works here; make {folder} an agent's workspace"));
                }
                warnings.extend(found.iter().map(|it| format!("{}: {it}", site.show(&path))));
            }
        }
        if self == Self::Codex
            && let Some(main) = site.worktrees().first()
            && main.join(".git").exists()
            && *main != site.folder
            && !["config.toml", "hooks.json"]
                .iter()
                .any(|name| files::mentions(&main.join(".codex").join(name), " hook codex"))
        {
            warnings.push(format!(
                "Codex takes a worktree's hooks from the main checkout; run `mwa setup codex` in {}",
                main.display()
            ));
        }
        warnings
    }
}

/// Whether one of OpenClaw's agents has its folder in the project. Included files are not followed.
fn may_have_agent_here(settings: &Value, site: &Site) -> bool {
    let agents = &settings["agents"];
    let entries = agents["entries"].as_object().into_iter().flat_map(|entries| entries.values());
    let folders =
        entries.chain([&agents["defaults"]]).flat_map(|it| [&it["cwd"], &it["workspace"]]);
    let mut folders = folders.filter_map(Value::as_str).chain(["~/.openclaw/workspace"]);
    let project = [site.worktrees(), vec![site.folder.clone()]].concat();
    settings.get("$include").is_some()
        || agents.to_string().contains("\"$include\"")
        || folders.any(|folder| {
            let folder = files::resolve(&site.expand(folder.as_ref()));
            project.iter().any(|root| folder.starts_with(root))
        })
}

fn in_the_way(settings: &Value, text: &str) -> Vec<String> {
    let switches = [
        ("/disableAllHooks", true),
        ("/hooksConfig/enabled", false),
        ("/features/hooks", false),
        ("/plugins/enabled", false),
        ("/plugins/entries/mwa/enabled", false),
        ("/plugins/entries/mwa/hooks/allowConversationAccess", false),
    ];
    let dotted = |pointer: &str| pointer[1..].replace('/', ".");
    let mut found = Vec::new();
    for (pointer, off) in switches {
        if settings.pointer(pointer) == Some(&json!(off)) {
            found.push(format!("{} is {off}, so MWA's hooks do not run", dotted(pointer)));
        }
    }
    for pointer in ["/plugins/deny", "/hooksConfig/disabled"] {
        let list = settings.pointer(pointer).and_then(Value::as_array);
        if list.is_some_and(|list| list.contains(&json!("mwa"))) {
            found.push(format!("{} lists mwa, so MWA's hooks do not run", dotted(pointer)));
        }
    }
    for (pointer, entry) in ENTRIES.iter().filter_map(|it| Some((it, settings.pointer(it)?))) {
        let name = dotted(pointer);
        if entry["enabled"] == false {
            found.push(format!("{name}.enabled is false, so the model has no tools of MWA's"));
        }
        let words = [&entry["args"], &entry["command"]].into_iter().filter_map(Value::as_array);
        let options = words.flatten().filter_map(|word| word.as_str()?.split('=').next());
        // An option that the file has a second time has been given to the hooks too.
        let options = options.filter(|it| OPTIONS.contains(it) && text.matches(it).count() == 1);
        let variables = [&entry["env"], &entry["environment"]];
        let variables = variables.into_iter().filter_map(Value::as_object).flatten();
        let variables = variables.filter_map(|(variable, value)| {
            let is_passed_on = value.as_str().is_some_and(|it| it.contains(variable.as_str()));
            let is_shared = ["MWA_URL", "MWA_TOKEN", "MWA_WORLD", "MWA_DATA"];
            (is_shared.contains(&variable.as_str()) && !is_passed_on).then_some(variable.as_str())
        });
        found.extend(options.chain(variables).map(|own| {
            format!("{name} has its own {own}, which the hooks lack; give both the same")
        }));
    }
    found
}
