//! DataFusion's hash table and accumulators, for the groups of one aggregate.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, BooleanArray, RecordBatch};
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::error::Result;
use datafusion::logical_expr::{EmitTo, GroupsAccumulator};
use datafusion::physical_expr::GroupsAccumulatorAdapter;
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_plan::aggregates::group_values::{GroupValues, new_group_values};
use datafusion::physical_plan::aggregates::order::GroupClustering;

/// An accumulator's arguments, and which rows its FILTER lets through.
pub type Arguments = (Vec<ArrayRef>, Option<BooleanArray>);

#[derive(Clone)]
pub struct Recipe {
    pub keys: SchemaRef,
    pub functions: Vec<Arc<AggregateFunctionExpr>>,
}

pub struct Groups {
    recipe: Recipe,
    values: Box<dyn GroupValues>,
    accumulators: Vec<Box<dyn GroupsAccumulator>>,
    numbers: Vec<usize>,
}

impl Groups {
    pub fn new(recipe: &Recipe) -> Result<Self> {
        let accumulator = |function: &Arc<AggregateFunctionExpr>| -> Result<Box<dyn GroupsAccumulator>> {
            if function.groups_accumulator_supported() {
                return function.create_groups_accumulator();
            }
            let function = function.clone();
            Ok(Box::new(GroupsAccumulatorAdapter::new(move || function.create_accumulator())))
        };
        Ok(Self {
            values: new_group_values(recipe.keys.clone(), &GroupClustering::None)?,
            accumulators: recipe.functions.iter().map(accumulator).collect::<Result<_>>()?,
            recipe: recipe.clone(),
            numbers: Vec::new(),
        })
    }

    pub fn bytes(&self) -> usize {
        self.values.size() + self.accumulators.iter().map(|it| it.size()).sum::<usize>()
    }

    pub fn update(&mut self, keys: &[ArrayRef], arguments: &[Arguments]) -> Result<()> {
        self.values.intern(keys, &mut self.numbers)?;
        for (accumulator, (values, filter)) in self.accumulators.iter_mut().zip(arguments) {
            accumulator.update_batch(values, &self.numbers, filter.as_ref(), self.values.len())?;
        }
        Ok(())
    }

    /// Takes in what [`Groups::take_state`] gave.
    pub fn merge(&mut self, state: &RecordBatch) -> Result<()> {
        let (keys, mut rest) = state.columns().split_at(self.recipe.keys.fields().len());
        self.values.intern(keys, &mut self.numbers)?;
        for (accumulator, function) in self.accumulators.iter_mut().zip(&self.recipe.functions) {
            let own;
            (own, rest) = rest.split_at(function.state_fields()?.len());
            accumulator.merge_batch(own, &self.numbers, self.values.len())?;
        }
        Ok(())
    }

    /// A row for each group: its keys, and then its accumulators' states. It leaves no group behind.
    pub fn take_state(&mut self) -> Result<Option<RecordBatch>> {
        if self.values.is_empty() {
            return Ok(None);
        }
        let Self { mut values, accumulators, .. } = std::mem::replace(self, Self::new(&self.recipe)?);
        let mut columns = values.emit(EmitTo::All)?;
        for mut accumulator in accumulators {
            columns.extend(accumulator.state(EmitTo::All)?);
        }
        let named = columns.into_iter().enumerate().map(|(at, column)| (at.to_string(), column, true));
        Ok(Some(RecordBatch::try_from_iter_with_nullable(named)?))
    }

    pub fn finish(mut self, schema: Arc<Schema>) -> Result<RecordBatch> {
        let mut columns = self.values.emit(EmitTo::All)?;
        for accumulator in &mut self.accumulators {
            columns.push(accumulator.evaluate(EmitTo::All)?);
        }
        Ok(RecordBatch::try_new(schema, columns)?)
    }
}
