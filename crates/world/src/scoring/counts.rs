//! The sums that a track record consists of.
//!
//! They are whole numbers, so taking a lesson out restores exactly what was there before, and a
//! snapshot holds no rounding. Every table has a limit; past it, its lighter half is forgotten.

use std::collections::BTreeMap;

use mwa_protocol::{AgentName, Digest};
use serde::{Deserialize, Serialize};

/// What one whole claim adds to a sum.
const UNIT: f64 = 1000.0;

const MAX_AUTHORS: usize = 16_384;
const MAX_VALUES: usize = 1024;
/// Per author: the right values for which its answers are remembered.
pub(super) const MAX_TRUTHS: usize = 64;
/// Per author and right value: the different answers that are remembered.
pub(super) const MAX_ANSWERS: usize = 16;

/// A number of claims, which may be fractional.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Amount(u64);

impl Amount {
    pub fn new(claims: f64) -> Self {
        Self((claims * UNIT).round() as u64)
    }

    pub fn claims(self) -> f64 {
        self.0 as f64 / UNIT
    }

    pub fn without(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

/// A weighted mean of numbers between 0 and 1.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Mean {
    pub sum: Amount,
    pub weight: Amount,
}

impl Mean {
    pub fn of(number: f64, weight: f64) -> Self {
        Self { sum: Amount::new(number * weight), weight: Amount::new(weight) }
    }

    pub fn without(mut self, other: Self) -> Self {
        self.subtract(&other);
        self
    }

    /// The mean, had `prior` been seen `prior_claims` times beforehand.
    pub fn estimate(self, prior: f64, prior_claims: f64) -> f64 {
        (self.sum.claims() + prior * prior_claims) / (self.weight.claims() + prior_claims)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Author {
    /// How often it was right.
    pub accuracy: Mean,
    /// The confidence it tends to claim.
    pub habit: Mean,
    /// For each right value, what it answered. Only values that recur are entered.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub answers: BTreeMap<Digest, BTreeMap<Digest, Amount>>,
}

impl Author {
    /// How often it answered `answer`, of the times that `truth` was right.
    pub fn answered(&self, truth: Digest, answer: Digest) -> Mean {
        self.answers.get(&truth).map_or_else(Mean::default, |answers| Mean {
            sum: answers.get(&answer).copied().unwrap_or_default(),
            weight: Amount(answers.size()),
        })
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Counts {
    /// How often any author was right.
    pub accuracy: Mean,
    /// How often each value was the right one.
    pub values: BTreeMap<Digest, Amount>,
    pub authors: BTreeMap<AgentName, Author>,
}

impl Counts {
    pub fn add(&mut self, lesson: &Self) {
        self.accuracy.add(&lesson.accuracy);
        self.values.add(&lesson.values);
        self.authors.add(&lesson.authors);

        for (name, taught) in &lesson.authors {
            let Some(author) = self.authors.get_mut(name) else { continue };
            for truth in taught.answers.keys() {
                if let Some(answers) = author.answers.get_mut(truth) {
                    prune(answers, MAX_ANSWERS);
                }
            }
            prune(&mut author.answers, MAX_TRUTHS);
        }
        prune(&mut self.values, MAX_VALUES);
        prune(&mut self.authors, MAX_AUTHORS);
    }

    /// Takes a lesson out again. What was forgotten in the meantime stops at zero.
    pub fn subtract(&mut self, lesson: &Self) {
        self.accuracy.subtract(&lesson.accuracy);
        self.values.subtract(&lesson.values);
        self.authors.subtract(&lesson.authors);
    }
}

/// Halving, rather than evicting one entry, gives a newcomer time to recur before the next cut.
fn prune<K: Ord + Clone, V: Sum>(table: &mut BTreeMap<K, V>, limit: usize) {
    if table.len() <= limit {
        return;
    }
    let mut entries: Vec<_> = std::mem::take(table).into_iter().collect();
    entries.sort_by_cached_key(|(_, entry)| std::cmp::Reverse(entry.size()));
    table.extend(entries.into_iter().take(limit / 2));
}

/// Something that lessons add to and are taken out of.
pub(super) trait Sum: Clone {
    fn add(&mut self, other: &Self);
    fn subtract(&mut self, other: &Self);
    /// How much it holds; 0 when it need not be stored.
    fn size(&self) -> u64;
}

impl Sum for Amount {
    fn add(&mut self, other: &Self) {
        self.0 = self.0.saturating_add(other.0);
    }

    fn subtract(&mut self, other: &Self) {
        *self = self.without(*other);
    }

    fn size(&self) -> u64 {
        self.0
    }
}

impl Sum for Mean {
    fn add(&mut self, other: &Self) {
        self.sum.add(&other.sum);
        self.weight.add(&other.weight);
    }

    fn subtract(&mut self, other: &Self) {
        self.weight.subtract(&other.weight);
        // After pruning, `other` may hold more than is here. The mean must still not pass 1.
        self.sum = Amount(self.sum.without(other.sum).0.min(self.weight.0));
    }

    fn size(&self) -> u64 {
        self.weight.0
    }
}

impl Sum for Author {
    fn add(&mut self, other: &Self) {
        self.accuracy.add(&other.accuracy);
        self.habit.add(&other.habit);
        self.answers.add(&other.answers);
    }

    fn subtract(&mut self, other: &Self) {
        self.accuracy.subtract(&other.accuracy);
        self.habit.subtract(&other.habit);
        self.answers.subtract(&other.answers);
    }

    fn size(&self) -> u64 {
        self.accuracy.size() + self.habit.size()
    }
}

impl<K: Ord + Clone, V: Sum> Sum for BTreeMap<K, V> {
    fn add(&mut self, other: &Self) {
        for (key, added) in other {
            if let Some(entry) = self.get_mut(key) {
                entry.add(added);
            } else {
                self.insert(key.clone(), added.clone());
            }
        }
    }

    fn subtract(&mut self, other: &Self) {
        for (key, removed) in other {
            let Some(entry) = self.get_mut(key) else { continue };
            entry.subtract(removed);
            if entry.size() == 0 {
                self.remove(key);
            }
        }
    }

    fn size(&self) -> u64 {
        self.values().map(Sum::size).sum()
    }
}
