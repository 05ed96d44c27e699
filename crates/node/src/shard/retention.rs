//! Cuts expired records off a replica's log. Each replica does so by itself, so idle groups stay quiet.

use std::io;

use tristream_model::Position;
use tristream_raft_log::ReadError;
use tristream_raft_log::raft::log_id;

use super::ShardReplica;
use super::entry::StoredRecords;

const MORE_THAN_AN_ENTRY_HOLDS: usize = 1_000_000;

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
            let Some(id) = log.id_at(index) else { break };
            let (count, time_ms, total_bytes) = match log.read(index..index + 1, 0).await {
                // An expired entry is not worth repairing, and the other zones may have cut it off already.
                Err(ReadError::Damaged(_)) => (MORE_THAN_AN_ENTRY_HOLDS, horizon_ms, 0),
                read => match read?.first() {
                    Some(entry) => StoredRecords::of(entry).map(|it| (it.count(), entry.time_ms, it.total_bytes))?,
                    None => continue,
                },
            };
            if count > 0 {
                self.machine.set_cut(log_id(id), Position::before_record(index, count as u32), time_ms, total_bytes);
                return self.replica.raft.trigger().snapshot().await.map_err(io::Error::other);
            }
        }
        Ok(())
    }
}
