//! Reads a JSON value as a column's type. A number or a truth value may come in quotes.

use std::borrow::Cow;

use bytes::Bytes;
use jiff::Timestamp;
use jiff::civil::{Date, DateTime};
use jiff::tz::Offset;
use tristream_model::pipeline::ColumnType;
use tristream_model::quoted;

/// A time since 1970 that is greater counts in milliseconds, not seconds.
const MOST_SECONDS: f64 = 1e11;
const SECONDS_PER_DAY: i64 = 86_400;

#[derive(Debug, Clone, PartialEq)]
pub(super) enum Scalar {
    Integer(i64),
    Float(f64),
    Bytes(Bytes),
}

impl Scalar {
    pub fn integer(&self) -> i64 {
        if let Self::Integer(number) = self { *number } else { 0 }
    }

    pub fn float(&self) -> f64 {
        if let Self::Float(number) = self { *number } else { 0.0 }
    }

    pub fn bytes(&self) -> Bytes {
        if let Self::Bytes(bytes) = self { bytes.clone() } else { Bytes::new() }
    }
}

pub(super) fn convert(kind: &ColumnType, json: &str) -> Result<Scalar, String> {
    let text = match json.starts_with('"') {
        true => Cow::Owned(serde_json::from_str(json).map_err(|error| error.to_string())?),
        false => Cow::Borrowed(json),
    };
    let scalar = match *kind {
        ColumnType::String => return Ok(Scalar::Bytes(text.into_owned().into())),
        ColumnType::Boolean => text.parse::<bool>().ok().map(|truth| Scalar::Integer(truth.into())),
        ColumnType::Integer(bits) => {
            let fits = |(number, is_exact): &(i128, bool)| *is_exact && matches!(number >> (bits - 1), 0 | -1);
            scaled(&text, 0).filter(fits).map(|(number, _)| Scalar::Integer(number as i64))
        }
        ColumnType::Float | ColumnType::Double => text.parse().ok().map(Scalar::Float),
        ColumnType::Decimal { precision, scale } => {
            let fitting =
                scaled(&text, scale).filter(|(number, _)| number.unsigned_abs() < 10u128.pow(precision.into()));
            fitting.map(|(number, _)| Scalar::Bytes(number.to_be_bytes().to_vec().into()))
        }
        ColumnType::Date => {
            let midnight = text.parse::<Date>().ok().and_then(|date| Offset::UTC.to_timestamp(date.into()).ok());
            midnight.map(|time| Scalar::Integer(time.as_second().div_euclid(SECONDS_PER_DAY)))
        }
        ColumnType::Timestamp => microseconds(&text).map(Scalar::Integer),
        ColumnType::Array(_) | ColumnType::Map(_) | ColumnType::Struct(_) => None,
    };
    scalar.ok_or_else(|| format!("{} does not fit the column's type", quoted(&text)))
}

fn microseconds(text: &str) -> Option<i64> {
    if let Ok(number) = text.parse::<f64>() {
        let (micros, _) = scaled(text, if number.abs() < MOST_SECONDS { 6 } else { 3 })?;
        return Timestamp::from_microsecond(micros.try_into().ok()?).ok().map(Timestamp::as_microsecond);
    }
    let in_utc = || Offset::UTC.to_timestamp(text.parse::<DateTime>().ok()?).ok();
    text.parse::<Timestamp>().ok().or_else(in_utc).map(Timestamp::as_microsecond)
}

/// A decimal number times ten to the `scale`, rounded half away from zero, and whether that is exact.
fn scaled(text: &str, scale: u8) -> Option<(i128, bool)> {
    let (digits, exponent) =
        text.split_once(['e', 'E']).map_or(Some((text, 0)), |(it, power)| Some((it, power.parse::<i16>().ok()?)))?;
    let (sign, digits) = digits.strip_prefix('-').map_or((1, digits), |digits| (-1, digits));
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    let digits = || whole.bytes().chain(fraction.bytes());
    if digits().next().is_none() || !digits().all(|digit| digit.is_ascii_digit()) {
        return None;
    }
    let kept = whole.len() as i64 + i64::from(exponent) + i64::from(scale);
    let (is_tiny, kept) = (kept < 0, kept.max(0) as usize);
    let mut padded = digits().chain(std::iter::repeat(b'0')).take(kept);
    let number = padded.try_fold(0i128, |number, digit| number.checked_mul(10)?.checked_add((digit - b'0').into()))?;
    let rounds_up = !is_tiny && digits().nth(kept) >= Some(b'5');
    Some((sign * number.checked_add(rounds_up.into())?, digits().skip(kept).all(|digit| digit == b'0')))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_decimal_keeps_every_digit_however_it_is_written() {
        let mut rng = fastrand::Rng::with_seed(3);
        for _ in 0..2000 {
            let (number, scale) = (rng.i128(..) >> rng.u32(1..127), rng.u8(..20));
            let (sign, digits) = (if number < 0 { "-" } else { "" }, format!("{:0>21}", number.unsigned_abs()));
            let (whole, fraction) = digits.split_at(digits.len() - usize::from(scale));
            assert_eq!(scaled(&format!("{sign}{whole}.{fraction}"), scale), Some((number, true)));
            assert_eq!(scaled(&format!("{number}e-{scale}"), scale), Some((number, true)));
        }
        assert_eq!(
            ["1.005", "-1.004", "5e-9"].map(|it| scaled(it, 2)),
            [(101, false), (-100, false), (0, false)].map(Some)
        );
        assert!(["", "-", "1e", "1.2.3", "0x1", "1e99", "NaN"].iter().all(|text| scaled(text, 0).is_none()));
    }

    #[test]
    fn a_value_that_does_not_fit_is_refused_and_never_cut() {
        for (kind, json, expected) in [
            (ColumnType::Integer(8), "-128", Some(-128)),
            (ColumnType::Integer(8), "128", None),
            (ColumnType::Integer(64), "\"9223372036854775807\"", Some(i64::MAX)),
            (ColumnType::Integer(32), "2.0", Some(2)),
            (ColumnType::Integer(32), "2.5", None),
            (ColumnType::Boolean, "1", None),
            (ColumnType::Date, "\"1969-12-31\"", Some(-1)),
            (ColumnType::Timestamp, "1.5", Some(1_500_000)),
            (ColumnType::Timestamp, "1700000000123", Some(1_700_000_000_123_000)),
            (ColumnType::Timestamp, "\"1970-01-01 00:00:02\"", Some(2_000_000)),
            (ColumnType::Timestamp, "\"1970-01-01T01:00:02+01:00\"", Some(2_000_000)),
            (ColumnType::Timestamp, "1e30", None),
        ] {
            assert_eq!(convert(&kind, json).ok(), expected.map(Scalar::Integer), "{kind:?} {json}");
        }
    }
}
