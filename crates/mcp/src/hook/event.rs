//! Reads the hook events of every host, and writes the answer that each expects.

use std::path::{Path, PathBuf};

use mwa_protocol::{AgentName, Problem};
use percent_encoding::percent_decode_str;
use rmcp::model::JsonObject;
use serde_json::{Value as Json, json};

use crate::{arguments, conversation::host_named, truncate::terse};

const PATH_FIELDS: [&str; 6] =
    ["file_path", "filePath", "notebook_path", "path", "target_file", "absolute_path"];
/// Lists of paths, or of edits that each name one.
const LIST_FIELDS: [&str; 3] = ["files", "replacements", "edits"];
const PATCH_FIELDS: [&str; 5] = ["command", "cmd", "patchText", "patch", "input"];
/// The lines of an `apply_patch` that name a file.
const PATCH_HEADINGS: [&str; 4] =
    ["*** Update File: ", "*** Add File: ", "*** Delete File: ", "*** Move to: "];
/// Words in a tool's name. Reading tools name files in the same fields as editing ones.
const EDIT_WORDS: [&str; 7] = ["edit", "write", "patch", "replace", "create", "insert", "delete"];
const SHELL_WORDS: [&str; 4] = ["bash", "shell", "exec", "terminal"];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Step {
    Start,
    Prompt,
    BeforeTool,
    AfterTool,
    /// The claims end, and the conversation may go on.
    Release,
    End,
}

/// Each step under its plain name, then under the hosts' names, in lower case.
const STEPS: [(Step, &[&str]); 6] = [
    (Step::Start, &["start", "sessionstart"]),
    (Step::Prompt, &["prompt", "userpromptsubmit", "beforeagent"]),
    (Step::BeforeTool, &["before_tool", "pretooluse", "beforetool"]),
    (Step::AfterTool, &["after_tool", "posttooluse", "posttoolusefailure", "aftertool"]),
    (Step::Release, &["release"]),
    (Step::End, &["end", "sessionend"]),
];

/// What a host sent to a hook.
pub struct Event(Json);

/// What a hook has to say, whatever the host.
#[derive(Default)]
pub struct Outcome {
    pub(super) agent: Option<AgentName>,
    /// Why the tool must not run.
    pub(super) block: Option<String>,
    /// For the model.
    pub(super) context: Option<String>,
    /// For the person.
    pub(super) warning: Option<String>,
}

/// An outcome in a host's own form.
pub enum Answer {
    /// For standard output, with exit code 0.
    Json(Json),
    /// For standard error, with exit code 2.
    Block(String),
}

impl Event {
    pub fn parse(bytes: &[u8]) -> Result<Self, Problem> {
        let text = String::from_utf8_lossy(bytes);
        let text = text.trim_start_matches('\u{feff}');
        // Half a surrogate pair in a file's new text must not let the edit pass unchecked.
        let mended = || text.replace("\\ud", "\\u0").replace("\\uD", "\\u0");
        let event = serde_json::from_str::<JsonObject>(text);
        let mut event =
            Json::Object((event.or_else(|_| serde_json::from_str(&mended()))).map_err(
                |error| Problem::invalid(format!("the event is no JSON object: {error}")),
            )?);
        // Cursor gives some arguments as text, and a patch may come bare.
        if let Some(text) = event["tool_input"].as_str() {
            event["tool_input"] =
                serde_json::from_str(text).unwrap_or_else(|_| json!({"input": text}));
        }
        Ok(Self(event))
    }

    fn text(&self, pointers: &[&str]) -> Option<&str> {
        let mut texts = pointers.iter().filter_map(|pointer| self.0.pointer(pointer)?.as_str());
        texts.find(|text| !text.is_empty())
    }

    pub(super) fn name(&self) -> &str {
        self.text(&["/hook_event_name", "/hookEventName", "/event"]).unwrap_or_default()
    }

    /// With its plain name. None for an event that MWA has no use for.
    pub(super) fn step(&self) -> Option<(Step, &'static str)> {
        let name = self.name().to_lowercase();
        let mut steps = STEPS.iter().filter(|(_, names)| names.contains(&name.as_str()));
        steps.next().map(|(step, names)| (*step, names[0]))
    }

    /// Whether it is the first event of a conversation.
    pub fn is_start(&self) -> bool {
        matches!(self.step(), Some((Step::Start, _)))
    }

    pub(crate) fn conversation_id(&self) -> Option<&str> {
        self.text(&["/conversation_id", "/session_id", "/sessionId"])
    }

    /// Cursor and VS Code also run the hooks that were written for Claude Code.
    pub(super) fn host(&self, named: &str) -> String {
        let (named, has) = (host_named(named), |field| self.0.get(field).is_some());
        if has("cursor_version") {
            "cursor".into()
        } else if has("hookEventName") || named == "claude" && has("timestamp") {
            "vscode".into()
        } else {
            named
        }
    }

    /// The conversation's working folder.
    pub fn folder(&self) -> Option<&Path> {
        self.text(&["/cwd", "/workspace_roots/0"]).map(Path::new)
    }

    /// The plugin cannot show the model anything at this step.
    pub(super) fn is_quiet(&self) -> bool {
        self.0["quiet"] == true
    }

    fn tool(&self) -> &str {
        self.text(&["/tool_name"]).unwrap_or_default()
    }

    fn tool_is(&self, words: &[&str]) -> bool {
        let tool = self.tool().to_lowercase();
        self.own_call().is_none() && words.iter().any(|word| tool.contains(word))
    }

    /// One of MWA's tools, without the prefix that the host gave it, and its arguments.
    pub(super) fn own_call(&self) -> Option<(&str, JsonObject)> {
        let tool = &self.tool()[self.tool().rfind("mwa_")?..];
        let mut arguments = self.0["tool_input"].as_object().cloned().unwrap_or_default();
        arguments::take_conversation(&mut arguments);
        Some((tool, arguments))
    }

    pub(super) fn shell_command(&self) -> Option<String> {
        let input = &self.0["tool_input"];
        let command = input.get("command").or(input.get("cmd")).unwrap_or(&Json::Null);
        let text = || command.as_str().map_or_else(|| command.to_string(), str::to_owned);
        self.tool_is(&SHELL_WORDS).then(text)
    }

    /// The files that the tool would change, as far as the event tells. Without a tool's name, as
    /// from Windsurf, it counts as an edit.
    pub fn edited_paths(&self) -> Vec<PathBuf> {
        let input = self.0.get("tool_input").unwrap_or(&self.0["tool_info"]);
        let is_edit = self.tool().is_empty()
            || self.tool_is(&EDIT_WORDS)
                && !self.tool_is(&["directory"])
                && input["command"] != "view";
        let mut paths = Vec::new();
        if is_edit {
            let listed = LIST_FIELDS.iter().filter_map(|field| input[field].as_array()).flatten();
            for edit in listed.chain([input]) {
                paths.extend(edit.as_str());
                paths.extend(PATH_FIELDS.iter().filter_map(|field| edit[field].as_str()));
            }
        }
        let patches = PATCH_FIELDS.iter().filter_map(|field| input[field].as_str());
        let is_patch =
            |text: &&str| is_edit || self.tool_is(&SHELL_WORDS) && text.contains("apply_patch");
        paths.extend(patches.filter(is_patch).flat_map(str::lines).filter_map(|line| {
            PATCH_HEADINGS.into_iter().find_map(|heading| line.trim().strip_prefix(heading))
        }));
        let folder = self.folder().unwrap_or(Path::new(""));
        let paths = paths.into_iter().filter(|path| !path.is_empty());
        paths.map(|path| folder.join(self.path(folder, path))).collect()
    }

    /// A path as the host gave it, which may be a `file://` URL. Gemini CLI also takes `@src/app.py`,
    /// as people write it in a prompt, for `src/app.py`.
    fn path(&self, folder: &Path, path: &str) -> PathBuf {
        if let Some(url) = path.strip_prefix("file://") {
            return percent_decode_str(url).decode_utf8_lossy().into_owned().into();
        }
        let first = path.split(['/', '\\']).next().unwrap_or_default();
        let is_gemini = ["BeforeTool", "AfterTool"].contains(&self.name());
        let rest = path.strip_prefix('@').filter(|_| is_gemini && !folder.join(first).exists());
        rest.map_or(path, |rest| rest.trim_start_matches(['/', '\\'])).into()
    }

    /// Gemini CLI's `replace` looks for a file that is not at its relative path in the folders below.
    /// This is the path that such a file ends in.
    pub(super) fn sought_path(&self) -> Option<PathBuf> {
        let (folder, input) = (self.folder()?, &self.0["tool_input"]);
        let path = self.path(folder, input["file_path"].as_str()?);
        let is_sought = self.tool() == "replace" && input["old_string"] != "";
        (is_sought && path.is_relative() && !folder.join(&path).exists()).then_some(path)
    }

    /// It never says "allow", which would skip the host's own question to the person.
    pub fn answer(&self, named: &str, outcome: Outcome) -> Answer {
        let Outcome { agent, block, context, warning } = outcome;
        let is_plain = self.0.get("event").is_some_and(|event| event == self.name());
        let is_cursor = self.host(named) == "cursor";
        Answer::Json(terse(match block {
            _ if is_plain => {
                json!({"agent": agent, "block": block, "context": context, "warning": warning})
            }
            Some(reason) if is_cursor => {
                json!({"permission": "deny", "user_message": reason, "agent_message": reason})
            }
            // On exit code 2 Gemini CLI would also tell the person that the hook has failed.
            Some(reason) if self.name() == "BeforeTool" => {
                json!({"decision": "deny", "reason": reason})
            }
            Some(reason) => return Answer::Block(reason),
            None if is_cursor => json!({"additional_context": context}),
            None => {
                // VS Code's Copilot harness looks for it here. Codex refuses a field that it lacks.
                let flat = context.clone().filter(|_| self.host(named) == "vscode");
                let output = context
                    .map(|text| json!({"hookEventName": self.name(), "additionalContext": text}));
                json!({"hookSpecificOutput": output, "additionalContext": flat, "systemMessage": warning})
            }
        }))
    }
}
