//! What streaming adds to DataFusion: windows, watermarks, and state that can be saved.

mod grouping;
mod groups;
mod outline;
mod query;
mod sliding;
mod stage;
mod targets;
mod watermark;
mod windows;

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::ipc::reader::StreamReader;
use datafusion::arrow::ipc::writer::StreamWriter;
use datafusion::catalog::MemTable;
use datafusion::common::TableReference;
use futures::TryStreamExt;
use serde::{Deserialize, Serialize};
use tristream_client::v1::{Page, Shard};
use tristream_client::{Client, ShardId, UserRecord, unpack};

pub use query::Reject;
pub use watermark::Patience;
pub use windows::{Shape, Window};

use crate::script::{Mistake, Text};
use crate::session;
use crate::table::{Decoder, Feed, Misfit, Misfits, StreamTable, Table};
use query::Query;
use watermark::{News, Watermark};

pub struct Setup<'a> {
    pub client: &'a Client,
    pub sql: &'a Text,
    pub input: Arc<Table>,
    pub references: Vec<Arc<Table>>,
    /// The names whose statements are run; `None` stands for a bare query.
    pub outputs: &'a [Option<&'a str>],
    pub patience: Patience,
    pub memory_limit: usize,
    /// The input will end, and no window closes before that.
    pub ends: bool,
}

/// A script's queries over one input stream.
pub struct Job {
    decoder: Decoder,
    /// Each with the place of its output in [`Setup::outputs`].
    queries: Vec<(usize, Query, Watermark)>,
    patience: Patience,
    memory_limit: usize,
    /// What the state took when it was last compacted.
    compact_bytes: usize,
    /// Records of the reference tables that are no rows.
    pub reference_misfits: Arc<Misfits>,
}

#[derive(Default)]
pub struct Harvest {
    pub records: u64,
    /// By output.
    pub results: Vec<(usize, RecordBatch)>,
    /// With no record, if it was a window's result that failed.
    pub rejects: Vec<(Option<UserRecord>, Reject)>,
}

/// One query's state. It is stored.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Saved {
    closed_at: i64,
    watermark: Watermark,
    /// In Arrow's IPC format.
    rows: Option<Bytes>,
}

impl Job {
    /// Reads the reference tables. The job expects the pages of a subscription from the stream's start or a time.
    pub async fn new(
        Setup { client, sql, input, references, outputs, patience, memory_limit, ends }: Setup<'_>,
    ) -> Result<Self> {
        let known: Vec<&str> = references
            .iter()
            .chain([&input])
            .flat_map(|table| table.names())
            .chain(outputs.iter().flatten().copied())
            .collect();
        let script = sql.script(&known, !ends)?;
        let (session, windows) = (session::new(&script, memory_limit, true)?, script.windows.clone());
        let (feed, reference_misfits) = (Feed::new(input.schema.clone()), Arc::<Misfits>::default());
        session.register_table(TableReference::bare(&*input.name), Arc::new(feed.clone()))?;
        let mut room = memory_limit / 2;
        for table in references {
            let source =
                StreamTable { client: client.clone(), table: table.clone(), misfits: reference_misfits.clone() };
            let mut scan = session.read_table(Arc::new(source))?.execute_stream().await?;
            let mut rows = Vec::new();
            while let Some(batch) = scan.try_next().await? {
                room = room
                    .checked_sub(batch.get_array_memory_size())
                    .context("the reference tables take over half of the memory limit")?;
                rows.push(batch);
            }
            session.register_table(
                TableReference::bare(&*table.name),
                Arc::new(MemTable::try_new(table.schema.clone(), vec![rows])?),
            )?;
        }

        let (first_shards, mut queries) = (first_shards(&client.list_shards(&input.stream).await?)?, Vec::new());
        for (into, plan) in targets::plan(&session, script).await? {
            for output in (0..outputs.len()).filter(|at| outputs[*at] == into.as_deref()) {
                let mut query = Query::new(&session, &plan, &feed, &windows, ends).await.map_err(Mistake::from)?;
                query.on_arrival &= !input.hides_arrival_time(sql);
                queries.push((output, query, Watermark::new(&first_shards)));
            }
        }
        if let Some(unfilled) = (0..outputs.len()).find(|at| !queries.iter().any(|(output, ..)| output == at)) {
            anyhow::bail!("no statement inserts into the output {}", outputs[unfilled].unwrap_or_default());
        }
        let decoder = Decoder::new(input.clone(), input.wanted(Some(&feed.scanned()))?);
        Ok(Self { decoder, queries, patience, memory_limit, compact_bytes: 0, reference_misfits })
    }

    /// For a subscription from the latest record, which reads no closed shard.
    pub fn begin_at(&mut self, shards: &[ShardId]) {
        self.queries.iter_mut().for_each(|(_, _, watermark)| *watermark = Watermark::new(shards));
    }

    pub async fn take(&mut self, mut page: Page, harvest: &mut Harvest) -> Result<()> {
        let (shard, mut records, mut misfits) = (page.shard_id.parse()?, unpack(&mut page), Vec::new());
        let children = page.child_shard_ids.iter().map(|id| id.parse()).collect::<Result<_, _>>()?;
        let news = News {
            last_arrival_ms: records.last().map(|record| record.arrival_ms),
            confirmed_ms: Some(page.confirmed_ms).filter(|ms| *ms > 0),
            ended: page.shard_ended.then_some(children),
        };
        if page.skipped_expired {
            harvest.rejects.push((None, Reject::Failed(format!("records of {shard} expired before they were read"))));
        }
        harvest.records += records.len() as u64;
        let rows = self.decoder.decode(&page.shard_id, &mut records, &mut misfits)?;
        harvest.rejects.extend(misfits.into_iter().map(|Misfit { record, why }| (Some(record), Reject::Failed(why))));
        for (output, query, watermark) in &mut self.queries {
            let taken = query.take(&rows, news.latest_credible()).await?;
            harvest.results.extend(taken.results.into_iter().map(|rows| (*output, rows)));
            harvest.rejects.extend(taken.rejects.into_iter().map(|(row, why)| (Some(records[row].clone()), why)));
            match query.on_arrival {
                true => watermark.note_arrival(shard, &news),
                false => watermark.note_events(shard, &news, taken.newest, self.patience),
            }
        }
        Ok(())
    }

    /// Whether the state has grown so much that windows should be closed now.
    pub fn has_grown(&self) -> bool {
        self.bytes() > (2 * self.compact_bytes).max(16 << 20).min(self.memory_limit)
    }

    /// Closes the windows that their watermarks have passed.
    pub async fn close(&mut self, harvest: &mut Harvest) -> Result<()> {
        self.close_at(harvest, Watermark::time).await
    }

    /// Makes room, and closes nothing.
    pub async fn compact(&mut self) -> Result<()> {
        self.close_at(&mut Harvest::default(), |_| None).await
    }

    pub async fn finish(&mut self, harvest: &mut Harvest) -> Result<()> {
        self.close_at(harvest, |_| Some(i64::MAX)).await
    }

    async fn close_at(&mut self, harvest: &mut Harvest, time: fn(&Watermark) -> Option<i64>) -> Result<()> {
        let compact = self.has_grown();
        for (output, query, watermark) in &mut self.queries {
            let (results, failures) =
                query.close(query.closed_at.max(time(watermark).unwrap_or(i64::MIN)), compact).await?;
            harvest.results.extend(results.into_iter().map(|rows| (*output, rows)));
            harvest.rejects.extend(failures.into_iter().map(|why| (None, Reject::Failed(why))));
        }
        let (bytes, limit) = (self.bytes(), self.memory_limit);
        self.compact_bytes = if compact { bytes } else { self.compact_bytes.min(bytes) };
        ensure!(
            bytes <= limit,
            "the open windows take more than the memory limit of {} MiB; raise --memory-limit",
            limit >> 20
        );
        Ok(())
    }

    fn bytes(&self) -> usize {
        self.queries.iter().map(|(_, query, _)| query.bytes()).sum()
    }

    pub fn save(&mut self) -> Result<Vec<Saved>> {
        let encode = |rows: RecordBatch| {
            let mut writer = StreamWriter::try_new(Vec::new(), &rows.schema())?;
            writer.write(&rows)?;
            writer.into_inner().map(Bytes::from)
        };
        let save = |(_, query, watermark): &mut (usize, Query, Watermark)| {
            Ok(Saved {
                closed_at: query.closed_at,
                watermark: watermark.clone(),
                rows: query.snapshot()?.map(encode).transpose()?,
            })
        };
        self.queries.iter_mut().map(save).collect()
    }

    /// Into a new job of the same script. `listed` are the shards that have not expired since.
    pub fn restore(&mut self, saved: Vec<Saved>, listed: &[ShardId]) -> Result<()> {
        ensure!(saved.len() == self.queries.len(), "the checkpoint belongs to other code");
        for ((_, query, watermark), saved) in self.queries.iter_mut().zip(saved) {
            (query.closed_at, *watermark) = (saved.closed_at, saved.watermark);
            watermark.keep_only(listed);
            if let Some(bytes) = saved.rows {
                StreamReader::try_new(&bytes[..], None)?.try_for_each(|rows| query.restore(rows?))?;
            }
        }
        Ok(())
    }
}

/// Those with no parent left.
fn first_shards(listed: &[Shard]) -> Result<Vec<ShardId>> {
    let is_listed = |id: &String| listed.binary_search_by(|shard| shard.id.cmp(id)).is_ok();
    Ok(listed
        .iter()
        .filter(|it| !it.parent_ids.iter().any(is_listed))
        .map(|it| it.id.parse())
        .collect::<Result<_, _>>()?)
}
