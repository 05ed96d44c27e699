//! Bounds the text functions whose results can be far larger than their arguments. DataFusion's memory
//! limit does not cover them, so one record could otherwise end a worker.

use datafusion::arrow::array::{ArrayRef, AsArray};
use datafusion::arrow::compute::cast;
use datafusion::arrow::compute::kernels::length::length;
use datafusion::arrow::datatypes::{DataType, Float64Type};
use datafusion::common::exec_err;
use datafusion::error::Result;
use datafusion::execution::FunctionRegistry;
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature};
use datafusion::prelude::SessionContext;

const GROWING: [&str; 5] = ["repeat", "lpad", "rpad", "replace", "regexp_replace"];

/// One call may make `max_bytes` for all the rows of a batch.
pub fn bound(session: &SessionContext, max_bytes: usize) -> Result<()> {
    for name in GROWING {
        session.register_udf(Bounded { inner: ScalarUDF::clone(&*session.udf(name)?), max_bytes }.into());
    }
    Ok(())
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Bounded {
    inner: ScalarUDF,
    max_bytes: usize,
}

/// From the length of each argument, or its value if it is a number.
fn most_bytes(function: &str, sizes: &[f64]) -> f64 {
    match (function, sizes) {
        ("repeat", [text, times]) => text * times,
        ("lpad" | "rpad", [_, characters, ..]) => 4.0 * characters,
        ("replace", [text, from, to]) => text * (to / from.max(1.0)).max(1.0),
        // With flags it may replace every character.
        ("regexp_replace", [text, _, to, _]) => text * to.max(1.0),
        _ => 0.0,
    }
}

fn sizes(argument: &ArrayRef) -> Result<Vec<f64>> {
    let numbers = if argument.data_type().is_numeric() {
        argument.clone()
    } else {
        length(&cast(argument, &DataType::Utf8View)?)?
    };
    let numbers = cast(&numbers, &DataType::Float64)?;
    Ok(numbers.as_primitive::<Float64Type>().iter().map(|size| size.unwrap_or(0.0).max(0.0)).collect())
}

impl ScalarUDFImpl for Bounded {
    fn name(&self) -> &str {
        self.inner.name()
    }

    fn signature(&self) -> &Signature {
        self.inner.signature()
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        self.inner.return_type(arguments)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let rows = call.number_rows.max(1);
        let columns: Vec<_> = call.args.iter().map(|it| sizes(&it.to_array(rows)?)).collect::<Result<_>>()?;
        let of_row =
            |row: usize| columns.iter().map(|column| column.get(row).copied().unwrap_or(0.0)).collect::<Vec<_>>();
        if (0..rows).map(|row| most_bytes(self.name(), &of_row(row))).sum::<f64>() > self.max_bytes as f64 {
            return exec_err!("{}() would make more text than the memory limit allows", self.name());
        }
        self.inner.invoke_with_args(call)
    }
}
