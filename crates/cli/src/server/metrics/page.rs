//! Gathers samples into Prometheus's families.

use std::collections::BTreeMap;

use prometheus::TextEncoder;
use prometheus::proto::{self, LabelPair, MetricFamily, MetricType};
use tristream_metrics::Histogram;

pub enum Sample<'a> {
    Counter(u64),
    Gauge(f64),
    Times { counts: &'a Histogram, total_micros: u64 },
}

#[derive(Default)]
pub struct Page(BTreeMap<String, MetricFamily>);

impl Page {
    pub fn add(&mut self, name: &str, help: &str, labels: &[(&str, &str)], sample: Sample<'_>) {
        let pair = |&(name, value): &(&str, &str)| {
            let mut pair = LabelPair::default();
            pair.set_name(name.into());
            pair.set_value(value.into());
            pair
        };
        let mut metric = proto::Metric::from_label(labels.iter().map(pair).collect());
        let kind = sample.fill(&mut metric);
        let family = self.0.entry(name.into()).or_insert_with(|| {
            let mut family = MetricFamily::default();
            family.set_name(format!("tristream_{name}"));
            family.set_help(help.into());
            family.set_field_type(kind);
            family
        });
        family.mut_metric().push(metric);
    }

    pub fn into_text(self) -> prometheus::Result<String> {
        TextEncoder.encode_to_string(&self.0.into_values().collect::<Vec<_>>())
    }
}

impl Sample<'_> {
    fn fill(self, metric: &mut proto::Metric) -> MetricType {
        match self {
            Self::Counter(value) => {
                let mut counter = proto::Counter::default();
                counter.set_value(value as f64);
                metric.set_counter(counter);
                MetricType::COUNTER
            }
            Self::Gauge(value) => {
                let mut gauge = proto::Gauge::default();
                gauge.set_value(value);
                metric.set_gauge(gauge);
                MetricType::GAUGE
            }
            Self::Times { counts, total_micros } => {
                let bucket = |(micros, count)| {
                    let mut bucket = proto::Bucket::default();
                    bucket.set_upper_bound(micros as f64 / 1e6);
                    bucket.set_cumulative_count(count);
                    bucket
                };
                let mut histogram = proto::Histogram::default();
                histogram.set_bucket(counts.cumulative().map(bucket).collect());
                histogram.set_sample_count(counts.count());
                histogram.set_sample_sum(total_micros as f64 / 1e6);
                metric.set_histogram(histogram);
                MetricType::HISTOGRAM
            }
        }
    }
}
