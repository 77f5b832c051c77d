//! A node's JSON Schema, compiled without ever fetching a `$ref`.

use std::sync::Arc;

use jsonschema::error::ValidationErrorKind;
use jsonschema::{Draft, Validator};
use serde_json::Value as Json;

use crate::error::Fault;
use crate::wording::{cause, closest, did_you_mean, preview, quote};

/// JSON Schema ignores keywords it doesn't know, so a misspelling of these would admit any value.
const COMMON_KEYWORDS: [&str; 14] = [
    "type",
    "enum",
    "const",
    "properties",
    "required",
    "additionalProperties",
    "items",
    "minItems",
    "maxItems",
    "minimum",
    "maximum",
    "minLength",
    "maxLength",
    "pattern",
];

#[derive(Clone, Debug)]
pub(crate) struct Schema(Arc<(Json, Validator)>);

impl Schema {
    /// A fault's path starts at the schema.
    pub(crate) fn compile(document: &Json) -> Result<Self, Fault> {
        refuse_misspelt_keywords(document)?;
        let options = jsonschema::options().offline().should_validate_formats(true);
        let validator = options.build(document).map_err(|error| {
            let fix = match error.kind() {
                ValidationErrorKind::Referencing(_) => {
                    "Schemas are never fetched: put the definition under this schema's `$defs` \
                     and refer to it as `#/$defs/NAME`."
                }
                _ => "Write a JSON Schema, such as {\"type\": \"integer\", \"minimum\": 0}.",
            };
            let mut fault = Fault::new(format!("the schema is not valid: {}", cause(&error)), fix);
            for segment in error.instance_path() {
                fault.path = fault.path.join(segment.into());
            }
            fault
        })?;
        Ok(Self(Arc::new((document.clone(), validator))))
    }

    pub(crate) fn document(&self) -> &Json {
        &self.0.0
    }

    pub(crate) fn check(&self, value: &Json) -> Result<(), String> {
        self.0.1.validate(value).map_err(|error| {
            let reason = cause(error.masked_with(preview(error.instance())));
            match error.instance_path().as_str() {
                "" => reason,
                place => format!("at {}: {reason}", quote(place)),
            }
        })
    }
}

fn refuse_misspelt_keywords(document: &Json) -> Result<(), Fault> {
    let keywords = document.as_object().into_iter().flat_map(|schema| schema.keys());
    for keyword in keywords.filter(|keyword| !Draft::default().is_known_keyword(keyword)) {
        if let Some(meant) = closest(keyword, COMMON_KEYWORDS.into_iter()) {
            let message = format!("{} is not a JSON Schema keyword", quote(keyword));
            let mut fault = Fault::new(message, did_you_mean(meant));
            fault.path = fault.path.key(keyword);
            return Err(fault.on_key());
        }
    }
    Ok(())
}
