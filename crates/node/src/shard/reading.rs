//! Serves pages of committed records, from any replica.

use std::io;
use std::pin::pin;
use std::time::Duration;

use bytes::Bytes;
use tristream_model::batch::Records;
use tristream_model::stream::Stream;
use tristream_model::{Error, ErrorKind, Position, RequestId};
use tristream_raft_log::{Entry, ReadError};

use super::ShardReplica;
use super::entry::{Cipher, StoredRecords};
use crate::messages::{Page, Payload, Read, ReadFrom, Refusal, Run};
use crate::node::Core;

/// A guess at a record's size, until the page has shown one.
const ASSUMED_RECORD_BYTES: usize = 1024;

/// A page in the making.
struct Filling {
    page: Page,
    limits: Read,
    records: u32,
    bytes: usize,
    full: bool,
}

impl ShardReplica {
    pub async fn read(&self, node: &Core, stream: &Stream, read: Read, request: RequestId) -> Result<Page, Refusal> {
        let limits = stream.rate_limits().filter(|_| read.metered);
        if let Some(scale) = limits {
            self.replica.role.leads_in().ok_or(Refusal::NotLeader)?;
            self.read_account.lock().admit(scale, node.uptime()).map_err(|wait| {
                let message = format!("shard {} of stream {} is over its read limit", self.id, self.stream);
                Error::new(ErrorKind::Throttled, message).retry_after(wait)
            })?;
        }
        let is_ahead = |tip: Position| matches!(read.from, ReadFrom::Gap(gap) if gap > tip);
        if read.confirm || read.from == ReadFrom::Latest || is_ahead(self.tip()) {
            self.replica.catch_up().await?;
            if is_ahead(self.tip()) {
                return Err(
                    Error::invalid(format!("that sequence number lies beyond the end of shard {}", self.id)).into()
                );
            }
        }
        let horizon_ms = stream.horizon_ms(node.cluster.majority_ms().ok_or(Refusal::NotLeader)?);
        let cipher = stream.data_key.as_ref().map(|_| self.cipher(node, stream)).transpose()?;
        let _turn = node.page_turns.acquire().await;
        let Filling { mut page, bytes, .. } = self.fill(read, horizon_ms, cipher).await.map_err(|error| {
            tracing::error!(%request, stream = %self.stream, shard = %self.id, %error, "cannot read a shard");
            Refusal::Busy
        })?;
        page.bytes = bytes as u64;
        if page.next < page.tip {
            let newest_read = page.runs.last().map(|run| run.time_ms);
            page.lag_ms = newest_read.map_or(0, |time_ms| node.cluster.now_ms().saturating_sub(time_ms)).max(1);
        }
        if let Some(scale) = limits {
            self.read_account.lock().charge(bytes, scale, node.uptime());
        }
        Ok(page)
    }

    /// Whether, within `wait`, there is a record from `from` on, or the shard has ended.
    pub async fn await_records(&self, from: Position, wait: Duration) -> bool {
        self.replica.note_subscriber();
        let has_news = || {
            let state = self.machine.state();
            state.contents.records_end > from || state.contents.seal_index.is_some()
        };
        let waiting = async {
            loop {
                let advanced = pin!(self.machine.advanced.notified());
                if has_news() {
                    return;
                }
                advanced.await;
            }
        };
        tokio::time::timeout(wait, waiting).await.is_ok()
    }

    fn tip(&self) -> Position {
        Position::before_entry(self.machine.state().next_index())
    }

    async fn fill(&self, read: Read, horizon_ms: u64, cipher: Option<&Cipher>) -> io::Result<Filling> {
        let (tip, records_end, sealed) = {
            let state = self.machine.state();
            let end = state.contents.seal_index.unwrap_or(state.next_index());
            (Position::before_entry(end), state.contents.records_end, state.contents.seal_index.is_some())
        };
        let next = match read.from {
            ReadFrom::Oldest => Position::default(),
            ReadFrom::Latest => tip,
            ReadFrom::Gap(gap) => gap,
        };
        let page = Page { next, tip, sealed, ..Page::default() };
        let mut filling = Filling { page, limits: read, records: 0, bytes: 0, full: false };
        let has_position = next > Position::default();
        let owed_from_ms = read.owed_from_ms.map(|owed_ms| owed_ms.max(read.not_before_ms)).filter(|_| !has_position);
        let reports_expiry = has_position || owed_from_ms.is_some();
        let earliest_ms = horizon_ms.max(read.not_before_ms);
        if !has_position && records_end > next {
            filling.page.next = self.seek(earliest_ms.min(owed_from_ms.unwrap_or(u64::MAX))).await?;
            let expired_ms = self.machine.state().contents.expired_ms;
            filling.page.skipped_expired = owed_from_ms.is_some_and(|owed_ms| expired_ms >= owed_ms);
        }

        while !filling.full && filling.page.next < records_end {
            let next = filling.page.next;
            let range = next.index..records_end.index + 1;
            let entries = match self.replica.read(range, filling.bytes_worth_reading()).await {
                Ok(entries) if entries.is_empty() => return Err(io::Error::other("an applied entry is missing")),
                Ok(entries) => entries,
                // The next page can say that something was skipped; this one has no place for that.
                Err(ReadError::Purged) if filling.records > 0 => break,
                Err(ReadError::Purged) => {
                    let first_index = self.replica.log.first_index();
                    let expired_end = self.machine.state().contents.expired_end;
                    let had_read_all = expired_end.index + 1 == first_index && next >= expired_end;
                    filling.page.skipped_expired |= reports_expiry && !had_read_all;
                    filling.page.next = Position::before_entry(first_index);
                    continue;
                }
                Err(error) => return Err(io::Error::other(error)),
            };
            for entry in &entries {
                let stored = StoredRecords::of(entry)?;
                let count = stored.count();
                if entry.time_ms >= earliest_ms || count == 0 {
                    filling.take(entry, stored.pieces(cipher)?, stored.encrypted);
                } else {
                    let unread = count > filling.page.next.offset() as usize && entry.time_ms >= read.not_before_ms;
                    filling.page.skipped_expired |= reports_expiry && unread;
                    filling.page.next = Position::before_entry(entry.id.index + 1);
                    if unread || entry.time_ms < read.not_before_ms {
                        filling.page.next = filling.page.next.max(self.seek(earliest_ms).await?);
                        break;
                    }
                }
                if filling.full {
                    break;
                }
            }
        }
        if filling.page.next >= records_end {
            filling.page.next = tip.max(next);
        }
        Ok(filling)
    }

    async fn seek(&self, time_ms: u64) -> io::Result<Position> {
        self.replica.log.seek_time(time_ms).await.map(Position::before_entry).map_err(io::Error::other)
    }
}

impl Filling {
    fn bytes_worth_reading(&self) -> usize {
        let per_record = self.bytes.checked_div(self.records as usize).unwrap_or(ASSUMED_RECORD_BYTES) + 64;
        let by_records = (self.limits.max_records - self.records) as usize * per_record;
        by_records.min((self.limits.max_bytes as usize).saturating_sub(self.bytes))
    }

    /// Adds the entry's records from the page's position on, as far as they fit.
    fn take(&mut self, entry: &Entry, batches: Vec<(usize, Bytes)>, encrypted: bool) {
        let (index, skip) = (entry.id.index, self.page.next.offset() as usize);
        let mut offset = 0;
        for (count, bytes) in batches {
            let skipped = skip.saturating_sub(offset).min(count);
            let mut records = Records(&bytes);
            if skipped < count {
                records.by_ref().take(skipped).for_each(drop);
                let start = bytes.len() - records.0.len();
                let (mut end, mut taken) = (start, 0);
                for record in records {
                    let too_big = self.records > 0 && self.bytes + record.size() > self.limits.max_bytes as usize;
                    self.full = too_big || self.records == self.limits.max_records;
                    if self.full {
                        break;
                    }
                    (end, taken) = (end + record.encoded_len(), taken + 1);
                    (self.records, self.bytes) = (self.records + 1, self.bytes + record.size());
                }
                let first = (offset + skipped) as u32;
                if taken > 0 {
                    let records = Payload::new(bytes.slice(start..end));
                    self.page.runs.push(Run {
                        index,
                        offset: first,
                        count: taken,
                        time_ms: entry.time_ms,
                        encrypted,
                        records,
                    });
                }
                if self.full {
                    self.page.next = Position::before_record(index, first + taken);
                    return;
                }
            }
            offset += count;
        }
        self.page.next = Position::before_entry(index + 1);
        self.full = self.records > 0
            && (self.records == self.limits.max_records || self.bytes >= self.limits.max_bytes as usize);
    }
}
