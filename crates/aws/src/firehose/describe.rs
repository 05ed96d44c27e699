//! The operations that show delivery streams.

use serde_json::{Value as Json, json};
use tristream_model::limits::check_range;
use tristream_model::pipeline::{DESTINATIONS, Definition, Document, Kind};

use super::Result;
use super::manage::{DESTINATION_ID, NAME};
use crate::call::Call;
use crate::members::{Members, seconds};

pub(super) async fn describe(call: &Call<'_>) -> Result<Json> {
    let mut members = Members::of(call)?;
    let definition = call.gateway.describe_pipeline(Kind::Delivery, &members.require::<String>(NAME)?).await?;
    let mut document = definition.shown_document()?;
    // A section that does not apply may have come as an empty text or list, which takes no members.
    document.retain(|_, value| value.is_object());
    let is_listed = members.take::<String>("ExclusiveStartDestinationId")?.is_none_or(|after| *after < *DESTINATION_ID);
    let destinations: Vec<_> = is_listed.then(|| destination(&mut document)).into_iter().collect();
    let mut encryption = document.remove("DeliveryStreamEncryptionConfigurationInput").unwrap_or_default();
    encryption["Status"] = if encryption.is_null() { "DISABLED" } else { "ENABLED" }.into();
    let mut description = json!({
        "DeliveryStreamName": definition.name,
        "DeliveryStreamARN": definition.arn(),
        "DeliveryStreamStatus": "ACTIVE",
        "DeliveryStreamType": type_of(&definition),
        "DeliveryStreamEncryptionConfiguration": encryption,
        "VersionId": definition.version.to_string(),
        "CreateTimestamp": seconds(definition.created_ms),
        "LastUpdateTimestamp": seconds(definition.updated_ms),
        "Destinations": destinations,
        "HasMoreDestinations": false,
    });
    if let Some(mut source) = document.remove("KinesisStreamSourceConfiguration") {
        source["DeliveryStartTimestamp"] = seconds(definition.created_ms).into();
        if !source["KinesisStreamARN"].as_str().is_some_and(|arn| arn.starts_with("arn:")) {
            source["KinesisStreamARN"] = definition.source_arn().into();
        }
        description["Source"] = json!({ "KinesisStreamSourceDescription": source });
    }
    if let Some(source) = document.remove("DirectPutSourceConfiguration") {
        description["Source"] = json!({ "DirectPutSourceDescription": source });
    }
    let problems = call.gateway.pipeline_status(&definition).await?.problems;
    if !problems.is_empty() {
        description["FailureDescription"] = json!({ "Type": "UNKNOWN_ERROR", "Details": problems.join("; ") });
    }
    Ok(json!({ "DeliveryStreamDescription": description }))
}

fn destination(document: &mut Document) -> Json {
    let mut destination = json!({ "DestinationId": DESTINATION_ID });
    for kind in DESTINATIONS {
        let Some(Json::Object(mut settings)) = document.remove(&format!("{kind}DestinationConfiguration")) else {
            continue;
        };
        for (given, shown) in
            [("S3Configuration", "S3DestinationDescription"), ("S3BackupConfiguration", "S3BackupDescription")]
        {
            settings.remove(given).map(|inner| settings.insert(shown.into(), inner));
        }
        // AWS shows either form of an S3 destination as both.
        for kind in if kind.ends_with("S3") { vec!["S3", "ExtendedS3"] } else { vec![kind] } {
            destination[format!("{kind}DestinationDescription")] = settings.clone().into();
        }
    }
    destination
}

fn type_of(definition: &Definition) -> &'static str {
    if definition.takes_puts() { "DirectPut" } else { "KinesisStreamAsSource" }
}

pub(super) async fn list(call: &Call<'_>) -> Result<Json> {
    let mut members = Members::of(call)?;
    let limit = check_range("the Limit", members.take("Limit")?.unwrap_or(10), 1..=10_000)?;
    let after: String = members.take("ExclusiveStartDeliveryStreamName")?.unwrap_or_default();
    let wanted: Option<String> = members.take("DeliveryStreamType")?;
    let all = call.gateway.list_pipelines(Kind::Delivery).await?;
    let mut later = all.iter().filter(|it| it.name > after && wanted.as_ref().is_none_or(|kind| kind == type_of(it)));
    let names: Vec<_> = later.by_ref().take(limit).map(|definition| &definition.name).collect();
    Ok(json!({ "DeliveryStreamNames": names, "HasMoreDeliveryStreams": later.next().is_some() }))
}

pub(super) async fn list_tags(call: &Call<'_>) -> Result<Json> {
    let mut members = Members::of(call)?;
    let limit = check_range("the Limit", members.take("Limit")?.unwrap_or(50), 1..=50)?;
    let after: String = members.take("ExclusiveStartTagKey")?.unwrap_or_default();
    let definition = call.gateway.describe_pipeline(Kind::Delivery, &members.require::<String>(NAME)?).await?;
    let mut later = definition.tags.iter().filter(|(key, _)| **key > after);
    let tags: Vec<_> = later.by_ref().take(limit).map(|(key, value)| json!({ "Key": key, "Value": value })).collect();
    Ok(json!({ "Tags": tags, "HasMoreTags": later.next().is_some() }))
}
