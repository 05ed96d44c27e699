//! Reads one value as its column's kind. What does not fit is an error, and never a null.

use std::borrow::Cow;

use jiff::civil::{Date, DateTime, Time};
use jiff::fmt::strtime;
use jiff::tz::Offset;

use super::{Column, Kind, Spelling};
use crate::quoted;

const MICROS_PER_DAY: i64 = 86_400_000_000;
const CERTAIN_DATES: [&str; 7] = ["%Y/%m/%d", "%Y.%m.%d", "%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%b %d, %Y", "%B %d, %Y"];
const DAY_FIRST: [&str; 3] = ["%d/%m/%Y", "%d.%m.%Y", "%d-%m-%Y"];
const MONTH_FIRST: [&str; 2] = ["%m/%d/%Y", "%m-%d-%Y"];
const TIMES: [&str; 4] = ["%H:%M:%S%.f", "%H:%M", "%I:%M:%S %p", "%I:%M %p"];

#[derive(Debug, Clone, PartialEq)]
pub enum Value<'a> {
    Null,
    Bool(bool),
    Int(i64),
    Float(f64),
    Text(Cow<'a, str>),
    /// Days since 1970.
    Date(i32),
    /// Microseconds since 1970, in UTC.
    Timestamp(i64),
}

impl Value<'_> {
    pub fn into_owned(self) -> Value<'static> {
        match self {
            Self::Null => Value::Null,
            Self::Bool(value) => Value::Bool(value),
            Self::Int(value) => Value::Int(value),
            Self::Float(value) => Value::Float(value),
            Self::Text(text) => Value::Text(text.into_owned().into()),
            Self::Date(days) => Value::Date(days),
            Self::Timestamp(micros) => Value::Timestamp(micros),
        }
    }
}

impl Column {
    /// `json` is a member's JSON text. In a text column, anything but a string stays that text.
    pub fn json_value<'a>(&self, json: &'a str) -> Result<Value<'a>, String> {
        let text = match json_string(json) {
            Some(string) => string.map_err(|_| self.misfit(json))?,
            None if json == "null" => return Ok(Value::Null),
            None => Cow::Borrowed(json),
        };
        if self.kind == Kind::Text { Ok(Value::Text(text)) } else { self.typed(&text) }
    }

    pub fn csv_value<'a>(&self, field: &'a str) -> Result<Value<'a>, String> {
        match self.kind {
            Kind::Text if self.spelling == Spelling::Padded && !field.trim().is_empty() => {
                Ok(Value::Text(field.trim().into()))
            }
            Kind::Text if !field.is_empty() => Ok(Value::Text(field.into())),
            _ if is_null(field.trim()) => Ok(Value::Null),
            _ => self.typed(field.trim()),
        }
    }

    fn typed(&self, text: &str) -> Result<Value<'static>, String> {
        let is_comma = self.spelling == Spelling::DecimalComma;
        if self.spelling == Spelling::Inferred
            && let Some(digits) = whole_digits(text)
            && (is_code(digits) || self.kind == Kind::Float && digits.len() > 15 && whole(text).is_none())
        {
            return Err(format!(
                "a number would not keep the digits of {} in column {}",
                quoted(text),
                quoted(&self.name)
            ));
        }
        let value = match self.kind {
            Kind::Bool => boolean(text).map(Value::Bool),
            Kind::Int => text.parse().ok().or_else(|| whole(text)).map(Value::Int),
            Kind::Float if is_comma => comma_number(text).map(Value::Float),
            Kind::Float => number(text).map(Value::Float),
            Kind::Text => Some(Value::Text(text.to_owned().into())),
            Kind::Date => moment(text, &self.spelling)
                .filter(|(micros, _)| micros % MICROS_PER_DAY == 0)
                .map(|(micros, _)| Value::Date((micros / MICROS_PER_DAY) as i32)),
            Kind::Timestamp => moment(text, &self.spelling).map(|(micros, _)| Value::Timestamp(micros)),
        };
        value.ok_or_else(|| self.misfit(text))
    }

    fn misfit(&self, text: &str) -> String {
        let wanted = match self.kind {
            Kind::Bool => "true or false",
            Kind::Int => "a whole number",
            Kind::Float => "a number",
            Kind::Text => "text",
            Kind::Date => "a date",
            Kind::Timestamp => "a time like 2026-01-31 09:00:00",
        };
        format!("{} in column {} is not {wanted}", quoted(text), quoted(&self.name))
    }
}

/// `None` if the JSON is not a string.
pub(super) fn json_string(json: &str) -> Option<serde_json::Result<Cow<'_, str>>> {
    let inside = json.strip_prefix('"')?.strip_suffix('"')?;
    Some(if inside.contains('\\') { serde_json::from_str::<String>(json).map(Cow::Owned) } else { Ok(inside.into()) })
}

pub(super) fn is_null(field: &str) -> bool {
    field.is_empty() || field.eq_ignore_ascii_case("null") || field == "\\N"
}

pub(super) fn boolean(text: &str) -> Option<bool> {
    [false, true].into_iter().find(|it| text.eq_ignore_ascii_case(if *it { "true" } else { "false" }))
}

pub(super) fn number(text: &str) -> Option<f64> {
    text.parse().ok().filter(|number: &f64| number.is_finite())
}

/// A point in such a column could group thousands, so it fits only where it cannot.
pub(super) fn comma_number(text: &str) -> Option<f64> {
    match text.split_once(',') {
        Some((whole, fraction)) => number(&format!("{}.{fraction}", ungrouped(whole, '.')?)),
        None => number(&ungrouped(text, '.')?),
    }
}

/// The digits without the marks between their thousands, if those stand where they should.
fn ungrouped(text: &str, mark: char) -> Option<String> {
    text.split(mark).skip(1).all(|group| group.len() == 3).then(|| text.replace(mark, ""))
}

/// `None` if the text is more than a sign and digits.
pub(super) fn whole_digits(text: &str) -> Option<&str> {
    Some(text.trim_start_matches('-'))
        .filter(|digits| !digits.is_empty() && digits.bytes().all(|it| it.is_ascii_digit()))
}

pub(super) fn is_code(digits: &str) -> bool {
    digits.len() > 1 && digits.starts_with('0')
}

fn whole(text: &str) -> Option<i64> {
    number(text).filter(|number| number.fract() == 0.0 && number.abs() < 2f64.powi(53)).map(|number| number as i64)
}

/// Microseconds since 1970, and whether the text has a time of day. With no zone it is in UTC.
pub(super) fn moment(text: &str, spelling: &Spelling) -> Option<(i64, bool)> {
    let in_utc = |time: DateTime| Some(Offset::UTC.to_timestamp(time).ok()?.as_microsecond());
    if text.as_bytes().get(4) == Some(&b'-') {
        let zoned = text.parse::<jiff::Timestamp>().ok().map(|time| time.as_microsecond());
        return Some((zoned.or_else(|| in_utc(text.parse().ok()?))?, text.len() > "2026-01-31".len()));
    }
    let ordered: &[&str] = match spelling {
        Spelling::DayFirst => &DAY_FIRST,
        Spelling::MonthFirst => &MONTH_FIRST,
        _ => &[],
    };
    ordered.iter().chain(&CERTAIN_DATES).find_map(|pattern| {
        let (parsed, used) = strtime::BrokenDownTime::parse_prefix(pattern, text).ok()?;
        // A year of two digits could lie in any century.
        let date: Date = parsed.to_date().ok().filter(|date| date.year() >= 1000)?;
        match text[used..].trim_start_matches([' ', ',', 'T']) {
            "" => Some((in_utc(date.into())?, false)),
            rest => {
                let time = TIMES.iter().find_map(|pattern| Time::strptime(pattern, rest).ok())?;
                Some((in_utc(date.to_datetime(time))?, true))
            }
        }
    })
}
