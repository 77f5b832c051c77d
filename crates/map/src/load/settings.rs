//! Reads what applies to a whole map: its labels, conflict settings, ranks and lap budget.

use std::collections::BTreeMap;

use mwa_protocol::{AgentName, Confidence, Weights};
use serde_json::Value as Json;

use super::field::{Faults, Field};
use crate::declaration::Strategy;
use crate::error::Fault;

pub(crate) const WEIGHT_NAMES: [&str; 4] =
    ["structural_importance", "causal_depth", "downstream_impact", "confidence"];
/// A hundredth, and room for the rounding of binary fractions.
const WEIGHT_TOLERANCE: f64 = 0.01 + 1e-9;

const DEFAULT_THRESHOLD: f64 = 0.85;
const DEFAULT_LAP_BUDGET: u32 = 25;
const LARGEST_LAP_BUDGET: i64 = 1_000_000;
pub(crate) const HIGHEST_RANK: i64 = 999_999_999;

#[derive(Debug)]
pub(crate) struct Settings {
    pub(crate) version: Option<String>,
    pub(crate) domain: Option<String>,
    pub(crate) guidance: Option<String>,
    pub(crate) authority: BTreeMap<String, i64>,
    pub(crate) lap_budget: u32,
    pub(crate) default_strategy: Strategy,
    pub(crate) threshold: Confidence,
    pub(crate) weights: Weights,
}

impl Settings {
    pub(super) fn read(root: &Field<'_>, faults: &mut Faults) -> Self {
        let absent = Field::root(&Json::Null);
        let resolution = root.get("conflict_resolution").inspect(|resolution| {
            let keys = ["default_strategy", "auto_resolve_threshold", "scoring_weights"];
            resolution.expect_keys(&keys, faults);
        });
        let resolution = resolution.unwrap_or(absent);
        let threshold = resolution.read("auto_resolve_threshold", faults, Field::fraction);
        let laps =
            root.read("lap_budget", faults, |laps| laps.whole_number(1..=LARGEST_LAP_BUDGET));
        Self {
            version: root.read("version", faults, read_label),
            domain: root.read("domain", faults, read_label),
            guidance: root.read("guidance", faults, Field::prose).flatten(),
            authority: read_authority(root, faults),
            lap_budget: laps.map_or(DEFAULT_LAP_BUDGET, |laps| laps as u32),
            default_strategy: resolution
                .read("default_strategy", faults, read_strategy)
                .unwrap_or(Strategy::Arbiter),
            threshold: Confidence::clamped(threshold.unwrap_or(DEFAULT_THRESHOLD)),
            weights: resolution
                .get("scoring_weights")
                .and_then(|weights| read_weights(&weights, faults))
                .unwrap_or_default(),
        }
    }
}

fn read_label(field: &Field<'_>) -> Result<String, Fault> {
    match field.value {
        Json::Number(number) => Ok(number.to_string()),
        _ => field.text().map(str::to_owned),
    }
}

pub(super) fn read_strategy(field: &Field<'_>) -> Result<Strategy, Fault> {
    field.choice("strategy", &Strategy::ALL, Strategy::as_str)
}

pub(super) fn agent_name(name: &str) -> Result<AgentName, Fault> {
    AgentName::new(name).map_err(|problem| Fault::new(problem.detail, "Name one agent exactly."))
}

fn read_authority(root: &Field<'_>, faults: &mut Faults) -> BTreeMap<String, i64> {
    let entries = root.read("authority", faults, Field::entries).unwrap_or_default();
    let ranks = entries.into_iter().filter_map(|(agent, rank)| {
        faults.attempt(&rank, |rank| {
            agent_name(agent).map_err(Fault::on_key)?;
            Ok((agent.to_owned(), rank.whole_number(-HIGHEST_RANK..=HIGHEST_RANK)?))
        })
    });
    ranks.collect()
}

/// In the order of [`WEIGHT_NAMES`].
pub(crate) fn listed_weights(weights: Weights) -> [f64; 4] {
    [
        weights.structural_importance,
        weights.causal_depth,
        weights.downstream_impact,
        weights.confidence,
    ]
}

fn read_weights(field: &Field<'_>, faults: &mut Faults) -> Option<Weights> {
    field.expect_keys(&WEIGHT_NAMES, faults);
    let given = WEIGHT_NAMES.map(|name| field.read(name, faults, Field::fraction));
    let [structural_importance, causal_depth, downstream_impact, confidence] =
        faults.attempt(field, |_| complete_weights(given))?;
    Some(Weights { structural_importance, causal_depth, downstream_impact, confidence })
}

/// Weights that were left out keep their defaults if that sums to 1. Otherwise they share what
/// the given ones leave, in the proportions of their defaults.
fn complete_weights(given: [Option<f64>; 4]) -> Result<[f64; 4], Fault> {
    let defaults = listed_weights(Weights::default());
    let scaled = |scale: f64| -> [f64; 4] {
        std::array::from_fn(|index| given[index].unwrap_or(defaults[index] * scale))
    };
    let sum = |weights: [f64; 4]| weights.iter().sum::<f64>();
    let given_sum = sum(scaled(0.0));
    let share = (1.0 - given_sum).max(0.0) / (sum(scaled(1.0)) - given_sum);
    let mut candidates = [1.0, share].into_iter().map(scaled);
    candidates.find(|&weights| (sum(weights) - 1.0).abs() <= WEIGHT_TOLERANCE).ok_or_else(|| {
        let message = format!("the weights sum to {given_sum:.3}");
        Fault::new(message, "Make them sum to 1, give or take 0.01.")
    })
}
