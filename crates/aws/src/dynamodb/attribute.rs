//! DynamoDB's typed values, in its own JSON.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{Result, invalid};

pub(super) type Attributes = BTreeMap<String, Value>;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) enum Value {
    S(String),
    N(Number),
    /// Base64.
    B(String),
    #[serde(rename = "SS")]
    Strings(BTreeSet<String>),
    #[serde(rename = "NS")]
    Numbers(Vec<Number>),
    #[serde(rename = "BS")]
    Binaries(BTreeSet<String>),
    M(Attributes),
    L(Vec<Value>),
    #[serde(rename = "NULL")]
    Null(bool),
    #[serde(rename = "BOOL")]
    Bool(bool),
}

/// It keeps its spelling, and compares by value.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct Number(String);

impl TryFrom<String> for Number {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        if text.parse().is_ok_and(f64::is_finite) { Ok(Self(text)) } else { Err("an N value is not a number") }
    }
}

impl PartialEq for Number {
    fn eq(&self, other: &Self) -> bool {
        match (self.whole(), other.whole()) {
            (Some(ours), Some(theirs)) => ours == theirs,
            _ => self.0.parse::<f64>() == other.0.parse(),
        }
    }
}

impl Number {
    fn whole(&self) -> Option<i128> {
        self.0.parse().ok()
    }
}

impl Value {
    /// The legacy ADD, for counters. One that does not exist yet counts as 0.
    pub fn added_to(&self, old: Option<&Self>) -> Result<Self> {
        let whole = |value: &Self| if let Self::N(number) = value { number.whole() } else { None };
        let sum = whole(self).zip(old.map_or(Some(0), whole)).and_then(|(added, old)| old.checked_add(added));
        let sum = sum.ok_or_else(|| invalid("Tristream's lease tables support ADD only for whole numbers."))?;
        Ok(Self::N(Number(sum.to_string())))
    }
}
