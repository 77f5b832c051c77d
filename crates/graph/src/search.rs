//! Text for the full-text index, and questions put to it.
//!
//! Both are split into lower-case words here, so that `llm_provider` and `src/auth.rs` match their
//! parts, and so that nothing in a question can be Lucene syntax.

use itertools::Itertools;
use mwa_protocol::{Value, WorldName};
use serde_json::Value as Json;
use unicode_normalization::UnicodeNormalization;

/// How much of a text or a value is indexed.
const INDEXED_BYTES: usize = 16 * 1024;
const QUESTION_WORDS: usize = 64;
/// Words that make a question and say nothing of its subject. Lucene's stop words lack them.
const ASKING: [&str; 24] = [
    "about", "can", "could", "did", "do", "does", "has", "have", "how", "i", "me", "my", "our",
    "should", "us", "we", "were", "what", "when", "where", "which", "who", "why", "you",
];

pub(crate) fn words(text: &str) -> String {
    let text = &text[..text.floor_char_boundary(INDEXED_BYTES)];
    let text = if text.is_ascii() { text.to_owned() } else { text.nfc().collect() };
    text.to_lowercase().split(|c: char| !c.is_alphanumeric()).filter(|it| !it.is_empty()).join(" ")
}

/// The words of a value's keys, strings and numbers, without JSON's escapes.
pub(crate) fn value_words(value: &Value) -> String {
    let (mut text, mut unread) = (String::new(), vec![value.json()]);
    while let Some(json) = unread.pop().filter(|_| text.len() < INDEXED_BYTES) {
        match json {
            Json::Array(items) => unread.extend(items.iter().rev()),
            Json::Object(fields) => {
                text += &fields.keys().join(" ");
                unread.extend(fields.values().rev());
            }
            Json::String(string) => text += string,
            scalar => text += &scalar.to_string(),
        }
        text.push(' ');
    }
    words(&text)
}

/// One term for a world. Its name would be split and stemmed, and digits are not.
pub(crate) fn world_term(world: &WorldName) -> String {
    xxhash_rust::xxh3::xxh3_64(world.as_str().as_bytes()).to_string()
}

/// The Lucene query for a question, if it has any words.
pub(crate) fn query(world: &WorldName, question: &str) -> Option<String> {
    let words = words(question);
    let terms = words.split_whitespace().filter(|word| !ASKING.contains(word));
    let terms = terms.unique().take(QUESTION_WORDS).join(" ");
    (!terms.is_empty()).then(|| {
        format!(
            "+search_world:{}^0 +(search_name:({terms})^2 search_description:({terms}) \
             search_value:({terms}))",
            world_term(world)
        )
    })
}
