//! A query over what the streams hold now.

use std::sync::Arc;

use anyhow::Result;
use datafusion::arrow::array::RecordBatch;
use datafusion::common::TableReference;
use datafusion::dataframe::DataFrame;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use tristream_client::{Client, SubscribeOptions};
use tristream_command::output::{counted, note, printable};

use crate::engine::{Harvest, Job, Reject};
use crate::options::Options;
use crate::print::Printer;
use crate::script::{Mistake, Text};
use crate::session;
use crate::table::{Extent, Misfit, Misfits, StreamTable, Table};

/// A result is held back this far, in case a later record shows that the columns were guessed wrong.
const HELD_BYTES: usize = 32 << 20;

type Rows = BoxStream<'static, Result<RecordBatch>>;

/// Columns are guessed from a sample. At any sign that the guess is wrong, all records are surveyed first.
pub async fn run(client: &Client, sql: &Text, options: &Options, printer: &mut Printer) -> Result<()> {
    let mut extent = if sql.has_wildcard() { Extent::Whole } else { Extent::Sample };
    loop {
        let (tables, surveyed) = options.tables(client, sql, extent).await?;
        let (misfits, is_guess) = (Arc::<Misfits>::default(), surveyed == Extent::Sample);
        let (mut held, mut held_bytes) = (Vec::new(), 0);
        let attempt = async {
            let mut rows = start(client, sql, options, tables, &misfits).await?;
            while let Some(batch) = rows.try_next().await? {
                held_bytes += batch.get_array_memory_size();
                if is_guess {
                    held.push(batch)
                } else {
                    printer.print(&batch)?
                }
                if is_guess && (held_bytes > HELD_BYTES || misfits.count() > 0) {
                    return Ok(false);
                }
            }
            anyhow::Ok(!is_guess || misfits.count() == 0)
        };
        match attempt.await {
            Ok(true) => {
                held.iter().try_for_each(|batch| printer.print(batch))?;
                printer.flush()?;
                report(&misfits);
                return Ok(());
            }
            Err(error) if !is_guess => return Err(error),
            _ => extent = Extent::Whole,
        }
    }
}

pub fn report(misfits: &Misfits) {
    if misfits.count() > 0 {
        note(format_args!(
            "warning: {} could not be read, and left out. The first:",
            counted(misfits.count(), "record")
        ));
        misfits.first().iter().for_each(|line| note(format_args!("  {}", printable(line))));
        note("To keep a column's values as they are, declare it: --columns 'NAME TEXT'");
    }
}

/// The first batch may be empty, and only give the columns.
async fn start(
    client: &Client,
    sql: &Text,
    options: &Options,
    tables: Vec<Arc<Table>>,
    misfits: &Arc<Misfits>,
) -> Result<Rows> {
    let mut script = sql.script(&tables.iter().flat_map(|table| table.names()).collect::<Vec<_>>(), false)?;
    if !script.windows.is_empty() {
        let results = windowed(client, sql, options, tables, misfits).await?;
        return Ok(futures::stream::iter(results).map(Ok).boxed());
    }
    let session = session::new(&script, options.memory_limit, false)?;
    for table in tables {
        let (name, client, misfits) = (TableReference::bare(&*table.name), client.clone(), misfits.clone());
        session.register_table(name, Arc::new(StreamTable { client, table, misfits }))?;
    }
    let plan = session::plan(&session, script.statements.remove(0).query).await?;
    let rows = DataFrame::new(session.state(), plan).execute_stream().await.map_err(Mistake::from)?;
    let columns = futures::stream::iter([Ok(RecordBatch::new_empty(rows.schema()))]);
    Ok(columns.chain(rows.map_err(crate::plainly)).boxed())
}

/// With no watermark, so that no row is late.
async fn windowed(
    client: &Client,
    sql: &Text,
    options: &Options,
    tables: Vec<Arc<Table>>,
    misfits: &Misfits,
) -> Result<Vec<RecordBatch>> {
    let setup = options.setup(client, sql, tables, &[None], true)?;
    let stream = setup.input.stream.clone();
    let (mut job, mut harvest) = (Job::new(setup).await?, Harvest::default());
    let mut subscription =
        client.subscribe(&stream, SubscribeOptions { stop_at_tip: true, ..Default::default() }).await?;
    while let Some(page) = subscription.next().await? {
        job.take(page, &mut harvest).await?;
        for (record, reject) in harvest.rejects.drain(..) {
            if let (Some(record), Reject::Failed(why)) = (record, reject) {
                misfits.note(&stream, &Misfit { record, why });
            }
        }
        if job.has_grown() {
            job.compact().await?;
        }
    }
    job.finish(&mut harvest).await?;
    report(&job.reference_misfits);
    Ok(harvest.results.into_iter().map(|(_, rows)| rows).collect())
}
