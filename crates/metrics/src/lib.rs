//! One set of counters for Prometheus, CloudWatch and the console. Nothing here does I/O or reads a clock.
//!
//! Each process counts in its [`Meters`], which Prometheus reads. Every few seconds it sends what is new,
//! as a [`Report`], to every node, whose [`History`] thus covers the whole cluster.

mod history;
mod meters;
mod series;
mod stat;

pub use history::{History, Points, Span, fuller};
pub use meters::{Meter, Meters, Reading, Report};
pub use series::{Kind, Metric, SHARD_METRICS, Series, Subject};
pub use stat::{Histogram, Stat};
