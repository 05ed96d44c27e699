//! A JSON request that is mostly a pipeline's settings: its other members are taken out one by one.

use serde::Deserialize;
use serde::de::DeserializeOwned;
use tristream_model::pipeline::{Document, parse_document};
use tristream_model::stream::Tags;

use crate::call::Call;
use crate::error::{ApiError, Result};

pub(crate) struct Members(pub Document);

impl Members {
    pub fn of(call: &Call<'_>) -> Result<Self> {
        parse_document(call.body()).map(Self).map_err(ApiError::malformed)
    }

    pub fn take<T: DeserializeOwned>(&mut self, name: &str) -> Result<Option<T>> {
        let value = self.0.remove(name).unwrap_or_default();
        serde_json::from_value(value).map_err(|error| ApiError::malformed(format_args!("{name}: {error}")))
    }

    pub fn require<T: DeserializeOwned>(&mut self, name: &str) -> Result<T> {
        self.take(name)?.ok_or_else(|| ApiError::invalid(format!("{name} is required")))
    }
}

/// As AWS's JSON has times.
pub(crate) fn seconds(ms: u64) -> f64 {
    ms as f64 / 1000.0
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct Tag {
    key: String,
    value: Option<String>,
}

pub(crate) fn tags(list: Vec<Tag>) -> Tags {
    list.into_iter().map(|Tag { key, value }| (key, value.unwrap_or_default())).collect()
}
