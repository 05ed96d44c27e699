//! A replica of one shard.

mod admission;
mod entry;
mod machine;
mod reading;
mod retention;
mod sequencer;

use std::sync::Arc;

use parking_lot::Mutex;
use tristream_model::ShardId;
use tristream_model::load::LoadMeter;
use tristream_model::placement::Seat;
use tristream_model::throttle::ReadAccount;

pub(crate) use entry::{expired_entry, header_only};
pub(crate) use machine::{Applied, ShardMachine};
pub(crate) use sequencer::Job;

use crate::replica::Replica;

pub(crate) struct ShardReplica {
    pub replica: Arc<Replica>,
    pub machine: Arc<ShardMachine>,
    pub stream: Arc<str>,
    pub id: ShardId,
    pub seats: Vec<Seat>,
    pub load: Mutex<LoadMeter>,
    read_account: Mutex<ReadAccount>,
    queue: Mutex<sequencer::Queue>,
}

impl ShardReplica {
    pub fn new(replica: Replica, machine: Arc<ShardMachine>, stream: Arc<str>, seats: Vec<Seat>) -> Self {
        Self {
            replica: Arc::new(replica),
            id: machine.shard,
            machine,
            stream,
            seats,
            load: Mutex::default(),
            read_account: Mutex::default(),
            queue: Mutex::default(),
        }
    }
}
