//! A wave: consecutive requests, hashed and encoded into one message for each shard. A shard costs
//! about the same for one record as for a hundred, so the more requests a wave holds the better.

use std::collections::VecDeque;

use bytes::Bytes;
use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::time::{Instant, timeout_at};
use tristream_model::batch::RecordView;
use tristream_model::dedup::Stamp;
use tristream_model::hash::hash_key;
use tristream_model::{GroupId, Members, ShardId};
use tristream_node::messages::{Answer, Refusal};

use super::pending::Pending;
use crate::directory::Routes;

/// What a wave has for one shard.
pub(super) struct Load {
    pub shard: ShardId,
    pub group: GroupId,
    pub batches: Vec<Portion>,
    /// The batches, end to end.
    pub records: Bytes,
}

/// One request's records in a load.
pub(super) struct Portion {
    /// Counts the wave's requests.
    pub request: usize,
    pub members: Members,
    pub bytes: u32,
}

pub(super) struct Wave {
    pub requests: usize,
    pub bytes: usize,
    pub calls: VecDeque<(Load, BoxFuture<'static, Answer>)>,
}

impl Wave {
    /// Hands each answer to `note`. It is cancel-safe.
    pub async fn collect(&mut self, deadline: Instant, mut note: impl FnMut(Load, Answer)) {
        let answering = async {
            while let Some((_, call)) = self.calls.front_mut() {
                let answer = call.await;
                if let Some((load, _)) = self.calls.pop_front() {
                    note(load, answer);
                }
            }
        };
        if timeout_at(deadline, answering).await.is_err() {
            self.calls.drain(..).for_each(|(load, call)| note(load, call.now_or_never().unwrap_or(Err(Refusal::Lost))));
        }
    }
}

/// Where a record goes and where it is. It sorts by shard, then by request, then by number.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Ticket(u64);

impl Ticket {
    /// `place` is among the request's unsent records. Like `number`, it is below 512.
    fn new(slot: usize, request: usize, number: usize, place: usize) -> Self {
        Self((slot as u64) << 32 | (request << 18 | number << 9 | place) as u64)
    }

    fn slot(self) -> usize {
        (self.0 >> 32) as usize
    }

    fn request(self) -> usize {
        (self.0 as u32 >> 18) as usize
    }

    fn number(self) -> usize {
        (self.0 >> 9) as usize % 512
    }

    fn place(self) -> usize {
        self.0 as usize % 512
    }
}

/// Encodes the requests' unsent records, keeping their order within each shard.
pub(super) fn split(routes: &Routes, requests: &[&Pending]) -> Vec<Load> {
    let view = |ticket: &Ticket| {
        let request = requests[ticket.request()];
        let record = request.unsent[ticket.place()].view();
        let spread = routes.stream.spread_records.then(|| spread(&request.stamp, ticket.number()));
        RecordView { explicit_hash_key: spread.or(record.explicit_hash_key), ..record }
    };
    let mut tickets = Vec::with_capacity(requests.iter().map(|request| request.unsent.len()).sum());
    let mut previous: Option<(&[u8], usize)> = None;
    for (at, request) in requests.iter().enumerate() {
        for (place, number) in request.unsent_members.iter().enumerate() {
            let record = view(&Ticket::new(0, at, number, place));
            let slot = match (record.explicit_hash_key, previous) {
                _ if routes.open_shards() == 1 => 0,
                (Some(hash), _) => routes.slot_of(hash),
                (None, Some((key, slot))) if key == record.key => slot,
                (None, _) => previous.insert((record.key, routes.slot_of(hash_key(record.key)))).1,
            };
            tickets.push(Ticket::new(slot, at, number, place));
        }
    }
    tickets.sort_unstable();

    let load = |same_slot: &[Ticket]| {
        let mut records = Vec::with_capacity(same_slot.iter().map(|ticket| view(ticket).encoded_len()).sum());
        let portion = |same_request: &[Ticket]| {
            let start = records.len();
            same_request.iter().for_each(|ticket| view(ticket).encode(&mut records));
            let members = same_request.iter().map(|ticket| ticket.number()).collect();
            Portion { request: same_request[0].request(), members, bytes: (records.len() - start) as u32 }
        };
        let batches = same_slot.chunk_by(|a, b| a.request() == b.request()).map(portion).collect();
        let (shard, group) = routes.shard_at(same_slot[0].slot());
        Load { shard, group, batches, records: records.into() }
    };
    tickets.chunk_by(|a, b| a.slot() == b.slot()).map(load).collect()
}

/// As good as random, but the same on every retry, which must reach the shard that has the receipt.
fn spread(stamp: &Stamp, number: usize) -> u128 {
    let (request, counter) = stamp.invocation.map_or((stamp.producer, stamp.counter), |invocation| (invocation.id, 0));
    hash_key([request, counter.into(), number as u128].map(u128::to_le_bytes).as_flattened())
}
