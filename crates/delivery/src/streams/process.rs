//! Takes records through the processors, and sorts them into partitions.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io::Read;
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use serde::Deserialize;
use serde_json::value::RawValue;
use tristream_client::UserRecord;
use tristream_metrics::Metric;
use tristream_model::limits::MIB;
use tristream_model::pipeline::{PartitionKeys, Processors, Splitting};

use super::Job;
use super::batch::{Batch, Item, Piece, Reject};
use crate::engine::{Effort, Stop, compute};

/// A batch's checkpoint lists its objects, so a batch with more partitions than this is cut.
const MAX_PARTITIONS: usize = 1000;
const MAX_GUNZIPPED_BYTES: usize = 6 * MIB;
/// No batch is cut inside an aggregate, so its size alone would not bound one.
const MAX_GUNZIPPED_AGGREGATE_BYTES: usize = 64 * MIB;
/// Firehose's own limit on de-aggregation.
const MAX_PARTS: usize = 500;
/// Tiny pieces cost far more memory than the records that they were split from.
const MAX_PIECES: usize = 500_000;

pub(super) const TOO_MANY_PARTITIONS: &str = "DynamicPartitioning.ActivePartitionsLimitExceeded";

/// A piece, with the partition keys that the function gave it.
pub(super) type Keyed = (Piece, BTreeMap<String, String>);

impl Job {
    /// Takes the first of the records, mostly all, and makes batches that cover those in order.
    pub(super) async fn process(
        self: &Arc<Self>,
        records: &mut Vec<UserRecord>,
        effort: &Effort,
    ) -> Result<Vec<Batch>, Stop> {
        let (job, mut source) = (self.clone(), std::mem::take(records));
        if self.plan.function.is_none() && !self.settings.output.prefix.is_partitioned() {
            let batch;
            (batch, *records) = compute(move || unpartitioned(&job.settings.processors, source)).await;
            return Ok(vec![batch]);
        }
        let ((pieces, mut rejects, left), source) =
            compute(move || (split_all(&job.settings.processors, &mut source, MAX_PIECES), Arc::new(source))).await;
        *records = left;
        let keyed = match self.plan.function.as_ref().zip(self.settings.processors.transform.as_ref()) {
            Some((function, settings)) => {
                self.transform(function, settings, &source, &pieces, &mut rejects, effort).await?
            }
            None => pieces.into_iter().map(|piece| (piece, BTreeMap::new())).collect(),
        };
        let (job, health) = (self.clone(), effort.health.clone());
        Ok(compute(move || {
            let (mut partitioned, began) = (Vec::with_capacity(keyed.len()), Instant::now());
            for (piece, from_function) in keyed {
                match job.partition(&piece, from_function) {
                    Ok(partition) => partitioned.push((piece, partition)),
                    Err(why) => rejects.push(piece.reject("DynamicPartitioning.MetadataExtractionFailed", why)),
                }
            }
            if job.plan.query.is_some() {
                health.step("query").record(&[(Metric::Latency, began.elapsed().as_micros() as u64)]);
            }
            into_batches(&source, partitioned, rejects, MAX_PARTITIONS)
        })
        .await)
    }

    fn partition(&self, piece: &Piece, from_function: BTreeMap<String, String>) -> Result<Vec<String>, String> {
        let prefix = &self.settings.output.prefix;
        if !prefix.is_partitioned() {
            return Ok(Vec::new());
        }
        let from_query = self.plan.query.as_ref().map(|query| query.keys(&piece.data)).transpose()?.unwrap_or_default();
        prefix.partition(&PartitionKeys { from_query, from_function }).map_err(|error| error.message)
    }
}

/// The usual case, in which there is nothing to sort. Also returns the records that are left.
fn unpartitioned(processors: &Processors, mut source: Vec<UserRecord>) -> (Batch, Vec<UserRecord>) {
    let (pieces, rejects, left) = split_all(processors, &mut source, MAX_PIECES);
    let partitions = if pieces.is_empty() { Vec::new() } else { vec![Vec::new()] };
    let items = pieces.into_iter().map(|piece| Item { piece, partition: 0 }).collect();
    (Batch { range: 0..source.len(), source: Arc::new(source), items, partitions, rejects }, left)
}

/// What a gzip record says that it unpacks to. No more is ever unpacked, so this bounds a batch.
pub(super) fn gunzipped_size(data: &[u8]) -> usize {
    let stated = data.last_chunk().map_or(0, |size| u32::from_le_bytes(*size) as usize);
    if data.starts_with(b"\x1f\x8b") && stated <= MAX_GUNZIPPED_BYTES { stated.max(data.len()) } else { data.len() }
}

/// Also returns the records that it took off the end, because there were enough pieces.
fn split_all(
    processors: &Processors,
    records: &mut Vec<UserRecord>,
    most_pieces: usize,
) -> (Vec<Piece>, Vec<Reject>, Vec<UserRecord>) {
    let (mut pieces, mut rejects) = (Vec::with_capacity(records.len()), Vec::new());
    // Of the stored record that is under way.
    let (mut first_piece, mut unpacked_bytes) = (0, 0);
    for (record, UserRecord { sequence_number, data, .. }) in records.iter().enumerate() {
        if pieces.len() >= most_pieces && records[record - 1].sequence_number != sequence_number {
            return (pieces, rejects, records.split_off(record));
        }
        let whole = Piece { record, part: 0, data: data.clone() };
        if !processors.gunzip && processors.splitting.is_none() {
            pieces.push(whole);
            continue;
        }
        if record > 0 && records[record - 1].sequence_number != sequence_number {
            (first_piece, unpacked_bytes) = (pieces.len(), 0);
        }
        unpacked_bytes += if processors.gunzip { gunzipped_size(data) } else { 0 };
        let parts = if unpacked_bytes > MAX_GUNZIPPED_AGGREGATE_BYTES {
            Err(("Decompression.Failed", "its aggregate unpacks to more than 64 MiB".into()))
        } else if pieces.len() - first_piece >= most_pieces {
            Err(("RecordDeAggregation.Failed", format!("its aggregate has more than {most_pieces} parts")))
        } else {
            split(processors, data.clone())
        };
        match parts {
            Ok(parts) => pieces.extend(parts.into_iter().zip(0..).map(|(data, part)| Piece { record, part, data })),
            Err((code, why)) => rejects.push(whole.reject(code, why)),
        }
    }
    (pieces, rejects, Vec::new())
}

fn split(processors: &Processors, mut data: Bytes) -> Result<Vec<Bytes>, (&'static str, String)> {
    if processors.gunzip {
        data = gunzip(&data).map_err(|why| ("Decompression.Failed", why))?;
    }
    let messages = match processors.log_messages {
        true => log_messages(&data).map_err(|error| ("CloudWatchLogProcessing.Failed", error.to_string()))?,
        false => vec![data],
    };
    let Some(splitting) = &processors.splitting else { return Ok(messages) };
    let parts = messages.iter().map(|message| parts_of(message, splitting)).collect::<Result<Vec<_>, _>>();
    Ok(parts.map_err(|why| ("RecordDeAggregation.Failed", why))?.concat())
}

fn gunzip(data: &[u8]) -> Result<Bytes, String> {
    let (mut plain, most) = (Vec::new(), gunzipped_size(data));
    let read = flate2::bufread::MultiGzDecoder::new(data).take(most as u64 + 1).read_to_end(&mut plain);
    match read.map_err(|error| format!("the record is not gzip: {error}"))? {
        bytes if bytes > most => Err("the record must be one gzip member of up to 6 MiB".into()),
        _ => Ok(plain.into()),
    }
}

/// Each ends with a newline. A subscription's control messages give none.
fn log_messages(data: &[u8]) -> serde_json::Result<Vec<Bytes>> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Envelope {
        message_type: String,
        log_events: Vec<Event>,
    }
    #[derive(Deserialize)]
    struct Event {
        message: String,
    }
    let Envelope { message_type, log_events } = serde_json::from_slice(data)?;
    let events = log_events.into_iter().filter(|_| message_type == "DATA_MESSAGE");
    Ok(events.map(|event| (event.message + "\n").into()).collect())
}

fn parts_of(data: &Bytes, splitting: &Splitting) -> Result<Vec<Bytes>, String> {
    let parts: Vec<Bytes> = match splitting {
        Splitting::Json => {
            let values = serde_json::Deserializer::from_slice(data).into_iter::<&RawValue>().take(MAX_PARTS + 1);
            let parts = values.map(|value| value.map(|value| data.slice_ref(value.get().as_bytes())));
            parts
                .collect::<Result<_, _>>()
                .map_err(|error| format!("the record is not a series of JSON values: {error}"))?
        }
        Splitting::Delimited(delimiter) => {
            let (ends, mut start) = (memchr::memmem::find_iter(data, delimiter).chain([data.len()]), 0);
            let ranges = ends.map(|end| std::mem::replace(&mut start, end + delimiter.len())..end);
            ranges.filter(|range| !range.is_empty()).take(MAX_PARTS + 1).map(|range| data.slice(range)).collect()
        }
    };
    if parts.len() > MAX_PARTS { Err(format!("the record has more than {MAX_PARTS} parts")) } else { Ok(parts) }
}

/// Cuts only between stored records, since that is where a checkpoint can lie.
fn into_batches(
    source: &Arc<Vec<UserRecord>>,
    pieces: Vec<(Piece, Vec<String>)>,
    rejects: Vec<Reject>,
    most_partitions: usize,
) -> Vec<Batch> {
    let empty = |start| Batch {
        source: source.clone(),
        range: start..source.len(),
        items: Vec::new(),
        partitions: Vec::new(),
        rejects: Vec::new(),
    };
    let number = |piece: &Piece| &source[piece.record].sequence_number;
    let (mut batches, mut batch, mut known) = (Vec::new(), empty(0), HashMap::new());
    for stored in pieces.chunk_by(|(a, _), (b, _)| number(a) == number(b)) {
        let is_crowded = known.len() + stored.len() > most_partitions && !known.is_empty();
        let new = || stored.iter().map(|(_, it)| it).filter(|it| !known.contains_key(it)).collect::<HashSet<_>>();
        if is_crowded && known.len() + new().len() > most_partitions {
            batch.range.end = source.partition_point(|record| record.sequence_number < number(&stored[0].0));
            let next = empty(batch.range.end);
            batches.push(std::mem::replace(&mut batch, next));
            known.clear();
        }
        for (piece, values) in stored {
            let partition = match known.get(values) {
                Some(partition) => *partition,
                None if known.len() == most_partitions => {
                    let why = format!("one record of the stream may have {most_partitions} partitions");
                    batch.rejects.push(piece.reject(TOO_MANY_PARTITIONS, why));
                    continue;
                }
                None => {
                    batch.partitions.push(values.clone());
                    *known.entry(values).or_insert(batch.partitions.len() - 1)
                }
            };
            batch.items.push(Item { piece: piece.clone(), partition });
        }
    }
    batches.extend(Some(batch).filter(|batch| !batch.range.is_empty()));
    for reject in rejects {
        let at = batches.partition_point(|batch| batch.range.end <= reject.piece.record);
        batches[at].rejects.push(reject);
    }
    batches
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    fn record(number: usize, data: &'static str) -> UserRecord {
        let (sequence_number, partition_key) = (number.to_string().into(), Bytes::new());
        UserRecord { sequence_number, sub_sequence_number: None, arrival_ms: 0, partition_key, data: data.into() }
    }

    fn gzip(plain: &[u8]) -> Vec<u8> {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(plain).unwrap();
        encoder.finish().unwrap()
    }

    #[test]
    fn batches_cover_the_records_keep_aggregates_whole_and_lose_no_piece() {
        let mut rng = fastrand::Rng::with_seed(2);
        for _ in 0..300 {
            let mut number = 100;
            let next = |_| {
                number += rng.usize(..2);
                record(number, "")
            };
            let source = Arc::new((0..40).map(next).collect::<Vec<_>>());
            let (mut pieces, mut rejects, most) = (Vec::new(), Vec::new(), rng.usize(1..6));
            for record in 0..source.len() {
                let partition = rng.u8(..8).to_string();
                let piece = Piece { record, part: 0, data: partition.clone().into() };
                if rng.u8(..5) == 0 {
                    rejects.push(piece.reject("", ""))
                } else {
                    pieces.push((piece, vec![partition]))
                }
            }

            let (batches, mut next) = (into_batches(&source, pieces, rejects, most), 0);
            for batch in &batches {
                assert!(batch.range.start == next && batch.partitions.len() <= most);
                assert!(next == 0 || source[next - 1].sequence_number != batch.first().sequence_number);
                assert!(batch.items.iter().all(|item| batch.partitions[item.partition][0] == item.piece.data));
                let pieces = batch.items.iter().map(|it| &it.piece).chain(batch.rejects.iter().map(|it| &it.piece));
                let mut records: Vec<_> = pieces.map(|piece| piece.record).collect();
                records.sort_unstable();
                assert!(records.into_iter().eq(batch.range.clone()));
                next = batch.range.end;
            }
            assert_eq!(next, source.len());
        }
    }

    #[test]
    fn a_record_is_split_as_json_or_at_a_delimiter() {
        let parts = |data: &'static str, splitting| parts_of(&data.into(), &splitting);
        assert_eq!(
            parts("{\"a\":\"}{\"}{\"b\":2}\n[3]", Splitting::Json).unwrap(),
            [r#"{"a":"}{"}"#, r#"{"b":2}"#, "[3]"]
        );
        assert!(parts("{}{", Splitting::Json).is_err());
        assert_eq!(parts("##a####b#c##", Splitting::Delimited("##".into())).unwrap(), ["a", "b#c"]);
        assert!(parts_of(&"a,".repeat(MAX_PARTS + 1).into(), &Splitting::Delimited(",".into())).is_err());
    }

    #[test]
    fn splitting_stops_at_enough_pieces_but_not_inside_an_aggregate() {
        let processors = Processors { splitting: Some(Splitting::Json), ..Processors::default() };
        let mut records = [1, 2, 2, 3].map(|number| record(number, "{}{}")).to_vec();
        let (pieces, _, left) = split_all(&processors, &mut records, 3);
        assert_eq!((pieces.len(), records.len(), left), (6, 3, vec![record(3, "{}{}")]));
    }

    #[test]
    fn an_aggregate_cannot_grow_without_bound_and_costs_the_next_record_nothing() {
        let outcome = |processors, data: Bytes, count, most_pieces| {
            let numbers = std::iter::repeat_n(1, count).chain([2]);
            let mut records = numbers.map(|number| UserRecord { data: data.clone(), ..record(number, "") }).collect();
            let (pieces, rejects, left) = split_all(&processors, &mut records, most_pieces);
            (pieces.len(), rejects.iter().map(|reject| reject.piece.record).collect::<Vec<_>>(), left.len())
        };
        let (gunzipping, packed) = (Processors { gunzip: true, ..Processors::default() }, gzip(&vec![0; 6 * MIB]));
        assert_eq!(outcome(gunzipping, packed.into(), 12, MAX_PIECES), (11, vec![10, 11], 0));
        let splitting = Processors { splitting: Some(Splitting::Json), ..Processors::default() };
        assert_eq!(outcome(splitting, "{}{}".into(), 4, 3), (4, vec![2, 3], 1));
    }

    #[test]
    fn an_unpartitioned_batch_has_no_partition_when_every_record_is_refused() {
        let processors = Processors { splitting: Some(Splitting::Json), ..Processors::default() };
        let shape = |records| {
            let (batch, _) = unpartitioned(&processors, records);
            (batch.range, batch.items.len(), batch.partitions.len(), batch.rejects.len())
        };
        assert_eq!(shape(vec![record(1, "{}{}"), record(2, "{")]), (0..2, 2, 1, 1));
        assert_eq!(shape(vec![record(1, "{")]), (0..1, 0, 0, 1));
    }

    #[test]
    fn no_more_is_unpacked_than_a_record_was_counted_as() {
        assert_eq!(gunzip(&gzip(b"text")).unwrap(), "text");
        let mut lying = gzip(&vec![0; MIB]);
        assert_eq!(gunzipped_size(&lying), MIB);
        lying.extend(gzip(b"x"));
        assert!(gunzip(&lying).is_err() && gunzip(&gzip(&vec![0; 7 * MIB])).is_err() && gunzip(b"plain").is_err());
    }
}
