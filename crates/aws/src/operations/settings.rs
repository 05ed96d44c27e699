//! The operations that change one setting of a stream.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use serde::Deserialize;
use tristream_model::catalog::StreamChange;
use tristream_model::limits::{RECORD_BYTES, check_range};
use tristream_model::stream::Mode;

use super::shapes::{self, SECONDS_PER_HOUR};
use super::shards::settled;
use crate::call::Call;
use crate::check;
use crate::error::{ApiError, Code, Result};
use crate::reply::Reply;
use crate::wire::{List, Object, Value, object};

pub(super) const KIB: u32 = 1024;
const RETENTION_HOURS: RangeInclusive<i64> = 24..=8760;
const MAX_WARM_THROUGHPUT_MIB: u32 = 10_240;
const METRICS: [&str; 7] = [
    "IncomingBytes",
    "IncomingRecords",
    "OutgoingBytes",
    "OutgoingRecords",
    "WriteProvisionedThroughputExceeded",
    "ReadProvisionedThroughputExceeded",
    "IteratorAgeMilliseconds",
];

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct ModeDetails {
    stream_mode: Option<String>,
}

impl ModeDetails {
    pub fn mode(&self) -> Result<Mode> {
        let modes = [("PROVISIONED", Mode::Provisioned), ("ON_DEMAND", Mode::OnDemand)];
        check::choice("streamModeDetails.streamMode", self.stream_mode.as_deref(), &modes)
    }
}

pub(super) fn max_record_bytes(kib: i64) -> Result<u32> {
    Ok(check::number("maxRecordSizeInKiB", kib, RECORD_BYTES.start() / KIB..=RECORD_BYTES.end() / KIB)? * KIB)
}

pub(super) fn spreads_records(strategy: Option<&str>) -> Result<bool> {
    check::choice("recordDistributionStrategy", strategy, &[("AUTO", true), ("USER_PARTITION_KEY", false)])
}

/// As at AWS, the account's commitment unlocks it. Giving it up needs none.
async fn warm_throughput(call: &Call<'_>, mib: i64) -> Result<u32> {
    let mib = check::number("warmThroughputMiBps", mib, 0..=check::MAX_INTEGER)?;
    check_range("WarmThroughputMiBps", mib, 0..=MAX_WARM_THROUGHPUT_MIB)?;
    if mib > 0 && call.gateway.overview().await?.cluster.throughput_commitment_ms.is_none() {
        let message = "Warm throughput needs MinimumThroughputBillingCommitment; enable it with UpdateAccountSettings.";
        return Err(ApiError::new(Code::Validation, message));
    }
    Ok(mib)
}

/// Beside other settings, 0 asks for nothing.
pub(super) async fn optional_warm_throughput(call: &Call<'_>, mib: Option<i64>) -> Result<Option<u32>> {
    Ok(Some(warm_throughput(call, mib.unwrap_or(0)).await?).filter(|mib| *mib > 0))
}

async fn apply(call: &Call<'_>, stream: &str, change: StreamChange) -> Result<Reply> {
    call.gateway.update_stream(stream, change).await?;
    Ok(Reply::Empty)
}

pub(super) async fn increase_retention(call: &Call<'_>) -> Result<Reply> {
    change_retention(call, true).await
}

pub(super) async fn decrease_retention(call: &Call<'_>) -> Result<Reply> {
    change_retention(call, false).await
}

/// Asking for the present value succeeds in both directions, and Terraform relies on that.
async fn change_retention(call: &Call<'_>, raises: bool) -> Result<Reply> {
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Input {
        retention_period_hours: Option<i64>,
    }
    let hours = check::required("retentionPeriodHours", call.input::<Input>()?.retention_period_hours)?;
    let name = call.stream()?;
    let hours = check_range("RetentionPeriodHours", hours, RETENTION_HOURS)? as u64;
    let stream = call.gateway.describe_stream(name).await?;
    let present = shapes::retention_hours(&stream);
    if hours != present && (hours > present) != raises {
        let (than, other) = if raises { ("shorter", "Decrease") } else { ("longer", "Increase") };
        return Err(ApiError::invalid(format!(
            "Requested retention period ({hours} hours) for stream {name} can not be {than} than existing retention \
             period ({present} hours). Use {other}StreamRetentionPeriod."
        )));
    }
    let seconds =
        if raises { hours * SECONDS_PER_HOUR } else { stream.retention_seconds.min(hours * SECONDS_PER_HOUR) };
    apply(call, name, StreamChange { retention_seconds: Some(seconds), ..StreamChange::default() }).await
}

pub(super) async fn update_mode(call: &Call<'_>) -> Result<Reply> {
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Input {
        stream_mode_details: Option<Object<ModeDetails>>,
        warm_throughput_mi_bps: Option<i64>,
    }
    let input: Input = call.input()?;
    let mode = Some(check::required("streamModeDetails", input.stream_mode_details)?.0.mode()?);
    let name = call.stream_by_arn()?;
    let warm_throughput_mib = optional_warm_throughput(call, input.warm_throughput_mi_bps).await?;
    apply(call, name, StreamChange { mode, warm_throughput_mib, ..StreamChange::default() }).await
}

pub(super) async fn update_max_record_size(call: &Call<'_>) -> Result<Reply> {
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Input {
        max_record_size_in_ki_b: Option<i64>,
    }
    let bytes =
        max_record_bytes(check::required("maxRecordSizeInKiB", call.input::<Input>()?.max_record_size_in_ki_b)?)?;
    apply(call, call.stream()?, StreamChange { max_record_bytes: Some(bytes), ..StreamChange::default() }).await
}

pub(super) async fn update_warm_throughput(call: &Call<'_>) -> Result<Reply> {
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Input {
        warm_throughput_mi_bps: Option<i64>,
    }
    let mib = check::required("warmThroughputMiBps", call.input::<Input>()?.warm_throughput_mi_bps)?;
    let name = call.stream()?;
    let change =
        StreamChange { warm_throughput_mib: Some(warm_throughput(call, mib).await?), ..StreamChange::default() };
    let stream = settled(call, call.gateway.update_stream(name, change).await?).await?;
    Ok(shapes::names(call.region, &stream).with(object! { "WarmThroughput": shapes::warm_throughput(&stream) }).into())
}

pub(super) async fn update_distribution(call: &Call<'_>) -> Result<Reply> {
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Input {
        record_distribution_strategy: Option<String>,
    }
    let spread_records = Some(spreads_records(call.input::<Input>()?.record_distribution_strategy.as_deref())?);
    apply(call, call.stream_by_arn()?, StreamChange { spread_records, ..StreamChange::default() }).await
}

pub(super) async fn enable_monitoring(call: &Call<'_>) -> Result<Reply> {
    change_monitoring(call, StreamChange { enable_shard_metrics: metrics(call)?, ..StreamChange::default() }).await
}

pub(super) async fn disable_monitoring(call: &Call<'_>) -> Result<Reply> {
    change_monitoring(call, StreamChange { disable_shard_metrics: metrics(call)?, ..StreamChange::default() }).await
}

fn metrics(call: &Call) -> Result<BTreeSet<String>> {
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Input {
        shard_level_metrics: Option<List<String>>,
    }
    let names = check::required("shardLevelMetrics", call.input::<Input>()?.shard_level_metrics)?;
    check::size("shardLevelMetrics", names.length, 1..=METRICS.len())?;
    let singles = METRICS.iter().map(|name| (*name, std::slice::from_ref(name)));
    let choices: Vec<_> = singles.chain([("ALL", &METRICS[..])]).collect();
    let mut metrics = BTreeSet::new();
    for name in &names.items {
        metrics.extend(check::choice("shardLevelMetrics", Some(name), &choices)?.iter().map(ToString::to_string));
    }
    Ok(metrics)
}

async fn change_monitoring(call: &Call<'_>, change: StreamChange) -> Result<Reply> {
    let before = call.gateway.describe_stream(call.stream()?).await?;
    let after = call.gateway.update_stream(&before.name, change).await?;
    let metrics = object! {
        "CurrentShardLevelMetrics": Value::list(&before.shard_metrics),
        "DesiredShardLevelMetrics": Value::list(&after.shard_metrics),
    };
    Ok(shapes::names(call.region, &after).with(metrics).into())
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Encryption {
    encryption_type: Option<String>,
    key_id: Option<String>,
}

impl Encryption {
    /// Whether the type is KMS, and the key's id.
    fn of(call: &Call<'_>) -> Result<(bool, String)> {
        let Self { encryption_type, key_id } = call.input()?;
        let is_kms = check::choice("encryptionType", encryption_type.as_deref(), &[("NONE", false), ("KMS", true)])?;
        let key_id = check::required("keyId", key_id)?;
        check::text("keyId", &key_id, 1..=tristream_model::limits::MAX_KEY_NAME_CHARS)?;
        Ok((is_kms, key_id))
    }
}

/// Any `KeyId` is a name for the operator's one master key.
pub(super) async fn start_encryption(call: &Call<'_>) -> Result<Reply> {
    let (true, key_id) = Encryption::of(call)? else {
        return Err(ApiError::invalid("The only EncryptionType is KMS."));
    };
    apply(call, call.stream()?, StreamChange { encryption_key: Some(Some(key_id)), ..StreamChange::default() }).await
}

pub(super) async fn stop_encryption(call: &Call<'_>) -> Result<Reply> {
    Encryption::of(call)?;
    apply(call, call.stream()?, StreamChange { encryption_key: Some(None), ..StreamChange::default() }).await
}
