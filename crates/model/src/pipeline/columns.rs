//! A table's columns, in Hive's notation: `struct<id:bigint,tags:array<string>>`.

use crate::{Error, Result, quoted};

const MAX_DEPTH: usize = 16;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Column {
    pub name: String,
    pub kind: ColumnType,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum ColumnType {
    Boolean,
    /// Of that many bits.
    Integer(u8),
    Float,
    Double,
    Decimal {
        precision: u8,
        scale: u8,
    },
    String,
    Date,
    Timestamp,
    Array(Box<Self>),
    /// With keys that are strings.
    Map(Box<Self>),
    Struct(Vec<Column>),
}

pub fn parse_columns(text: &str) -> Result<Vec<Column>> {
    let mut parser = Parser { rest: text };
    match parser.kind(0)? {
        ColumnType::Struct(columns) if parser.rest.trim().is_empty() => Ok(columns),
        _ => Err(parser.expected("one struct<NAME:TYPE,...>")),
    }
}

struct Parser<'a> {
    rest: &'a str,
}

impl<'a> Parser<'a> {
    fn kind(&mut self, depth: usize) -> Result<ColumnType> {
        if depth > MAX_DEPTH {
            return Err(Error::invalid(format!("the types are nested more than {MAX_DEPTH} deep")));
        }
        let name = self.word()?;
        Ok(match name.to_ascii_lowercase().as_str() {
            "boolean" => ColumnType::Boolean,
            "tinyint" => ColumnType::Integer(8),
            "smallint" => ColumnType::Integer(16),
            "int" | "integer" => ColumnType::Integer(32),
            "bigint" => ColumnType::Integer(64),
            "float" => ColumnType::Float,
            "double" => ColumnType::Double,
            "date" => ColumnType::Date,
            "timestamp" => ColumnType::Timestamp,
            "string" => ColumnType::String,
            "varchar" | "char" => self.arguments().map(|_| ColumnType::String)?,
            "decimal" => match self.arguments()?[..] {
                [] => ColumnType::Decimal { precision: 10, scale: 0 },
                [precision @ 1..=38] => ColumnType::Decimal { precision: precision as u8, scale: 0 },
                [precision @ 1..=38, scale] if scale <= precision => {
                    ColumnType::Decimal { precision: precision as u8, scale: scale as u8 }
                }
                _ => return Err(Error::invalid("a decimal has 1 to 38 digits, and no more of them after the point")),
            },
            "array" => self.in_brackets(|it| Ok(ColumnType::Array(it.kind(depth + 1)?.into())))?,
            "map" => self.in_brackets(|it| match it.kind(depth + 1)? {
                ColumnType::String if it.take(',') => Ok(ColumnType::Map(it.kind(depth + 1)?.into())),
                _ => Err(it.expected("map<string,TYPE>")),
            })?,
            "struct" => self.in_brackets(|it| it.columns(depth + 1))?,
            _ => return Err(Error::invalid(format!("{} is not a supported type of column", quoted(name)))),
        })
    }

    fn columns(&mut self, depth: usize) -> Result<ColumnType> {
        let mut columns: Vec<Column> = Vec::new();
        while columns.is_empty() || self.take(',') {
            let name = self.word()?;
            if columns.iter().any(|column| column.name.eq_ignore_ascii_case(name)) {
                return Err(Error::invalid(format!("there are two columns named {}", quoted(name))));
            }
            self.require(':')?;
            columns.push(Column { name: name.into(), kind: self.kind(depth)? });
        }
        Ok(ColumnType::Struct(columns))
    }

    fn in_brackets(&mut self, inner: impl FnOnce(&mut Self) -> Result<ColumnType>) -> Result<ColumnType> {
        self.require('<')?;
        let kind = inner(self)?;
        self.require('>').map(|()| kind)
    }

    fn arguments(&mut self) -> Result<Vec<u32>> {
        let mut numbers = Vec::new();
        if self.take('(') {
            while numbers.is_empty() || self.take(',') {
                numbers.push(self.word()?.parse().map_err(|_| self.expected("a number"))?);
            }
            self.require(')')?;
        }
        Ok(numbers)
    }

    fn word(&mut self) -> Result<&'a str> {
        let text = self.rest.trim_start();
        let end = text.find(|it: char| !it.is_alphanumeric() && !matches!(it, '_' | '-')).unwrap_or(text.len());
        self.rest = &text[end..];
        if end == 0 { Err(self.expected("a name")) } else { Ok(&text[..end]) }
    }

    fn take(&mut self, mark: char) -> bool {
        self.rest.trim_start().strip_prefix(mark).map(|rest| self.rest = rest).is_some()
    }

    fn require(&mut self, mark: char) -> Result<()> {
        if self.take(mark) { Ok(()) } else { Err(self.expected(&format!("'{mark}'"))) }
    }

    fn expected(&self, what: &str) -> Error {
        Error::invalid(format!("expected {what} before {}", quoted(self.rest)))
    }
}
