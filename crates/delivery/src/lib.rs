//! Delivery streams and function triggers.
