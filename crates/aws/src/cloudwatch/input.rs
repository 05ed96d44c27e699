//! The members that CloudWatch's requests share. A form has every one as text.

use serde::Deserialize;
use tristream_metrics::Span;
use tristream_model::quoted;

use crate::error::{ApiError, Code, Result};

#[derive(Deserialize)]
#[serde(untagged, expecting = "a number, a boolean or text")]
pub(super) enum Scalar {
    Bool(bool),
    Number(f64),
    Text(String),
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Dimension {
    pub name: String,
    /// A filter may leave it out.
    pub value: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct MetricName {
    pub namespace: Option<String>,
    pub metric_name: Option<String>,
    pub dimensions: Option<Vec<Dimension>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Times {
    start_time: Option<Scalar>,
    end_time: Option<Scalar>,
}

pub(super) fn invalid(message: impl Into<String>) -> ApiError {
    ApiError::new(Code::InvalidParameterValue, message)
}

pub(super) fn required<T>(name: &str, member: Option<T>) -> Result<T> {
    member.ok_or_else(|| ApiError::new(Code::MissingParameter, format!("The parameter {name} is required.")))
}

impl Scalar {
    pub fn positive(&self, name: &str) -> Result<u64> {
        let number = match self {
            Self::Number(number) if number.fract() == 0.0 => Some(*number as u32),
            Self::Text(text) => text.parse().ok(),
            _ => None,
        };
        let number = number.filter(|number| *number > 0).map(u64::from);
        number.ok_or_else(|| invalid(format!("The parameter {name} must be a whole number above 0.")))
    }

    pub fn is_false(&self) -> bool {
        matches!(self, Self::Bool(false)) || matches!(self, Self::Text(text) if text == "false")
    }

    fn time_ms(&self, name: &str) -> Result<u64> {
        let time = match self {
            Self::Number(seconds) if seconds.is_finite() => {
                jiff::Timestamp::from_millisecond((seconds * 1e3) as i64).ok()
            }
            Self::Text(text) => text.parse().ok(),
            _ => None,
        };
        let time_ms = time.map(|time| time.as_millisecond().max(0) as u64);
        time_ms.ok_or_else(|| invalid(format!("The parameter {name} must be a time.")))
    }
}

impl Times {
    /// As at AWS, it begins at a whole minute, or with shorter periods at a whole period.
    pub fn span(&self, period: Option<&Scalar>) -> Result<Span> {
        let time = |name, member: &Option<Scalar>| required(name, member.as_ref())?.time_ms(name);
        let (start_ms, end_ms) = (time("StartTime", &self.start_time)?, time("EndTime", &self.end_time)?);
        let period_ms = match required("Period", period)?.positive("Period")? {
            1 => Span::FINEST_MS,
            seconds if matches!(seconds, 5 | 10 | 20 | 30) || seconds.is_multiple_of(60) => seconds * 1000,
            _ => return Err(invalid("The parameter Period must be 1, 5, 10, 20, 30 or a multiple of 60.")),
        };
        if start_ms >= end_ms {
            return Err(invalid("The parameter StartTime must be less than the parameter EndTime."));
        }
        Ok(Span { start_ms: start_ms - start_ms % period_ms.min(60_000), end_ms, period_ms })
    }
}

pub(super) fn bad_token(token: &str) -> ApiError {
    ApiError::new(Code::InvalidNextToken, format!("{} is not a token that this call gave.", quoted(token)))
}
