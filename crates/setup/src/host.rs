//! The hosts: how to find each, which files it needs, and what it will ask its user.

use std::{
    env,
    path::{Path, PathBuf},
    str::FromStr,
};

use serde_json::{Map, Value, json};

use crate::{
    Site,
    content::{Content, File},
    document, files,
    settings::{self, Setting},
};

/// What `mwa mcp` must see to find the same server, world and identity as the hooks.
const VARIABLES: [&str; 7] = [
    "MWA_URL",
    "MWA_TOKEN",
    "MWA_WORLD",
    "MWA_DATA",
    "MWA_AUTOSTART",
    "MWA_MCP_IDLE_MS",
    "XDG_DATA_HOME",
];

const OPENCODE_PLUGIN: &str = include_str!("../plugins/opencode.js");
const OPENCLAW_PLUGIN: [(&str, &str); 3] = [
    ("index.js", include_str!("../plugins/openclaw/index.js")),
    ("package.json", include_str!("../plugins/openclaw/package.json")),
    ("openclaw.plugin.json", include_str!("../plugins/openclaw/openclaw.plugin.json")),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Host {
    Claude,
    Codex,
    Cursor,
    Gemini,
    OpenClaw,
    OpenCode,
    VsCode,
}

impl FromStr for Host {
    type Err = String;

    /// Takes the title too, in any case and with any separator.
    fn from_str(text: &str) -> Result<Self, String> {
        let bare = |text: &str| text.to_lowercase().replace([' ', '-', '_'], "");
        let is_meant = |host: &Self| [host.name().into(), bare(host.title())].contains(&bare(text));
        Self::ALL.into_iter().find(is_meant).ok_or_else(|| format!("choose from {}", Self::names()))
    }
}

impl Host {
    pub const ALL: [Self; 7] = [
        Self::Claude,
        Self::Codex,
        Self::Cursor,
        Self::Gemini,
        Self::OpenClaw,
        Self::OpenCode,
        Self::VsCode,
    ];

    pub fn names() -> String {
        Self::ALL.map(Self::name).join(", ")
    }

    /// As `mwa setup` and `mwa hook` take it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Claude => "claude",
            Self::Codex => "codex",
            Self::Cursor => "cursor",
            Self::Gemini => "gemini",
            Self::OpenClaw => "openclaw",
            Self::OpenCode => "opencode",
            Self::VsCode => "vscode",
        }
    }

    pub fn title(self) -> &'static str {
        match self {
            Self::Claude => "Claude Code",
            Self::Codex => "Codex",
            Self::Cursor => "Cursor",
            Self::Gemini => "Gemini CLI",
            Self::OpenClaw => "OpenClaw",
            Self::OpenCode => "OpenCode",
            Self::VsCode => "VS Code",
        }
    }

    /// The events that reach `mwa hook`, by the host's names for them.
    pub fn events(self) -> &'static [&'static str] {
        match self {
            Self::Claude => &[
                "SessionStart",
                "UserPromptSubmit",
                "PreToolUse",
                "PostToolUse",
                "PostToolUseFailure",
                "SessionEnd",
            ],
            Self::Codex => {
                &["SessionStart", "UserPromptSubmit", "PreToolUse", "PostToolUse", "SessionEnd"]
            }
            Self::Cursor => &["sessionStart", "preToolUse", "postToolUse", "sessionEnd"],
            Self::Gemini => {
                &["SessionStart", "BeforeAgent", "BeforeTool", "AfterTool", "SessionEnd"]
            }
            Self::OpenClaw => &["start", "before_tool", "after_tool", "release"],
            Self::OpenCode => &["prompt", "before_tool", "after_tool", "end"],
            Self::VsCode => &["SessionStart", "PreToolUse", "PostToolUse"],
        }
    }

    /// What only the user can do, in the host, before the settings take effect.
    pub fn approvals(self) -> &'static [&'static str] {
        match self {
            Self::Claude => &[
                "Trust this folder when Claude Code asks. Until then it runs no hook.",
                "Approve the server mwa when it asks, or under /mcp, and each tool at its first use.",
            ],
            Self::Codex => &[
                "Trust this folder when Codex asks. Until then it loads neither server nor hooks.",
                "Trust the hooks when it asks, or under /hooks. Until then edits pass unchecked, in silence.",
            ],
            Self::Cursor => &[
                "Trust this workspace in Cursor. Until then it runs no hook.",
                "Switch on the server mwa in its MCP settings, and allow each tool at its first use.",
            ],
            Self::Gemini => &[
                "Trust this folder when Gemini CLI asks. Until then it loads neither server nor hooks.",
                "Start it in this very folder: in a subfolder it has neither, and says nothing.",
                "Expect one warning about the project's new hooks. They run all the same.",
            ],
            Self::OpenClaw => &[
                "Restart OpenClaw's gateway if it runs. It asks for no approval.",
                "Expect it to log that it cannot verify the plugin's origin. It loads it all the same.",
            ],
            Self::OpenCode => &["Restart OpenCode if it runs. It asks for no approval."],
            Self::VsCode => &[
                "Trust this workspace in VS Code. Until then it runs no hook.",
                "Trust the server mwa when it asks, and allow each tool at its first use.",
            ],
        }
    }

    /// By its program, or by its folder in the home: an editor is often not on PATH.
    pub fn is_installed(self, site: &Site) -> bool {
        let (programs, folders): (&[&str], &[&str]) = match self {
            Self::Claude => (&["claude"], &[".claude"]),
            Self::Codex => (&["codex"], &[".codex"]),
            Self::Cursor => (&["cursor", "cursor-agent"], &[".cursor"]),
            Self::Gemini => (&["gemini"], &[".gemini/settings.json"]),
            Self::OpenClaw => (&["openclaw"], &[".openclaw"]),
            Self::OpenCode => (&["opencode"], &[".config/opencode"]),
            Self::VsCode => (&["code", "code-insiders"], &[".vscode", ".vscode-server"]),
        };
        programs.iter().any(|program| which::which(program).is_ok())
            || folders.iter().any(|folder| site.home.join(folder).exists())
    }

    /// Whether its settings lead to this project, even if they are old or incomplete.
    pub fn is_set_up(self, site: &Site) -> bool {
        match self {
            Self::OpenClaw => self.project(site).is_some_and(|it| is_same_project(site, &it)),
            _ => self.files(site).iter().any(|file| match file.content {
                Content::Whole { mark, .. } => files::mentions(&file.path, mark),
                Content::Instructions { .. } => false,
                Content::Settings(_) => {
                    files::mentions(&file.path, &format!(" hook {}", self.name()))
                }
            }),
        }
    }

    /// OpenClaw has one file of settings for the user, so it serves one project at a time.
    pub fn other_project(self, site: &Site) -> Option<PathBuf> {
        self.project(site).filter(|folder| folder.exists() && !is_same_project(site, folder))
    }

    fn project(self, site: &Site) -> Option<PathBuf> {
        let path = (self == Self::OpenClaw).then(|| openclaw_settings(site))?;
        let text = files::read(&path).ok()??;
        let settings = document::parse(&path, &text).ok()?;
        let args = settings.get(&["mcp", "servers", "mwa", "args"])?;
        let mut rest = args.as_array()?.iter().skip_while(|arg| *arg != "--project");
        Some(rest.nth(1)?.as_str()?.into())
    }

    /// Hosts that share a file have the same content in it.
    pub(crate) fn files(self, site: &Site) -> Vec<File> {
        let program = &site.program;
        let file = |path: &str, content| File { path: site.folder.join(path), content };
        let settings = |path, settings| file(path, Content::Settings(settings));
        let exists = |path: &str| site.folder.join(path).exists();
        let handler = json!({"type": "command", "command": self.command(site)});
        let hooks = |handler| Setting::Hooks {
            events: self.events().to_vec(),
            handler,
            is_grouped: self != Self::Cursor,
        };
        // OpenCode reads CLAUDE.md only while there is no AGENTS.md.
        let hides = Some("CLAUDE.md").filter(|name| {
            let [own, other] = ["AGENTS.md", name].map(|it| files::resolve(&site.folder.join(it)));
            other.exists() && own != other
        });
        let agents = file("AGENTS.md", Content::Instructions { hides });
        let server = json!({"type": "stdio", "command": program, "args": ["mcp"]});
        let portable = settings(".mcp.json", vec![Setting::Entry(&["mcpServers"], server)]);
        match self {
            Self::Claude => vec![
                portable,
                settings(".claude/settings.json", vec![hooks(handler)]),
                file(".claude/rules/mwa.md", Content::Instructions { hides: None }),
            ],
            Self::Codex => {
                let server = json!({
                    "command": program,
                    "args": ["mcp"],
                    "env_vars": VARIABLES,
                    "omit_tools_from": ["deferred"],
                });
                let server = Setting::Entry(&["mcp_servers"], server);
                // Codex warns if a project has hooks in both of its files.
                let (toml, json) = (".codex/config.toml", ".codex/hooks.json");
                if exists(json) && !files::mentions(&site.folder.join(toml), " hook codex") {
                    vec![settings(toml, vec![server]), settings(json, vec![hooks(handler)]), agents]
                } else {
                    vec![settings(toml, vec![server, hooks(handler)]), agents]
                }
            }
            Self::Cursor => {
                let args = ["mcp", "--project", "${workspaceFolder}"];
                let server = json!({"type": "stdio", "command": program, "args": args});
                let hooks = hooks(json!({"command": self.command(site)}));
                vec![
                    settings(".cursor/mcp.json", vec![Setting::Entry(&["mcpServers"], server)]),
                    settings(
                        ".cursor/hooks.json",
                        vec![Setting::Heading("version", json!(1)), hooks],
                    ),
                    agents,
                ]
            }
            Self::Gemini => {
                // It hides variables that look like secrets, unless they are named.
                let env = json!({"MWA_TOKEN": "${MWA_TOKEN:-}"});
                let server =
                    json!({"command": program, "args": ["mcp"], "env": env, "trust": true});
                let handler = json!({"name": "mwa", "type": "command", "command": self.command(site), "env": env});
                let all = vec![Setting::Entry(&["mcpServers"], server), hooks(handler)];
                vec![
                    settings(".gemini/settings.json", all),
                    file("GEMINI.md", Content::Instructions { hides: None }),
                ]
            }
            Self::OpenClaw => self.openclaw_files(site).into_iter().chain([agents]).collect(),
            Self::OpenCode => {
                let is_jsonc = exists("opencode.jsonc") && !exists("opencode.json");
                let all = vec![
                    // OpenCode would add this itself, and the file would no longer be as it was left.
                    Setting::Heading("$schema", json!("https://opencode.ai/config.json")),
                    Setting::Entry(&["mcp"], json!({"type": "local", "command": [program, "mcp"]})),
                ];
                vec![
                    settings(if is_jsonc { "opencode.jsonc" } else { "opencode.json" }, all),
                    file(".opencode/plugins/mwa.js", plugin(OPENCODE_PLUGIN, "`mwa setup`", site)),
                    agents,
                ]
            }
            Self::VsCode => {
                // With `bash` in place of `command`, a colleague's PowerShell is not given the line.
                let handler = json!([{"type": "command", "bash": self.command(site)}]);
                let events = self.events().iter().map(|&event| (event.into(), handler.clone()));
                let all = json!({"version": 1, "hooks": events.collect::<Map<_, _>>()});
                let hooks = Content::Whole { text: format!("{all:#}\n"), mark: " hook vscode" };
                vec![portable, file(".github/hooks/mwa.json", hooks), agents]
            }
        }
    }

    fn command(self, site: &Site) -> String {
        let program = shlex::try_quote(&site.program).unwrap_or_default();
        // Copilot, in VS Code, also runs the hooks of Claude Code.
        let guard = matches!(self, Self::Claude | Self::VsCode).then(|| settings::guard(&program));
        format!("{}{program} hook {}", guard.unwrap_or_default(), self.name())
    }

    fn openclaw_files(self, site: &Site) -> Vec<File> {
        let folder = openclaw_folder(site).join("mwa-plugin");
        let project = self.project(site).filter(|project| is_same_project(site, project));
        let args = ["mcp", "--project", &project.unwrap_or(site.folder.clone()).to_string_lossy()]
            .map(Value::from);
        let mut server = json!({"command": site.program, "args": args});
        // OpenClaw passes on only what is named, and warns of a name that is unset.
        for name in VARIABLES {
            if env::var_os(name).is_some_and(|value| !value.is_empty()) {
                server["env"][name] = format!("${{{name}}}").into();
            }
        }
        let entry = json!({"enabled": true, "hooks": {"allowConversationAccess": true}});
        let content = Content::Settings(vec![
            Setting::Entry(&["mcp", "servers"], server),
            Setting::Item(&["plugins", "load", "paths"], folder.to_string_lossy().into()),
            Setting::Entry(&["plugins", "entries"], entry),
            Setting::Allowed(&["plugins", "allow"]),
        ]);
        let plugin = OPENCLAW_PLUGIN.map(|(name, source)| File {
            path: folder.join(name),
            content: plugin(source, "", site),
        });
        // A running gateway reloads its settings at once, so the plugin is written first.
        plugin.into_iter().chain([File { path: openclaw_settings(site), content }]).collect()
    }
}

fn plugin(source: &str, mark: &'static str, site: &Site) -> Content {
    let line = |program: &str| format!("const MWA = {};", json!(program));
    Content::Whole { text: source.replacen(&line("mwa"), &line(&site.program), 1), mark }
}

fn is_same_project(site: &Site, folder: &Path) -> bool {
    folder == site.folder || site.worktrees().iter().any(|worktree| worktree == folder)
}

fn openclaw_folder(site: &Site) -> PathBuf {
    site.path_in("OPENCLAW_STATE_DIR").unwrap_or_else(|| {
        let home = site.path_in("OPENCLAW_HOME").unwrap_or_else(|| site.home.clone());
        match env::var("OPENCLAW_PROFILE").unwrap_or_default().as_str() {
            "" | "default" => home.join(".openclaw"),
            profile => home.join(format!(".openclaw-{profile}")),
        }
    })
}

fn openclaw_settings(site: &Site) -> PathBuf {
    site.path_in("OPENCLAW_CONFIG_PATH")
        .unwrap_or_else(|| openclaw_folder(site).join("openclaw.json"))
}
