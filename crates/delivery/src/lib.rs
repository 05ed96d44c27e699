//! The workers behind delivery streams and function triggers. Each pipeline is a managed consumer
//! group, and every node joins it, so the work spreads over the nodes and fails over with the leases.

mod engine;
mod outside;
mod streams;
mod supervisor;
mod trigger;

pub use outside::{AwsAccess, AwsCredentials, HostPattern, Reach};
pub use supervisor::{Registry, run, vet};
