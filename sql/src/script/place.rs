//! Errors that point into the SQL.

use std::fmt;

use datafusion::common::SchemaError;
use datafusion::error::DataFusionError;
use datafusion::sql::sqlparser::parser::ParserError;
use datafusion::sql::sqlparser::tokenizer::Location;

/// Of a long line, this much around the place.
const SHOWN_CHARS: usize = 200;

#[derive(Debug)]
pub struct Mistake {
    /// Line and column, from 1.
    place: Option<(u64, u64)>,
    message: String,
}

impl Mistake {
    pub fn at(location: Location, message: impl Into<String>) -> Self {
        Self { place: (location.line > 0).then_some((location.line, location.column)), message: message.into() }
    }

    /// The parser gives its place only as text, and none at the `end` of the SQL.
    pub(super) fn of_parser(error: ParserError, end: Option<Location>) -> Self {
        let (ParserError::ParserError(text) | ParserError::TokenizerError(text)) = error else {
            return Self { place: None, message: "the SQL is nested too deeply".into() };
        };
        let located = text.rsplit_once(" at Line: ").and_then(|(message, place)| {
            let (line, column) = place.split_once(", Column: ")?;
            Some(Self::at(Location::new(line.parse().ok()?, column.parse().ok()?), message))
        });
        located.unwrap_or_else(|| Self::at(end.unwrap_or(Location::empty()), text))
    }
}

impl From<DataFusionError> for Mistake {
    fn from(error: DataFusionError) -> Self {
        let place = error.diagnostic().and_then(|it| it.span).map(|span| (span.start.line, span.start.column));
        let mut message = error.find_root().message().into_owned();
        if message.contains("coerce") && message.contains(&format!("'{}", super::START_MARKER)) {
            message =
                "a window needs a timestamp with no zone; for a number, use to_timestamp() or to_timestamp_millis()"
                    .into();
        }
        if let Some((function, _)) = message.split_once(" failed to match any signature")
            && message.contains("Utf8")
        {
            message = format!(
                "{function} cannot take text. A column is TEXT unless two thirds of its values have one type; \
                 convert it with TRY_CAST"
            );
        }
        if let DataFusionError::SchemaError(cause, _) = error.find_root()
            && let SchemaError::FieldNotFound { field, valid_fields } = &**cause
        {
            let alike =
                valid_fields.iter().map(|it| &it.name).filter(|it| it.to_lowercase() == field.name.to_lowercase());
            let alike: Vec<_> = alike.filter(|it| **it != field.name).map(|it| format!("{it:?}")).collect();
            if !alike.is_empty() {
                message = format!(
                    "several names differ from {:?} only in case; spell it as {}",
                    field.name,
                    alike.join(" or ")
                );
            }
        }
        Self { place: place.filter(|(line, _)| *line > 0), message }
    }
}

impl fmt::Display for Mistake {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.place {
            Some((line, column)) => write!(f, "at line {line}, column {column}: {}", self.message),
            None => f.write_str(&self.message),
        }
    }
}

impl std::error::Error for Mistake {}

/// The line of `sql` that the error is about, and a line with a mark under its place.
pub fn locate(error: &anyhow::Error, sql: &str) -> Option<(String, String)> {
    let (line, column) = error.downcast_ref::<Mistake>()?.place?;
    let text = sql.trim_start_matches('\u{feff}').lines().nth(line as usize - 1)?.replace('\t', " ");
    let skipped = (column as usize).saturating_sub(SHOWN_CHARS / 2 + 1);
    let shown = text.chars().skip(skipped).take(SHOWN_CHARS).collect();
    Some((shown, format!("{:>1$}", "^", column as usize - skipped)))
}
