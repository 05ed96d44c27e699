//! Keys, TLS and encryption. The AWS door's part is in `tests/clients/`, where real clients sign.

mod certificates;
mod encryption;
mod keys;
mod rights;
mod start_up;

use std::fs;
use std::path::Path;

use crate::harness::{Cluster, files_under};

/// Whether any file under `folder` holds `needle`.
fn lies_in(folder: &Path, needle: &[u8]) -> bool {
    files_under(folder).iter().any(|path| memchr::memmem::find(&fs::read(path).unwrap(), needle).is_some())
}

async fn await_log(cluster: &Cluster, server: usize, words: &str) {
    crate::harness::eventually(&format!("the log says {words:?}"), async || cluster.log(server).contains(words)).await;
}
