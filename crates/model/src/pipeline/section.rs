//! Reads one JSON object of settings. It writes defaults in as it goes, and refuses any member
//! that nothing has read, so that no setting can be accepted and ignored.

use std::ops::RangeInclusive;

use serde_json::Value;

use super::Document;
use crate::{Error, Result, quoted};

pub(super) struct Section<'a> {
    /// Empty, or ends with a dot.
    path: String,
    members: &'a mut Document,
    known: Vec<String>,
}

pub(super) fn read<T>(document: &mut Document, reader: impl FnOnce(&mut Section) -> Result<T>) -> Result<T> {
    Section::within(String::new(), document, reader)
}

impl Section<'_> {
    fn within<T>(path: String, members: &mut Document, reader: impl FnOnce(&mut Section) -> Result<T>) -> Result<T> {
        members.retain(|_, value| !value.is_null());
        let mut section = Section { path, members, known: Vec::new() };
        let value = reader(&mut section)?;
        // Tools send empty lists and texts for what their users left out.
        let is_empty = |value: &Value| value == "" || value.as_array().is_some_and(Vec::is_empty);
        match section.members.iter().find(|(name, value)| !section.known.contains(name) && !is_empty(value)) {
            Some((name, _)) => Err(Error::invalid(format!(
                "Tristream does not support the setting {}",
                quoted_path(&section.path, name)
            ))),
            None => Ok(value),
        }
    }

    pub fn refuse(&self, name: &str, why: impl std::fmt::Display) -> Error {
        Error::invalid(format!("{}{name} {why}", self.path))
    }

    pub fn has(&self, name: &str) -> bool {
        self.members.contains_key(name)
    }

    pub fn value(&mut self, name: &str) -> Option<&Value> {
        self.known.push(name.into());
        self.members.get(name)
    }

    fn default_to(&mut self, name: &str, default: impl Into<Value>) {
        self.members.entry(name).or_insert_with(|| default.into());
    }

    /// An empty text counts as none.
    pub fn text(&mut self, name: &str) -> Result<Option<String>> {
        match self.value(name) {
            None => Ok(None),
            Some(Value::String(text)) => Ok(Some(text.clone()).filter(|text| !text.is_empty())),
            Some(_) => Err(self.refuse(name, "must be a string")),
        }
    }

    pub fn parsed<T>(&mut self, name: &str, parse: impl FnOnce(&str) -> Result<T>) -> Result<Option<T>> {
        let parsed = self.text(name)?.map(|text| parse(&text)).transpose();
        parsed.map_err(|error| self.refuse(name, format_args!("is not valid: {error}")))
    }

    pub fn required<T>(&mut self, name: &str, parse: impl FnOnce(&str) -> Result<T>) -> Result<T> {
        self.parsed(name, parse)?.ok_or_else(|| self.refuse(name, "is required"))
    }

    pub fn required_text(&mut self, name: &str) -> Result<String> {
        self.required(name, |text| Ok(text.to_owned()))
    }

    pub fn optional_number(&mut self, name: &str, range: RangeInclusive<i64>) -> Result<Option<i64>> {
        let Some(value) = self.value(name) else { return Ok(None) };
        let number = value.as_i64().filter(|number| range.contains(number));
        let why = format!("must be a whole number from {} to {}", range.start(), range.end());
        number.map(Some).ok_or_else(|| self.refuse(name, why))
    }

    pub fn number(&mut self, name: &str, range: RangeInclusive<i64>, default: i64) -> Result<i64> {
        self.default_to(name, default);
        Ok(self.optional_number(name, range)?.unwrap_or(default))
    }

    pub fn flag(&mut self, name: &str, default: bool) -> Result<bool> {
        self.default_to(name, default);
        self.value(name).and_then(Value::as_bool).ok_or_else(|| self.refuse(name, "must be true or false"))
    }

    /// The first is the default.
    pub fn choice<T: Copy>(&mut self, name: &str, choices: &[(&str, T)]) -> Result<T> {
        self.default_to(name, choices[0].0);
        let given = self.text(name)?.unwrap_or_default();
        choices.iter().find(|(text, _)| *text == given).map(|(_, value)| *value).ok_or_else(|| {
            let texts: Vec<_> = choices.iter().map(|(text, _)| *text).collect();
            self.refuse(name, format_args!("must be {}, not {}", texts.join(" or "), quoted(&given)))
        })
    }

    pub fn texts(&mut self, name: &str) -> Result<Vec<String>> {
        let Some(value) = self.value(name) else { return Ok(Vec::new()) };
        serde_json::from_value(value.clone()).map_err(|_| self.refuse(name, "must be a list of strings"))
    }

    pub fn section<T>(&mut self, name: &str, reader: impl FnOnce(&mut Section) -> Result<T>) -> Result<Option<T>> {
        self.known.push(name.into());
        match self.members.get_mut(name) {
            None => Ok(None),
            Some(Value::Object(members)) => Section::within(format!("{}{name}.", self.path), members, reader).map(Some),
            Some(_) => Err(self.refuse(name, "must be an object")),
        }
    }

    pub fn required_section<T>(&mut self, name: &str, reader: impl FnOnce(&mut Section) -> Result<T>) -> Result<T> {
        self.section(name, reader)?.ok_or_else(|| self.refuse(name, "is required"))
    }

    /// One that is left out is read as empty.
    pub fn implied_section<T>(&mut self, name: &str, reader: impl FnOnce(&mut Section) -> Result<T>) -> Result<T> {
        self.default_to(name, Document::new());
        self.required_section(name, reader)
    }

    /// A section with an `Enabled` switch. While that is off, the rest of it is kept unread.
    pub fn switched<T>(&mut self, name: &str, reader: impl FnOnce(&mut Section) -> Result<T>) -> Result<Option<T>> {
        let reading = |section: &mut Section| {
            if section.flag("Enabled", true)? {
                return reader(section).map(Some);
            }
            section.known.extend(section.members.keys().cloned());
            Ok(None)
        };
        Ok(self.section(name, reading)?.flatten())
    }

    /// A feature that may only be switched off.
    pub fn switched_off(&mut self, name: &str, instead: &str) -> Result<()> {
        let refusal = self.refuse(name, format_args!("is not supported; {instead}"));
        if self.members.get(name).and_then(Value::as_object).is_some_and(Document::is_empty) {
            self.known.push(name.into());
            return Ok(());
        }
        self.switched(name, |_| Err::<(), _>(refusal)).map(drop)
    }

    pub fn list<T>(&mut self, name: &str, mut reader: impl FnMut(&mut Section) -> Result<T>) -> Result<Vec<T>> {
        self.known.push(name.into());
        let (path, wrong) = (format!("{}{name}", self.path), self.refuse(name, "must be a list of objects"));
        let Some(value) = self.members.get_mut(name) else { return Ok(Vec::new()) };
        let elements = value.as_array_mut().ok_or_else(|| wrong.clone())?.iter_mut().enumerate();
        elements
            .map(|(at, element)| {
                let members = element.as_object_mut().ok_or_else(|| wrong.clone())?;
                Section::within(format!("{path}[{at}]."), members, &mut reader)
            })
            .collect()
    }

    /// Reads a list of name and value pairs as if it were an object.
    pub fn pairs<T>(
        &mut self,
        [list, name, value]: [&str; 3],
        reader: impl FnOnce(&mut Section) -> Result<T>,
    ) -> Result<T> {
        let pairs = self.list(list, |pair| Ok((pair.required_text(name)?, pair.required_text(value)?.into())))?;
        let count = pairs.len();
        let mut members: Document = pairs.into_iter().collect();
        if members.len() < count {
            return Err(self.refuse(list, "has a name twice"));
        }
        Section::within(format!("{}{list}.", self.path), &mut members, reader)
    }
}

fn quoted_path(path: &str, name: &str) -> String {
    let is_plain = name.len() <= 64 && name.bytes().all(|byte| byte.is_ascii_alphanumeric());
    if is_plain { format!("{path}{name}") } else { format!("{path}{}", quoted(name)) }
}
