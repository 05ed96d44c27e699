//! What every fault test shares: a [`Workload`] that writes and reads through a [`Door`], and the
//! [`History`] that judges what it was told. `docs/guarantees.md` says how to run the tests.

mod door;
mod endpoints;
mod history;
mod workload;

pub use door::{Answer, Door, Member, Page, Record, Stamp, StreamPlan};
pub use endpoints::Endpoints;
pub use history::{History, Holding, Reader, Summary};
pub use workload::{Plan, Workload};
