//! A delivery stream's settings: those of Firehose's `CreateDeliveryStream`.

use std::time::Duration;

use super::places::is_plain;
use super::section::Section;
use super::{Bucket, DESTINATIONS, Destination, Parquet, Prefix, Processors, stream_of_arn, trigger};
use crate::limits::MIB;
use crate::stream::MASTER_KEY_NAME;
use crate::{Error, Result, Start};

const MAX_RETRY_SECONDS: i64 = 7200;

#[derive(Debug, Clone)]
pub struct Delivery {
    pub source: Source,
    pub buffer: Buffer,
    pub processors: Processors,
    pub destination: Destination,
    /// Takes the errors, and the records too if the destination is made of objects.
    pub output: Output,
    /// Takes the records as they came.
    pub backup: Option<Output>,
    /// How long a batch is tried before it goes to the error output.
    pub retry_for: Option<Duration>,
    pub time_zone: Option<String>,
}

#[derive(Debug, Clone)]
pub enum Source {
    DirectPut { warm_throughput_mib: Option<u32>, encryption_key: Option<String> },
    Stream { name: String, start: Start },
}

/// A shard's batch is delivered when it reaches either.
#[derive(Debug, Clone, Copy)]
pub struct Buffer {
    pub bytes: usize,
    pub interval: Duration,
}

/// Where objects go, and in which form.
#[derive(Debug, Clone)]
pub struct Output {
    pub bucket: Bucket,
    pub prefix: Prefix,
    pub error_prefix: Prefix,
    pub compression: Compression,
    pub kms_key: Option<String>,
    pub buffer: Buffer,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Compression {
    None,
    Gzip,
    Zip,
    Snappy,
    HadoopSnappy,
    Zstd,
}

impl Delivery {
    pub(super) fn read(root: &mut Section) -> Result<Self> {
        let source = Source::read(root)?;
        let member = |kind: &str| format!("{kind}DestinationConfiguration");
        let [kind] = DESTINATIONS.into_iter().filter(|kind| root.has(&member(kind))).collect::<Vec<_>>()[..] else {
            let all = DESTINATIONS.map(member).join(", ");
            return Err(Error::invalid(format!("a delivery stream needs exactly one of these destinations: {all}")));
        };
        root.required_section(&member(kind), |section| match kind {
            "S3" | "ExtendedS3" => Self::to_objects(source, section),
            _ => Self::to_service(source, kind, section),
        })
    }

    fn to_objects(source: Source, section: &mut Section) -> Result<Self> {
        let (output, processors) = (Output::read(section)?, Processors::read(section)?);
        let parquet = section.switched("DataFormatConversionConfiguration", Parquet::read)?;
        if parquet.is_some() && output.compression != Compression::None {
            return Err(section.refuse("CompressionFormat", "must be UNCOMPRESSED: Parquet has its own compression"));
        }
        // Objects are retried for as long as it takes, since the errors would go to the same place.
        let partitioned = section.switched("DynamicPartitioningConfiguration", read_retry)?.is_some();
        let prefix = &output.prefix;
        if partitioned != prefix.is_partitioned() {
            return Err(
                section.refuse("Prefix", "must hold partition keys if, and only if, dynamic partitioning is on")
            );
        }
        if prefix.has_query_keys() != processors.query.is_some() {
            let why = "must hold a partitionKeyFromQuery if, and only if, there is a MetadataExtraction processor";
            return Err(section.refuse("Prefix", why));
        }
        if prefix.has_function_keys() && processors.transform.is_none() {
            return Err(section.refuse("Prefix", "holds a partitionKeyFromLambda, which needs a Lambda processor"));
        }
        Ok(Self {
            source,
            buffer: output.buffer,
            processors,
            destination: Destination::Objects { parquet, extension: section.parsed("FileExtension", extension)? },
            output,
            backup: read_backup(section)?,
            retry_for: None,
            time_zone: section.text("CustomTimeZone")?,
        })
    }

    fn to_service(source: Source, kind: &str, section: &mut Section) -> Result<Self> {
        read_common(section)?;
        section.switched_off("SecretsManagerConfiguration", "give the secret itself, which is never shown again")?;
        let output = section.required_section("S3Configuration", Output::read_unpartitioned)?;
        let processors = Processors::read(section)?;
        if processors.query.is_some() {
            return Err(Error::invalid("the MetadataExtraction processor is for an S3 destination"));
        }
        let copy_of = |section: &mut Section, [failed, all]: [&str; 2]| {
            Ok::<_, Error>(section.choice("S3BackupMode", &[(failed, false), (all, true)])?.then(|| output.clone()))
        };
        let (destination, buffer, backup) = match kind {
            "Redshift" => (Destination::warehouse(section, &output)?, output.buffer, read_backup(section)?),
            "HttpEndpoint" => {
                let backup = copy_of(section, ["FailedDataOnly", "AllData"])?;
                (Destination::http(section)?, Buffer::read(section, 64)?, backup)
            }
            _ => {
                let backup = copy_of(section, ["FailedDocumentsOnly", "AllDocuments"])?;
                (Destination::search(section)?, Buffer::read(section, 100)?, backup)
            }
        };
        let retry_for = read_retry(section)?;
        Ok(Self { source, buffer, processors, destination, output, backup, retry_for, time_zone: None })
    }
}

impl Source {
    fn read(root: &mut Section) -> Result<Self> {
        const STREAM: &str = "KinesisStreamSourceConfiguration";
        let mut types = [("DirectPut", true), ("KinesisStreamAsSource", false)];
        types.rotate_left(root.has(STREAM).into());
        if !root.choice("DeliveryStreamType", &types)? {
            return root.required_section(STREAM, |source| {
                source.text("RoleARN")?;
                let start = if source.has("StartingPosition") { trigger::read_start(source)? } else { Start::Latest };
                Ok(Self::Stream { name: source.required("KinesisStreamARN", stream_of_arn)?, start })
            });
        }
        let hint = root.section("DirectPutSourceConfiguration", |it| it.number("ThroughputHintInMBs", 1..=100, 1))?;
        let encryption_key =
            root.section("DeliveryStreamEncryptionConfigurationInput", |encryption| {
                match encryption.choice("KeyType", &[("AWS_OWNED_CMK", true), ("CUSTOMER_MANAGED_CMK", false)])? {
                    true => Ok(MASTER_KEY_NAME.into()),
                    false => encryption.required_text("KeyARN"),
                }
            })?;
        Ok(Self::DirectPut { warm_throughput_mib: hint.map(|mib| mib as u32), encryption_key })
    }
}

impl Buffer {
    fn read(section: &mut Section, most_mib: i64) -> Result<Self> {
        section.implied_section("BufferingHints", |hints| {
            Ok(Self {
                bytes: hints.number("SizeInMBs", 1..=most_mib, 5)? as usize * MIB,
                interval: Duration::from_secs(hints.number("IntervalInSeconds", 0..=900, 300)? as u64),
            })
        })
    }
}

impl Output {
    fn read(section: &mut Section) -> Result<Self> {
        read_common(section)?;
        let prefix = section.parsed("Prefix", Prefix::parse)?.unwrap_or_default();
        if prefix.has_error_type() {
            return Err(section.refuse("Prefix", "cannot hold !{firehose:error-output-type}"));
        }
        let error_prefix = match section.parsed("ErrorOutputPrefix", Prefix::parse)? {
            Some(errors) if errors.is_partitioned() || errors.has_expressions() && !errors.has_error_type() => {
                let why = "can hold expressions only with !{firehose:error-output-type}, and no partition keys";
                return Err(section.refuse("ErrorOutputPrefix", why));
            }
            Some(errors) => errors,
            None if prefix.has_expressions() => {
                return Err(section.refuse("ErrorOutputPrefix", "is required when the Prefix holds expressions"));
            }
            None => prefix.clone(),
        };
        let compressions = [
            ("UNCOMPRESSED", Compression::None),
            ("GZIP", Compression::Gzip),
            ("ZIP", Compression::Zip),
            ("Snappy", Compression::Snappy),
            ("HADOOP_SNAPPY", Compression::HadoopSnappy),
            ("ZSTD", Compression::Zstd),
        ];
        let bucket = section.required("BucketARN", Bucket::parse)?;
        let kms_key = section.implied_section("EncryptionConfiguration", read_kms_key)?;
        if kms_key.is_some() && matches!(bucket, Bucket::Folder(_)) {
            return Err(section.refuse("EncryptionConfiguration", "is passed on to S3, and cannot apply to a folder"));
        }
        let invalid = |name, error: Error| section.refuse(name, format_args!("is not valid: {error}"));
        Ok(Self {
            bucket,
            prefix: prefix.for_records().map_err(|error| invalid("Prefix", error))?,
            error_prefix: error_prefix.for_errors().map_err(|error| invalid("ErrorOutputPrefix", error))?,
            compression: section.choice("CompressionFormat", &compressions)?,
            kms_key,
            buffer: Buffer::read(section, 128)?,
        })
    }

    fn read_unpartitioned(section: &mut Section) -> Result<Self> {
        let output = Self::read(section)?;
        match output.prefix.is_partitioned() {
            true => Err(section.refuse("Prefix", "cannot hold partition keys here")),
            false => Ok(output),
        }
    }
}

fn read_common(section: &mut Section) -> Result<()> {
    section.text("RoleARN")?;
    section.switched_off("CloudWatchLoggingOptions", "errors are in the status, the error output and the nodes' logs")
}

fn read_kms_key(encryption: &mut Section) -> Result<Option<String>> {
    // It travels in a header.
    let key = |text: &str| match text.len() <= 512 && is_plain(text, ":/_-") {
        true => Ok(text.to_owned()),
        false => Err(Error::invalid("it is not the ARN of a key")),
    };
    let key = encryption.section("KMSEncryptionConfig", |kms| kms.required("AWSKMSKeyARN", key))?;
    if key.is_none() {
        encryption.choice("NoEncryptionConfig", &[("NoEncryption", ())])?;
    }
    Ok(key)
}

fn read_backup(section: &mut Section) -> Result<Option<Output>> {
    let backup = section.section("S3BackupConfiguration", Output::read_unpartitioned)?;
    match section.choice("S3BackupMode", &[("Disabled", false), ("Enabled", true)])? {
        true => backup.map(Some).ok_or_else(|| section.refuse("S3BackupConfiguration", "is required")),
        false => Ok(None),
    }
}

fn read_retry(section: &mut Section) -> Result<Option<Duration>> {
    let seconds =
        section.section("RetryOptions", |it| it.optional_number("DurationInSeconds", 0..=MAX_RETRY_SECONDS))?;
    Ok(seconds.flatten().map(|seconds| Duration::from_secs(seconds as u64)))
}

fn extension(text: &str) -> Result<String> {
    match text.starts_with('.') && text.len() <= 32 && is_plain(text, "!-_.*'()") {
        true => Ok(text.into()),
        false => Err(Error::invalid("it is a '.' and up to 31 letters, digits or !-_.*'()")),
    }
}
