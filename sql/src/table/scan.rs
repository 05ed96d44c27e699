//! Scans a stream's retained records, several shards at once.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{DataType, SchemaRef, TimeUnit};
use datafusion::catalog::{Session, TableProvider};
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{BinaryExpr, Expr, Operator, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use datafusion::scalar::ScalarValue;
use futures::{Stream, StreamExt, TryStreamExt};
use parking_lot::Mutex;
use tristream_client::v1::Page;
use tristream_client::{Client, ErrorKind, ShardId, Start, SubscribeOptions, unpack};

use super::{Decoder, Meta, Misfit, Part, Table};

const MISFITS_SHOWN: usize = 3;

/// The records that a query had to leave out.
#[derive(Debug, Default)]
pub struct Misfits(Mutex<(u64, Vec<String>)>);

impl Misfits {
    pub fn note(&self, stream: &str, Misfit { record, why }: &Misfit) {
        let (count, first) = &mut *self.0.lock();
        *count += 1;
        if first.len() < MISFITS_SHOWN {
            first.push(format!("{stream} {}: {why}", String::from_utf8_lossy(&record.sequence_number)));
        }
    }

    pub fn count(&self) -> u64 {
        self.0.lock().0
    }

    pub fn first(&self) -> Vec<String> {
        self.0.lock().1.clone()
    }
}

#[derive(Debug, Clone)]
pub struct StreamTable {
    pub client: Client,
    pub table: Arc<Table>,
    pub misfits: Arc<Misfits>,
}

/// Some of the shards, one after another.
#[derive(Debug, Clone)]
struct Scan {
    source: StreamTable,
    shards: Vec<ShardId>,
    wanted: Vec<usize>,
    schema: SchemaRef,
    /// Inclusive bounds on the arrival time.
    span_ms: (u64, u64),
}

/// A shard's pages, as far as it reaches now.
pub(super) fn pages(
    client: Client,
    stream: String,
    shard: ShardId,
    start: Start,
) -> impl Stream<Item = tristream_client::Result<Page>> {
    let options = SubscribeOptions { shard: Some(shard), start, stop_at_tip: true, resume: Vec::new() };
    let pages = futures::stream::try_unfold(
        (None, client, stream, options),
        async |(subscription, client, stream, options)| {
            let mut subscription = match subscription {
                Some(subscription) => subscription,
                None => match client.subscribe(&stream, options.clone()).await {
                    // The shard has just expired, unless its stream is gone.
                    Err(error) if error.kind == ErrorKind::NotFound => {
                        return client.describe_stream(&stream).await.map(|_| None);
                    }
                    subscribed => subscribed?,
                },
            };
            Ok(subscription.next().await?.map(|page| (page, (Some(subscription), client, stream, options))))
        },
    );
    Box::pin(pages)
}

fn external(error: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> DataFusionError {
    DataFusionError::External(error.into())
}

impl Scan {
    fn batches(self) -> impl Stream<Item = Result<RecordBatch>> {
        let Self { source: StreamTable { client, table, misfits }, shards, wanted, span_ms: (from_ms, to_ms), .. } =
            self;
        let (mut decoder, stream) = (Decoder::new(table.clone(), wanted), table.stream.clone());
        let of_shard = move |shard| {
            let is_in_span = move |page: &Page| page.records.first().is_none_or(|first| first.arrival_ms <= to_ms);
            pages(client.clone(), stream.clone(), shard, Start::Time(from_ms))
                .try_take_while(move |page| std::future::ready(Ok(is_in_span(page))))
        };
        futures::stream::iter(shards).flat_map(of_shard).map(move |page| {
            let (mut page, mut unfit) = (page.map_err(external)?, Vec::new());
            let mut records = unpack(&mut page);
            let batch = decoder.decode(&page.shard_id, &mut records, &mut unfit)?;
            unfit.iter().for_each(|misfit| misfits.note(&table.stream, misfit));
            Ok(batch)
        })
    }
}

impl PartitionStream for Scan {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), self.clone().batches()))
    }
}

impl StreamTable {
    /// The arrival times that a condition on them leaves, rounded outwards.
    fn span_of(&self, filter: &Expr) -> Option<(u64, u64)> {
        let Expr::BinaryExpr(BinaryExpr { left, op, right }) = filter else { return None };
        let (column, op, time) = match (&**left, &**right) {
            (column, Expr::Literal(time, _)) => (column, *op, time),
            (Expr::Literal(time, _), column) => (column, op.swap()?, time),
            _ => return None,
        };
        let column = match column {
            Expr::Cast(cast) if cast.field.data_type() == &DataType::Timestamp(TimeUnit::Nanosecond, None) => {
                &*cast.expr
            }
            other => other,
        };
        let part = &self.table.parts[self.table.schema.index_of(&column.try_as_col()?.name).ok()?];
        let ms = match time.cast_to(&DataType::Timestamp(TimeUnit::Millisecond, None)) {
            Ok(ScalarValue::TimestampMillisecond(Some(ms), _)) if matches!(part, Part::Meta(Meta::ArrivalTime)) => {
                ms.max(0) as u64
            }
            _ => return None,
        };
        match op {
            Operator::Gt | Operator::GtEq => Some((ms, u64::MAX)),
            Operator::Lt | Operator::LtEq => Some((0, ms)),
            Operator::Eq => Some((ms, ms)),
            _ => None,
        }
    }
}

#[async_trait]
impl TableProvider for StreamTable {
    fn schema(&self) -> SchemaRef {
        self.table.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> Result<Vec<TableProviderFilterPushDown>> {
        let support = |filter: &&Expr| match self.span_of(filter) {
            Some(_) => TableProviderFilterPushDown::Inexact,
            None => TableProviderFilterPushDown::Unsupported,
        };
        Ok(filters.iter().map(support).collect())
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&[usize]>,
        filters: &[Expr],
        _: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let wanted = self.table.wanted(projection).map_err(external)?;
        let schema = Arc::new(self.table.schema.project(&wanted)?);
        let spans = filters.iter().filter_map(|filter| self.span_of(filter));
        let (from_ms, to_ms) = spans.fold((0, u64::MAX), |(from, to), span| (from.max(span.0), to.min(span.1)));
        // The cluster refuses to seek into the future.
        let now_ms = std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64;
        let span_ms = (from_ms.min(now_ms), to_ms);
        let listed = self.client.list_shards(&self.table.stream).await.map_err(external)?;
        let shards: Vec<ShardId> =
            listed.iter().map(|shard| shard.id.parse()).collect::<Result<_, _>>().map_err(external)?;
        let count = session.config().target_partitions().clamp(1, shards.len().max(1));
        let scan = |first| -> Arc<dyn PartitionStream> {
            let shards = shards.iter().copied().skip(first).step_by(count).collect();
            Arc::new(Scan { source: self.clone(), shards, wanted: wanted.clone(), schema: schema.clone(), span_ms })
        };
        Ok(Arc::new(StreamingTableExec::try_new(
            schema.clone(),
            (0..count).map(scan).collect(),
            None,
            [],
            false,
            None,
        )?))
    }
}
