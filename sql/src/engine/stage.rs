//! A part of a plan that keeps nothing between batches.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::execution_plan::reset_plan_states;
use datafusion::physical_plan::{ExecutionPlan, collect};

use crate::table::Feed;

pub type Plan = Arc<dyn ExecutionPlan>;

pub struct Stage {
    pub plan: Plan,
    pub feed: Feed,
    pub context: Arc<TaskContext>,
}

impl Stage {
    /// All of `plan` that lies above `node`, whose output it is then fed with.
    pub fn above(plan: &Plan, node: &Plan, context: Arc<TaskContext>) -> Result<Self> {
        let feed = Feed::new(node.schema());
        let cut = plan.clone().transform_down(|it| match Arc::ptr_eq(&it, node) {
            true => Ok(Transformed::new(feed.plan(None)?, true, TreeNodeRecursion::Jump)),
            false => Ok(Transformed::no(it)),
        })?;
        Ok(Self { plan: cut.data, feed, context })
    }

    pub async fn run(&self, rows: RecordBatch) -> Result<Vec<RecordBatch>> {
        self.feed.give(Some(rows));
        let results = collect(reset_plan_states(self.plan.clone())?, self.context.clone()).await;
        self.feed.give(None);
        Ok(results?.into_iter().filter(|rows| rows.num_rows() > 0).collect())
    }
}
