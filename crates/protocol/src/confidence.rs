//! Confidence in fixed point, so that no comparison turns on float rounding.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};
use utoipa::{PartialSchema, ToSchema, openapi};

use crate::Problem;

const ONE: f64 = 1_000_000.0;

/// A number from 0 to 1, kept in millionths. The default is 0.8.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "f64", into = "f64")]
pub struct Confidence(u32);

impl Confidence {
    pub const NONE: Self = Self(0);
    pub const CERTAIN: Self = Self(1_000_000);

    pub fn new(number: f64) -> Result<Self, Problem> {
        if (0.0..=1.0).contains(&number) {
            Ok(Self::clamped(number))
        } else {
            Err(Problem::invalid(format!("confidence must be from 0 to 1, not {number}")))
        }
    }

    /// The nearest confidence; none for NaN.
    pub fn clamped(number: f64) -> Self {
        Self((number.clamp(0.0, 1.0) * ONE).round() as u32)
    }

    pub fn get(self) -> f64 {
        f64::from(self.0) / ONE
    }
}

impl Default for Confidence {
    fn default() -> Self {
        Self(800_000)
    }
}

impl TryFrom<f64> for Confidence {
    type Error = Problem;

    fn try_from(number: f64) -> Result<Self, Problem> {
        Self::new(number)
    }
}

impl From<Confidence> for f64 {
    fn from(confidence: Confidence) -> f64 {
        confidence.get()
    }
}

impl FromStr for Confidence {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        let not_a_number =
            |_| Problem::invalid(format!("confidence must be a number from 0 to 1, not {text:?}"));
        Self::new(text.parse().map_err(not_a_number)?)
    }
}

impl fmt::Display for Confidence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.get().fmt(f)
    }
}

impl fmt::Debug for Confidence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.get().fmt(f)
    }
}

impl PartialSchema for Confidence {
    fn schema() -> openapi::RefOr<openapi::Schema> {
        let number = openapi::ObjectBuilder::new().schema_type(openapi::Type::Number);
        number.minimum(Some(0)).maximum(Some(1)).into()
    }
}

impl ToSchema for Confidence {}
