//! Infers one column's kind and spelling from its values.

use super::values::{boolean, comma_number, is_code, is_null, json_string, moment, number, whole_digits};
use super::{Kind, Spelling};
use crate::quoted;

/// Once a column has had this many more other texts than dates, no more are tried as dates.
const DATE_PATIENCE: u64 = 64;

/// How often a column's values looked like each kind.
#[derive(Debug, Clone, Default)]
pub(super) struct Tally {
    bools: u64,
    ints: u64,
    floats: u64,
    /// Numbers with a decimal comma, and those of them whose comma cannot be grouping thousands.
    commas: u64,
    certain_commas: u64,
    dates: u64,
    has_times: bool,
    /// Dates that can be read only with the day first, only with the month first, and differently in both ways.
    day_first: u64,
    month_first: u64,
    either: Option<String>,
    texts: u64,
    pub padded: u64,
    /// Digits that a number would not keep as they are.
    has_codes: bool,
    has_long_ints: bool,
}

impl Tally {
    pub fn count_json(&mut self, json: &str) {
        match json_string(json) {
            Some(Ok(text)) => self.count_text(&text),
            None if json == "null" => {}
            None if boolean(json).is_some() => self.bools += 1,
            None if self.count_number(json) => {}
            _ => self.texts += 1,
        }
    }

    pub fn count_field(&mut self, field: &str, separator: u8) {
        if is_null(field) || self.count_number(field) {
        } else if boolean(field).is_some() {
            self.bools += 1;
        } else if field.contains(',') && comma_number(field).is_some() {
            let may_group = !field.contains('.') && field.rsplit(',').next().is_some_and(|last| last.len() == 3);
            (self.commas, self.certain_commas) = (self.commas + 1, self.certain_commas + u64::from(!may_group));
            self.certain_commas += u64::from(separator == b';');
        } else {
            self.count_text(field);
        }
    }

    fn count_number(&mut self, text: &str) -> bool {
        if let Some(digits) = whole_digits(text) {
            (self.ints, self.has_long_ints) = (self.ints + 1, self.has_long_ints || digits.len() > 15);
            self.has_codes |= is_code(digits) || text.parse::<i64>().is_err();
        } else if number(text).is_some() {
            self.floats += 1;
        } else {
            return false;
        }
        true
    }

    fn count_text(&mut self, text: &str) {
        let is_worth_trying = self.texts < self.dates + DATE_PATIENCE && (8..48).contains(&text.len());
        let read = |spelling| is_worth_trying.then(|| moment(text, &spelling)).flatten();
        let (day_first, month_first) = (read(Spelling::DayFirst), read(Spelling::MonthFirst));
        let Some((_, has_time)) = day_first.or(month_first) else { return self.texts += 1 };
        (self.dates, self.has_times) = (self.dates + 1, self.has_times || has_time);
        self.day_first += u64::from(month_first.is_none());
        self.month_first += u64::from(day_first.is_none());
        if day_first.zip(month_first).is_some_and(|(one, other)| one != other) {
            self.either.get_or_insert_with(|| text.into());
        }
    }

    /// A kind that two thirds of the values have is the column's, and the others do not fit it.
    pub fn verdict(&self) -> (Kind, Spelling) {
        let numbers = self.ints + self.floats + self.commas;
        let values = self.bools + numbers + self.dates + self.texts;
        let prevails = |count: u64| 3 * count >= 2 * values;
        if values == 0 {
            return (Kind::Text, Spelling::Unseen);
        }
        if prevails(numbers) && !self.has_codes {
            let ambiguous = "a comma in its numbers may mark either thousands or decimals";
            return match (self.commas, self.certain_commas, self.floats) {
                (0, _, 0) if self.has_long_ints => (Kind::Int, Spelling::LongWhole),
                (0, _, 0) => (Kind::Int, Spelling::Inferred),
                (0, _, _) if self.has_long_ints => (Kind::Float, Spelling::Plain),
                (0, _, _) => (Kind::Float, Spelling::Inferred),
                (_, 0, _) => (Kind::Float, Spelling::Ambiguous(ambiguous.into())),
                _ => (Kind::Float, Spelling::DecimalComma),
            };
        }
        if !prevails(self.dates) {
            let spelling = if self.padded >= values { Spelling::Padded } else { Spelling::Plain };
            return (if prevails(self.bools) { Kind::Bool } else { Kind::Text }, spelling);
        }
        let spelling = match (self.day_first > 0, self.month_first > 0, &self.either) {
            (true, true, _) => Spelling::Ambiguous("some of its dates have the day first, and some the month".into()),
            (false, false, Some(date)) => {
                Spelling::Ambiguous(format!("the date {} may have the day or the month first", quoted(date)))
            }
            (_, true, _) => Spelling::MonthFirst,
            _ => Spelling::DayFirst,
        };
        (if self.has_times { Kind::Timestamp } else { Kind::Date }, spelling)
    }

    pub fn is_typed(&self) -> bool {
        self.verdict().0 != Kind::Text
    }
}
