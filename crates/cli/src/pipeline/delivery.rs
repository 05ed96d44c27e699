//! `tristream delivery`.

use std::path::PathBuf;

use anyhow::Result;
use clap::{ArgGroup, Args, Subcommand, ValueEnum};
use serde_json::{Value, json};
use tristream_client::Start;
use tristream_client::v1::PipelineKind;
use tristream_model::limits::MIB;

use super::{Common, Pipelines, read_settings, set_start, without_nulls};
use crate::family::Family;
use crate::units::{parse_seconds, parse_size, parse_start};

const EXAMPLES: &str = "\
Examples:
  tristream delivery create archive --stream logs --folder logs --compression gzip --buffer-time 10s
  tristream delivery create search --stream logs --settings opensearch.json
  tristream delivery update archive --buffer-size 64MiB
  tristream delivery list
  tristream delivery describe archive
  tristream delivery delete archive";

pub type DeliveryArgs = Family<Command>;

#[derive(Subcommand)]
#[command(after_help = EXAMPLES)]
pub enum Command {
    /// Deliver a stream's records, or direct puts
    #[command(group(ArgGroup::new("to").required(true).args(["folder", "bucket", "settings"])))]
    Create {
        name: String,
        /// The stream to read; without it, the delivery stream takes direct puts
        #[arg(long)]
        stream: Option<String>,
        /// Where in the stream to begin [default: latest]
        #[arg(long, value_name = "start|latest|TIME", requires = "stream", value_parser = parse_start)]
        from: Option<Start>,
        /// Put no newline after each record
        #[arg(long, conflicts_with = "settings")]
        no_newline: bool,
        #[command(flatten)]
        destination: Destination,
    },
    /// Change the destination's settings that are given
    Update {
        name: String,
        #[command(flatten)]
        destination: Destination,
    },
    #[command(flatten)]
    Common(Common),
}

#[derive(Args)]
pub struct Destination {
    /// A folder in the servers' delivery root
    #[arg(long, value_name = "NAME", conflicts_with = "bucket")]
    folder: Option<String>,
    /// A bucket at the servers' S3 endpoint
    #[arg(long, value_name = "NAME")]
    bucket: Option<String>,
    /// Begins each object's key, and may hold Firehose's expressions
    #[arg(long)]
    prefix: Option<String>,
    /// The same, for the records that fail
    #[arg(long, value_name = "PREFIX")]
    error_prefix: Option<String>,
    #[arg(long)]
    compression: Option<Compression>,
    /// A shard's records are written once they come to this many whole MiB [default: 5MiB]
    #[arg(long, value_name = "SIZE", value_parser = whole_mebibytes)]
    buffer_size: Option<usize>,
    /// Or once the oldest is this old [default: 5m]
    #[arg(long, value_name = "DURATION", value_parser = parse_seconds)]
    buffer_time: Option<u64>,
    /// Any settings, as the JSON that Firehose's CreateDeliveryStream takes; - is standard input
    #[arg(long, value_name = "FILE")]
    #[arg(conflicts_with_all = ["folder", "bucket", "prefix", "error_prefix", "compression", "buffer_size", "buffer_time"])]
    settings: Option<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Compression {
    None,
    Gzip,
    Zip,
    Snappy,
    HadoopSnappy,
    Zstd,
}

const OBJECTS: &str = "ExtendedS3DestinationConfiguration";

pub async fn run(DeliveryArgs { command, json, connection }: DeliveryArgs) -> Result<()> {
    let pipelines = Pipelines { client: connection.connect().await?, kind: PipelineKind::DeliveryStream, json };
    match command {
        Command::Create { name, stream, from, no_newline, destination } => {
            let mut settings = destination.settings()?;
            if destination.settings.is_none() && !no_newline {
                settings[OBJECTS]["ProcessingConfiguration"] =
                    json!({ "Processors": [{ "Type": "AppendDelimiterToRecord" }] });
            }
            if let Some(stream) = stream {
                let mut source = json!({ "KinesisStreamARN": stream });
                set_start(&mut source, from.unwrap_or(Start::Latest));
                settings["KinesisStreamSourceConfiguration"] = source;
            }
            pipelines.create(name, settings).await
        }
        Command::Update { name, destination } => pipelines.update(name, destination.settings()?).await,
        Command::Common(command) => pipelines.run(command).await,
    }
}

impl Destination {
    fn settings(&self) -> Result<Value> {
        if let Some(path) = &self.settings {
            return read_settings(path);
        }
        let folder = self.folder.as_ref().map(|name| format!("arn:aws:folder:::{name}"));
        let compression = self.compression.map(|compression| match compression {
            Compression::None => "UNCOMPRESSED",
            Compression::Gzip => "GZIP",
            Compression::Zip => "ZIP",
            Compression::Snappy => "Snappy",
            Compression::HadoopSnappy => "HADOOP_SNAPPY",
            Compression::Zstd => "ZSTD",
        });
        Ok(without_nulls(json!({ OBJECTS: {
            "BucketARN": folder.or(self.bucket.as_ref().map(|name| format!("arn:aws:s3:::{name}"))),
            "Prefix": self.prefix,
            "ErrorOutputPrefix": self.error_prefix,
            "CompressionFormat": compression,
            "BufferingHints": { "SizeInMBs": self.buffer_size, "IntervalInSeconds": self.buffer_time },
        }})))
    }
}

fn whole_mebibytes(text: &str) -> Result<usize, String> {
    let bytes: usize = parse_size(text)?;
    if bytes.is_multiple_of(MIB) { Ok(bytes / MIB) } else { Err("use whole mebibytes, like 5MiB".into()) }
}
