//! The settings for converting JSON records to Parquet.

use std::collections::BTreeMap;

use super::section::Section;
use super::{Column, parse_columns};
use crate::Result;

#[derive(Debug, Clone)]
pub struct Parquet {
    pub schema: Schema,
    pub ignore_case: bool,
    pub dots_to_underscores: bool,
    /// The JSON key of each column that has another name.
    pub json_keys: BTreeMap<String, String>,
    pub codec: ParquetCodec,
    pub dictionary: bool,
    pub page_bytes: usize,
    /// Of the JSON that goes into one row group.
    pub row_group_bytes: usize,
    pub version_2: bool,
}

#[derive(Debug, Clone)]
pub enum Schema {
    Columns(Vec<Column>),
    /// The latest version of a table, at the operator's Glue endpoint.
    Glue {
        catalog: Option<String>,
        database: String,
        table: String,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ParquetCodec {
    Snappy,
    Gzip,
    Zstd,
    Uncompressed,
}

impl Parquet {
    pub(super) fn read(conversion: &mut Section) -> Result<Self> {
        let mut parquet = Self {
            schema: conversion.required_section("SchemaConfiguration", Schema::read)?,
            ignore_case: true,
            dots_to_underscores: false,
            json_keys: BTreeMap::new(),
            codec: ParquetCodec::Snappy,
            dictionary: false,
            page_bytes: 0,
            row_group_bytes: 0,
            version_2: false,
        };
        conversion.implied_section("InputFormatConfiguration", |input| {
            input.implied_section("Deserializer", |deserializer| match deserializer.has("HiveJsonSerDe") {
                true => deserializer.required_section("HiveJsonSerDe", |_| Ok(())),
                false => deserializer.implied_section("OpenXJsonSerDe", |json| parquet.read_input(json)),
            })
        })?;
        conversion.implied_section("OutputFormatConfiguration", |output| {
            output.implied_section("Serializer", |it| it.implied_section("ParquetSerDe", |it| parquet.read_output(it)))
        })?;
        Ok(parquet)
    }

    fn read_input(&mut self, json: &mut Section) -> Result<()> {
        const MAPPINGS: &str = "ColumnToJsonKeyMappings";
        self.ignore_case = json.flag("CaseInsensitive", true)?;
        self.dots_to_underscores = json.flag("ConvertDotsInJsonKeysToUnderscores", false)?;
        if let Some(mappings) = json.value(MAPPINGS).cloned() {
            self.json_keys =
                serde_json::from_value(mappings).map_err(|_| json.refuse(MAPPINGS, "must be an object of strings"))?;
        }
        Ok(())
    }

    fn read_output(&mut self, output: &mut Section) -> Result<()> {
        use ParquetCodec::{Gzip, Snappy, Uncompressed, Zstd};
        const MOST: i64 = i32::MAX as i64;
        let codecs = [("SNAPPY", Snappy), ("GZIP", Gzip), ("ZSTD", Zstd), ("UNCOMPRESSED", Uncompressed)];
        self.codec = output.choice("Compression", &codecs)?;
        self.dictionary = output.flag("EnableDictionaryCompression", false)?;
        self.page_bytes = output.number("PageSizeBytes", 64 << 10..=MOST, 1 << 20)? as usize;
        self.row_group_bytes = output.number("BlockSizeBytes", 64 << 20..=MOST, 256 << 20)? as usize;
        self.version_2 = output.choice("WriterVersion", &[("V1", false), ("V2", true)])?;
        // No padding is ever written, which is within any maximum.
        output.number("MaxPaddingBytes", 0..=MOST, 0).map(drop)
    }
}

impl Schema {
    fn read(schema: &mut Section) -> Result<Self> {
        schema.text("RoleARN")?;
        schema.text("Region")?;
        schema.choice("VersionId", &[("LATEST", ())])?;
        let (catalog, table) = (schema.text("CatalogId")?, schema.required_text("TableName")?);
        if table.contains('<') {
            schema.text("DatabaseName")?;
            return schema.required("TableName", parse_columns).map(Self::Columns);
        }
        Ok(Self::Glue { catalog, database: schema.required_text("DatabaseName")?, table })
    }
}
