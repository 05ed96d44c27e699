//! Tests of the whole product: real `tristream` processes, driven by real clients.

mod api;
mod autoscaling;
mod bad_input;
mod bench;
mod chaos;
mod durability;
mod exactly_once;
mod failover;
mod growth;
mod harness;
mod pipes;
mod repair;
mod resharding;
mod retention;
mod security;
mod servers;
mod streams;
mod subscriptions;
mod throttling;
mod up;
