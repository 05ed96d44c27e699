//! Tests of the whole product: real `tristream` processes, driven by real clients.

mod agent;
mod api;
mod autoscaling;
mod bad_input;
mod bench;
mod chaos;
mod durability;
mod exactly_once;
mod failover;
mod groups;
mod growth;
mod harness;
mod observing;
mod pipelines;
mod pipes;
mod producer;
mod repair;
mod resharding;
mod retention;
mod security;
mod servers;
mod streams;
mod subscriptions;
mod throttling;
mod up;
