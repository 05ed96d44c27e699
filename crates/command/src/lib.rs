//! What `tristream` and `tristream-sql` share: the connection's flags, output for people, and exit codes.

pub mod connection;
pub mod exit;
pub mod logging;
pub mod output;
pub mod units;
