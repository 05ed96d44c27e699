//! Keeps the history of metrics in a file. What a crash loses of it, the other nodes have.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tristream_metrics::History;
use tristream_model::encoding;

use crate::node::Core;

const FILE: &str = "metrics";
const SAVE_EVERY: Duration = Duration::from_secs(300);

pub(super) async fn run(node: Arc<Core>) {
    if let Err(error) = load(&node).await {
        tracing::warn!(%error, "cannot read the history of metrics; beginning a new one");
    }
    node.history_loaded.store(true, Ordering::Release);
    loop {
        tokio::time::sleep(SAVE_EVERY).await;
        save(&node).await;
    }
}

async fn load(node: &Core) -> io::Result<()> {
    let Some(bytes) = node.log.load_file(FILE).await.map_err(io::Error::other)? else { return Ok(()) };
    let stored: History = node.options.blocking(move || encoding::decode(&bytes)).await??;
    let mut history = node.history.lock().await;
    let newer = std::mem::replace(&mut *history, stored);
    history.absorb(&newer);
    Ok(())
}

pub(crate) async fn save(node: &Core) {
    // The last of the disk is for votes and deletions.
    if !node.history_loaded.load(Ordering::Acquire) || node.cluster.news.is_disk_full() {
        return;
    }
    let history = node.history.clone().lock_owned().await;
    let saving = async {
        let bytes = node.options.blocking(move || encoding::encode(&*history)).await?;
        node.log.save_file(FILE, bytes).await.map_err(io::Error::other)
    };
    if let Err(error) = saving.await {
        tracing::warn!(%error, "cannot save the history of metrics");
    }
}
