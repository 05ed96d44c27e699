//! How records become rows: the layout of JSON or CSV payloads, and its inference from them.

mod dialect;
mod fields;
mod survey;
mod tally;
#[cfg(test)]
mod tests;
mod values;

use serde::{Deserialize, Serialize};

pub use fields::{CsvFields, each_member, text_of};
pub use survey::Survey;
pub use values::Value;

pub const MAX_COLUMNS: usize = 1_000;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Layout {
    pub format: Format,
    pub columns: Vec<Column>,
}

/// A record is one row.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Format {
    Json,
    Csv {
        separator: u8,
        /// The rows above the header, which are no data either.
        titles: Vec<Vec<String>>,
        /// A row with these fields, in any letter case, is no data. Empty if there is no header.
        header: Vec<String>,
        fields: usize,
    },
    /// It has no columns of its own.
    Text,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Column {
    pub name: String,
    pub kind: Kind,
    pub source: Source,
    pub spelling: Spelling,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    Bool,
    Int,
    Float,
    Text,
    Date,
    Timestamp,
}

impl Kind {
    pub fn sql_type(self) -> &'static str {
        match self {
            Self::Bool => "BOOLEAN",
            Self::Int => "BIGINT",
            Self::Float => "DOUBLE",
            Self::Text => "VARCHAR",
            Self::Date => "DATE",
            Self::Timestamp => "TIMESTAMP",
        }
    }

    /// A length or a precision in brackets is not enforced.
    pub fn of_sql_type(name: &str) -> Option<Self> {
        Some(match name.split('(').next()?.trim().to_uppercase().as_str() {
            "BOOLEAN" | "BOOL" => Self::Bool,
            "TINYINT" | "SMALLINT" | "INT" | "INTEGER" | "BIGINT" => Self::Int,
            "REAL" | "FLOAT" | "DOUBLE" | "DOUBLE PRECISION" | "DECIMAL" | "NUMERIC" => Self::Float,
            "CHAR" | "VARCHAR" | "TEXT" | "STRING" => Self::Text,
            "DATE" => Self::Date,
            "TIMESTAMP" => Self::Timestamp,
            _ => return None,
        })
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Source {
    /// The names of nested JSON members, the outermost first.
    Path(Vec<String>),
    /// A CSV field, from 0.
    Field(usize),
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub enum Spelling {
    /// Numbers have a decimal point, and dates are ones that can be read in only one way.
    #[default]
    Plain,
    /// Numbers that were not declared. Digits that a number would not keep, as in `007`, do not fit.
    Inferred,
    /// It has had no value yet, and is text for want of one.
    Unseen,
    /// Text with a space after each separator.
    Padded,
    /// Some of its whole numbers have more digits than a double keeps.
    LongWhole,
    DecimalComma,
    DayFirst,
    MonthFirst,
    /// The values can be read in two ways, as this says, so a query may not use the column.
    Ambiguous(String),
}
