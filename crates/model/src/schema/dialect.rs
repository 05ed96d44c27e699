//! Guesses from a sample how CSV is written: its separator, its header, and any titles above that.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::tally::Tally;
use super::{CsvFields, Format, MAX_COLUMNS};
use crate::{Error, Result};

/// Where two fit equally well the earlier is taken, since commas also turn up inside numbers.
const SEPARATORS: [u8; 4] = [b'\t', b';', b'|', b','];
const MAX_TITLES: usize = 10;

type Row = Vec<String>;

impl Format {
    /// Whether the row is the header or a title, and so no data.
    pub fn is_heading(&self, row: &[&str]) -> bool {
        let Self::Csv { titles, header, .. } = self else { return false };
        let is_it = |known: &Row| {
            known.len() == row.len() && known.iter().zip(row).all(|(known, it)| known.eq_ignore_ascii_case(it.trim()))
        };
        is_it(header) || titles.iter().any(is_it)
    }
}

/// `shards` holds the first records of each. `has_header` overrules the guess.
pub(super) fn csv_format(shards: &[Vec<&str>], has_header: Option<bool>) -> Result<Format> {
    let shape = Shape::of(shards);
    let (Shape { separator, width }, mut fields) = (shape, CsvFields::new(shape.separator));
    let mut owned = |row: &&str| Some(fields.of(row).ok()?.iter().map(|field| field.trim().to_owned()).collect());
    let mut shards: Vec<Vec<Row>> = shards.iter().map(|rows| rows.iter().filter_map(&mut owned).collect()).collect();
    let mut titles = Vec::new();
    for rows in &mut shards {
        titles.extend(rows.drain(..shape.count_titles(rows)).collect::<Vec<_>>());
        rows.retain(|row| row.len() == width);
    }
    let others = |first: &Row| shards.iter().flatten().filter(|row| *row != first).collect::<Vec<_>>();
    // A header has a name where the other rows have a number or a date, or else names that are no row's values.
    let names_typed = |first: &&Row| shape.names_typed(first, &others(first));
    let is_unlike_rest = |first: &&Row| {
        others(first).iter().all(|row| row.iter().zip(*first).all(|(value, name)| value != name && !name.is_empty()))
    };
    let mut firsts: Vec<&Row> = shards.iter().filter_map(|rows| rows.first()).collect();
    firsts.sort();
    firsts.dedup();
    match has_header {
        Some(false) => firsts.clear(),
        Some(true) if firsts.len() == 1 => {}
        _ => {
            firsts.retain(|first| shape.is_all_names(first));
            let is_sure = firsts.iter().any(names_typed);
            firsts.retain(|first| if is_sure { names_typed(first) } else { width > 1 && is_unlike_rest(first) });
        }
    }
    match firsts[..] {
        [] if width == 1 && !shape.is_typed(shards.iter().flatten(), 0) => Ok(Format::Text),
        [] => Ok(Format::Csv { separator, titles: Vec::new(), header: Vec::new(), fields: width }),
        [header] => Ok(Format::Csv { separator, titles, header: header.clone(), fields: width }),
        _ => Err(Error::invalid("several shards begin with a row that could be the CSV header; declare the columns")),
    }
}

#[derive(Clone, Copy)]
struct Shape {
    separator: u8,
    width: usize,
}

impl Shape {
    /// What most rows have, if that is two thirds of them. Otherwise each row is one field.
    fn of(shards: &[Vec<&str>]) -> Self {
        let split = |separator: u8| {
            let (mut fields, mut widths) = (CsvFields::new(separator), BTreeMap::<usize, usize>::new());
            let (mut rows, mut titles) = (0, 0);
            for shard in shards {
                let own: Vec<_> = shard.iter().map(|row| fields.of(row).map_or(0, |it| it.len())).collect();
                own.iter().for_each(|width| *widths.entry(*width).or_default() += 1);
                titles += own.iter().take(MAX_TITLES + 1).position(|width| *width > 1).unwrap_or(0);
                rows += own.len();
            }
            let (width, count) = widths.into_iter().max_by_key(|(_, count)| *count)?;
            ((2..=MAX_COLUMNS).contains(&width) && 3 * count >= 2 * (rows - titles))
                .then_some((count, Self { separator, width }))
        };
        let best = SEPARATORS.into_iter().rev().filter_map(split).max_by_key(|(count, _)| *count);
        best.map_or(Self { separator: 0, width: 1 }, |(_, shape)| shape)
    }

    /// How many rows stand above the likeliest header. A title is short, or padded with empty fields by a spreadsheet.
    fn count_titles(self, rows: &[Row]) -> usize {
        let filled = |row: &Row| row.iter().filter(|field| !field.is_empty()).count();
        let is_short = |row: &&Row| row.len() != self.width || row.last().is_some_and(String::is_empty);
        let short = rows.iter().take(MAX_TITLES).take_while(is_short).count();
        let is_header = |(at, row): &(usize, &Row)| {
            let below: Vec<_> = rows[at + 1..].iter().filter(|row| row.len() == self.width).collect();
            // Without a typed column to tell by, a row of several fields may itself be the header.
            let is_plain_title = |above: &Row| above.len() != self.width || filled(above) <= 1;
            row.len() == self.width
                && self.is_all_names(row)
                && (rows[..*at].iter().all(is_plain_title) || self.names_typed(row, &below))
        };
        let candidates = rows.iter().enumerate().take(short + 1).filter(is_header);
        candidates.min_by_key(|(_, row)| Reverse(filled(row))).map_or(0, |(at, _)| at)
    }

    fn is_typed<'a>(self, rows: impl IntoIterator<Item = &'a Row>, at: usize) -> bool {
        let mut tally = Tally::default();
        rows.into_iter().for_each(|row| tally.count_field(&row[at], self.separator));
        tally.is_typed()
    }

    fn is_all_names(self, row: &Row) -> bool {
        (0..self.width).all(|at| !self.is_typed([row], at))
    }

    fn names_typed(self, row: &Row, others: &[&Row]) -> bool {
        (0..self.width).any(|at| !row[at].is_empty() && self.is_typed(others.iter().copied(), at))
    }
}
