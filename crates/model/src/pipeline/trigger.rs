//! A trigger's settings: those of Lambda's `CreateEventSourceMapping`.

use std::time::Duration;

use super::section::Section;
use super::{Bucket, Filter, Function, stream_of_arn};
use crate::{Error, Result, Start};

const MAX_FILTERS: usize = 10;

#[derive(Debug, Clone)]
pub struct Trigger {
    pub stream: String,
    pub start: Start,
    pub function: Function,
    pub enabled: bool,
    pub batch_size: usize,
    pub batching_window: Duration,
    /// How many calls a shard may have at once.
    pub lanes: usize,
    pub max_retries: Option<u32>,
    pub max_age_ms: Option<u64>,
    pub bisect: bool,
    /// The function's reply says which records failed.
    pub reports_failures: bool,
    /// A record must match one, if there are any.
    pub filters: Vec<Filter>,
    pub tumbling_window_ms: Option<u64>,
    pub on_failure: Option<FailureDestination>,
}

#[derive(Debug, Clone)]
pub enum FailureDestination {
    Stream(String),
    Bucket(Bucket),
}

impl Trigger {
    pub(super) fn read(root: &mut Section) -> Result<Self> {
        let filters =
            root.section("FilterCriteria", |it| it.list("Filters", |it| it.required("Pattern", Filter::parse)))?;
        let on_failure = root.implied_section("DestinationConfig", |destinations| {
            destinations.implied_section("OnFailure", |it| it.parsed("Destination", FailureDestination::parse))
        })?;
        for unsupported in ["MetricsConfig", "ScalingConfig", "LoggingConfig", "ProvisionedPollerConfig"] {
            root.section(unsupported, |_| Ok(()))?;
        }
        let trigger = Self {
            stream: root.required("EventSourceArn", stream_of_arn)?,
            start: read_start(root)?,
            function: root.required("FunctionName", Function::parse)?,
            enabled: root.flag("Enabled", true)?,
            batch_size: root.number("BatchSize", 1..=10_000, 100)? as usize,
            batching_window: Duration::from_secs(root.number("MaximumBatchingWindowInSeconds", 0..=300, 0)? as u64),
            lanes: root.number("ParallelizationFactor", 1..=10, 1)? as usize,
            max_retries: root.number("MaximumRetryAttempts", -1..=10_000, -1)?.try_into().ok(),
            max_age_ms: match root.number("MaximumRecordAgeInSeconds", -1..=604_800, -1)? {
                0 => return Err(root.refuse("MaximumRecordAgeInSeconds", "cannot be 0; -1 means no limit")),
                seconds => (seconds * 1000).try_into().ok(),
            },
            bisect: root.flag("BisectBatchOnFunctionError", false)?,
            reports_failures: match &root.texts("FunctionResponseTypes")?[..] {
                [] => false,
                [only] if only == "ReportBatchItemFailures" => true,
                _ => return Err(root.refuse("FunctionResponseTypes", "can only hold ReportBatchItemFailures")),
            },
            filters: filters.unwrap_or_default(),
            tumbling_window_ms: Some(root.number("TumblingWindowInSeconds", 0..=900, 0)? as u64 * 1000)
                .filter(|ms| *ms > 0),
            on_failure,
        };
        if trigger.filters.len() > MAX_FILTERS {
            return Err(root.refuse("FilterCriteria", format_args!("can hold {MAX_FILTERS} filters")));
        }
        if trigger.tumbling_window_ms.is_some() && trigger.lanes > 1 {
            return Err(
                root.refuse("ParallelizationFactor", "must be 1 with a tumbling window, whose state is the shard's")
            );
        }
        if matches!(&trigger.on_failure, Some(FailureDestination::Stream(name)) if *name == trigger.stream) {
            return Err(Error::invalid(
                "failures cannot go to the stream that the trigger reads: they would fail again",
            ));
        }
        Ok(trigger)
    }
}

impl FailureDestination {
    fn parse(arn: &str) -> Result<Self> {
        let parsed = Bucket::parse(arn).map(Self::Bucket).or_else(|_| stream_of_arn(arn).map(Self::Stream));
        parsed.map_err(|_| Error::invalid("it must be the ARN of a stream, a bucket or a folder"))
    }
}

pub(super) fn read_start(section: &mut Section) -> Result<Start> {
    const TIME: &str = "StartingPositionTimestamp";
    section.required_text("StartingPosition")?;
    let starts = [("LATEST", Some(Start::Latest)), ("TRIM_HORIZON", Some(Start::Oldest)), ("AT_TIMESTAMP", None)];
    if let Some(start) = section.choice("StartingPosition", &starts)? {
        return Ok(start);
    }
    match section.value(TIME).and_then(|seconds| seconds.as_f64()) {
        Some(seconds) if seconds >= 0.0 => Ok(Start::Time((seconds * 1000.0).round() as u64)),
        _ => Err(section.refuse(TIME, "must be a time in seconds since 1970")),
    }
}
