//! A file of settings that can be edited without losing its comments or its layout.

mod json;
mod toml;

use std::{fmt::Display, path::Path};

use anyhow::Result;
use serde_json::Value;

/// A path is a list of keys, in which a place in a list is written as its number. Callers look at
/// [`Document::value`] first, so an edit to a path that is not there does nothing.
pub trait Document: Display {
    /// The whole document, which is an object.
    fn value(&self) -> Value;
    /// Sets a key of the object at `path`.
    fn set(&mut self, path: &[&str], key: &str, value: &Value);
    /// Appends to the list at `path`.
    fn push(&mut self, path: &[&str], value: &Value);
    /// Removes a key or a place from the object or list at `path`.
    fn remove(&mut self, path: &[&str], key: &str);

    /// Null counts as absent.
    fn get(&self, path: &[&str]) -> Option<Value> {
        let pointer: String = path.iter().map(|key| format!("/{key}")).collect();
        self.value().pointer_mut(&pointer).map(Value::take).filter(|value| !value.is_null())
    }
}

/// The file's ending tells its format.
pub fn parse(path: &Path, text: &str) -> Result<Box<dyn Document>> {
    let text = text.trim_start_matches('\u{feff}');
    Ok(match path.extension() {
        Some(ending) if ending == "toml" => Box::new(toml::parse(text)?),
        _ => Box::new(json::parse(text)?),
    })
}
