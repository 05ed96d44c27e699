//! Infers a layout: the format from a sample, and the columns from every record that it is shown.

use std::collections::{HashMap, HashSet};

use super::dialect::csv_format;
use super::tally::Tally;
use super::{Column, CsvFields, Format, Layout, MAX_COLUMNS, Source, each_member, text_of};
use crate::{Error, Result};

const MAX_DEPTH: usize = 8;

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
        let Format::Csv { separator, header, fields, .. } = &format else {
            return Ok(Self { format, fields: CsvFields::new(b','), columns: Vec::new(), places: HashMap::new() });
        };
        let mut taken = HashSet::new();
        let column = |at: usize| {
            let name = header.get(at).filter(|name| !name.is_empty() && taken.insert(*name));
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
                if row.len() == self.columns.len() && !self.format.is_heading(&row) {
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
