//! The log's promises, tested through its public interface in one binary.

mod adapters;
mod basics;
mod crashes;
mod damage;
mod model;
mod space;
mod support;
