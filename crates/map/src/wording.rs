//! Puts users' text into messages: short, free of control codes, and with a guess at a misspelling.

use itertools::Itertools;

const QUOTED_CHARACTERS: usize = 80;
const CAUSE_CHARACTERS: usize = 300;
const LISTED_NAMES: usize = 20;

/// Edit distance is quadratic and a map may be huge, so a guess weighs few and short names.
const GUESS_CANDIDATES: usize = 2_000;
const GUESS_BYTES: usize = 64;

/// A name or a word, in backticks.
pub(crate) fn quote(text: &str) -> String {
    format!("`{}`", clip(text, QUOTED_CHARACTERS))
}

/// The start of a value, as JSON.
pub(crate) fn preview(value: &serde_json::Value) -> String {
    clip(&value.to_string(), QUOTED_CHARACTERS)
}

/// A library's message, which may repeat any amount of its input.
pub(crate) fn cause(error: impl ToString) -> String {
    clip(&error.to_string(), CAUSE_CHARACTERS)
}

fn clip(text: &str, most_characters: usize) -> String {
    let mut characters = text.chars();
    let mut clipped = String::new();
    for character in characters.by_ref().take(most_characters) {
        if character.is_control() {
            clipped.extend(character.escape_default());
        } else {
            clipped.push(character);
        }
    }
    if characters.next().is_some() {
        clipped.push('…');
    }
    clipped
}

/// The known name that `written` most likely misspells.
pub(crate) fn closest<'a>(written: &str, known: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    if written.len() > GUESS_BYTES {
        return None;
    }
    let written = written.to_lowercase();
    let most_edits = (written.chars().count() / 3).clamp(1, 3);
    known
        .filter(|name| name.len().abs_diff(written.len()) <= 3 * most_edits)
        .take(GUESS_CANDIDATES)
        .map(|name| (strsim::osa_distance(&written, &name.to_lowercase()), name))
        .filter(|(edits, _)| *edits <= most_edits)
        .min()
        .map(|(_, name)| name)
}

/// The fix for a name that is not among the `known` ones: a guess, or else the choices.
pub(crate) fn choices<'a>(written: &str, known: impl Iterator<Item = &'a str> + Clone) -> String {
    match closest(written, known.clone()) {
        Some(name) => did_you_mean(name),
        None => one_of(known),
    }
}

pub(crate) fn did_you_mean(name: &str) -> String {
    format!("Did you mean {}?", quote(name))
}

pub(crate) fn one_of<'a>(mut known: impl Iterator<Item = &'a str>) -> String {
    let listed = known.by_ref().take(LISTED_NAMES).map(quote).join(", ");
    let more = if known.next().is_some() { " and more" } else { "" };
    format!("Use one of {listed}{more}.")
}
