//! Retries, resharding and retention, with faults in their midst.

use std::time::Duration;

use tristream_chaos::{Door, Plan, StreamPlan};

use super::disks::cut_power_everywhere;
use super::{each_seed, with_retention};
use crate::world::{LASTING, World, ZONES, plan, stream};

/// Loses the replies that are on their way, again and again.
pub fn lose_replies(world: &mut World) {
    for _ in 0..30 {
        world.fault(format_args!("reset connections"));
        world.wires.reset(fastrand::usize(..3));
        world.pass(fastrand::u64(..300));
    }
}

#[test]
fn retries_make_no_copy_across_lost_replies_failover_snapshots_and_resharding() {
    each_seed(|seed| {
        let mut world = World::three_zones(seed);
        world.begin(Plan { reshard_every: Some(Duration::from_secs(2)), ..with_retention() });
        lose_replies(&mut world);
        world.check();
    });
}

#[test]
fn resharding_is_finished_whenever_the_power_goes_and_keeps_each_key_in_order() {
    each_seed(|seed| {
        let mut world = World::busy(seed, 1);
        for (round, shards) in [2, 3, 1, 4, 2, 1].into_iter().enumerate() {
            // Every other generation of shards stays empty.
            world.hold_writers(round % 2 == 0);
            let gateways = world.gateways.clone();
            world.spawn(async move { gateways.set_shard_count(0, LASTING, shards).await });
            world.pass(fastrand::u64(20..150));
            cut_power_everywhere(&mut world);
            world.heal();
            world.reshard(shards);
        }
        world.check();
    });
}

#[test]
fn one_wrong_clock_expires_nothing_early() {
    each_seed(|seed| {
        let mut world = World::three_zones(seed);
        world.begin(Plan { reshard_every: Some(Duration::from_secs(2)), ..with_retention() });
        for (zone, skew_ms) in ZONES.into_iter().zip([-3_600_000, 2 * 86_400_000, -2 * 86_400_000]) {
            world.skew_clock(zone, skew_ms);
            world.pass(2_000);
            world.expect_progress();
            world.heal();
            world.pass(500);
        }
        world.check();
    });
}

#[test]
fn a_reader_at_the_horizon_is_told_what_expired_and_numbering_outlives_every_record() {
    each_seed(|seed| {
        let mut world = World::three_zones(seed);
        world.begin(with_retention());
        // Readers that wait for this gateway fall behind the horizon.
        world.freeze(0);
        world.pass(4_000);
        world.heal();
        world.hold_writers(true);
        world.pass(2_000);
        cut_power_everywhere(&mut world);
        world.check();
    });
}

/// openraft expects a snapshot at the applied index. A shard's lies at the retention cut.
#[test]
fn a_replica_that_begins_with_a_snapshot_gets_every_retained_record() {
    each_seed(|seed| {
        let mut world = World::three_zones(seed);
        world.begin(plan(vec![StreamPlan { retention: Some(Duration::from_secs(6)), ..stream(LASTING, 1) }]));
        let expired = world.write(0).unwrap();
        world.pass(8_000);
        let retained = world.write(0).unwrap();
        world.pass(500);
        world.wipe(1);
        world.heal();
        assert!(world.machines[1].copies_of(&expired).is_empty());
        assert!(!world.machines[1].copies_of(&retained).is_empty());
        world.check();
    });
}
