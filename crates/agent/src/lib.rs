//! Follows log files into a stream.
