//! Cuts expired records off a replica's log. Each replica does so by itself, so idle groups stay quiet.

use std::io;

use tristream_model::Position;
use tristream_raft_log::raft::log_id;

use super::ShardReplica;
use super::reading::batches;

impl ShardReplica {
    /// Cuts the log after the last record that arrived before `horizon_ms`.
    pub async fn cut_expired(&self, horizon_ms: u64) -> io::Result<()> {
        let (log, records_end) = (&self.replica.log, self.machine.state().contents.records_end);
        if records_end == Position::default() || records_end.index < log.first_index() {
            return Ok(());
        }
        let first_retained = log.seek_time(horizon_ms).await.map_err(io::Error::other)?;
        // Cutting only at a record lets a reader learn exactly whether it missed any.
        for index in (log.first_index()..first_retained.min(records_end.index + 1)).rev() {
            let entries = self.replica.read(index..index + 1, 0).await.map_err(io::Error::other)?;
            let Some(entry) = entries.first() else { break };
            let count: usize = batches(entry)?.iter().map(|(count, _)| count).sum();
            if count > 0 {
                self.machine.set_cut(log_id(entry.id), Position::before_record(index, count as u32));
                return self.replica.raft.trigger().snapshot().await.map_err(io::Error::other);
            }
        }
        Ok(())
    }
}
