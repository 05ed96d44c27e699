//! `tristream get`.

mod printer;

use std::time::Duration;

use anyhow::anyhow;
use clap::Args;
use tristream_client::{
    Client, GroupOptions, Processor, ProcessorError, SequenceNumber, ShardId, Start, SubscribeOptions, UserRecord,
    unpack,
};

use crate::connection::Connection;
use crate::exit::interruption;
use crate::output::note;
use crate::units::parse_start;
use printer::{OutputClosed, Printer, reader_gone};

/// How long an interrupted member may take to write out and checkpoint what it has.
const LEAVING_WAIT: Duration = Duration::from_secs(5);

const EXAMPLES: &str = "\
Records with one key come in order; different shards are interleaved.

Examples:
  tristream get logs > copy.log
  tristream get logs --from latest --follow
  tristream get logs --group archive --follow    # go on where the group left off
  tristream get logs --from 15m --json
  tristream get logs --from 2026-01-31T09:00:00Z --shard 2";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct GetArgs {
    /// The stream to read
    name: String,
    /// Where to begin: start, latest, an RFC 3339 time, or a duration ago such as 15m
    #[arg(long, value_name = "start|latest|TIME", default_value = "start", value_parser = parse_start)]
    from: Start,
    /// Begin after this record, and read only its shard
    #[arg(long, value_name = "SEQUENCE_NUMBER", conflicts_with = "from")]
    after: Option<SequenceNumber>,
    /// Read only this shard: its id, or just its number
    #[arg(long)]
    shard: Option<ShardId>,
    /// Share the shards with this group's other members, and checkpoint what has been written out.
    /// --from counts only if the group is new
    #[arg(long, conflicts_with_all = ["after", "shard"])]
    group: Option<String>,
    /// How long this member may be out of touch before its shards go to the others
    #[arg(long, value_name = "DURATION", default_value = "10s", requires = "group")]
    #[arg(value_parser = humantime::parse_duration)]
    lease: Duration,
    /// Wait for new records, and do not end at the tip
    #[arg(long, short)]
    follow: bool,
    /// Print an object a line, with the record's key, shard, sequence number and arrival time
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    connection: Connection,
}

pub async fn run(args: GetArgs) -> anyhow::Result<()> {
    let client = args.connection.connect().await?;
    let (printer, printing) = Printer::start(args.json)?;
    let fetched = match &args.group {
        Some(group) => consume(&client, &args, group, printer).await,
        None => tokio::select! {
            fetched = subscribe(&client, &args, printer) => fetched,
            () = reader_gone() => Ok(()),
        },
    };
    match fetched {
        // The output may be blocked for ever.
        Err(error) if error.is::<crate::exit::Interrupted>() => Err(error),
        Err(error) if !error.is::<OutputClosed>() => printing.await?.and(Err(error)),
        _ => printing.await?,
    }
}

async fn subscribe(client: &Client, args: &GetArgs, printer: Printer) -> anyhow::Result<()> {
    let options = SubscribeOptions {
        shard: args.shard.or(args.after.map(|number| number.shard)),
        start: args.after.map_or(args.from, Start::After),
        stop_at_tip: !args.follow,
        resume: Vec::new(),
    };
    let mut subscription = client.subscribe(&args.name, options).await?;
    while let Some(mut page) = subscription.next().await? {
        let shard = page.shard_id.parse()?;
        if page.skipped_expired {
            printer.warn_of_expiry(shard);
        }
        printer.print(shard, unpack(&mut page), || subscription.lag()).await?;
    }
    Ok(())
}

async fn consume(client: &Client, args: &GetArgs, group: &str, printer: Printer) -> anyhow::Result<()> {
    let options = GroupOptions {
        start: Some(args.from),
        lease: args.lease,
        stop_at_tip: !args.follow,
        ..GroupOptions::default()
    };
    let (signal, stop) = (interruption()?, tokio_util::sync::CancellationToken::new());
    let new_processor = |shard| ShardPrinter { shard, printer: printer.clone() };
    let mut consuming = std::pin::pin!(client.consume(&args.name, group, options, new_processor, stop.cancelled()));
    let cause = tokio::select! {
        consumed = &mut consuming => {
            consumed.map_err(typed)?;
            let shards = client.describe_group(&args.name, group).await?.shards;
            let held = shards.iter().filter(|shard| !shard.owner.is_empty()).count();
            if held > 0 {
                note(format_args!("note: other members of group {group} hold {held} of its shards, which were not read here"));
            }
            return Ok(());
        }
        interrupted = signal => anyhow!(interrupted),
        () = reader_gone() => anyhow!(OutputClosed),
    };
    stop.cancel();
    tokio::time::timeout(LEAVING_WAIT, consuming).await.unwrap_or(Ok(())).map_err(typed)?;
    Err(cause)
}

/// The exit code goes by the error's type.
fn typed(error: ProcessorError) -> anyhow::Error {
    match error.downcast::<tristream_client::Error>() {
        Ok(error) => anyhow!(*error),
        Err(error) if error.is::<OutputClosed>() => anyhow!(OutputClosed),
        Err(error) => anyhow!(error),
    }
}

struct ShardPrinter {
    shard: ShardId,
    printer: Printer,
}

impl Processor for ShardPrinter {
    async fn records(&mut self, records: Vec<UserRecord>) -> Result<(), ProcessorError> {
        Ok(self.printer.print(self.shard, records, Duration::default).await?)
    }

    async fn flush(&mut self) -> Result<(), ProcessorError> {
        Ok(self.printer.flush().await?)
    }

    async fn records_expired(&mut self, shard: ShardId) -> Result<(), ProcessorError> {
        self.printer.warn_of_expiry(shard);
        Ok(())
    }
}
