//! A JSON Schema for an answer: how it is put to a model, and how the answer is checked.

use genai::chat::{ChatResponseFormat, JsonSpec};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::JsonMode;

pub struct Schema {
    validator: jsonschema::Validator,
    /// What the model is shown.
    shown: Value,
    /// Providers want an object, so any other value is asked for under the key `value`.
    wrapped: bool,
}

impl Schema {
    pub fn new(schema: &Value) -> Result<Self, String> {
        let validator = jsonschema::validator_for(schema).map_err(|error| error.to_string())?;
        // Wrapping would move what a reference points to.
        let wrapped = schema["type"] != "object" && !has(schema, &|part| !part["$ref"].is_null());
        let shown = match wrapped {
            true => {
                json!({"type": "object", "properties": {"value": schema}, "required": ["value"]})
            }
            false => schema.clone(),
        };
        Ok(Self { validator, shown, wrapped })
    }

    pub(crate) fn instruction(&self) -> String {
        format!("Answer with JSON and nothing else. It must fit this JSON Schema: {}", self.shown)
    }

    pub(crate) fn format(&self, mode: JsonMode) -> Option<ChatResponseFormat> {
        // A strict provider would hold an object without listed properties to `{}`.
        let is_open = |part: &Value| part["type"] == "object" && part["properties"].is_null();
        match mode {
            JsonMode::Prompt => None,
            _ if self.shown["type"] != "object" => None,
            JsonMode::Schema if !has(&self.shown, &is_open) => {
                Some(JsonSpec::new("answer", self.shown.clone()).into())
            }
            _ => Some(ChatResponseFormat::JsonMode),
        }
    }

    pub(crate) fn read<T: DeserializeOwned>(&self, text: &str) -> Result<T, String> {
        let text = text.trim();
        let fenced = text.strip_prefix("```").and_then(|rest| rest.strip_suffix("```"));
        let text = fenced.map_or(text, |inner| inner.strip_prefix("json").unwrap_or(inner));
        let mut value: Value = serde_json::from_str(text)
            .map_err(|error| format!("the answer is not JSON: {error}"))?;
        mwa_protocol::check_json(text.as_bytes()).map_err(|problem| problem.detail)?;
        if value == self.shown {
            return Err("the answer is the schema itself".to_owned());
        }
        if self.wrapped {
            value = value.get_mut("value").ok_or("the answer lacks the key \"value\"")?.take();
        }
        if let Err(error) = self.validator.validate(&value) {
            let place = error.instance_path().to_string();
            return Err(format!("the answer{place} does not fit the schema: {}", error.masked()));
        }
        serde_json::from_value(value).map_err(|error| format!("the answer is wrong: {error}"))
    }
}

fn has(schema: &Value, test: &dyn Fn(&Value) -> bool) -> bool {
    match schema {
        Value::Object(parts) => test(schema) || parts.values().any(|part| has(part, test)),
        Value::Array(parts) => parts.iter().any(|part| has(part, test)),
        _ => false,
    }
}
