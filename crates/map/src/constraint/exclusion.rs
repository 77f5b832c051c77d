//! What both shapes of sentence come to: two values that may not be held at the same time.

use itertools::Itertools;
use mwa_protocol::Value;
use serde_json::Value as Json;
use smol_str::SmolStr;
use unicode_normalization::UnicodeNormalization;

#[derive(Debug)]
pub(super) struct Exclusion(pub(super) [Term; 2]);

/// A node, by its slot, and the value that it may hold.
#[derive(Debug, PartialEq)]
pub(super) struct Term {
    pub(super) slot: usize,
    pub(super) literal: Literal,
}

/// A value as a sentence writes it. Its text is in NFC.
#[derive(Debug, PartialEq)]
pub(super) enum Literal {
    /// Matches exactly this text.
    Quoted(String),
    /// Matches this text in any letter case, and the number, boolean or null that it spells.
    Bare { lowercase: String, spelled: Option<Json> },
}

impl Literal {
    pub(super) fn bare(word: &str) -> Self {
        let lowercase = word.to_lowercase();
        Self::Bare { spelled: serde_json::from_str(&lowercase).ok(), lowercase }
    }

    fn matches(&self, value: &Json) -> bool {
        match (self, value) {
            (Self::Quoted(expected), Json::String(text)) => text.nfc().eq(expected.chars()),
            (Self::Bare { lowercase, .. }, Json::String(text)) => {
                text.nfc().collect::<String>().to_lowercase() == *lowercase
            }
            (
                Self::Bare { spelled: Some(spelled), .. },
                Json::Number(_) | Json::Bool(_) | Json::Null,
            ) => Value::from(spelled.clone()) == Value::from(value.clone()),
            _ => false,
        }
    }

    fn is_held_by(&self, value: &Json) -> bool {
        match value {
            Json::Array(elements) => elements.iter().any(|element| self.matches(element)),
            _ => self.matches(value),
        }
    }
}

impl Exclusion {
    pub(super) fn is_broken_by(&self, values: &[&Value]) -> bool {
        self.0.iter().all(|term| term.literal.is_held_by(values[term.slot]))
    }

    pub(super) fn meaning(&self, names: &[SmolStr]) -> String {
        self.0
            .iter()
            .map(|term| format!("{:?}", (&names[term.slot], &term.literal)))
            .sorted()
            .join("")
    }
}
