//! Parses constraint sentences, in English or Vietnamese. Every word must be accounted for: a
//! sentence that loaded with some of them ignored would not enforce what it says.

use itertools::Itertools;
use unicode_normalization::UnicodeNormalization;

use super::Slots;
use super::exclusion::{Exclusion, Literal, Term};
use crate::declaration::DeclarationId;
use crate::error::Fault;
use crate::load::Nodes;
use crate::wording::quote;

/// What stands between the two halves of `NODE VALUE ... NODE VALUE`. Longer forms come first.
const INCOMPATIBLE: [&str; 7] = [
    "is incompatible with",
    "is not compatible with",
    "isn't compatible with",
    "incompatible with",
    "not compatible with",
    "không compatible với",
    "không tương thích với",
];

/// What stands after the node in `NODE ... A and B`.
const NOT_BOTH: [&str; 4] =
    ["cannot be both", "can not be both", "can't be both", "không thể đồng thời là"];
const AND: [&str; 2] = ["and", "và"];

const QUOTES: [(char, char); 5] = [('"', '"'), ('\'', '\''), ('`', '`'), ('“', '”'), ('‘', '’')];

const SHAPES: &str = "Write `NODE VALUE is incompatible with NODE VALUE` or `NODE cannot be both \
                      A and B`, with quotes round a value of several words. Any other rule needs \
                      CEL, like {\"cel\": \"retries < 5\"}.";

struct Word<'a> {
    text: &'a str,
    quoted: bool,
}

impl Word<'_> {
    fn is(&self, keyword: &str) -> bool {
        !self.quoted && self.text.to_lowercase().replace('’', "'") == keyword
    }
}

pub(super) fn parse(text: &str, nodes: &Nodes, slots: &mut Slots) -> Result<Exclusion, Fault> {
    let text: String = text.trim().nfc().collect();
    let words = split_words(text.strip_suffix('.').unwrap_or(&text))?;
    let halves = if let Some((left, right)) = split_at_phrase(&words, &INCOMPATIBLE) {
        [node_and_value(left, nodes)?, node_and_value(right, nodes)?]
    } else if let Some((name, values)) = split_at_phrase(&words, &NOT_BOTH) {
        let id = nodes.declared_loosely(&joined(name))?;
        match values {
            [first, and, second] if AND.iter().any(|keyword| and.is(keyword)) => {
                [(id, literal(first)?), (id, literal(second)?)]
            }
            _ => {
                return Err(unenforceable(&format!("{} is not `A and B`", quote(&joined(values)))));
            }
        }
    } else {
        return Err(unenforceable("it has neither of the two shapes"));
    };
    let terms = halves.map(|(id, literal)| Term { slot: slots.of(id), literal });
    if terms[0] == terms[1] {
        return Err(unenforceable("it sets a value against itself"));
    }
    Ok(Exclusion(terms))
}

fn unenforceable(reason: &str) -> Fault {
    Fault::new(format!("this sentence can't be enforced: {reason}"), SHAPES)
}

fn split_words(text: &str) -> Result<Vec<Word<'_>>, Fault> {
    let mut words = Vec::new();
    let mut rest = text.trim_start();
    while !rest.is_empty() {
        let opened =
            QUOTES.iter().find_map(|&(open, close)| Some((rest.strip_prefix(open)?, close)));
        let (text, after) = match opened {
            Some((inside, close)) => {
                inside.split_once(close).ok_or_else(|| unenforceable("a quote is never closed"))?
            }
            None => rest.split_once(char::is_whitespace).unwrap_or((rest, "")),
        };
        words.push(Word { text, quoted: opened.is_some() });
        rest = after.trim_start();
    }
    Ok(words)
}

/// The words before and after the first of `phrases` that occurs.
fn split_at_phrase<'w, 'a>(
    words: &'w [Word<'a>],
    phrases: &[&str],
) -> Option<(&'w [Word<'a>], &'w [Word<'a>])> {
    phrases.iter().find_map(|phrase| {
        let keywords: Vec<_> = phrase.split(' ').collect();
        let start = words.windows(keywords.len()).position(|window| {
            window.iter().zip(&keywords).all(|(word, keyword)| word.is(keyword))
        })?;
        Some((&words[..start], &words[start + keywords.len()..]))
    })
}

fn joined(words: &[Word<'_>]) -> String {
    words.iter().map(|word| word.text).join(" ")
}

/// The value is the last word, which leaves a node's name free to have several.
fn node_and_value(words: &[Word<'_>], nodes: &Nodes) -> Result<(DeclarationId, Literal), Fault> {
    let misshapen = || unenforceable(&format!("{} is not `NODE VALUE`", quote(&joined(words))));
    let Some((value, name @ [first, ..])) = words.split_last() else {
        return Err(misshapen());
    };
    match nodes.declared_loosely(&joined(name)) {
        Ok(id) => Ok((id, literal(value)?)),
        Err(_) if nodes.declared_loosely(first.text).is_ok() => Err(misshapen()),
        Err(unknown) => Err(unknown),
    }
}

fn literal(word: &Word<'_>) -> Result<Literal, Fault> {
    if word.quoted {
        return Ok(Literal::Quoted(word.text.to_owned()));
    }
    // `>5`, `[x]` or `x,` would load as plain text and then never match what was meant.
    if word.text.starts_with(['<', '>', '=', '!', '≤', '≥', '[', '{', '('])
        || word.text.ends_with([',', ';', '.', '!'])
    {
        let message = format!("{} doesn't read as a plain value", quote(word.text));
        let fix = "Put it in quotes if it is one. A comparison needs CEL, like \
                   {\"cel\": \"retries < 5\"}.";
        return Err(Fault::new(message, fix));
    }
    Ok(Literal::bare(word.text))
}
