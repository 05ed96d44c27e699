//! Reads a table's columns from Glue's catalogue.

use std::time::Duration;

use serde_json::{Value, json};
use tristream_model::pipeline::{Column, parse_columns};

use crate::engine::Setback;
use crate::outside::{AwsService, excerpt};

const TIMEOUT: Duration = Duration::from_secs(30);
const HEADERS: [(&str, &str); 2] =
    [("content-type", "application/x-amz-json-1.1"), ("x-amz-target", "AWSGlue.GetTable")];

pub async fn columns(
    glue: &AwsService,
    catalog: Option<&str>,
    database: &str,
    table: &str,
) -> Result<Vec<Column>, Setback> {
    let mut request = json!({ "DatabaseName": database, "Name": table });
    if let Some(catalog) = catalog {
        request["CatalogId"] = catalog.into();
    }
    let response =
        glue.post("/", &HEADERS, request.to_string().into(), TIMEOUT).await.map_err(|it| glue.host.down(it))?;
    let reply: Value = serde_json::from_slice(response.body()).unwrap_or_default();
    let column = |column: &Value| Some(format!("{}:{}", column["Name"].as_str()?, column["Type"].as_str()?));
    let columns = reply["Table"]["StorageDescriptor"]["Columns"].as_array();
    let columns: Option<Vec<_>> = columns.and_then(|columns| columns.iter().map(column).collect());
    let columns = columns.ok_or_else(|| glue.host.down(excerpt(&response)))?;
    parse_columns(&format!("struct<{}>", columns.join(",")))
        .map_err(|error| Setback::Down(format!("Glue's table {table} cannot be used: {error}")))
}
