//! A map as text: parses it, refuses repeated keys, and finds where a fault lies in it.

use std::collections::HashSet;
use std::ops::Range;

use jsonc_parser::ast::Value as Syntax;
use jsonc_parser::common::Ranged;
use jsonc_parser::{CollectOptions, ParseOptions, parse_to_ast};
use serde_json::Value as Json;

use crate::error::{Fault, Path, Step};
use crate::load::{Faults, is_note};
use crate::wording::{cause, quote};

/// Plain JSON only: SDKs and editors read the same file with their own parsers.
const PLAIN_JSON: ParseOptions = ParseOptions {
    allow_comments: false,
    allow_loose_object_property_names: false,
    allow_trailing_commas: false,
    allow_missing_commas: false,
    allow_single_quoted_strings: false,
    allow_hexadecimal_numbers: false,
    allow_unary_plus_numbers: false,
    allow_bare_decimal_point_numbers: false,
    allow_non_finite_numbers: false,
    allow_extended_string_escapes: false,
};

pub(crate) struct Source<'a> {
    text: &'a str,
    root: Syntax<'a>,
}

impl<'a> Source<'a> {
    pub(crate) fn parse(text: &'a str) -> Result<Self, Fault> {
        let parsed =
            parse_to_ast(text, &CollectOptions::default(), &PLAIN_JSON).map_err(|error| {
                let message = format!("this is not valid JSON ({})", cause(error.kind()));
                let fix = "Write plain JSON: double quotes, a comma between entries and none after \
                       the last, and notes under a \"_comment\" key.";
                Fault::new(message, fix).placed(text, error.range().start..error.range().end)
            })?;
        let root = parsed.value.ok_or_else(|| {
            Fault::new("the map is empty", "Start from {\"nodes\": {\"plan\": {}}}.")
        })?;
        Ok(Self { text, root })
    }

    /// Of a repeated key, the last value stays.
    pub(crate) fn document(&self) -> Json {
        self.root.clone().into()
    }

    pub(crate) fn report_repeated_keys(&self, faults: &mut Faults) {
        self.report_repeats_in(&self.root, &mut Path::default(), faults);
    }

    // The parser bounds the nesting, and with it this recursion.
    fn report_repeats_in(&self, syntax: &Syntax<'_>, path: &mut Path, faults: &mut Faults) {
        match syntax {
            Syntax::Object(object) => {
                let mut seen = HashSet::new();
                for property in &object.properties {
                    let key = property.name.as_str();
                    let is_comment = is_note(key) && property.value.as_string_lit().is_some();
                    path.0.push(Step::Key(key.into()));
                    if !seen.insert(key) && !is_comment && !faults.is_full() {
                        let message = format!("{} is declared twice", quote(key));
                        let fault = Fault::new(message, "Merge the two entries, or rename one.");
                        faults.add(fault.under(path).placed(self.text, bytes(&property.name)));
                    }
                    self.report_repeats_in(&property.value, path, faults);
                    path.0.pop();
                }
            }
            Syntax::Array(array) => {
                for (index, element) in array.elements.iter().enumerate() {
                    path.0.push(Step::Index(index));
                    self.report_repeats_in(element, path, faults);
                    path.0.pop();
                }
            }
            _ => {}
        }
    }

    /// Gives a fault the line and column that its path leads to.
    pub(crate) fn place(&self, fault: Fault) -> Fault {
        if fault.position().is_some() {
            return fault;
        }
        let mut value = &self.root;
        let mut key = None;
        for step in &fault.path.0 {
            let next = match (step, value) {
                (Step::Key(name), Syntax::Object(object)) => object
                    .properties
                    .iter()
                    .rfind(|property| property.name.as_str() == name)
                    .map(|property| (Some(bytes(&property.name)), &property.value)),
                (Step::Index(index), Syntax::Array(array)) => {
                    array.elements.get(*index).map(|element| (None, element))
                }
                _ => None,
            };
            let Some(next) = next else { break };
            (key, value) = next;
        }
        // A value may run over many lines, and its first is enough to find it by.
        let Range { start, end } = key.filter(|_| fault.in_key).unwrap_or_else(|| bytes(value));
        let first_line = self.text[start..end].lines().next().unwrap_or_default();
        fault.placed(self.text, start..start + first_line.len())
    }
}

fn bytes(syntax: &impl Ranged) -> Range<usize> {
    syntax.start()..syntax.end()
}
