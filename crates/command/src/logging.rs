//! Logs go to standard error, as `TRISTREAM_LOG` and `TRISTREAM_LOG_FORMAT` say.

use std::io::{self, IsTerminal};

use tracing::Level;
use tracing_subscriber::EnvFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;
use tristream_model::REQUEST_LOG;

pub fn start() {
    // The user's directives come last, and win.
    let chosen = std::env::var("TRISTREAM_LOG").unwrap_or_default();
    let filter = EnvFilter::new(format!("info,openraft=off,{REQUEST_LOG}=off,{chosen}"));
    // Below warnings sled logs the rows that it writes, and the access keys are among them.
    let cap = Targets::new().with_default(Level::TRACE).with_target("sled", Level::WARN);
    let logs = tracing_subscriber::fmt().with_env_filter(filter).with_writer(io::stderr);
    match std::env::var("TRISTREAM_LOG_FORMAT").unwrap_or_default().as_str() {
        "json" => logs.json().flatten_event(true).finish().with(cap).init(),
        format => {
            logs.with_ansi(io::stderr().is_terminal()).finish().with(cap).init();
            if !matches!(format, "" | "text") {
                tracing::warn!(format, "TRISTREAM_LOG_FORMAT is neither text nor json");
            }
        }
    }
}
