//! The objects that a batch becomes, and their names.

use std::ops::Range;

use bytes::Bytes;
use serde_json::json;
use tristream_model::pipeline::{Bucket, Column, Compression, Destination, Dialect, Fill, Output, Parquet, Prefix};
use tristream_model::{Error, ErrorKind, Result};

use super::batch::{Batch, Piece, Reject};
use super::compress::{self, compress};
use super::{Job, parquet};
use crate::engine::timestamp;
use crate::outside::{Body, Location, Object};

const RANDOM_STRING_CHARS: usize = 11;

#[derive(Default)]
pub(super) struct Written {
    /// The backup, if there is one, then those with the records, then the others.
    pub objects: Vec<Object>,
    /// Where those with the records lie.
    pub of_records: Range<usize>,
    /// The one among them that tells Redshift what to load.
    pub manifest: Option<Location>,
    /// Records that do not fit the Parquet schema.
    pub unconverted: Vec<Reject>,
}

/// What tells one of a batch's objects from the others.
struct Label<'a> {
    /// For an error object, its error output type.
    kind: &'a str,
    partition: &'a [String],
    /// When its oldest record arrived.
    arrival_ms: u64,
    extension: &'a str,
}

impl Job {
    /// All but the one for the destination's refusals.
    pub(super) fn objects_of(&self, batch: &Batch, columns: Option<&[Column]>) -> Result<Written> {
        let (settings, mut written) = (&self.settings, Written::default());
        if let Some(backup) = &settings.backup {
            let extension = compress::extension(backup.compression);
            let label = Label { kind: "backup", partition: &[], arrival_ms: batch.first().arrival_ms, extension };
            written.objects.push(self.joined(
                batch,
                backup,
                &label,
                batch.records().iter().map(|record| &record.data),
            )?);
        }
        written.of_records = written.objects.len()..written.objects.len();
        match &settings.destination {
            Destination::Objects { parquet, extension } => {
                let conversion = parquet.as_ref().zip(columns);
                self.add_records(batch, conversion, extension.as_deref(), &mut written)?;
            }
            Destination::Warehouse(table) if matches!(table.dialect, Dialect::Redshift { .. }) => {
                self.add_records(batch, None, None, &mut written)?;
                if !written.of_records.is_empty() {
                    let body = manifest(&written.objects[written.of_records.clone()]);
                    let location = self.error_location(batch, "manifests");
                    written.manifest = Some(location.clone());
                    written.objects.push(object(&settings.output, location, body));
                }
            }
            _ => {}
        }
        for (kind, rejects) in
            [("processing-failed", &batch.rejects), ("format-conversion-failed", &written.unconverted)]
        {
            if !rejects.is_empty() {
                let location = self.error_location(batch, kind);
                written.objects.push(object(&settings.output, location, batch.error_lines(rejects).into()));
            }
        }
        Ok(written)
    }

    pub(super) fn error_location(&self, batch: &Batch, kind: &str) -> Location {
        let label = Label { kind, partition: &[], arrival_ms: batch.first().arrival_ms, extension: "" };
        self.location(batch, &self.settings.output.bucket, &self.settings.output.error_prefix, &label)
    }

    fn add_records(
        &self,
        batch: &Batch,
        conversion: Option<(&Parquet, &[Column])>,
        extension: Option<&str>,
        written: &mut Written,
    ) -> Result<()> {
        let output = &self.settings.output;
        let usual = if conversion.is_some() { ".parquet" } else { compress::extension(output.compression) };
        let mut partitions: Vec<Vec<&Piece>> = vec![Vec::new(); batch.partitions.len()];
        batch.items.iter().for_each(|item| partitions[item.partition].push(&item.piece));
        for (pieces, partition) in partitions.iter().zip(&batch.partitions) {
            let arrival_ms = pieces.first().map_or(0, |oldest| batch.arrival_ms(oldest));
            let label = Label { kind: "records", partition, arrival_ms, extension: extension.unwrap_or(usual) };
            written.objects.extend(match conversion {
                None => Some(self.joined(batch, output, &label, pieces.iter().map(|piece| &piece.data))?),
                Some((settings, columns)) => {
                    let file =
                        parquet::encode(settings, columns, pieces, &mut written.unconverted).map_err(internal)?;
                    file.map(|it| {
                        object(output, self.location(batch, &output.bucket, &output.prefix, &label), it.into())
                    })
                }
            });
        }
        written.of_records.end = written.objects.len();
        Ok(())
    }

    fn joined<'a>(
        &self,
        batch: &Batch,
        output: &Output,
        label: &Label<'_>,
        records: impl Iterator<Item = &'a Bytes>,
    ) -> Result<Object> {
        let plain = Body::new(records.cloned(), self.settings.processors.delimiter.clone());
        let location = self.location(batch, &output.bucket, &output.prefix, label);
        if output.compression == Compression::None {
            return Ok(object(output, location, plain));
        }
        let file = location.key.rsplit('/').next().unwrap_or_default();
        let body = compress(output.compression, plain.joined(), file.strip_suffix(label.extension).unwrap_or(file));
        Ok(object(output, location, body.map_err(internal)?.into()))
    }

    /// Firehose's form of key, with a UUID that follows from the batch's range.
    fn location(&self, batch: &Batch, bucket: &Bucket, prefix: &Prefix, label: &Label<'_>) -> Location {
        let Label { kind, partition, arrival_ms, extension } = *label;
        let what: Vec<_> = [kind].into_iter().chain(partition.iter().map(String::as_str)).collect();
        let (definition, zoned) =
            (&self.definition, timestamp(arrival_ms).to_zoned_datetime(self.plan.time_zone.clone()));
        let uuid = batch.uuid(definition.id, &what);
        let time = |format: &str| jiff::fmt::strtime::format(format, &zoned).unwrap_or_default();
        let random = &uuid.simple().to_string()[..RANDOM_STRING_CHARS];
        let prefix = prefix.render(&Fill { time: &time, random, error_type: kind, partition });
        let (name, version, time) = (&definition.name, definition.version, time("%Y-%m-%d-%H-%M-%S"));
        Location { bucket: bucket.clone(), key: format!("{prefix}{name}-{version}-{time}-{uuid}{extension}") }
    }
}

pub(super) fn s3_url(Location { bucket: Bucket::S3(name) | Bucket::Folder(name), key }: &Location) -> String {
    format!("s3://{name}/{key}")
}

fn manifest(staged: &[Object]) -> Body {
    let entry = |it: &Object| json!({ "url": s3_url(&it.location), "mandatory": true, "meta": { "content_length": it.body.size() } });
    json!({ "entries": staged.iter().map(entry).collect::<Vec<_>>() }).to_string().into()
}

fn object(output: &Output, location: Location, body: Body) -> Object {
    Object { location, kms_key: output.kms_key.clone(), body }
}

fn internal(error: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Internal, format!("an object cannot be encoded: {error}"))
}
