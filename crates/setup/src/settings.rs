//! What the set-up adds to a file of settings, and how it finds that again among the user's own.

use std::{collections::BTreeSet, path::Path};

use anyhow::{Result, bail, ensure};
use serde_json::{Value, json};

use crate::document::Document;

/// Put before a hook's command for a host that refuses every tool when the command is missing, so
/// that a colleague without MWA can still work in the repository.
pub fn guard(program: &str) -> String {
    format!("command -v {program} >/dev/null || exit 0; ")
}

type Keys = &'static [&'static str];

pub enum Setting {
    /// The object `mwa` in the object at this path. Keys that the user has added or changed stay.
    Entry(Keys, Value),
    /// A key at the top that the host needs in every such file.
    Heading(&'static str, Value),
    /// An item of a list.
    Item(Keys, Value),
    /// `mwa` in a list of what is allowed. Without items such a list allows everything.
    Allowed(Keys),
    /// One handler for each of these events. Most hosts want it in a group of handlers.
    Hooks { events: Vec<&'static str>, handler: Value, is_grouped: bool },
}

impl Setting {
    pub fn add(&self, document: &mut dyn Document) -> Result<()> {
        match self {
            Self::Entry(parent, value) => {
                let path = [parent, &["mwa"][..]].concat();
                let own = document.get(&path).unwrap_or_default();
                ensure!(
                    ["url", "httpUrl"].iter().all(|key| own.get(key).is_none()),
                    "{} connects over HTTP, where hooks cannot follow it; remove or rename it",
                    path.join(".")
                );
                merge(document, &path, value)?;
                let merged = document.get(&path).unwrap_or_default();
                ensure!(
                    users_words(&own).is_subset(&users_words(&merged)),
                    "{} has a command or options that would be replaced; remove it, and add your \
                     options after those that the set-up writes",
                    path.join(".")
                );
                Ok(())
            }
            Self::Heading(key, value) => merge(document, &[key], value),
            Self::Item(path, item) => include(document, path, item),
            Self::Allowed(path) if items(document, path).is_empty() => Ok(()),
            Self::Allowed(path) => include(document, path, &json!("mwa")),
            Self::Hooks { events, handler, is_grouped } => {
                let command = handler["command"].as_str().unwrap_or_default();
                let hook = if *is_grouped { json!({"hooks": [handler]}) } else { handler.clone() };
                let kept = remove_hooks(document, |event, group, found| {
                    // The user may have added options, such as --agent.
                    let rest = found.strip_prefix(command);
                    events.contains(&event)
                        && group.get("matcher").is_none()
                        && rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(' '))
                });
                let mut missing = events.iter().filter(|event| !kept.iter().any(|it| it == *event));
                missing.try_for_each(|event| include(document, &["hooks", event], &hook))
            }
        }
    }

    pub fn remove(&self, document: &mut dyn Document) {
        match self {
            Self::Entry(parent, _) => prune(document, &[parent, &["mwa"][..]].concat()),
            Self::Heading(..) => {}
            Self::Item(path, item) => exclude(document, path, item),
            // Taking out the last item would allow everything.
            Self::Allowed(path) if items(document, path).len() < 2 => {}
            Self::Allowed(path) => exclude(document, path, &json!("mwa")),
            Self::Hooks { .. } => _ = remove_hooks(document, |_, _, _| false),
        }
    }
}

/// The words of a server's command line, apart from those that any set-up may have written.
fn users_words(entry: &Value) -> BTreeSet<&str> {
    let parts = [&entry["command"], &entry["args"]].into_iter();
    let words = parts.flat_map(|it| it.as_array().map_or(std::slice::from_ref(it), |all| all));
    let mut words = words.filter_map(Value::as_str).peekable();
    // No set-up writes a relative path, so that is a wrapper.
    words.next_if(|it| is_mwa(it) && (Path::new(it).is_absolute() || !it.contains('/')));
    let mut users = BTreeSet::new();
    while let Some(word) = words.next() {
        match word {
            "--project" => _ = words.next(),
            _ => _ = users.insert(word),
        }
    }
    users
}

fn is_mwa(program: &str) -> bool {
    Path::new(program).file_name().unwrap_or_default().to_string_lossy().starts_with("mwa")
}

fn merge(document: &mut dyn Document, path: &[&str], wanted: &Value) -> Result<()> {
    let Some(found) = document.get(path) else { return put(document, path, wanted) };
    match (path.last().copied(), wanted) {
        (_, Value::Object(fields)) => {
            fields.iter().try_for_each(|(key, it)| merge(document, &[path, &[key]].concat(), it))
        }
        (Some("command" | "args"), _) => match (&found, wanted) {
            (Value::Array(found), Value::Array(wanted)) if found.starts_with(wanted) => Ok(()),
            _ if found == *wanted => Ok(()),
            _ => put(document, path, wanted),
        },
        (_, Value::Array(items)) => items.iter().try_for_each(|it| include(document, path, it)),
        _ => Ok(()),
    }
}

/// Sets a value, and makes the objects on the way to it.
fn put(document: &mut dyn Document, path: &[&str], value: &Value) -> Result<()> {
    let Some((key, parent)) = path.split_last() else { return Ok(()) };
    match document.get(parent) {
        None => put(document, parent, &json!({}))?,
        Some(Value::Object(_)) => {}
        Some(_) => bail!("{} must be an object, with keys and values", parent.join(".")),
    }
    document.set(parent, key, value);
    Ok(())
}

fn include(document: &mut dyn Document, path: &[&str], item: &Value) -> Result<()> {
    match document.get(path) {
        None => put(document, path, &json!([item]))?,
        Some(Value::Array(items)) if items.contains(item) => {}
        Some(Value::Array(_)) => document.push(path, item),
        Some(_) => bail!("{} must be a list", path.join(".")),
    }
    Ok(())
}

fn exclude(document: &mut dyn Document, path: &[&str], item: &Value) {
    if let Some(place) = items(document, path).iter().position(|it| it == item) {
        prune(document, &[path, &[&place.to_string()]].concat());
    }
}

fn items(document: &dyn Document, path: &[&str]) -> Vec<Value> {
    document.get(path).and_then(|list| serde_json::from_value(list).ok()).unwrap_or_default()
}

/// Removes a value, and each object or list around it that held nothing else.
fn prune(document: &mut dyn Document, path: &[&str]) {
    let Some((key, parent)) = path.split_last().filter(|_| document.get(path).is_some()) else {
        return;
    };
    document.remove(parent, key);
    if document.get(parent).is_some_and(|rest| rest == json!({}) || rest == json!([])) {
        prune(document, parent);
    }
}

/// Removes MWA's handlers, except one for each event that `keeps` accepts by event, group and
/// command. Gives the events that have kept one.
fn remove_hooks(
    document: &mut dyn Document,
    keeps: impl Fn(&str, &Value, &str) -> bool,
) -> Vec<String> {
    let mut kept = Vec::new();
    let Some(Value::Object(events)) = document.get(&["hooks"]) else { return kept };
    for (event, groups) in &events {
        // From the end, so that a removal moves nothing that is still to come.
        for (place, group) in groups.as_array().map_or(&[][..], |it| it).iter().enumerate().rev() {
            let place = place.to_string();
            let path = ["hooks", event, &place];
            let handlers = group["hooks"].as_array().map_or(std::slice::from_ref(group), |it| it);
            let mut left = handlers.len();
            for (inner, handler) in handlers.iter().enumerate().rev() {
                let Some(command) = handler["command"].as_str().filter(|it| is_ours(it)) else {
                    continue;
                };
                if !kept.contains(event) && keeps(event, group, command) {
                    kept.push(event.clone());
                } else if left == 1 {
                    prune(document, &path);
                } else {
                    document.remove(&[&path[..], &["hooks"]].concat(), &inner.to_string());
                    left -= 1;
                }
            }
        }
    }
    kept
}

/// `mwa hook HOST`, or the `mwa claim check` that it replaces. A line that also does something
/// else is the user's.
fn is_ours(command: &str) -> bool {
    let command = command.split_once("|| exit 0; ").map_or(command, |(_, rest)| rest);
    let words = shlex::split(command).unwrap_or_default();
    let words: Vec<_> = words.iter().map(String::as_str).collect();
    let ([program, "claim", "check"] | [program, "hook", _, ..]) = words[..] else { return false };
    is_mwa(program) && !words[1..].iter().any(|word| word.contains(['&', '|', ';']))
}
