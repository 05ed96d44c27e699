//! The account, which is the cluster.

use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::call::Call;
use crate::check;
use crate::error::Result;
use crate::reply::Reply;
use crate::wire::{Object, Value, object};

/// The largest count that the model allows in a reply.
const MAX_COUNT: u32 = 1_000_000;

/// Terraform refuses to plan past these limits, so they are the real ones.
pub(super) async fn describe_limits(call: &Call<'_>) -> Result<Reply> {
    call.input::<IgnoredAny>()?;
    let overview = call.gateway.overview().await?;
    let limits = object! {
        "ShardLimit": overview.shard_limit.min(MAX_COUNT),
        "OpenShardCount": overview.open_shards,
        "OnDemandStreamCount": overview.on_demand_streams,
        // Streams are limited only by their shards.
        "OnDemandStreamCountLimit": overview.shard_limit.min(MAX_COUNT),
    };
    Ok(limits.into())
}

pub(super) async fn describe_settings(call: &Call<'_>) -> Result<Reply> {
    call.input::<IgnoredAny>()?;
    let since_ms = call.gateway.overview().await?.cluster.throughput_commitment_ms;
    let commitment = object! {
        "Status": if since_ms.is_some() { "ENABLED" } else { "DISABLED" },
        "StartedAt": since_ms.map(Value::Time),
        "EarliestAllowedEndAt": since_ms.map(Value::Time),
    };
    Ok(object! { "MinimumThroughputBillingCommitment": commitment }.into())
}

pub(super) async fn update_settings(call: &Call<'_>) -> Result<Reply> {
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Input {
        minimum_throughput_billing_commitment: Option<Object<Commitment>>,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Commitment {
        status: Option<String>,
    }
    let commitment = call.input::<Input>()?.minimum_throughput_billing_commitment;
    let Object(Commitment { status }) = check::required("minimumThroughputBillingCommitment", commitment)?;
    let statuses = [("ENABLED", true), ("DISABLED", false)];
    let on = check::choice("minimumThroughputBillingCommitment.status", status.as_deref(), &statuses)?;
    call.gateway.set_throughput_commitment(on).await?;
    describe_settings(call).await
}
