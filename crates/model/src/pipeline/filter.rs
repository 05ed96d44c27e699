//! A trigger's filter: an EventBridge pattern, matched against a record's fields and its JSON `data`.

use std::cmp::Ordering;

use serde_json::Value;

use super::Document;
use crate::{Error, Result, quoted};

const MAX_PATTERN_BYTES: usize = 4096;

/// Every condition must hold.
#[derive(Debug, Clone)]
pub struct Filter(Vec<Condition>);

#[derive(Debug, Clone)]
enum Condition {
    Within(String, Filter),
    /// The field must pass one of the tests.
    Field(String, Vec<Test>),
    AnyOf(Vec<Filter>),
}

#[derive(Debug, Clone)]
enum Test {
    Equals(Value),
    /// In lower case.
    EqualsIgnoringCase(String),
    Prefix(String),
    Suffix(String),
    /// Each bound, with the orderings of a number against it that pass.
    Numeric(Vec<(&'static [Ordering], f64)>),
    Exists(bool),
    AnythingBut(Vec<Test>),
}

impl Filter {
    pub fn parse(pattern: &str) -> Result<Self> {
        match serde_json::from_str(pattern) {
            Ok(members) if pattern.len() <= MAX_PATTERN_BYTES => Self::of(&members),
            _ => Err(Error::invalid(format!("a pattern is a JSON object of up to {MAX_PATTERN_BYTES} bytes"))),
        }
    }

    fn of(members: &Document) -> Result<Self> {
        let condition = |(name, value): (&String, &Value)| match value {
            Value::Array(options) if name == "$or" && !options.is_empty() => {
                let option = |it: &Value| Self::of(it.as_object().ok_or_else(|| unsupported(it))?);
                options.iter().map(option).collect::<Result<_>>().map(Condition::AnyOf)
            }
            Value::Array(tests) if !tests.is_empty() => {
                Ok(Condition::Field(name.clone(), tests.iter().map(Test::of).collect::<Result<_>>()?))
            }
            Value::Object(inner) if !inner.is_empty() => Ok(Condition::Within(name.clone(), Self::of(inner)?)),
            _ => Err(Error::invalid(format!("{} needs a list of values, or an object of fields", quoted(name)))),
        };
        members.iter().map(condition).collect::<Result<_>>().map(Self)
    }

    /// A pattern on the fields of `data` matches no record whose data is not a JSON object.
    pub fn matches(&self, record: &Value) -> bool {
        let looks_in_data = self.0.iter().any(|it| matches!(it, Condition::Within(name, _) if name == "data"));
        (!looks_in_data || record["data"].is_object()) && self.holds_for(Some(record))
    }

    fn holds_for(&self, object: Option<&Value>) -> bool {
        let field = |name: &str| object.and_then(|object| object.get(name));
        self.0.iter().all(|condition| match condition {
            Condition::Within(name, inner) => any_element(field(name), &|value| inner.holds_for(value)),
            Condition::Field(name, tests) => any_element(field(name), &|it| tests.iter().any(|test| test.passes(it))),
            Condition::AnyOf(options) => options.iter().any(|option| option.holds_for(object)),
        })
    }
}

/// An array passes if one of its elements does.
fn any_element(value: Option<&Value>, passes: &dyn Fn(Option<&Value>) -> bool) -> bool {
    match value {
        Some(Value::Array(elements)) if elements.is_empty() => passes(None),
        Some(Value::Array(elements)) => elements.iter().any(|element| any_element(Some(element), passes)),
        _ => passes(value),
    }
}

impl Test {
    fn of(value: &Value) -> Result<Self> {
        let (operator, operand) = match value {
            Value::Object(members) if members.len() == 1 => members.iter().next().ok_or_else(|| unsupported(value))?,
            Value::Object(_) | Value::Array(_) => return Err(unsupported(value)),
            _ => return Ok(Self::Equals(value.clone())),
        };
        Ok(match (operator.as_str(), operand) {
            ("prefix", Value::String(text)) => Self::Prefix(text.clone()),
            ("suffix", Value::String(text)) => Self::Suffix(text.clone()),
            ("equals-ignore-case", Value::String(text)) => Self::EqualsIgnoringCase(text.to_lowercase()),
            ("exists", Value::Bool(exists)) => Self::Exists(*exists),
            ("anything-but", Value::Array(all)) => Self::AnythingBut(all.iter().map(Self::of).collect::<Result<_>>()?),
            ("anything-but", one) => Self::AnythingBut(vec![Self::of(one)?]),
            ("numeric", Value::Array(terms)) if !terms.is_empty() => {
                Self::Numeric(terms.chunks(2).map(bound).collect::<Option<_>>().ok_or_else(|| unsupported(value))?)
            }
            _ => return Err(unsupported(value)),
        })
    }

    fn passes(&self, value: Option<&Value>) -> bool {
        let Some(value) = value.filter(|value| !value.is_object()) else { return matches!(self, Self::Exists(false)) };
        match self {
            Self::Equals(Value::Number(number)) if number.is_f64() || value.is_f64() => {
                number.as_f64() == value.as_f64()
            }
            Self::Equals(expected) => expected == value,
            Self::EqualsIgnoringCase(text) => value.as_str().is_some_and(|it| it.to_lowercase() == *text),
            Self::Prefix(text) => value.as_str().is_some_and(|it| it.starts_with(text)),
            Self::Suffix(text) => value.as_str().is_some_and(|it| it.ends_with(text)),
            Self::Numeric(bounds) => bounds.iter().all(|(passing, bound)| {
                value.as_f64().and_then(|it| it.partial_cmp(bound)).is_some_and(|it| passing.contains(&it))
            }),
            Self::Exists(exists) => *exists,
            Self::AnythingBut(tests) => !tests.iter().any(|test| test.passes(Some(value))),
        }
    }
}

fn bound(terms: &[Value]) -> Option<(&'static [Ordering], f64)> {
    use Ordering::{Equal, Greater, Less};
    let passing: &[Ordering] = match terms.first()?.as_str()? {
        "<" => &[Less],
        "<=" => &[Less, Equal],
        "=" => &[Equal],
        ">=" => &[Greater, Equal],
        ">" => &[Greater],
        _ => return None,
    };
    Some((passing, terms.get(1)?.as_f64()?))
}

fn unsupported(value: &Value) -> Error {
    Error::invalid(format!("{} is not a supported comparison", quoted(&value.to_string())))
}
