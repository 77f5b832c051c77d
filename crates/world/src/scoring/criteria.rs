//! The four criteria, their weighted sum, and the chance that a difference in score stands for.

use mwa_protocol::{Confidence, Criteria, Weights};

use super::{Candidate, Weighed, chances, highest};

/// The log-odds that the `confidence` criterion spans from 1 to 0. It is wide enough for one
/// candidate to be sure against a thousand that are at 0.
const CONFIDENCE_SPAN: f64 = 9.0;
/// From this weight on, the `confidence` criterion counts at face value. More weight makes the
/// other criteria count less; it doesn't make a verdict surer than its evidence.
const FULL_CONFIDENCE_WEIGHT: f64 = 0.15;
/// Work that rests on a value doesn't make it right. At default weights this much tips a close
/// call, but can't reach the default threshold by itself.
const MAX_DOWNSTREAM_IMPACT: f64 = 0.1;
/// The number of dependent facts that earns half of that.
const HALF_REWORK: f64 = 3.0;

pub(super) fn weigh(
    candidates: &[Candidate<'_>],
    log_odds: &[f64],
    weights: Weights,
) -> Vec<Weighed> {
    let best = highest(log_odds);
    let criteria: Vec<Criteria> = candidates
        .iter()
        .zip(log_odds)
        .map(|(candidate, log_odds)| {
            let rework = candidate.rework as f64;
            Criteria {
                structural_importance: candidate.impact,
                causal_depth: candidate.grounding,
                downstream_impact: MAX_DOWNSTREAM_IMPACT * rework / (rework + HALF_REWORK),
                confidence: (1.0 - (best - log_odds) / CONFIDENCE_SPAN).max(0.0),
            }
        })
        .collect();

    let log_odds_per_point = CONFIDENCE_SPAN / weights.confidence.max(FULL_CONFIDENCE_WEIGHT);
    let scaled: Vec<f64> =
        criteria.iter().map(|criteria| log_odds_per_point * score(criteria, &weights)).collect();
    criteria
        .into_iter()
        .zip(chances(&scaled))
        .map(|(criteria, chance)| Weighed {
            probability: Confidence::clamped(chance),
            score: score(&criteria, &weights),
            criteria,
        })
        .collect()
}

fn score(criteria: &Criteria, weights: &Weights) -> f64 {
    weights.structural_importance * criteria.structural_importance
        + weights.causal_depth * criteria.causal_depth
        + weights.downstream_impact * criteria.downstream_impact
        + weights.confidence * criteria.confidence
}
