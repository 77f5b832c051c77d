//! Leaves a value out of an export, wherever the log repeats it.

use mwa_protocol::{
    Code, Digest, NodeName, Problem, Resolution, Value,
    event::{Action, Body, Episode, Event, Outcome},
};
use serde_json::{Value as Json, json};

/// Shorter texts turn up in prose by chance.
const SHORTEST_SECRET: usize = 8;
const GONE: &str = "[redacted]";

/// Values to leave out. On its own node each becomes `{"redacted": REVISION}`, in every episode
/// that has it. Its longer texts are also struck from all other values, keys included,
/// and from reasons.
#[derive(Default)]
pub struct Redaction {
    values: Vec<Redacted>,
    texts: Vec<String>,
}

struct Redacted {
    node: NodeName,
    value: Value,
    stand_in: Value,
}

impl Redaction {
    /// Adds the values that an event wrote.
    pub fn add(&mut self, event: &Event) -> Result<(), Problem> {
        let episodes =
            if let Body::Written(written) = &event.body { &written.episodes[..] } else { &[] };
        let before = self.values.len();
        for episode in episodes.iter().filter(|episode| episode.action == Action::Write) {
            collect_texts(episode.value.json(), &mut self.texts);
            let stand_in = json!({"redacted": event.revision}).into();
            self.values.push(Redacted {
                node: episode.node.clone(),
                value: episode.value.clone(),
                stand_in,
            });
        }
        if self.values.len() == before {
            let detail = format!(
                "revision {} wrote no value; `mwa history NODE` gives each write's revision",
                event.revision
            );
            return Err(Problem::new(Code::UnknownRevision, detail));
        }
        Ok(())
    }

    pub fn apply(&self, event: &mut Event) {
        if self.values.is_empty() {
            return;
        }
        match &mut event.body {
            Body::Written(written) => {
                let original = written.episodes.clone();
                written.episodes.iter_mut().for_each(|episode| self.episode(episode));
                // A digest would let a short secret be guessed.
                if written.episodes != original {
                    written.request = written.request.map(|_| Digest::UNSET);
                }
            }
            Body::Judged(verdict) => self.resolution(&mut verdict.resolution),
            Body::RedoFailed { reason, .. } => self.strike(reason),
            _ => {}
        }
    }

    fn episode(&self, episode: &mut Episode) {
        let on_node = || self.values.iter().filter(|redacted| redacted.node == episode.node);
        if let Outcome::Applied { merged: Some(merged), .. } = &mut episode.outcome {
            let is_redacted = |item: &Json| {
                on_node().any(|redacted| {
                    redacted.value.as_array().is_some_and(|list| list.contains(item))
                })
            };
            let kept = merged.as_array().into_iter().flatten().filter(|item| !is_redacted(item));
            *merged = self.struck(&kept.cloned().collect());
        }
        match on_node()
            .find(|redacted| redacted.value == episode.value && episode.action == Action::Write)
        {
            Some(redacted) => {
                episode.value = redacted.stand_in.clone();
                // These may quote any part of the value.
                let ruling = episode.resolution.iter_mut().map(|resolution| &mut resolution.reason);
                episode
                    .reason
                    .iter_mut()
                    .chain(ruling)
                    .for_each(|reason| *reason = GONE.to_owned());
            }
            None => episode.value = self.struck(&episode.value),
        }
        episode.removed.iter_mut().for_each(|removed| *removed = self.struck(removed));
        episode.reason.iter_mut().for_each(|reason| self.strike(reason));
        episode.resolution.iter_mut().for_each(|resolution| self.resolution(resolution));
        for input in &mut episode.inputs {
            let was_read = |redacted: &&Redacted| {
                redacted.node == input.node && Some(redacted.value.digest()) == input.outdated
            };
            if let Some(redacted) = self.values.iter().find(was_read) {
                input.outdated = Some(redacted.stand_in.digest());
            }
        }
    }

    fn resolution(&self, resolution: &mut Resolution) {
        let consulted = resolution.consulted.iter_mut();
        let answers =
            consulted.flat_map(|record| record.reason.iter_mut().chain(&mut record.error));
        answers.chain([&mut resolution.reason]).for_each(|text| self.strike(text));
    }

    fn struck(&self, value: &Json) -> Value {
        let mut value = value.clone();
        self.strike_within(&mut value);
        value.into()
    }

    fn strike_within(&self, json: &mut Json) {
        match json {
            Json::String(text) => self.strike(text),
            Json::Array(items) => items.iter_mut().for_each(|item| self.strike_within(item)),
            Json::Object(fields) => {
                for (place, (mut key, mut item)) in std::mem::take(fields).into_iter().enumerate() {
                    self.strike(&mut key);
                    self.strike_within(&mut item);
                    // Two keys may have become one.
                    while fields.contains_key(&key) {
                        key += &format!(" {place}");
                    }
                    fields.insert(key, item);
                }
            }
            _ => {}
        }
    }

    fn strike(&self, text: &mut String) {
        for secret in &self.texts {
            if text.contains(secret) {
                *text = text.replace(secret, GONE);
            }
        }
    }
}

/// Keys are left out: they are mostly words that other values use too.
fn collect_texts(json: &Json, texts: &mut Vec<String>) {
    match json {
        Json::String(text) if text.len() >= SHORTEST_SECRET => texts.push(text.clone()),
        Json::Array(items) => items.iter().for_each(|item| collect_texts(item, texts)),
        Json::Object(fields) => fields.values().for_each(|item| collect_texts(item, texts)),
        _ => {}
    }
}
