//! A query that goes on as records arrive, and prints its results.

use std::time::{Duration, Instant};

use anyhow::Result;
use tristream_client::{Client, Start, SubscribeOptions};
use tristream_command::output::{note, printable};

use crate::engine::{Job, Reject};
use crate::options::Options;
use crate::print::Printer;
use crate::round::Rounds;
use crate::script::Text;

const WARN_EVERY: Duration = Duration::from_secs(1);

pub async fn run(client: &Client, sql: &Text, options: &Options, start: Start, printer: &mut Printer) -> Result<()> {
    let setup = options.setup(client, sql, options.lasting_tables(client, sql).await?, &[None], false)?;
    let stream = setup.input.stream.clone();
    let mut job = Job::new(setup).await?;
    crate::ad_hoc::report(&job.reference_misfits);
    let subscription = client.subscribe(&stream, SubscribeOptions { start, ..Default::default() }).await?;
    if start == Start::Latest {
        job.begin_at(&subscription.positions().iter().map(|position| position.shard).collect::<Vec<_>>());
    }
    let mut rounds = Rounds::new(job, subscription);
    let (mut late, mut failed, mut unreported, mut warned) = (0, 0, None, None::<Instant>);
    loop {
        let harvest = rounds.next().await?;
        harvest.results.iter().try_for_each(|(_, rows)| printer.print(rows))?;
        printer.flush()?;
        for (record, reject) in harvest.rejects {
            let (count, why) = match reject {
                Reject::Late => (&mut late, "it came after its window had closed".into()),
                Reject::Failed(why) => (&mut failed, why),
            };
            *count += 1;
            unreported = Some((record.map(|record| record.sequence_number).unwrap_or_default(), why));
        }
        if let Some((number, why)) = unreported.take_if(|_| warned.is_none_or(|at| at.elapsed() >= WARN_EVERY)) {
            let (number, why) = (String::from_utf8_lossy(&number), printable(&why));
            note(format_args!("warning: left out so far: {late} late, {failed} failed. The last: {number} {why}"));
            warned = Some(Instant::now());
        }
    }
}
