//! Between protobuf messages and the gateway's types.

use bytes::Bytes;
use tristream_model::access::AccessKey;
use tristream_model::hash::parse_hash_key;
use tristream_model::stream::{Mode, Shard, Status, Stream};
use tristream_model::{Error, NodeId, Result, SequenceNumber, SequenceWriter, Start};
use tristream_proto::v1::{self, start::At};

use crate::{ClusterStatus, HotKey, MemberStatus, NewRecord, Page, ProducerStamp, PutRequest, PutResults};

const SHARD_ID_PREFIX: &[u8] = b"shardId-";
const SHARD_ID_BYTES: usize = SHARD_ID_PREFIX.len() + 12;

pub(super) fn mode(mode: i32) -> Result<Option<Mode>> {
    match v1::StreamMode::try_from(mode).map_err(|_| Error::invalid(format!("{mode} is not a stream mode")))? {
        v1::StreamMode::Unspecified => Ok(None),
        v1::StreamMode::OnDemand => Ok(Some(Mode::OnDemand)),
        v1::StreamMode::Provisioned => Ok(Some(Mode::Provisioned)),
    }
}

pub(super) fn start(start: Option<v1::Start>) -> Result<Start> {
    Ok(match start.and_then(|start| start.at) {
        None | Some(At::Oldest(_) | At::Latest(false)) => Start::Oldest,
        Some(At::Latest(true)) => Start::Latest,
        Some(At::AtSequenceNumber(number)) => Start::At(number.parse()?),
        Some(At::AfterSequenceNumber(number)) => Start::After(number.parse()?),
        Some(At::TimeMs(ms)) => Start::Time(ms),
    })
}

pub(super) fn put_request(request: v1::PutRecordsRequest) -> Result<PutRequest> {
    let mut records = Vec::with_capacity(request.records.len());
    for v1::Record { partition_key, data, explicit_hash_key } in request.records {
        let explicit_hash_key =
            (!explicit_hash_key.is_empty()).then(|| parse_hash_key(&explicit_hash_key)).transpose()?;
        records.push(NewRecord { key: partition_key, data, explicit_hash_key });
    }
    let producer = request.producer.map(|v1::ProducerStamp { id, counter, settled_below, first_sent_ms }| {
        let id = id
            .parse()
            .map_err(|_| Error::invalid("the producer id must be a UUID of version 7; NewProducer makes one"))?;
        Ok::<_, Error>(ProducerStamp {
            id,
            counter,
            settled_below,
            first_sent_ms: (first_sent_ms > 0).then_some(first_sent_ms),
        })
    });
    Ok(PutRequest { stream: request.stream, records, producer: producer.transpose()?, invocation: None })
}

/// All the text goes into one buffer, which the results share.
pub(super) fn put_results(results: &PutResults) -> v1::PutRecordsResponse {
    let mut text = Vec::with_capacity(results.records.len() * (SequenceNumber::DIGITS + SHARD_ID_BYTES));
    let mut writer = SequenceWriter::default();
    for number in results.records.iter().flatten() {
        text.extend_from_slice(writer.digits(*number));
        text.extend_from_slice(SHARD_ID_PREFIX);
        text.extend_from_slice(writer.shard_digits());
    }
    let (mut text, mut failed) = (Bytes::from(text), 0);
    let results = results.records.iter().map(|result| match result {
        Ok(_) => {
            let sequence_number = text.split_to(SequenceNumber::DIGITS);
            v1::PutResult { sequence_number, shard_id: text.split_to(SHARD_ID_BYTES), error: None }
        }
        Err(failure) => {
            failed += 1;
            let error = Some(Box::new((&failure.error).into()));
            v1::PutResult { shard_id: failure.shard.to_string().into(), sequence_number: Bytes::new(), error }
        }
    });
    v1::PutRecordsResponse { results: results.collect(), failed }
}

pub(super) fn page(page: &Page) -> v1::Page {
    let (mut numbers, mut writer) =
        (Vec::with_capacity(page.len() * SequenceNumber::DIGITS), SequenceWriter::default());
    page.records().for_each(|record| numbers.extend_from_slice(writer.digits(record.sequence_number)));
    let (mut numbers, mut records) = (Bytes::from(numbers), Vec::with_capacity(page.len()));
    records.extend(page.records().map(|record| v1::StoredRecord {
        sequence_number: numbers.split_to(SequenceNumber::DIGITS),
        arrival_ms: record.arrival_ms,
        partition_key: record.buffer.slice_ref(record.key),
        data: record.buffer.slice_ref(record.data),
    }));
    let range = page.resharded_range().map(|range| (range.first.to_string(), range.last.to_string()));
    let (first_hash_key, last_hash_key) = range.unwrap_or_default();
    v1::Page {
        first_hash_key,
        last_hash_key,
        shard_id: page.shard.to_string(),
        records,
        continuation: page.continuation.to_string(),
        lag_ms: page.lag_ms,
        caught_up: page.caught_up,
        confirmed_ms: page.confirmed_ms.unwrap_or(0),
        shard_ended: page.ended,
        child_shard_ids: page.children().map(|child| child.id.to_string()).collect(),
        skipped_expired: page.skipped_expired,
    }
}

pub(super) fn stream(stream: &Stream) -> v1::Stream {
    let status = match stream.status() {
        Status::Active => v1::StreamStatus::Active,
        Status::Updating => v1::StreamStatus::Updating,
        Status::Deleting => v1::StreamStatus::Deleting,
    };
    let mode = match stream.mode {
        Mode::OnDemand => v1::StreamMode::OnDemand,
        Mode::Provisioned => v1::StreamMode::Provisioned,
    };
    v1::Stream {
        name: stream.name.clone(),
        id: stream.id,
        status: status.into(),
        mode: mode.into(),
        created_ms: stream.created_ms,
        open_shards: stream.open_shards().count() as u32,
        retention_seconds: stream.retention_seconds,
        max_record_bytes: stream.max_record_bytes,
        limit_scale: stream.limit_scale,
        tags: stream.tags.clone(),
        hot_keys: Vec::new(),
        shard_metrics: !stream.shard_metrics.is_empty(),
        encrypted: stream.encryption_key.is_some(),
    }
}

pub(super) fn access_key(AccessKey { id, secret, label, grants, created_ms }: AccessKey) -> v1::AccessKey {
    v1::AccessKey {
        id,
        secret: secret.reveal().into(),
        label,
        grants: grants.iter().map(ToString::to_string).collect(),
        created_ms,
    }
}

pub(super) fn usage(usage: crate::Usage) -> v1::GetUsageResponse {
    let of_stream = |it: &crate::StreamUsage| v1::StreamUsage {
        stream: Some(stream(&it.stream)),
        from_ms: it.from_ms,
        to_ms: usage.to_ms,
        shard_ms: it.shard_ms,
        consumer_shard_ms: it.consumer_shard_ms,
        incoming_bytes: it.incoming_bytes,
        payload_units: it.payload_units,
        rounded_incoming_bytes: it.rounded_incoming_bytes,
        outgoing_bytes: it.outgoing_bytes,
        fan_out_bytes: it.fan_out_bytes,
        stored_bytes: it.stored_bytes,
    };
    v1::GetUsageResponse { streams: usage.streams.iter().map(of_stream).collect(), more: usage.more }
}

pub(super) fn hot_key(HotKey { partition_key, shard, bytes_per_second, share }: HotKey) -> v1::HotKey {
    v1::HotKey { partition_key, shard_id: shard.to_string(), bytes_per_second, share }
}

pub(super) fn shard(stream: &Stream, shard: &Shard) -> v1::Shard {
    v1::Shard {
        id: shard.id.to_string(),
        first_hash_key: shard.range.first.to_string(),
        last_hash_key: shard.range.last.to_string(),
        parent_ids: shard.parents.iter().map(ToString::to_string).collect(),
        starting_sequence_number: stream.starting_sequence_number(shard).to_string(),
        ending_sequence_number: stream
            .ending_sequence_number(shard)
            .map(|number| number.to_string())
            .unwrap_or_default(),
        opened_ms: shard.opened_ms,
        closed_ms: shard.closed_ms(),
    }
}

pub(super) fn node_id(text: &str) -> Result<NodeId> {
    NodeId::from_str_radix(text, 16)
        .map_err(|_| Error::invalid("a node's id is 16 hex digits, as the cluster's status shows it"))
}

pub(super) fn cluster_status(
    ClusterStatus { cluster_id, overview, members }: ClusterStatus,
) -> v1::ClusterStatusResponse {
    let node = |MemberStatus { member, draining, status }| {
        let (id, zone, peer_address) = (format!("{:016x}", member.node), member.zone, member.peer_address);
        let Some(status) = status else {
            return v1::NodeStatus { id, zone, peer_address, draining, ..v1::NodeStatus::default() };
        };
        v1::NodeStatus {
            id,
            zone,
            peer_address,
            client_address: status.client_address,
            up: true,
            ready: status.ready,
            replicas: status.replicas,
            leaders: status.leaders,
            replicas_behind: status.replicas_behind,
            disk_bytes: status.disk_bytes,
            disk_available_bytes: status.disk_available_bytes,
            leads_catalogue: status.leads_catalog,
            version: status.version,
            process_id: status.process_id,
            draining,
            disk_full: status.disk_full,
            repaired_entries: status.repaired_entries,
            leaderships_won: status.leaderships_won,
        }
    };
    v1::ClusterStatusResponse {
        cluster_id: format!("{cluster_id:032x}"),
        nodes: members.into_iter().map(node).collect(),
        streams: overview.streams,
        open_shards: overview.open_shards,
        shard_limit: overview.shard_limit,
        leaderless_shards: overview.leaderless_shards,
        moving_replicas: overview.moving_groups,
    }
}
