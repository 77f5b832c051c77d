//! Carries a tool's arguments past the MCP library as text, so that MWA's own parser reads them.
//!
//! The library's parser rounds an integer beyond 64 bits. On stdio it also drops a request without
//! an answer if it has half a surrogate pair or is nested too deep.

use mwa_protocol::{Problem, limits, parse_json};
use rmcp::model::JsonObject;
use serde::Deserialize;
use serde_json::{Value as Json, json, value::RawValue};

use crate::conversation;

const TEXT: &str = "text";
/// The longest request once it is wrapped, which at most doubles it.
pub(crate) const WRAPPED_BYTES: usize = 3 * limits::REQUEST_BYTES;

#[derive(Deserialize)]
struct Message<'a> {
    method: String,
    #[serde(borrow)]
    params: Parameters<'a>,
}

#[derive(Deserialize)]
struct Parameters<'a> {
    #[serde(borrow)]
    arguments: &'a RawValue,
}

/// Turns the arguments of a tool call into `{"text": "..."}`, and leaves any other message alone.
pub(crate) fn wrap(message: Vec<u8>) -> Vec<u8> {
    let json = mwa_protocol::without_bom(&message);
    let call = serde_json::from_slice::<Message>(json).ok();
    let Some(call) = call.filter(|call| call.method == "tools/call") else { return message };
    let text = call.params.arguments.get();
    let start = text.as_ptr().addr() - json.as_ptr().addr();
    let wrapped = json!({TEXT: text}).to_string();
    [&json[..start], wrapped.as_bytes(), &json[start + text.len()..]].concat()
}

pub(crate) fn unwrap(wrapped: Option<JsonObject>) -> Result<JsonObject, Problem> {
    let Some(wrapped) = wrapped else { return Ok(JsonObject::new()) };
    let text = wrapped.get(TEXT).and_then(Json::as_str).unwrap_or_default();
    match parse_json(text.as_bytes())? {
        Json::Object(arguments) => Ok(arguments),
        Json::Null => Ok(JsonObject::new()),
        Json::String(text) if text.trim().is_empty() => Ok(JsonObject::new()),
        Json::String(text) => parse_json(text.as_bytes()),
        _ => Err(Problem::invalid("the arguments must be a JSON object")),
    }
}

/// Removes the arguments that are not the tool's, and gives the conversation's id if it is there.
pub(crate) fn take_conversation(arguments: &mut JsonObject) -> Option<String> {
    // Gemini CLI offers the model this one on every tool.
    arguments.shift_remove("wait_for_previous");
    let id = arguments.shift_remove(conversation::ARGUMENT)?;
    id.as_str().filter(|id| !id.is_empty()).map(str::to_owned)
}
