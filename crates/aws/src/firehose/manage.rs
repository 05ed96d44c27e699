//! The operations that create, change and delete a delivery stream.

use serde_json::{Value as Json, json};
use tristream_gateway::{NewPipeline, PipelineChange};
use tristream_model::catalog::TagChange;
use tristream_model::pipeline::{Document, Kind};
use tristream_model::stream::Tags;

use super::Result;
use crate::call::Call;
use crate::error::ApiError;
use crate::members::{Members, tags};

pub(super) const NAME: &str = "DeliveryStreamName";
pub(super) const DESTINATION_ID: &str = "destinationId-000000000001";

pub(super) async fn create(call: &Call<'_>) -> Result<Json> {
    let mut members = Members::of(call)?;
    let (name, tags) = (members.require(NAME)?, tags(members.take("Tags")?.unwrap_or_default()));
    let new = NewPipeline { kind: Kind::Delivery, name, region: call.region.0.into(), document: members.0, tags };
    Ok(json!({ "DeliveryStreamARN": call.gateway.create_pipeline(new).await?.arn() }))
}

pub(super) async fn update_destination(call: &Call<'_>) -> Result<Json> {
    change(call, |members| {
        if members.require::<String>("DestinationId")? != DESTINATION_ID {
            return Err(ApiError::invalid(format!("The DestinationId is {DESTINATION_ID}.")).into());
        }
        let version = members.require::<String>("CurrentDeliveryStreamVersionId")?.parse();
        let version = version.map_err(|_| ApiError::invalid("The CurrentDeliveryStreamVersionId is not a number."))?;
        let settings = Some(as_at_creation(std::mem::take(&mut members.0)));
        Ok(PipelineChange { expected_version: Some(version), settings, ..PipelineChange::default() })
    })
    .await
}

/// Each `...Update` is a `...Configuration` there.
fn as_at_creation(update: Document) -> Document {
    let rename = |(name, value): (String, Json)| match (name.strip_suffix("Update"), value) {
        (Some(stem), Json::Object(inner)) => (format!("{stem}Configuration"), as_at_creation(inner).into()),
        (_, value) => (name, value),
    };
    update.into_iter().map(rename).collect()
}

pub(super) async fn delete(call: &Call<'_>) -> Result<Json> {
    call.gateway.delete_pipeline(Kind::Delivery, &Members::of(call)?.require::<String>(NAME)?).await?;
    Ok(json!({}))
}

pub(super) async fn start_encryption(call: &Call<'_>) -> Result<Json> {
    change(call, |members| {
        let settings = members.take("DeliveryStreamEncryptionConfigurationInput")?.unwrap_or_else(|| json!({}));
        Ok(PipelineChange { encryption: Some(Some(settings)), ..PipelineChange::default() })
    })
    .await
}

pub(super) async fn stop_encryption(call: &Call<'_>) -> Result<Json> {
    change(call, |_| Ok(PipelineChange { encryption: Some(None), ..PipelineChange::default() })).await
}

pub(super) async fn tag(call: &Call<'_>) -> Result<Json> {
    change(call, |members| {
        let tags = TagChange { set: tags(members.require("Tags")?), remove: Vec::new() };
        Ok(PipelineChange { tags, ..PipelineChange::default() })
    })
    .await
}

pub(super) async fn untag(call: &Call<'_>) -> Result<Json> {
    change(call, |members| {
        let tags = TagChange { set: Tags::new(), remove: members.require("TagKeys")? };
        Ok(PipelineChange { tags, ..PipelineChange::default() })
    })
    .await
}

async fn change(call: &Call<'_>, read: impl FnOnce(&mut Members) -> Result<PipelineChange>) -> Result<Json> {
    let mut members = Members::of(call)?;
    let (name, change): (String, _) = (members.require(NAME)?, read(&mut members)?);
    call.gateway.update_pipeline(Kind::Delivery, &name, change).await?;
    Ok(json!({}))
}
