//! Instants, to the microsecond, written as RFC 3339.

use std::{fmt, str::FromStr, time::Duration};

use chrono::{DateTime, Datelike, SecondsFormat, Utc};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};
use smol_str::SmolStr;
use utoipa::ToSchema;

use crate::Problem;

/// An instant in RFC 3339, kept to the microsecond.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, ToSchema)]
#[schema(value_type = String, format = DateTime)]
pub struct Time(i64);

impl Time {
    pub fn now() -> Self {
        Utc::now().into()
    }

    /// Microseconds since 1970.
    pub fn from_micros(micros: i64) -> Self {
        Self(micros)
    }

    pub fn micros(self) -> i64 {
        self.0
    }

    pub fn plus_ms(self, span_ms: u64) -> Self {
        Self(self.0.saturating_add_unsigned(span_ms.saturating_mul(1000)))
    }

    pub fn minus_ms(self, span_ms: u64) -> Self {
        Self(self.0.saturating_sub_unsigned(span_ms.saturating_mul(1000)))
    }

    /// Whole milliseconds, and 0 if `earlier` is later.
    pub fn ms_since(self, earlier: Self) -> u64 {
        self.0.saturating_sub(earlier.0).max(0).unsigned_abs() / 1000
    }

    pub fn plus(self, span: Duration) -> Self {
        Self(self.0.saturating_add(span.as_micros().try_into().unwrap_or(i64::MAX)))
    }

    pub fn to_datetime(self) -> DateTime<Utc> {
        DateTime::from_timestamp_micros(self.0).unwrap_or(DateTime::<Utc>::MAX_UTC)
    }

    fn text(self) -> String {
        self.to_datetime().to_rfc3339_opts(SecondsFormat::Micros, true)
    }
}

/// The pause that a `Retry-After` header asks for, in seconds or as a date.
pub fn parse_retry_after(text: &str) -> Option<Duration> {
    match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => (DateTime::parse_from_rfc2822(text).ok()?.to_utc() - Utc::now()).to_std().ok(),
    }
}

impl From<DateTime<Utc>> for Time {
    fn from(time: DateTime<Utc>) -> Self {
        Self(time.timestamp_micros())
    }
}

impl FromStr for Time {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        match DateTime::parse_from_rfc3339(text).map(|time| time.to_utc()) {
            // An offset can push a time out of the years that RFC 3339 can write back.
            Ok(time) if (1..=9999).contains(&time.year()) => Ok(time.into()),
            _ => Err(Problem::invalid(format!(
                "{text:?} is not an RFC 3339 time with a zone, such as 2026-03-01T09:00:00Z \
                 (in a URL, write + as %2B)"
            ))),
        }
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.text())
    }
}

impl fmt::Debug for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Serialize for Time {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match serializer.is_human_readable() {
            true => serializer.serialize_str(&self.text()),
            false => serializer.serialize_i64(self.0),
        }
    }
}

impl<'de> Deserialize<'de> for Time {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match deserializer.is_human_readable() {
            true => SmolStr::deserialize(deserializer)?.parse().map_err(D::Error::custom),
            false => i64::deserialize(deserializer).map(Self),
        }
    }
}
