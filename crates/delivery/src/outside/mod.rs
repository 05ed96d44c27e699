//! Everything beyond the cluster that a pipeline touches. Each handle on it comes from a [`Permit`],
//! which gives out only what the operator's [`Reach`] allows.

mod aws;
mod body;
mod folder;
mod function;
mod reach;
mod store;
mod web;

pub use aws::{AwsAccess, AwsCredentials};
pub use reach::{HostPattern, Reach};

pub(crate) use aws::AwsService;
pub(crate) use body::Body;
pub(crate) use function::{Callee, Fault};
pub(crate) use reach::Permit;
pub(crate) use store::{Location, Object, Stores};
pub(crate) use web::{Host, excerpt, root_cause};
