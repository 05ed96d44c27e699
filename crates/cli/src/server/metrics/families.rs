//! Prometheus's name for each series.

use tristream_metrics::{Kind, Metric, Reading, Stat};

use super::page::{Page, Sample};

/// What a family shows of a series.
#[derive(Clone, Copy)]
enum Shape {
    Sum,
    Samples,
    /// The samples that were 0, of those that are 0 or 1.
    Zeros,
    Peak,
    PeakSeconds,
    Times,
}

type Family = (Metric, Shape, &'static str, &'static str);

pub fn add(page: &mut Page, Reading { subject, metric, total, peak }: &Reading) {
    let (prefix, name_label, part_label, families) = of(subject.kind);
    let labels = [(name_label, &*subject.name), (part_label, &*subject.part)];
    let labels: Vec<_> = labels.into_iter().filter(|(label, _)| !label.is_empty()).collect();
    for (_, shape, name, help) in families.iter().filter(|family| family.0 == *metric) {
        let Stat { count, sum, histogram, .. } = total;
        let sample = match shape {
            Shape::Sum => Some(Sample::Counter(*sum)),
            Shape::Samples => Some(Sample::Counter(*count)),
            Shape::Zeros => Some(Sample::Counter(count - sum)),
            Shape::Peak => peak.map(|peak| Sample::Gauge(peak as f64)),
            Shape::PeakSeconds => peak.map(|ms| Sample::Gauge(ms as f64 / 1e3)),
            Shape::Times => histogram.as_deref().map(|counts| Sample::Times { counts, total_micros: *sum }),
        };
        sample.into_iter().for_each(|sample| page.add(&format!("{prefix}_{name}"), help, &labels, sample));
    }
}

/// The families' prefix, the labels for the subject's name and part, and the families.
fn of(kind: Kind) -> (&'static str, &'static str, &'static str, &'static [Family]) {
    use Metric::*;
    use Shape::*;

    const LAG: Family = (Backlog, PeakSeconds, "lag_seconds", "How long the oldest unprocessed record has waited.");
    const READ_LAG: Family = (ReadLag, PeakSeconds, "read_lag_seconds", "How far behind the slowest read was.");
    const TRAFFIC: &[Family] = &[
        (IncomingBytes, Sum, "incoming_bytes_total", "Keys and data stored."),
        (IncomingRecords, Sum, "incoming_records_total", "Records stored."),
        (OutgoingBytes, Sum, "outgoing_bytes_total", "Keys and data given to readers."),
        (OutgoingRecords, Sum, "outgoing_records_total", "Records given to readers."),
        (WritesThrottled, Sum, "throttled_records_total", "Records refused or delayed by a shard's write limit."),
        (ReadsThrottled, Sum, "throttled_reads_total", "Calls refused by a shard's read limit."),
        (PayloadUnits, Sum, "payload_units_total", "Records stored, each in units of 25 KiB."),
        (
            MisroutedRecords,
            Sum,
            "misrouted_records_total",
            "Records in sampled aggregates that belong to another shard.",
        ),
        READ_LAG,
    ];
    const CALLS: &[Family] = &[
        (Success, Samples, "requests_total", "Calls that ended."),
        (Success, Zeros, "failures_total", "Calls that stored no record, or gave no page."),
        (FailedRecords, Sum, "failed_records_total", "Records that were not stored, for other reasons than a limit."),
        (Latency, Times, "duration_seconds", "The time that a call took in the gateway."),
    ];
    const PIPELINE: &[Family] = &[
        (IncomingBytes, Sum, "incoming_bytes_total", "Data put directly."),
        (IncomingRecords, Sum, "incoming_records_total", "Records put directly."),
        (Records, Sum, "records_total", "Records delivered."),
        (FailedRecords, Sum, "failed_records_total", "Records given up, to the error output if there is one."),
        (Setbacks, Sum, "retries_total", "Failures after which it paused and tried again."),
        (Success, Samples, "calls_total", "Calls of the function."),
        (Success, Zeros, "failed_calls_total", "Calls of the function that failed, wholly or in part."),
        (Latency, Times, "duration_seconds", "The time that a call of the function took."),
        LAG,
    ];
    match kind {
        Kind::Stream => ("stream", "stream", "", TRAFFIC),
        Kind::Shard => ("shard", "stream", "shard", TRAFFIC),
        Kind::Call => ("call", "stream", "operation", CALLS),
        Kind::DeliveryCall => ("delivery_call", "delivery", "operation", CALLS),
        Kind::Group => ("group", "stream", "group", &[LAG]),
        Kind::Delivery => ("delivery", "delivery", "", PIPELINE),
        Kind::Trigger => ("trigger", "stream", "trigger", PIPELINE),
        Kind::Consumer => {
            let families = &[
                (Bytes, Sum, "bytes_total", "Keys and data pushed to a registered consumer."),
                (Records, Sum, "records_total", "Records pushed to a registered consumer."),
                (Subscribed, Zeros, "failed_subscriptions_total", "Attempts to subscribe that failed."),
                READ_LAG,
            ];
            ("consumer", "stream", "consumer", families)
        }
        Kind::DeliveryStep => {
            let families = &[
                (Bytes, Sum, "bytes_total", "Data that got through the step."),
                (Records, Sum, "records_total", "Records that got through the step."),
                (Objects, Sum, "objects_total", "Objects written."),
                (Success, Zeros, "failures_total", "Attempts that failed."),
                (Latency, Times, "duration_seconds", "The time that the step took for a batch."),
                LAG,
            ];
            ("delivery_step", "delivery", "step", families)
        }
        Kind::Application => {
            let held_up = &[(HeldUp, Peak, "held_up", "Whether it has a problem, or no worker."), LAG];
            ("application", "", "application", held_up)
        }
        Kind::Door => {
            let families = &[
                (Faults, Samples, "requests_total", "Requests to the client port."),
                (Faults, Sum, "faults_total", "Requests that failed through no fault of the caller."),
                (Denied, Sum, "denied_total", "Requests refused for lack of a key or of a right."),
            ];
            ("api", "", "api", families)
        }
    }
}
