//! A table that holds whatever it was last given, so that one plan can run on batch after batch.

use std::collections::BTreeSet;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use parking_lot::Mutex;

#[derive(Debug, Clone)]
pub struct Feed {
    schema: SchemaRef,
    batch: Arc<Mutex<Option<RecordBatch>>>,
    /// The columns that its scans read. A batch has these only, in this order.
    scanned: Arc<Mutex<BTreeSet<usize>>>,
}

#[derive(Debug)]
struct Scan {
    feed: Feed,
    projection: Vec<usize>,
    schema: SchemaRef,
}

impl Feed {
    pub fn new(schema: SchemaRef) -> Self {
        Self { schema, batch: Arc::default(), scanned: Arc::default() }
    }

    pub fn plan(&self, projection: Option<&[usize]>) -> Result<Arc<dyn ExecutionPlan>> {
        let projection = projection.map_or_else(|| (0..self.schema.fields().len()).collect(), <[_]>::to_vec);
        self.scanned.lock().extend(&projection);
        let schema = Arc::new(self.schema.project(&projection)?);
        let scan = Arc::new(Scan { feed: self.clone(), projection, schema: schema.clone() });
        Ok(Arc::new(StreamingTableExec::try_new(schema, vec![scan], None, [], false, None)?))
    }

    pub fn scanned(&self) -> Vec<usize> {
        self.scanned.lock().iter().copied().collect()
    }

    pub fn give(&self, batch: Option<RecordBatch>) {
        *self.batch.lock() = batch;
    }
}

impl PartitionStream for Scan {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let scanned = self.feed.scanned.lock();
        let projected = self.feed.batch.lock().as_ref().map(|batch| {
            let columns = self.projection.iter().map(|at| batch.column(scanned.range(..at).count()).clone()).collect();
            let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
            RecordBatch::try_new_with_options(self.schema.clone(), columns, &options).map_err(DataFusionError::from)
        });
        Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), futures::stream::iter(projected)))
    }
}

#[async_trait]
impl TableProvider for Feed {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    async fn scan(
        &self,
        _: &dyn Session,
        projection: Option<&[usize]>,
        _: &[Expr],
        _: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        self.plan(projection)
    }
}
