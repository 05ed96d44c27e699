//! Counts each call, and answers questions about the cluster's history.

mod calls;
mod faults;
mod queries;
mod survey;
mod usage;

pub(crate) use calls::{StreamMeters, put_samples};
pub(crate) use faults::FaultLog;
pub use queries::{Listing, OwnMetrics, Past};
pub use usage::{StreamUsage, Usage};
