//! What `tristream` and `tristream-sql` share: the connection's flags, help and completion, output, and exit codes.

pub mod completion;
pub mod connection;
pub mod examples;
pub mod exit;
pub mod logging;
pub mod output;
pub mod units;
