//! Infers a layout: the format from a sample, and the columns from every record that it is shown.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::values::{boolean, comma_number, is_code, is_null, json_string, moment, number, whole_digits};
use super::{Column, CsvFields, Format, Kind, Layout, MAX_COLUMNS, Source, Spelling, each_member, text_of};
use crate::{Error, Result, quoted};

/// Where two fit equally well the earlier is taken, since commas also turn up inside numbers.
const SEPARATORS: [u8; 4] = [b'\t', b';', b'|', b','];
const MAX_DEPTH: usize = 8;
/// Once a column has had this many more other texts than dates, no more are tried as dates.
const DATE_PATIENCE: u64 = 64;

/// How often a column's values looked like each kind.
#[derive(Debug, Clone, Default)]
struct Tally {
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
    padded: u64,
    /// Digits that a number would not keep as they are.
    has_codes: bool,
    has_long_ints: bool,
}

pub struct Survey {
    format: Format,
    fields: CsvFields,
    columns: Vec<(String, Source, Tally)>,
    places: HashMap<String, usize>,
}

impl Survey {
    /// `shards` holds the first records of each. They are not yet observed. `header` overrules the
    /// guess whether CSV begins with one.
    pub fn new(shards: &[Vec<impl AsRef<[u8]>>], header: Option<bool>) -> Result<Self> {
        let texts = shards.iter().map(|records| records.iter().filter_map(|it| text_of(it.as_ref()).ok()?).collect());
        let shards: Vec<Vec<&str>> = texts.collect();
        let all = shards.concat();
        match all[..] {
            [first, ..] if ["{", "["].contains(&first.trim()) => {
                return Err(Error::invalid(
                    "its JSON is spread over several records; put an object a line, as `jq -c` prints",
                ));
            }
            [only] if only.contains('\r') && !only.contains('\n') => {
                return Err(Error::invalid(
                    "its lines end in CR alone, and so are one record; save the file with LF or CRLF",
                ));
            }
            _ => {}
        }
        let objects = all.iter().filter(|text| text.trim_start().starts_with('{')).count();
        let format = if 2 * objects >= all.len() { Format::Json } else { csv_format(&shards, header)? };
        let Format::Csv { separator, header, fields } = &format else {
            return Ok(Self { format, fields: CsvFields::new(b','), columns: Vec::new(), places: HashMap::new() });
        };
        let mut taken = HashSet::new();
        let column = |at: usize| {
            let name = header.get(at).filter(|name| !name.is_empty() && taken.insert(name.to_lowercase()));
            (name.cloned().unwrap_or_else(|| format!("column{}", at + 1)), Source::Field(at), Tally::default())
        };
        let (columns, fields) = ((0..*fields).map(column).collect(), CsvFields::new(*separator));
        Ok(Self { format, fields, columns, places: HashMap::new() })
    }

    /// A record that cannot be read adds nothing.
    pub fn observe(&mut self, data: &[u8]) {
        let Ok(Some(text)) = text_of(data) else { return };
        match &self.format {
            Format::Json => self.observe_object(text, &mut Vec::new()),
            Format::Csv { separator, .. } => {
                let Ok(row) = self.fields.of(text) else { return };
                if row.len() == self.columns.len() && !self.format.is_header(&row) {
                    let tallies = self.columns.iter_mut().map(|(_, _, tally)| tally);
                    for (tally, field) in tallies.zip(row) {
                        tally.padded += u64::from(field.starts_with(' '));
                        tally.count_field(field.trim(), *separator);
                    }
                }
            }
            Format::Text => {}
        }
    }

    fn observe_object(&mut self, object: &str, path: &mut Vec<String>) {
        let _ = each_member(object, |name, json| {
            if json.starts_with('{') && path.len() < MAX_DEPTH {
                path.push(name.into());
                self.observe_object(json, path);
                path.pop();
                return;
            }
            let nested = (!path.is_empty()).then(|| format!("{}.{name}", path.join(".")));
            let full_name = nested.as_deref().unwrap_or(name);
            let place = self.places.get(full_name).copied().or_else(|| {
                (self.columns.len() < MAX_COLUMNS).then(|| {
                    let source = Source::Path(path.iter().cloned().chain([name.into()]).collect());
                    self.columns.push((full_name.into(), source, Tally::default()));
                    *self.places.entry(full_name.into()).or_insert(self.columns.len() - 1)
                })
            });
            place.into_iter().for_each(|place| self.columns[place].2.count_json(json));
        });
    }

    pub fn layout(&self) -> Layout {
        let column = |(name, source, tally): &(String, Source, Tally)| {
            let (kind, spelling) = tally.verdict();
            Column { name: name.clone(), kind, source: source.clone(), spelling }
        };
        Layout { format: self.format.clone(), columns: self.columns.iter().map(column).collect() }
    }
}

impl Format {
    pub fn is_header(&self, row: &[&str]) -> bool {
        let Self::Csv { header, .. } = self else { return false };
        header.len() == row.len() && header.iter().zip(row).all(|(name, it)| name.eq_ignore_ascii_case(it.trim()))
    }
}

impl Tally {
    fn count_json(&mut self, json: &str) {
        match json_string(json) {
            Some(Ok(text)) => self.count_text(&text),
            None if json == "null" => {}
            None if boolean(json).is_some() => self.bools += 1,
            None if self.count_number(json) => {}
            _ => self.texts += 1,
        }
    }

    fn count_field(&mut self, field: &str, separator: u8) {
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
    fn verdict(&self) -> (Kind, Spelling) {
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

    fn is_typed(&self) -> bool {
        self.verdict().0 != Kind::Text
    }
}

fn csv_format(shards: &[Vec<&str>], has_header: Option<bool>) -> Result<Format> {
    let rows = shards.iter().map(Vec::len).sum::<usize>();
    let split = |separator: u8| {
        let (mut fields, mut widths) = (CsvFields::new(separator), BTreeMap::<usize, usize>::new());
        shards
            .iter()
            .flatten()
            .for_each(|row| *widths.entry(fields.of(row).map_or(0, |it| it.len())).or_default() += 1);
        let (width, count) = widths.into_iter().max_by_key(|(_, count)| *count)?;
        ((2..=MAX_COLUMNS).contains(&width) && 3 * count >= 2 * rows).then_some((count, separator, width))
    };
    let (_, separator, width) =
        SEPARATORS.into_iter().rev().filter_map(split).max_by_key(|it| it.0).unwrap_or((0, 0, 1));

    let mut fields = CsvFields::new(separator);
    let mut owned = |row: &&str| -> Option<Vec<String>> {
        Some(fields.of(row).ok().filter(|it| it.len() == width)?.iter().map(|field| field.trim().to_owned()).collect())
    };
    let shards: Vec<Vec<Vec<String>>> =
        shards.iter().map(|rows| rows.iter().filter_map(&mut owned).collect()).collect();
    let tally = |rows: &mut dyn Iterator<Item = &Vec<String>>, at: usize| {
        let mut tally = Tally::default();
        rows.for_each(|row| tally.count_field(&row[at], separator));
        tally
    };
    let others = |first: &'_ Vec<String>| shards.iter().flatten().filter(|row| *row != first).collect::<Vec<_>>();
    // A header has a name where the other rows have a number or a date, or else names that are no row's values.
    let names_typed = |first: &&Vec<String>| {
        (0..width).any(|at| tally(&mut others(first).into_iter(), at).is_typed() && !first[at].is_empty())
    };
    let is_all_names = |first: &&Vec<String>| (0..width).all(|at| !tally(&mut [*first].into_iter(), at).is_typed());
    let is_unlike_rest = |first: &&Vec<String>| {
        others(first).iter().all(|row| row.iter().zip(*first).all(|(value, name)| value != name && !name.is_empty()))
    };
    let mut firsts: Vec<&Vec<String>> = shards.iter().filter_map(|rows| rows.first()).collect();
    firsts.sort();
    firsts.dedup();
    match has_header {
        Some(false) => firsts.clear(),
        Some(true) if firsts.len() == 1 => {}
        _ => {
            firsts.retain(is_all_names);
            let is_sure = firsts.iter().any(names_typed);
            firsts.retain(|first| if is_sure { names_typed(first) } else { width > 1 && is_unlike_rest(first) });
        }
    }
    match firsts[..] {
        [] if width == 1 && !tally(&mut shards.iter().flatten(), 0).is_typed() => Ok(Format::Text),
        [] => Ok(Format::Csv { separator, header: Vec::new(), fields: width }),
        [header] => Ok(Format::Csv { separator, header: header.clone(), fields: width }),
        _ => Err(Error::invalid("several shards begin with a row that could be the CSV header; declare the columns")),
    }
}
