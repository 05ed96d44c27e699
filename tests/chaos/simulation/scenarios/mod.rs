//! A script for each fault that has cost a replicated log its data, or its availability.

mod disks;
mod growth;
mod networks;
mod sabotage;
mod streams;

use std::time::Duration;

use tristream_chaos::{Plan, StreamPlan};

use crate::network::Host;
use crate::seeds;
use crate::world::{LASTING, World, plan, stream};

/// Runs a script with one seed, or with those in `SEEDS`.
fn each_seed(script: impl Fn(u64)) {
    seeds(0..1).for_each(script);
}

/// A stream that keeps everything, and one that keeps a second's records.
fn with_retention() -> Plan {
    plan(vec![stream(LASTING, 1), StreamPlan { retention: Some(Duration::from_secs(1)), ..stream("brief", 2) }])
}

/// A record that only two zones hold. The third is cut off.
struct Narrow {
    leader: Host,
    follower: Host,
    record: Vec<u8>,
}

impl Narrow {
    fn write(world: &mut World) -> Self {
        let [leader, follower, laggard] = world.roles();
        world.hold_writers(true);
        world.isolate(laggard);
        world.pass(3_000);
        Self { leader, follower, record: world.write(leader).unwrap() }
    }

    /// Leaves the follower and the laggard to themselves, and says whether they take a write.
    fn write_without_leader(&self, world: &mut World) -> bool {
        world.kill(self.leader);
        world.start(self.follower);
        world.mend_network();
        world.pass(3_000);
        world.write(self.follower).is_ok()
    }
}
