//! Takes one record apart, into JSON members or CSV fields.

use std::borrow::Cow;
use std::fmt;

use csv_core::{ReadRecordResult, Reader, ReaderBuilder};
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

/// The record as text, without a byte order mark or its line's end. `None` if it is blank.
pub fn text_of(data: &[u8]) -> Result<Option<&str>, String> {
    let text = std::str::from_utf8(data).map_err(|_| "it is not UTF-8 text; save the file as UTF-8")?;
    let text = text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']);
    Ok((!text.trim_ascii_start().is_empty()).then_some(text))
}

/// Shows `visit` the name and the JSON text of each of an object's members.
pub fn each_member<'a>(object: &'a str, visit: impl FnMut(&str, &'a str)) -> Result<(), String> {
    let mut deserializer = serde_json::Deserializer::from_str(object);
    let read = deserializer.deserialize_map(Members(visit)).and_then(|()| deserializer.end());
    read.map_err(|error| format!("it is not one JSON object: {error}"))
}

struct Members<F>(F);

#[derive(serde::Deserialize)]
struct Name<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'a, F: FnMut(&str, &'a str)> Visitor<'a> for Members<F> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(mut self, mut members: A) -> Result<(), A::Error> {
        while let Some((Name(name), value)) = members.next_entry::<Name, &RawValue>()? {
            self.0(&name, value.get());
        }
        Ok(())
    }
}

pub struct CsvFields {
    reader: Reader,
    bytes: Vec<u8>,
    ends: Vec<usize>,
}

impl CsvFields {
    pub fn new(separator: u8) -> Self {
        Self { reader: ReaderBuilder::new().delimiter(separator).build(), bytes: Vec::new(), ends: Vec::new() }
    }

    pub fn of(&mut self, row: &str) -> Result<Vec<&str>, String> {
        self.reader.reset();
        self.bytes.resize(self.bytes.len().max(row.len() + 2), 0);
        self.ends.resize(self.ends.len().max(row.len() + 2), 0);
        let (first, _, written, ended) = self.reader.read_record(row.as_bytes(), &mut self.bytes, &mut self.ends);
        if first != ReadRecordResult::InputEmpty {
            return Err("it holds several CSV rows, and a record must be one".into());
        }
        let (last, _, _, rest) = self.reader.read_record(b"\n", &mut self.bytes[written..], &mut self.ends[ended..]);
        if last != ReadRecordResult::Record {
            return Err("a quote is not closed; a row with a line break inside quotes must be put as one record".into());
        }
        let (ends, mut start) = (&self.ends[..ended + rest], 0);
        let field = |end: &usize| std::str::from_utf8(&self.bytes[std::mem::replace(&mut start, *end)..*end]);
        ends.iter().map(field).collect::<Result<_, _>>().map_err(|error| error.to_string())
    }
}
