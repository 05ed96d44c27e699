//! Stores an application's state, input positions and unsent output as one. The commit is a checkpoint
//! of the worker's lease, so a worker that has lost the application cannot make one.

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tristream_client::v1::{CreateStreamRequest, StreamMode};
use tristream_client::{Client, ErrorKind, Lease, Place, ReadOptions, SequenceNumber, ShardId, Start, record};
use tristream_model::application::{Application, Counts, OWNER_TAG};
use tristream_model::limits::{MIB, RETENTION_SECONDS};
use tristream_model::{Position, encoding};

use super::outbox::Request;
use crate::engine::Saved;

/// A larger snapshot goes to a stream, and the lease only points to it.
const INLINE_BYTES: usize = 32 << 10;
const CHUNK_BYTES: usize = MIB / 2;
const CHUNKS_PER_PUT: usize = 16;
/// Such a stream is replaced by a new one once it holds this much, and four snapshots.
const STREAM_BYTES: usize = 64 * MIB;

/// It is stored.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Snapshot {
    /// The number of the application's origin that it stems from.
    pub origin: u64,
    pub positions: Vec<SequenceNumber>,
    pub queries: Vec<Saved>,
    pub counts: Counts,
    pub outbox: Vec<Request>,
}

/// What the lease's checkpoint carries.
#[derive(Debug, Clone, Serialize, Deserialize)]
struct Pointer {
    location: Location,
    /// The snapshot's outbox is known to be stored.
    is_sent: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
enum Location {
    Inline(Bytes),
    Stream { name: String, first: SequenceNumber, bytes: usize },
}

pub struct Checkpoints<'a> {
    client: &'a Client,
    application: &'a Application,
    lease: &'a Lease,
    place: Place,
    encrypted: bool,
    committed: Option<Pointer>,
    /// The stream that this worker writes snapshots to, and how much it holds.
    writing: Option<(String, usize)>,
    streams_made: u32,
    /// To be deleted after the next commit, unless that points to them.
    superseded: Vec<String>,
}

impl<'a> Checkpoints<'a> {
    /// Also returns the last snapshot, whose outbox is empty if it has been sent.
    pub async fn open(client: &'a Client, application: &'a Application, lease: &'a Lease) -> Result<(Self, Snapshot)> {
        let own = client.describe_stream(&application.own_stream()).await?;
        let through = SequenceNumber { stream: own.id, shard: lease.shard, position: Position::default() };
        let committed = (!lease.state.is_empty()).then(|| encoding::decode::<Pointer>(&lease.state)).transpose()?;
        // Listed before this worker's first commit, which proves that no later one has made any of them.
        let (id, mut superseded) = (application.id.to_string(), client.list_streams().await?);
        superseded.retain(|stream| {
            stream.tags.get(OWNER_TAG) == Some(&id) && stream.name.starts_with(&format!("{}.{id}-", own.name))
        });
        let checkpoints = Self {
            client,
            application,
            lease,
            place: Place { through, inner: None },
            encrypted: own.encrypted,
            committed,
            writing: None,
            streams_made: 0,
            superseded: superseded.into_iter().map(|stream| stream.name).collect(),
        };
        let Some(Pointer { location, is_sent }) = &checkpoints.committed else {
            return Ok((checkpoints, Snapshot::default()));
        };
        let bytes = checkpoints.read(location).await.context("cannot read the application's state")?;
        let mut snapshot: Snapshot = encoding::decode(&bytes)?;
        snapshot.outbox.retain(|_| !is_sent);
        Ok((checkpoints, snapshot))
    }

    pub async fn commit(&mut self, snapshot: &Snapshot) -> Result<()> {
        let bytes = Bytes::from(encoding::encode(snapshot));
        let mut location = Location::Inline(bytes.clone());
        // The catalogue is not encrypted.
        if bytes.len() > INLINE_BYTES || self.encrypted {
            location = self.write(bytes).await?;
        }
        self.point(Pointer { location, is_sent: snapshot.outbox.is_empty() }).await?;
        for name in std::mem::take(&mut self.superseded) {
            match self.client.delete_stream(&name).await {
                Err(error) if error.kind != ErrorKind::NotFound => tracing::warn!(%error, "cannot delete old state"),
                _ => {}
            }
        }
        Ok(())
    }

    /// Commits the last snapshot again. That also proves that this worker still has the application.
    pub async fn confirm(&mut self, is_sent: bool) -> Result<()> {
        let Some(pointer) = self.committed.clone() else { return Ok(()) };
        self.point(Pointer { is_sent, ..pointer }).await
    }

    async fn point(&mut self, pointer: Pointer) -> Result<()> {
        self.lease.checkpoint(self.place, encoding::encode(&pointer).into()).await?;
        self.committed = Some(pointer);
        Ok(())
    }

    async fn write(&mut self, bytes: Bytes) -> Result<Location> {
        let full = self.writing.take_if(|(_, held)| *held >= STREAM_BYTES.max(4 * bytes.len()));
        self.superseded.extend(full.map(|(name, _)| name));
        let (name, held) = match &mut self.writing {
            Some(writing) => writing,
            None => {
                self.streams_made += 1;
                let (own, id) = (self.application.own_stream(), self.application.id);
                let request = CreateStreamRequest {
                    name: format!("{own}.{id}-{}-{}", self.lease.epoch, self.streams_made),
                    shards: Some(1),
                    mode: StreamMode::OnDemand.into(),
                    retention_seconds: Some(*RETENTION_SECONDS.end()),
                    tags: [(OWNER_TAG.to_owned(), id.to_string())].into(),
                    encrypted: self.encrypted,
                    ..Default::default()
                };
                self.writing.insert((self.client.create_stream(request).await?.name, 0))
            }
        };
        *held += bytes.len();
        // With one key, the stream never splits.
        let chunks: Vec<_> = bytes.chunks(CHUNK_BYTES).map(|chunk| record("state", bytes.slice_ref(chunk))).collect();
        let mut first = None;
        for put in chunks.chunks(CHUNKS_PER_PUT) {
            for result in self.client.put_records(name, put.to_vec()).await?.results {
                result.error.map_or(Ok(()), |error| Err(tristream_client::Error::from(&*error)))?;
                first = first.or(Some(SequenceNumber::parse(&result.sequence_number)?));
            }
        }
        Ok(Location::Stream { name: name.clone(), first: first.context("the snapshot is empty")?, bytes: bytes.len() })
    }

    async fn read(&self, location: &Location) -> Result<Bytes> {
        let (name, first, length) = match location {
            Location::Inline(bytes) => return Ok(bytes.clone()),
            Location::Stream { name, first, bytes } => (name, *first, *bytes),
        };
        let (mut bytes, mut start) = (Vec::with_capacity(length), Start::At(first));
        while bytes.len() < length {
            let page = self.client.read(name, ShardId(0), start, ReadOptions::default()).await?;
            ensure!(!page.records.is_empty() && !page.skipped_expired, "stream {name} has lost a part of it");
            page.records.iter().for_each(|chunk| bytes.extend_from_slice(&chunk.data));
            start = Start::After(page.continuation.parse()?);
        }
        bytes.truncate(length);
        Ok(bytes.into())
    }
}
