//! Partitions, pauses and late messages.

use std::time::Duration;

use super::each_seed;
use crate::machine::Kind;
use crate::network::Cut;
use crate::world::{World, ZONES};

/// The time in which a write through `host` is stored.
fn time_to_write(world: &mut World, host: usize) -> u64 {
    let began_ms = world.now_ms;
    world.write(host).unwrap();
    world.now_ms - began_ms
}

#[test]
fn with_no_fault_no_call_fails_and_the_run_proves_nothing() {
    each_seed(|seed| {
        let mut world = World::busy(seed, 3);
        world.pass(3_000);
        let history = world.history.clone();
        assert!(world.verdict().unwrap_err().contains("no fault fired"));
        assert_eq!((history.violations(), history.summary().failed_calls), (vec![], 0));
    });
}

#[test]
fn a_leader_that_is_alone_acknowledges_nothing_and_says_so_in_time() {
    each_seed(|seed| {
        let mut world = World::busy(seed, 1);
        let [leader, follower, _] = world.roles();
        world.isolate(leader);
        let began_ms = world.now_ms;
        assert!(world.write(leader).is_err());
        assert!(world.now_ms - began_ms < 11_000);
        world.write(follower).unwrap();
        world.wipe(leader);
        world.check();
    });
}

#[test]
fn every_gateway_takes_writes_while_any_one_link_is_cut_in_any_way() {
    each_seed(|seed| {
        let mut world = World::busy(seed, 3);
        for (a, b) in [(0, 1), (1, 2), (2, 0)] {
            let (there, back) = (Cut::Packets(a, b), Cut::Packets(b, a));
            for cuts in [&[there, back][..], &[there], &[back], &[Cut::Calls(a, b)], &[Cut::Calls(b, a)]] {
                cuts.iter().for_each(|cut| world.cut(*cut));
                for gateway in ZONES.repeat(3) {
                    world.write(gateway).unwrap_or_else(|error| panic!("gateway {gateway} with {cuts:?}: {error}"));
                }
                world.heal();
                world.pass(500);
            }
        }
        world.check();
    });
}

#[test]
fn a_slow_or_frozen_follower_delays_no_write() {
    each_seed(|seed| {
        let mut world = World::busy(seed, 1);
        let [leader, follower, _] = world.roles();
        let faults: [&dyn Fn(&mut World); 3] = [
            &|world| world.machines[follower].disk.set_latency(Duration::from_secs(2)),
            &|world| world.wires.delay(follower, 400),
            &|world| world.freeze(follower),
        ];
        for fault in faults {
            fault(&mut world);
            for _ in 0..10 {
                assert!(time_to_write(&mut world, leader) < 100);
                world.pass(200);
            }
            world.heal();
            world.pass(2_000);
        }
        world.check();
    });
}

/// openraft's followers would refuse votes for a second. They lift that lease in a way that it does not document.
#[test]
fn a_killed_leader_is_replaced_before_its_lease_ends() {
    each_seed(|seed| {
        let mut world = World::busy(seed, 1);
        let [leader, follower, _] = world.roles();
        world.write(follower).unwrap();
        world.kill(leader);
        let taken_ms = time_to_write(&mut world, follower);
        assert!(taken_ms < 400, "{taken_ms} ms");
        world.check();
    });
}

#[test]
fn a_hand_over_that_never_arrives_leaves_the_shard_writable() {
    each_seed(|seed| {
        let mut world = World::busy(seed, 1);
        let [home, ..] = world.roles();
        // The shard's leadership comes home 1.2 seconds after that node is back.
        for delay_ms in (1_000..1_800).step_by(200) {
            world.kill(home);
            world.expect_progress();
            world.heal();
            world.pass(delay_ms);
            world.cut_power(home);
            world.expect_progress();
            world.heal();
            world.pass(2_000);
        }
        world.check();
    });
}

#[test]
fn puts_that_arrive_after_their_retries_and_a_resharding_change_nothing() {
    each_seed(|seed| {
        let mut world = World::busy(seed, 1);
        let gateway = world.add(Kind::Gateway);
        for shards in [2, 1, 3] {
            world.pass(1_000);
            ZONES.into_iter().for_each(|zone| world.cut(Cut::Packets(gateway, zone)));
            world.pass(800);
            world.freeze(gateway);
            world.reshard(shards);
            world.pass(3_000);
            world.heal();
        }
        world.check();
    });
}

#[test]
fn a_cluster_that_was_frozen_past_every_deadline_goes_on_with_no_restart() {
    each_seed(|seed| {
        let mut world = World::busy(seed, 3);
        for zone in ZONES {
            world.freeze(zone);
            world.pass(2_000);
        }
        // Longer than a gateway's producers are remembered.
        world.pass(130_000);
        world.check();
    });
}
