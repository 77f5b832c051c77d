//! Undoes what hosts and models do to arguments: `"8"` for 8, or an object as a string of JSON.

use mwa_map::Declaration;
use mwa_protocol::{Value, parse_json};
use serde_json::Value as Json;

/// A value for a node. A string stays a string wherever the node's schema would take one.
pub(crate) fn for_node(declaration: &Declaration, mut json: Json) -> Value {
    let written = Value::from(json.clone());
    let Some(schema) = declaration.schema().filter(|_| declaration.check(&written).is_err()) else {
        return written;
    };
    by_type(schema, &mut json);
    // A schema can also rule strings out without a `type`, as an `enum` of numbers does.
    let fitting = parsed(&json).map(Value::from).filter(|value| declaration.check(value).is_ok());
    fitting.unwrap_or_else(|| json.into())
}

/// Parses each string that stands where the schema's `type` has no place for one.
pub(crate) fn by_type(schema: &Json, json: &mut Json) {
    let refuses_strings = match &schema["type"] {
        Json::String(kind) => kind != "string",
        Json::Array(kinds) => kinds.iter().all(|kind| kind != "string"),
        _ => false,
    };
    if refuses_strings && let Some(meant) = parsed(json) {
        *json = meant;
    }
    match json {
        Json::Object(fields) => {
            fields.iter_mut().for_each(|(name, field)| by_type(&schema["properties"][name], field));
        }
        Json::Array(items) if schema.get("prefixItems").is_none() => {
            items.iter_mut().for_each(|item| by_type(&schema["items"], item));
        }
        _ => {}
    }
}

fn parsed(json: &Json) -> Option<Json> {
    parse_json::<Json>(json.as_str()?.as_bytes()).ok().filter(|meant| !meant.is_string())
}
