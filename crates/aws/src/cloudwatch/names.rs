//! CloudWatch's name for each series. What AWS has no name for is in the namespace `Tristream`.

use std::sync::LazyLock;

use tristream_metrics::{Kind, Metric, SHARD_METRICS, Series, Subject};
use tristream_model::application::own_stream;

use super::input::{Dimension, MetricName, required};
use crate::error::Result;

const KINESIS: &str = "AWS/Kinesis";
const FIREHOSE: &str = "AWS/Firehose";
const OURS: &str = "Tristream";

pub(super) struct Name {
    pub namespace: &'static str,
    pub name: String,
    kind: Kind,
    /// The subject's part, unless a dimension gives it.
    part: &'static str,
    pub metric: Metric,
}

static NAMES: LazyLock<Vec<Name>> = LazyLock::new(|| {
    use Kind::*;
    use Metric::*;

    let mut names = Vec::new();
    let mut add = |namespace, kind, part, prefix: &str, metrics: &[(&str, Metric)]| {
        let name =
            |&(name, metric): &(&str, _)| Name { namespace, name: format!("{prefix}{name}"), kind, part, metric };
        names.extend(metrics.iter().map(name));
    };
    let incoming = [("IncomingBytes", IncomingBytes), ("IncomingRecords", IncomingRecords)];
    let (bytes, records, success) = (("Bytes", Bytes), ("Records", Records), ("Success", Success));
    let (latency, requests, freshness) = (("Latency", Latency), ("Requests", Requests), ("DataFreshness", Backlog));

    add(KINESIS, Stream, "", "", &incoming);
    add(KINESIS, Stream, "", "", &[("WriteProvisionedThroughputExceeded", WritesThrottled)]);
    add(KINESIS, Stream, "", "", &[("ReadProvisionedThroughputExceeded", ReadsThrottled)]);
    add(KINESIS, Shard, "", "", &SHARD_METRICS);
    add(KINESIS, Call, "PutRecord", "PutRecord.", &[bytes, latency, success]);
    add(KINESIS, Call, "PutRecords", "PutRecords.", &[bytes, latency, success, records]);
    add(
        KINESIS,
        Call,
        "PutRecords",
        "PutRecords.",
        &[("TotalRecords", OfferedRecords), ("SuccessfulRecords", Records)],
    );
    add(KINESIS, Call, "PutRecords", "PutRecords.", &[("FailedRecords", FailedRecords)]);
    add(KINESIS, Call, "PutRecords", "PutRecords.", &[("ThrottledRecords", WritesThrottled)]);
    add(KINESIS, Call, "GetRecords", "GetRecords.", &[bytes, records, latency, success]);
    add(KINESIS, Call, "GetRecords", "GetRecords.", &[("IteratorAgeMilliseconds", ReadLag)]);
    add(KINESIS, Consumer, "", "SubscribeToShard.", &[("RateExceeded", SubscriptionsRefused), ("Success", Subscribed)]);
    add(KINESIS, Consumer, "", "SubscribeToShardEvent.", &[bytes, records, success, ("MillisBehindLatest", ReadLag)]);

    add(FIREHOSE, Delivery, "", "", &incoming);
    add(FIREHOSE, Delivery, "", "", &[("IncomingPutRequests", Requests), ("ThrottledRecords", WritesThrottled)]);
    add(FIREHOSE, Delivery, "", "", &[("PartitionCount", Partitions), ("PartitionCountExceeded", PartitionsExceeded)]);
    add(FIREHOSE, DeliveryCall, "PutRecord", "PutRecord.", &[bytes, latency, requests]);
    add(FIREHOSE, DeliveryCall, "PutRecordBatch", "PutRecordBatch.", &[bytes, latency, records, requests]);
    add(FIREHOSE, DeliveryStep, "source", "DataReadFromKinesisStream.", &[bytes, records]);
    add(FIREHOSE, DeliveryStep, "source", "", &[("KinesisMillisBehindLatest", ReadLag)]);
    add(FIREHOSE, DeliveryStep, "source", "Throttled", &[("GetRecords", ReadsThrottled)]);
    add(FIREHOSE, DeliveryStep, "source", "Throttled", &[("GetShardIterator", ReadsThrottled)]);
    for (step, prefix) in [
        ("s3", "DeliveryToS3."),
        ("backup", "BackupToS3."),
        ("http", "DeliveryToHttpEndpoint."),
        ("opensearch", "DeliveryToAmazonOpenSearchService."),
        ("redshift", "DeliveryToRedshift."),
        ("postgresql", "DeliveryToPostgreSQL."),
    ] {
        add(FIREHOSE, DeliveryStep, step, prefix, &[bytes, records, success, freshness]);
    }
    add(FIREHOSE, DeliveryStep, "s3", "DeliveryToS3.", &[("ObjectCount", Objects)]);
    add(FIREHOSE, DeliveryStep, "transform", "ExecuteProcessing.", &[("Duration", Latency), success]);
    add(FIREHOSE, DeliveryStep, "transform", "SucceedProcessing.", &[bytes, records]);
    add(FIREHOSE, DeliveryStep, "conversion", "SucceedConversion.", &[bytes, records]);
    add(
        FIREHOSE,
        DeliveryStep,
        "conversion",
        "FailedConversion.",
        &[("Bytes", FailedBytes), ("Records", FailedRecords)],
    );
    add(FIREHOSE, DeliveryStep, "query", "JQProcessing.", &[("Duration", Latency)]);

    let lag = ("LagMilliseconds", Backlog);
    add(OURS, Stream, "", "", &[("OutgoingBytes", OutgoingBytes), ("OutgoingRecords", OutgoingRecords)]);
    add(OURS, Stream, "", "", &[("PayloadUnits", PayloadUnits), ("MisroutedRecords", MisroutedRecords)]);
    add(OURS, Group, "", "Group.", &[lag]);
    add(OURS, Trigger, "", "Trigger.", &[lag, records, ("FailedRecords", FailedRecords), latency, success]);
    add(OURS, Application, "", "Application.", &[lag, ("HeldUp", HeldUp)]);
    names
});

/// The dimensions that give a subject's name and its part.
fn dimension_names(kind: Kind) -> (Option<&'static str>, Option<&'static str>) {
    let stream = Some("StreamName");
    match kind {
        Kind::Stream | Kind::Call => (stream, None),
        Kind::Shard => (stream, Some("ShardId")),
        Kind::Consumer => (stream, Some("ConsumerName")),
        Kind::Group => (stream, Some("GroupName")),
        Kind::Trigger => (stream, Some("EventSourceMappingUUID")),
        Kind::Delivery | Kind::DeliveryCall | Kind::DeliveryStep => (Some("DeliveryStreamName"), None),
        Kind::Application => (None, Some("Application")),
        Kind::Door => (None, None),
    }
}

pub(super) fn dimensions(subject: &Subject) -> Vec<(&'static str, &str)> {
    let (name, part) = dimension_names(subject.kind);
    name.zip(Some(&*subject.name)).into_iter().chain(part.zip(Some(&*subject.part))).collect()
}

impl Name {
    pub fn all_of(subject: &Subject) -> impl Iterator<Item = &'static Self> {
        NAMES.iter().filter(|it| it.kind == subject.kind && (it.part.is_empty() || *it.part == *subject.part))
    }

    /// As at AWS, a name that is unknown, or whose dimensions or unit differ, is no error and has no data.
    pub fn find(asked: &MetricName, unit: Option<&str>) -> Result<Option<(&'static Self, Series)>> {
        let namespace = required("Namespace", asked.namespace.as_ref())?;
        let name = required("MetricName", asked.metric_name.as_ref())?;
        let named = NAMES.iter().filter(|it| it.namespace == namespace && it.name == *name);
        let mut in_unit = named.filter(|it| unit.is_none_or(|unit| unit == it.unit().0));
        Ok(in_unit.find_map(|it| Some((it, it.series(asked.dimensions.as_deref().unwrap_or_default())?))))
    }

    fn series(&self, given: &[Dimension]) -> Option<Series> {
        let value = |name| given.iter().find(|dimension| dimension.name == name)?.value.as_deref();
        let (name, part) = dimension_names(self.kind);
        let part = part.map_or(Some(self.part), value)?;
        let subject = match name {
            Some(name) => Subject::new(self.kind, value(name)?, part),
            None => Subject::new(self.kind, &own_stream(part), part),
        };
        (dimensions(&subject).len() == given.len()).then_some(Series { subject, metric: self.metric })
    }

    /// With what a stored value is divided by.
    pub fn unit(&self) -> (&'static str, f64) {
        match self.metric {
            Metric::IncomingBytes | Metric::OutgoingBytes | Metric::Bytes | Metric::FailedBytes => ("Bytes", 1.0),
            Metric::Latency => ("Milliseconds", 1e3),
            Metric::Backlog if self.namespace == FIREHOSE => ("Seconds", 1e3),
            Metric::Backlog | Metric::ReadLag => ("Milliseconds", 1.0),
            _ => ("Count", 1.0),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_name_that_is_listed_leads_back_to_its_own_series() {
        for name in NAMES.iter() {
            let part = dimension_names(name.kind).1.map_or(name.part, |_| "x");
            let subject = Subject::new(name.kind, &own_stream("x"), part);
            assert!(Name::all_of(&subject).any(|listed| std::ptr::eq(listed, name)));
            let dimension = |(name, value): (&str, &str)| Dimension { name: name.into(), value: Some(value.into()) };
            let asked = MetricName {
                namespace: Some(name.namespace.into()),
                metric_name: Some(name.name.clone()),
                dimensions: Some(dimensions(&subject).into_iter().rev().map(dimension).collect()),
            };
            let (_, found) = Name::find(&asked, None).unwrap().unwrap();
            assert_eq!(found, Series { subject, metric: name.metric }, "{}", name.name);
        }
    }
}
