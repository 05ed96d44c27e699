//! The members by which a request says which stream or consumer it means.

use serde::Deserialize;

use crate::arn::{self, ConsumerName, Resource};
use crate::check;
use crate::error::{ApiError, Result};

#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct Address {
    pub stream_name: Option<String>,
    #[serde(rename = "StreamARN")]
    pub stream_arn: Option<String>,
    pub stream_id: Option<String>,
    pub consumer_name: Option<String>,
    #[serde(rename = "ConsumerARN")]
    pub consumer_arn: Option<String>,
    #[serde(rename = "ResourceARN")]
    pub resource_arn: Option<String>,
}

impl Address {
    /// By name, by ARN or by both, if at all.
    pub fn any_stream(&self) -> Result<Option<&str>> {
        let named = self.stream_name.as_deref().map(|name| check::name("streamName", name)).transpose()?;
        let in_arn = self.stream_arn.as_deref().map(arn::stream).transpose()?;
        if self.stream_id.is_some() {
            // An SDK that is given such an id sends its calls to AWS, whatever its endpoint.
            return Err(ApiError::invalid("Streams here have no StreamId; use StreamName or StreamARN."));
        }
        match (named, in_arn) {
            (Some(named), Some(in_arn)) if named != in_arn => {
                Err(ApiError::invalid(format!("StreamName is {named}, but StreamARN names stream {in_arn}.")))
            }
            _ => Ok(named.or(in_arn)),
        }
    }

    pub fn stream(&self) -> Result<&str> {
        self.any_stream()?.ok_or_else(|| ApiError::invalid("Either StreamName or StreamARN must be given."))
    }

    /// For an iterator, a token or an ARN that names its stream itself.
    pub fn confirm(&self, stream: &str) -> Result<()> {
        match self.any_stream()? {
            Some(other) if other != stream => {
                Err(ApiError::invalid(format!("The request names two streams, {other} and {stream}.")))
            }
            _ => Ok(()),
        }
    }

    /// By its ARN, or by its name and its stream's ARN.
    pub fn consumer(&self) -> Result<(&str, ConsumerName<'_>)> {
        let name = self.consumer_name.as_deref().map(|name| check::name("consumerName", name)).transpose()?;
        let Some((stream, consumer)) = self.consumer_arn.as_deref().map(arn::consumer).transpose()? else {
            let missing = || ApiError::invalid("Either ConsumerARN, or StreamARN and ConsumerName, must be given.");
            let (stream, name) = self.any_stream()?.zip(name).ok_or_else(missing)?;
            return Ok((stream, ConsumerName { name, created_seconds: None }));
        };
        self.confirm(stream)?;
        if name.is_some_and(|name| name != consumer.name) {
            return Err(ApiError::invalid("ConsumerName and ConsumerARN name different consumers."));
        }
        Ok((stream, consumer))
    }

    pub fn resource(&self) -> Result<Resource<'_>> {
        let resource = arn::resource("resourceARN", check::required("resourceARN", self.resource_arn.as_deref())?)?;
        self.confirm(resource.stream).map(|()| resource)
    }
}
