//! Tells a trigger's failure destination of the records that are given up.

use serde_json::{Value, json};
use tristream_client::UserRecord;
use tristream_model::ShardId;
use tristream_model::pipeline::FailureDestination;
use uuid::Uuid;

use super::Job;
use super::window::Window;
use crate::engine::{Effort, Stop, now_ms, timestamp};
use crate::outside::{Fault, Location, Object};

#[derive(Debug, Clone, Copy)]
pub(super) enum Condition {
    OutOfRetries,
    TooOld,
}

pub(super) struct Failure<'a> {
    pub shard: ShardId,
    /// None for a window's final call.
    pub records: &'a [UserRecord],
    pub condition: Condition,
    pub attempts: u32,
    pub fault: Option<Fault>,
}

impl Job {
    /// The shard moves on only once the notice is stored.
    pub(super) async fn give_up(
        &self,
        failure: Failure<'_>,
        window: Option<&Window>,
        effort: &Effort,
    ) -> Result<(), Stop> {
        let (shard, id) = (failure.shard, Uuid::new_v4());
        let mut notice = self.notice(&failure, id);
        match &self.settings.on_failure {
            None => {
                tracing::warn!(%notice, "trigger {} has no failure destination, and skips records", self.definition.name)
            }
            Some(FailureDestination::Stream(stream)) => {
                let record = tristream_client::record(shard.to_string(), notice.to_string());
                effort.insist(|| self.client.put_record(stream, record.clone())).await?;
            }
            Some(FailureDestination::Bucket(bucket)) => {
                notice["payload"] = String::from_utf8_lossy(&self.event(shard, failure.records, window).await).into();
                let time = timestamp(now_ms()).strftime("%Y/%m/%d/%Y-%m-%dT%H.%M.%S").to_string();
                let key = format!("aws/lambda/{}/{shard}/{time}-{id}", self.definition.name);
                let location = Location { bucket: bucket.clone(), key };
                let object = Object { location, kms_key: None, body: notice.to_string().into() };
                effort.insist(|| self.plan.stores.put(&object)).await?;
            }
        }
        let why = match (failure.condition, failure.fault) {
            (Condition::OutOfRetries, Some(fault)) => fault.to_string(),
            _ => "records passed the maximum age".into(),
        };
        effort.health.failed(failure.records.len(), why);
        Ok(())
    }

    fn notice(&self, Failure { shard, records, condition, attempts, fault }: &Failure<'_>, id: Uuid) -> Value {
        let time = |ms| format!("{:.3}", timestamp(ms));
        let number = |record: &UserRecord| String::from_utf8_lossy(&record.sequence_number).into_owned();
        let response = |fault: &Fault| json!({ "statusCode": fault.status, "executedVersion": "$LATEST", "functionError": "Unhandled" });
        json!({
            "version": "1.0",
            "timestamp": time(now_ms()),
            "requestContext": {
                "requestId": id,
                "functionArn": self.definition.function_arn(&self.settings.function),
                "condition": match condition {
                    Condition::OutOfRetries => "RetryAttemptsExhausted",
                    Condition::TooOld => "RecordAgeExceeded",
                },
                "approximateInvokeCount": attempts,
            },
            "responseContext": fault.as_ref().map(response),
            "KinesisBatchInfo": {
                "shardId": shard.to_string(),
                "startSequenceNumber": records.first().map(number),
                "endSequenceNumber": records.last().map(number),
                "approximateArrivalOfFirstRecord": records.first().map(|record| time(record.arrival_ms)),
                "approximateArrivalOfLastRecord": records.last().map(|record| time(record.arrival_ms)),
                "batchSize": records.len(),
                "streamArn": self.definition.source_arn(),
            },
        })
    }
}
