//! A replica of one shard.

mod admission;
mod compression;
mod entry;
mod machine;
mod reading;
mod retention;
mod round;
mod sequencer;
mod tally;

use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use tristream_metrics::Meter;
use tristream_model::load::LoadMeter;
use tristream_model::stream::Stream;
use tristream_model::throttle::ReadAccount;
use tristream_model::{Error, ShardId};

pub(crate) use entry::header_only;
pub(crate) use machine::{Applied, ShardMachine};
pub(crate) use sequencer::Job;

use entry::Cipher;

use crate::node::Core;
use crate::replica::Replica;

pub(crate) struct ShardReplica {
    pub replica: Arc<Replica>,
    pub machine: Arc<ShardMachine>,
    pub stream: Arc<str>,
    pub id: ShardId,
    pub load: Mutex<LoadMeter>,
    read_account: Mutex<ReadAccount>,
    queue: Mutex<sequencer::Queue>,
    cipher: OnceLock<Box<Cipher>>,
    /// Its stream's.
    meter: OnceLock<Meter>,
}

impl ShardReplica {
    pub fn new(replica: Replica, machine: Arc<ShardMachine>, stream: Arc<str>) -> Self {
        Self {
            replica: Arc::new(replica),
            id: machine.shard,
            machine,
            stream,
            load: Mutex::default(),
            read_account: Mutex::default(),
            queue: Mutex::default(),
            cipher: OnceLock::new(),
            meter: OnceLock::new(),
        }
    }

    /// A stream's data key never changes, so it is unwrapped once.
    fn cipher(&self, node: &Core, stream: &Stream) -> Result<&Cipher, Error> {
        if let Some(cipher) = self.cipher.get() {
            return Ok(cipher);
        }
        let key = node.data_key(stream)?;
        Ok(self.cipher.get_or_init(|| Box::new(Cipher { key, shard: self.id })))
    }
}
