//! The arbiter's weighted score, and the track record of authors that feeds it.
//!
//! Nobody tells the arbiter what was true, so it grades authors by the verdicts it would give:
//! each node's candidates are weighed with what the other nodes taught, and the result becomes
//! that node's [`Lesson`]. `docs/arbiter.md` defines the criteria and gives the measured accuracy.

mod counts;
mod criteria;
mod evidence;
#[cfg(test)]
mod tests;

use mwa_protocol::{Confidence, Criteria, Digest, Weights};
use serde::{Deserialize, Serialize};

use self::counts::Counts;
use self::evidence::Evidence;
pub use crate::state::Supporters;

/// One value that could stand, with all who back it.
#[derive(Clone, Copy, Debug)]
pub struct Candidate<'a> {
    pub value: Digest,
    pub supporters: &'a Supporters,
    /// Its node's impact weight, which differs only in a conflict across nodes.
    pub impact: f64,
    /// The share of the node's set parents on whose current values it rests; 1 with no parents.
    pub grounding: f64,
    /// How many standing facts rest on it and would have to be redone if it lost.
    pub rework: usize,
}

/// How one candidate fares against the others.
#[derive(Clone, Debug, PartialEq)]
pub struct Weighed {
    /// The estimated chance that it is the right one. A better score never has a lower one.
    pub probability: Confidence,
    pub criteria: Criteria,
    /// The sum of the criteria, each times its weight.
    pub score: f64,
}

/// What one world has learned about its authors.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct TrackRecord(Counts);

/// One node's share of the [`TrackRecord`], kept so that it can be replaced as support changes.
/// Dropping it makes what it taught permanent.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Lesson(Option<Box<Counts>>);

impl TrackRecord {
    /// Replaces what `lesson` taught before by what `candidates` teach now, so that no number of
    /// writes to one node counts more than once. `ruled` is the index of the candidate that a
    /// person ruled for or that `user` backs.
    pub fn learn(
        &mut self,
        lesson: &mut Lesson,
        candidates: &[Candidate<'_>],
        ruled: Option<usize>,
    ) {
        if let Some(earlier) = lesson.0.take() {
            self.0.subtract(&earlier);
        }
        let supporters: usize = candidates.iter().map(|candidate| candidate.supporters.len()).sum();
        if supporters < 2 {
            return;
        }
        let taught = Evidence::new(&self.0, None).teach(candidates, ruled);
        self.0.add(&taught);
        lesson.0 = Some(Box::new(taught));
    }

    /// Weighs the candidates of the node that taught `lesson`, leaving that lesson out: a verdict
    /// must not vouch for itself. The results are in the order of `candidates`.
    pub fn weigh(
        &self,
        lesson: &Lesson,
        candidates: &[Candidate<'_>],
        weights: Weights,
    ) -> Vec<Weighed> {
        let log_odds = Evidence::new(&self.0, lesson.0.as_deref()).log_odds(candidates);
        criteria::weigh(candidates, &log_odds, weights)
    }
}

/// The greatest of `numbers`.
fn highest(numbers: &[f64]) -> f64 {
    numbers.iter().copied().fold(f64::NEG_INFINITY, f64::max)
}

/// Turns log-odds into chances that sum to 1.
fn chances(log_odds: &[f64]) -> Vec<f64> {
    let best = highest(log_odds);
    let odds = log_odds.iter().map(|each| (each - best).exp());
    let total: f64 = odds.clone().sum();
    odds.map(|each| each / total).collect()
}
