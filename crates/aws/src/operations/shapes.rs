//! The structures that several operations return.

use tristream_gateway::Page;
use tristream_model::SequenceWriter;
use tristream_model::scaling::HOT_MIB_PER_SECOND;
use tristream_model::stream::{Mode, Shard, Status, Stream};

use crate::arn::Region;
use crate::wire::{Encoding, Value, Writer, object};

pub(super) const SECONDS_PER_HOUR: u64 = 3600;
/// More than a record's member names, sequence number and time take.
const RECORD_OVERHEAD_BYTES: usize = 184;
/// Room for an iterator and two child shards.
const PAGE_OVERHEAD_BYTES: usize = 1024;

/// Rounded up: the native API also sets periods that are not whole hours.
pub(super) fn retention_hours(stream: &Stream) -> u64 {
    stream.retention_seconds.div_ceil(SECONDS_PER_HOUR)
}

/// Absent for a stream that is not encrypted.
pub(super) fn encryption_type(stream: &Stream) -> Option<&'static str> {
    stream.encryption_key.as_ref().map(|_| "KMS")
}

pub(super) fn names(region: Region, stream: &Stream) -> Value {
    object! { "StreamName": &stream.name, "StreamARN": region.stream_arn(&stream.name) }
}

/// It never has a `StreamId`: an SDK that is given one sends its calls to AWS, whatever its endpoint.
pub(super) fn summary(region: Region, stream: &Stream) -> Value {
    let status = match stream.status() {
        Status::Active => "ACTIVE",
        Status::Updating => "UPDATING",
        Status::Deleting => "DELETING",
    };
    let mode = if stream.mode == Mode::OnDemand { "ON_DEMAND" } else { "PROVISIONED" };
    names(region, stream).with(object! {
        "StreamStatus": status,
        "StreamModeDetails": object! { "StreamMode": mode },
        "StreamCreationTimestamp": Value::Time(stream.created_ms),
    })
}

pub(super) fn description(region: Region, stream: &Stream) -> Value {
    summary(region, stream).with(object! {
        "RetentionPeriodHours": retention_hours(stream),
        "EnhancedMonitoring": Value::list([object! { "ShardLevelMetrics": Value::list(&stream.shard_metrics) }]),
        "EncryptionType": encryption_type(stream).unwrap_or("NONE"),
        "KeyId": stream.encryption_key.as_ref(),
    })
}

pub(super) fn warm_throughput(stream: &Stream) -> Option<Value> {
    let capacity = (stream.open_shards().count() as u32).saturating_mul(HOT_MIB_PER_SECOND);
    stream.warm_throughput_mib.map(|target| object! { "TargetMiBps": target, "CurrentMiBps": target.min(capacity) })
}

fn hash_key_range(shard: &Shard) -> Value {
    object! { "StartingHashKey": shard.range.first.to_string(), "EndingHashKey": shard.range.last.to_string() }
}

pub(super) fn shard(stream: &Stream, shard: &Shard) -> Value {
    object! {
        "ShardId": shard.id.to_string(),
        "ParentShardId": shard.parents.first().map(ToString::to_string),
        "AdjacentParentShardId": shard.parents.get(1).map(ToString::to_string),
        "HashKeyRange": hash_key_range(shard),
        "SequenceNumberRange": object! {
            "StartingSequenceNumber": stream.starting_sequence_number(shard).to_string(),
            "EndingSequenceNumber": stream.ending_sequence_number(shard).map(|number| number.to_string()),
        },
    }
}

/// Enough for a reply that holds the page, unless its keys are full of escapes.
pub(super) fn page_bytes(encoding: Encoding, page: &Page) -> usize {
    encoding.blob_bytes(page.encoded_bytes()) + page.len() * RECORD_OVERHEAD_BYTES + PAGE_OVERHEAD_BYTES
}

/// The members that GetRecords and a subscription's events share.
pub(super) fn write_page(reply: &mut Writer, page: &Page) {
    let mut numbers = SequenceWriter::default();
    reply.member("Records").list(|records| {
        page.records().for_each(|record| {
            records.object(|out| {
                out.member("SequenceNumber").plain(numbers.digits(record.sequence_number));
                out.member("ApproximateArrivalTimestamp").time(record.arrival_ms);
                out.member("Data").blob(record.data);
                if !record.key.is_empty() {
                    out.member("PartitionKey").text(record.key);
                }
                if record.encrypted {
                    out.member("EncryptionType").plain(b"KMS");
                }
            });
        });
    });
    reply.member("MillisBehindLatest").number(page.lag_ms);
    if page.ended {
        let child = |child: &Shard| {
            let parents = Value::list(child.parents.iter().map(ToString::to_string));
            object! { "ShardId": child.id.to_string(), "ParentShards": parents, "HashKeyRange": hash_key_range(child) }
        };
        reply.member("ChildShards").value(&Value::list(page.children().map(child)));
    }
}
