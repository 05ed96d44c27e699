//! AWS's input schemas as layouts, and their discovery.

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};
use tristream_model::schema::{Column, CsvFields, Format, Kind, Layout, Source, Spelling, Survey, text_of};
use tristream_model::{Start, quoted};

use super::{StartingPosition, stream_in};
use crate::call::Call;
use crate::error::{ApiError, Code, Result};

const SHOWN_RECORDS: usize = 20;
/// Discovery "from now" looks this far back, and does not wait for records.
const RECENT_MS: u64 = 60_000;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "PascalCase", deny_unknown_fields)]
pub(super) struct Schema {
    record_format: RecordFormat,
    record_encoding: Option<Encoding>,
    record_columns: Vec<RecordColumn>,
}

#[derive(Serialize, Deserialize)]
enum Encoding {
    #[serde(rename = "UTF-8")]
    Utf8,
}

#[derive(Serialize, Deserialize)]
#[serde(tag = "RecordFormatType", rename_all = "UPPERCASE")]
pub(super) enum FormatType {
    Json,
    Csv,
}

impl FormatType {
    pub fn of(is_csv: bool) -> Self {
        if is_csv { Self::Csv } else { Self::Json }
    }

    pub fn is_csv(&self) -> bool {
        matches!(self, Self::Csv)
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct RecordFormat {
    #[serde(flatten)]
    kind: FormatType,
    mapping_parameters: Option<Parameters>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all_fields = "PascalCase")]
enum Parameters {
    #[serde(rename = "JSONMappingParameters")]
    Json { record_row_path: String },
    #[serde(rename = "CSVMappingParameters")]
    Csv { record_row_delimiter: String, record_column_delimiter: String },
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct RecordColumn {
    name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    mapping: Option<String>,
    sql_type: String,
}

impl Schema {
    pub fn layout(self) -> Result<Layout> {
        let csv = |separator| Format::Csv {
            separator,
            titles: Vec::new(),
            header: Vec::new(),
            fields: self.record_columns.len(),
        };
        let format = match (&self.record_format.kind, &self.record_format.mapping_parameters) {
            (FormatType::Json, None) => Format::Json,
            (FormatType::Json, Some(Parameters::Json { record_row_path })) if record_row_path == "$" => Format::Json,
            (FormatType::Json, _) => {
                return Err(ApiError::invalid("A record is one row, so the RecordRowPath must be $."));
            }
            (FormatType::Csv, None) => csv(b','),
            (FormatType::Csv, Some(Parameters::Csv { record_row_delimiter, record_column_delimiter }))
                if record_column_delimiter.len() == 1 && ["\n", "\r\n"].contains(&&**record_row_delimiter) =>
            {
                csv(record_column_delimiter.as_bytes()[0])
            }
            (FormatType::Csv, _) => {
                return Err(ApiError::invalid(
                    "The RecordRowDelimiter must be a line's end, and the RecordColumnDelimiter one byte.",
                ));
            }
        };
        let column = |(at, RecordColumn { name, mapping, sql_type })| {
            let unsupported =
                || ApiError::invalid(format!("Tristream does not support the SqlType {}.", quoted(&sql_type)));
            let kind = Kind::of_sql_type(&sql_type).ok_or_else(unsupported)?;
            let source = match (&format, mapping) {
                (Format::Json, Some(mapping)) => Source::Path(path(&mapping).ok_or_else(|| {
                    ApiError::invalid(format!(
                        "The Mapping {} must name one member, as $.a.b or $['a b'] do.",
                        quoted(&mapping)
                    ))
                })?),
                (Format::Json, None) => Source::Path(vec![name.clone()]),
                _ => Source::Field(at),
            };
            Ok(Column { name, kind, source, spelling: Spelling::Plain })
        };
        Ok(Layout { columns: self.record_columns.into_iter().enumerate().map(column).collect::<Result<_>>()?, format })
    }

    pub fn of(layout: &Layout) -> Self {
        let parameters = match layout.format {
            Format::Csv { separator, .. } => Parameters::Csv {
                record_row_delimiter: "\n".into(),
                record_column_delimiter: char::from(separator).into(),
            },
            _ => Parameters::Json { record_row_path: "$".into() },
        };
        let step = |name: &String| if is_plain(name) { format!(".{name}") } else { format!("['{name}']") };
        let column = |it: &Column| RecordColumn {
            name: it.name.clone(),
            mapping: match &it.source {
                Source::Path(path) => Some(format!("${}", path.iter().map(step).collect::<String>())),
                Source::Field(_) => None,
            },
            sql_type: it.kind.sql_type().into(),
        };
        let kind = FormatType::of(matches!(parameters, Parameters::Csv { .. }));
        Self {
            record_format: RecordFormat { kind, mapping_parameters: Some(parameters) },
            record_encoding: Some(Encoding::Utf8),
            record_columns: layout.columns.iter().map(column).collect(),
        }
    }
}

fn is_plain(name: &str) -> bool {
    !name.is_empty() && !name.contains(['.', '[', ']', '*', ' '])
}

fn path(mapping: &str) -> Option<Vec<String>> {
    let (mut rest, mut names) = (mapping.strip_prefix('$')?, Vec::new());
    while !rest.is_empty() {
        let name;
        (name, rest) = match rest.strip_prefix("['") {
            Some(inside) => inside.split_once("']")?,
            None => {
                let after = rest.strip_prefix('.')?;
                Some(after.split_at(after.find(['.', '[']).unwrap_or(after.len())))
                    .filter(|(name, _)| is_plain(name))?
            }
        };
        names.push(name.to_owned());
    }
    Some(names).filter(|names| !names.is_empty())
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase", deny_unknown_fields)]
pub(super) struct Discover {
    #[serde(rename = "ResourceARN")]
    arn: String,
    #[serde(rename = "RoleARN")]
    _role: Option<IgnoredAny>,
    input_starting_position_configuration: Option<StartingPosition>,
}

pub(super) async fn discover(call: &Call<'_>, discover: Discover) -> Result<Json> {
    let (name, is_delivery) = stream_in(&discover.arn)?;
    let start = match discover.input_starting_position_configuration.and_then(|it| it.start()) {
        Some(Start::Latest) => Start::Time(call.gateway.now_ms().saturating_sub(RECENT_MS)),
        _ => Start::Oldest,
    };
    let sample = call.gateway.sample(&name, is_delivery, start).await?;
    let surveying = tokio::task::spawn_blocking(move || {
        let undetected = |why: String| ApiError::new(Code::UnableToDetectSchema, why);
        let mut survey = Survey::new(&sample, None).map_err(|error| undetected(error.message))?;
        sample.iter().flatten().for_each(|data| survey.observe(data));
        let layout = survey.layout();
        if layout.columns.is_empty() {
            return Err(undetected(format!("{name} has no JSON or CSV records from that position on.")));
        }
        let raw: Vec<_> = sample.iter().flatten().filter_map(|data| text_of(data).ok()?).take(SHOWN_RECORDS).collect();
        let parsed: Vec<_> = raw.iter().filter_map(|text| cells(&layout, text)).collect();
        Ok(json!({ "InputSchema": Schema::of(&layout), "RawInputRecords": raw, "ParsedInputRecords": parsed }))
    });
    surveying.await.map_err(|error| ApiError::new(Code::InternalFailure, error.to_string()))?
}

/// A record's values as text, for people to check the schema by.
fn cells(layout: &Layout, text: &str) -> Option<Vec<String>> {
    if let Format::Csv { separator, .. } = layout.format {
        return Some(CsvFields::new(separator).of(text).ok()?.into_iter().map(Into::into).collect());
    }
    let object: Json = serde_json::from_str(text).ok()?;
    let cell = |column: &Column| {
        let Source::Path(path) = &column.source else { return String::new() };
        match path.iter().fold(&object, |outer, name| &outer[name]) {
            Json::Null => String::new(),
            Json::String(text) => text.clone(),
            other => other.to_string(),
        }
    };
    Some(layout.columns.iter().map(cell).collect())
}

#[cfg(test)]
mod tests {
    use super::path;

    #[test]
    fn a_mapping_names_one_member() {
        assert_eq!(path("$.a['b.c'].d").unwrap(), ["a", "b.c", "d"]);
        for mapping in ["", "$", "a", "$.", "$..a", "$.a[0]", "$.a[0:]", "$.*", "$['a"] {
            assert_eq!(path(mapping), None, "{mapping}");
        }
    }
}
