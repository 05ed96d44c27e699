//! The producer library.
