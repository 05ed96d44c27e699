//! Takes JSON records apart into columns, with Parquet's definition and repetition levels.

use std::borrow::Cow;
use std::collections::BTreeMap;

use parquet::column::writer::{ColumnWriter, ColumnWriterImpl};
use parquet::data_type::{ByteArray, DataType};
use parquet::errors::ParquetError;
use parquet::file::writer::SerializedRowGroupWriter;
use serde_json::value::RawValue;
use tristream_model::pipeline::{Column, ColumnType, Parquet};

use super::scalars::{self, Scalar};

/// Nulls cost a record almost nothing, and a row a cell in every column.
const MAX_CELLS_PER_BYTE: usize = 4;

pub(super) struct Shredder<'a> {
    settings: &'a Parquet,
    columns: &'a [Column],
    leaves: Vec<Leaf>,
    /// What the record under way may still add.
    cells_left: usize,
}

#[derive(Default, Clone)]
struct Leaf {
    values: Vec<Scalar>,
    definitions: Vec<i16>,
    repetitions: Vec<i16>,
}

#[derive(Default, Clone, Copy)]
struct Levels {
    definition: i16,
    repetition: i16,
    /// How many lists and maps lie around the value.
    depth: i16,
}

/// Values stay text until their column's type is known, so that a decimal loses no digit.
type Members<'a> = BTreeMap<Cow<'a, str>, &'a RawValue>;

impl<'a> Shredder<'a> {
    pub fn new(settings: &'a Parquet, columns: &'a [Column], leaves: usize) -> Self {
        Self { settings, columns, leaves: vec![Leaf::default(); leaves], cells_left: 0 }
    }

    /// A record is one JSON object or several in a row. If any does not fit, none is added.
    pub fn add(&mut self, record: &[u8]) -> Result<(), String> {
        let lengths: Vec<_> = self.leaves.iter().map(|leaf| (leaf.values.len(), leaf.definitions.len())).collect();
        self.cells_left = self.leaves.len() * 16 + record.len() * MAX_CELLS_PER_BYTE;
        let mut rows = serde_json::Deserializer::from_slice(record).into_iter::<Members>().peekable();
        rows.peek().ok_or("the record is empty")?;
        let added = rows.try_for_each(|row| {
            let row = row.map_err(|error| format!("the record is not a JSON object: {error}"))?;
            self.members(self.columns, row, 0, Levels::default())
        });
        if added.is_err() {
            for (leaf, (values, cells)) in self.leaves.iter_mut().zip(lengths) {
                leaf.values.truncate(values);
                leaf.definitions.truncate(cells);
                leaf.repetitions.truncate(cells);
            }
        }
        added
    }

    fn members(&mut self, columns: &[Column], members: Members, mut leaf: usize, at: Levels) -> Result<(), String> {
        let settings = self.settings;
        let fold = |key: &str| if settings.ignore_case { key.to_lowercase() } else { key.to_owned() };
        let undot = |key: String| if settings.dots_to_underscores { key.replace('.', "_") } else { key };
        let members: BTreeMap<_, _> = members.into_iter().map(|(key, value)| (undot(fold(&key)), value)).collect();
        for Column { name, kind } in columns {
            let key = undot(fold(settings.json_keys.get(name).unwrap_or(name)));
            self.value(kind, members.get(&key).copied(), leaf, at).map_err(|why| format!("{name}: {why}"))?;
            leaf += width(kind);
        }
        Ok(())
    }

    fn value(&mut self, kind: &ColumnType, value: Option<&RawValue>, leaf: usize, at: Levels) -> Result<(), String> {
        let Some(json) = value.map(RawValue::get).filter(|json| *json != "null") else {
            return self.absent(kind, leaf, at);
        };
        let present = Levels { definition: at.definition + 1, ..at };
        let entry = |index: usize| Levels {
            definition: at.definition + 2,
            repetition: if index == 0 { at.repetition } else { at.depth + 1 },
            depth: at.depth + 1,
        };
        let object = || serde_json::from_str::<Members>(json).map_err(|_| "it is not an object".to_owned());
        match kind {
            ColumnType::Struct(columns) => self.members(columns, object()?, leaf, present),
            ColumnType::Array(element) => {
                let elements: Vec<&RawValue> = serde_json::from_str(json).map_err(|_| "it is not an array")?;
                if elements.is_empty() {
                    return self.absent(kind, leaf, present);
                }
                elements.into_iter().enumerate().try_for_each(|(at, it)| self.value(element, Some(it), leaf, entry(at)))
            }
            ColumnType::Map(value_kind) => {
                let members = object()?;
                if members.is_empty() {
                    return self.absent(kind, leaf, present);
                }
                members.into_iter().enumerate().try_for_each(|(at, (key, value))| {
                    self.push(leaf, Some(Scalar::Bytes(key.into_owned().into())), entry(at))?;
                    self.value(value_kind, Some(value), leaf + 1, entry(at))
                })
            }
            _ => self.push(leaf, Some(scalars::convert(kind, json)?), present),
        }
    }

    fn absent(&mut self, kind: &ColumnType, first: usize, at: Levels) -> Result<(), String> {
        (first..first + width(kind)).try_for_each(|leaf| self.push(leaf, None, at))
    }

    fn push(&mut self, leaf: usize, value: Option<Scalar>, at: Levels) -> Result<(), String> {
        self.cells_left = self.cells_left.checked_sub(1).ok_or("the record makes too many empty cells")?;
        let leaf = &mut self.leaves[leaf];
        leaf.values.extend(value);
        leaf.definitions.push(at.definition);
        leaf.repetitions.push(at.repetition);
        Ok(())
    }

    pub fn write(self, row_group: &mut SerializedRowGroupWriter<Vec<u8>>) -> Result<(), ParquetError> {
        for leaf in self.leaves {
            let mut column = row_group.next_column()?.ok_or_else(|| ParquetError::General("too few columns".into()))?;
            let bytes = |value: &Scalar| ByteArray::from(value.bytes());
            match column.untyped() {
                ColumnWriter::BoolColumnWriter(writer) => leaf.write(writer, |it| it.integer() != 0),
                ColumnWriter::Int32ColumnWriter(writer) => leaf.write(writer, |it| it.integer() as i32),
                ColumnWriter::Int64ColumnWriter(writer) => leaf.write(writer, Scalar::integer),
                ColumnWriter::FloatColumnWriter(writer) => leaf.write(writer, |it| it.float() as f32),
                ColumnWriter::DoubleColumnWriter(writer) => leaf.write(writer, Scalar::float),
                ColumnWriter::ByteArrayColumnWriter(writer) => leaf.write(writer, bytes),
                ColumnWriter::FixedLenByteArrayColumnWriter(writer) => leaf.write(writer, |it| bytes(it).into()),
                ColumnWriter::Int96ColumnWriter(_) => Err(ParquetError::General("no column has that type".into())),
            }?;
            column.close()?;
        }
        Ok(())
    }
}

impl Leaf {
    fn write<T: DataType>(
        &self,
        writer: &mut ColumnWriterImpl<T>,
        convert: impl Fn(&Scalar) -> T::T,
    ) -> Result<(), ParquetError> {
        let values: Vec<_> = self.values.iter().map(convert).collect();
        writer.write_batch(&values, Some(&self.definitions), Some(&self.repetitions)).map(drop)
    }
}

/// How many of the file's columns a type takes.
fn width(kind: &ColumnType) -> usize {
    match kind {
        ColumnType::Struct(columns) => columns.iter().map(|column| width(&column.kind)).sum(),
        ColumnType::Array(element) => width(element),
        ColumnType::Map(value) => 1 + width(value),
        _ => 1,
    }
}
