//! Proof that the checker works: each of these breaks the product, and must be caught.

use std::path::Path;
use std::sync::Arc;

use tristream_model::CONTROL_GROUP;
use tristream_node::sabotage::NO_DEDUPLICATION;
use tristream_raft_log::{Log, raft};

use super::disks::cut_power_everywhere;
use super::streams::lose_replies;
use super::{Narrow, each_seed};
use crate::machine::{LOG_DIR, small_log};
use crate::world::{World, ZONES};

#[track_caller]
fn assert_caught(world: &World, kind: &str) {
    let violations = world.history.violations();
    assert!(violations.iter().any(|violation| violation.starts_with(kind)), "{violations:?}");
}

#[test]
fn a_missing_sync_is_caught() {
    each_seed(|seed| {
        let mut world = World::busy(seed, 1);
        world.hold_writers(true);
        // Once the power has been cut, a file that was never synced would only stop the node from starting.
        cut_power_everywhere(&mut world);
        world.heal();
        world.pass(1_000);
        ZONES.into_iter().for_each(|zone| world.machines[zone].disk.drop_syncs(true));
        world.write(0).unwrap();
        cut_power_everywhere(&mut world);
        ZONES.into_iter().for_each(|zone| world.machines[zone].disk.drop_syncs(false));
        world.heal();
        world.read_lasting_stream();
        assert_caught(&world, "lost");
    });
}

#[test]
fn missing_deduplication_is_caught() {
    each_seed(|seed| {
        let mut world = World::busy(seed, 2);
        NO_DEDUPLICATION.set(true);
        lose_replies(&mut world);
        NO_DEDUPLICATION.set(false);
        world.read_lasting_stream();
        assert_caught(&world, "duplicate");
    });
}

#[test]
fn a_wiped_node_that_keeps_its_id_and_votes_is_caught() {
    each_seed(|seed| {
        let mut world = World::busy(seed, 1);
        let founders = ZONES.map(|zone| world.id_of(zone));
        let narrow = Narrow::write(&mut world);
        let identity_path = Path::new(LOG_DIR).join("identity.side");
        let identity = world.machines[narrow.follower].disk.contents(&identity_path).unwrap();
        ZONES.into_iter().for_each(|zone| world.kill(zone));
        world.wipe(narrow.follower);

        // The folder as it was when the cluster was founded.
        let disk = world.machines[narrow.follower].disk.clone();
        world.finish_task(async move {
            let log = Log::open(Arc::new(disk.clone()), Path::new(LOG_DIR), small_log()).unwrap();
            raft::bootstrap(&log.group(CONTROL_GROUP), founders.into()).await.unwrap();
            log.save_file("identity", Vec::new()).await.unwrap();
            log.close().await;
            disk.damage(&identity_path, |file| *file = identity).unwrap();
        });
        world.start(3 - narrow.leader - narrow.follower);
        assert!(narrow.write_without_leader(&mut world));
        world.read_lasting_stream();
        assert_caught(&world, "lost");
    });
}
