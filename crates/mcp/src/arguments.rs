//! Carries a tool's arguments past the MCP library as text, so that MWA's own parser reads them.
//!
//! The library's parser rounds an integer beyond 64 bits. On stdio it also drops a request without
//! an answer if it has half a surrogate pair or is nested too deep.

use mwa_protocol::{Problem, limits, parse_json};
use rmcp::model::JsonObject;
use serde::Deserialize;
use serde_json::{Value as Json, json, value::RawValue};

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
    let json = message.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&message);
    let call = serde_json::from_slice::<Message>(json).ok();
    let Some(call) = call.filter(|call| call.method == "tools/call") else { return message };
    let text = call.params.arguments.get();
    let start = text.as_ptr().addr() - json.as_ptr().addr();
    let wrapped = json!({TEXT: text}).to_string();
    [&json[..start], wrapped.as_bytes(), &json[start + text.len()..]].concat()
}

pub(crate) fn unwrap(wrapped: Option<JsonObject>) -> Result<JsonObject, Problem> {
    let Some(wrapped) = wrapped else { return Ok(JsonObject::new()) };
    parse_json(wrapped.get(TEXT).and_then(Json::as_str).unwrap_or_default().as_bytes())
}
