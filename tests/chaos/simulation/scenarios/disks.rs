//! Power cuts, and disks that fail, lie, stall, fill up or lose what they held.

use std::time::Duration;

use tristream_chaos::StreamPlan;
use tristream_model::ErrorKind;
use tristream_raft_log::fs::Fault;

use super::{Narrow, each_seed, with_retention};
use crate::machine::{DISK_RESERVE_BYTES, SCRUB_EVERY};
use crate::probes::SCRIPTED_KEYS;
use crate::world::{LASTING, World, ZONES, plan, stream};

pub fn cut_power_everywhere(world: &mut World) {
    ZONES.into_iter().for_each(|zone| world.cut_power(zone));
    ZONES.into_iter().for_each(|zone| world.start(zone));
}

#[test]
fn acknowledged_records_survive_a_power_cut_in_every_zone() {
    each_seed(|seed| {
        let mut world = World::busy(seed, 3);
        for _ in 0..4 {
            cut_power_everywhere(&mut world);
            world.expect_progress();
        }
        world.check();
    });
}

#[test]
fn a_record_survives_a_power_cut_at_the_only_follower_that_has_it() {
    each_seed(|seed| {
        let mut world = World::busy(seed, 1);
        let narrow = Narrow::write(&mut world);
        world.cut_power(narrow.follower);
        assert!(narrow.write_without_leader(&mut world));
        world.check();
    });
}

#[test]
fn a_node_that_has_lost_its_votes_elects_nobody_and_returns_under_a_new_id() {
    let losses: [fn(&mut World, usize); 4] = [
        |world, host| world.wipe(host),
        |world, host| damage(world, host, "manifest", |file| file[20] ^= 1),
        |world, host| damage(world, host, "identity.side", |file| file[20] ^= 1),
        |world, host| {
            for (path, at) in world.machines[host].copies_of(SCRIPTED_KEYS) {
                world.machines[host].disk.damage(&path, |file| file.truncate(at)).unwrap();
            }
        },
    ];
    each_seed(|seed| {
        let mut world = World::busy(seed, 1);
        for lose in losses {
            let narrow = Narrow::write(&mut world);
            let before = world.id_of(narrow.follower);
            world.kill(narrow.follower);
            lose(&mut world, narrow.follower);
            assert!(!narrow.write_without_leader(&mut world));
            assert!(!world.machines[narrow.follower].is_ready());
            world.heal();
            assert_ne!(world.id_of(narrow.follower), before);
        }
        world.check();
    });
}

fn damage(world: &mut World, host: usize, suffix: &str, change: fn(&mut Vec<u8>)) {
    let machine = &mut world.machines[host];
    let (path, _) = machine.files().into_iter().find(|(path, _)| path.to_string_lossy().ends_with(suffix)).unwrap();
    machine.disk.damage(&path, change).unwrap();
}

#[test]
fn damage_to_the_last_entry_or_an_earlier_one_is_not_taken_for_a_torn_write() {
    each_seed(|seed| {
        let mut world = World::busy(seed, 1);
        for is_last in [true, false] {
            let narrow = Narrow::write(&mut world);
            if !is_last {
                world.write(narrow.leader).unwrap();
            }
            world.cut_power(narrow.follower);
            assert!(world.machines[narrow.follower].rot(&narrow.record) > 0);
            assert!(!narrow.write_without_leader(&mut world), "the only good copy is in the zone that is down");
            world.heal();
        }
        world.check();
    });
}

/// The case of figure 8 in the Raft paper, in which a later leader's log proves nothing.
#[test]
fn a_damaged_entry_is_kept_although_a_leader_between_its_writing_and_its_commit_lacks_it() {
    each_seed(|seed| {
        let mut world = World::busy(seed, 1);
        let [first, ..] = world.roles();
        world.hold_writers(true);
        world.isolate(first);
        let writing = world.begin_write(first);
        // The next leader's first entry stays in its own log.
        world.pass(200);
        world.kill(first);
        world.wires.reset(first);
        world.mend_network();
        let second = world.await_new_leader(first);
        world.isolate(second);
        world.pass(50);
        world.kill(second);
        world.wires.reset(second);
        drop(writing);

        let third = 3 - first - second;
        world.mend_network();
        world.start(first);
        world.write(first).unwrap();
        world.kill(first);
        world.kill(third);
        let [(path, at), _later] = &world.machines[third].copies_of(SCRIPTED_KEYS)[..] else {
            panic!("not two records")
        };
        world.machines[third].disk.damage(path, |file| file[*at] ^= 1).unwrap();
        [second, third].into_iter().for_each(|zone| world.start(zone));
        world.pass(3_000);
        world.write(third).expect_err("the only good copy is in the zone that is down");
        world.check();
    });
}

#[test]
fn rot_in_different_records_of_two_zones_is_repaired_before_anyone_reads_it() {
    each_seed(|seed| {
        let mut world = World::busy(seed, 1);
        let records = [0, 1].map(|_| world.write(0).unwrap());
        world.hold_writers(true);
        for (zone, record) in records.iter().enumerate() {
            world.kill(zone);
            assert!(world.machines[zone].rot(record) > 0);
        }
        world.heal();
        world.pass(3 * SCRUB_EVERY.as_millis() as u64);
        assert!(records.iter().enumerate().all(|(zone, record)| !world.machines[zone].copies_of(record).is_empty()));
        world.wipe(2);
        world.check();
    });
}

#[test]
fn rot_in_a_record_that_the_others_have_expired_costs_a_node_nothing_else() {
    each_seed(|seed| {
        let mut world = World::three_zones(seed);
        world.begin(plan(vec![StreamPlan { retention: Some(Duration::from_secs(2)), ..stream(LASTING, 1) }]));
        let (id, record) = (world.id_of(0), world.write(0).unwrap());
        world.pass(500);
        world.kill(0);
        assert!(world.machines[0].rot(&record) > 0);
        world.pass(4_000);
        world.heal();
        assert_eq!(world.id_of(0), id);
        world.check();
    });
}

#[test]
fn rot_in_a_record_that_was_never_committed_is_dropped() {
    each_seed(|seed| {
        let mut world = World::busy(seed, 1);
        let [leader, follower, _] = world.roles();
        world.hold_writers(true);
        world.isolate(leader);
        world.write(leader).unwrap_err();
        // A clean stop shows that the last write was not torn.
        world.terminate(leader);
        world.pass_until("the leader stops", |world| world.machines[leader].running.is_none());
        world.wires.reset(leader);
        assert!(world.machines[leader].rot(SCRIPTED_KEYS) > 0);
        world.write(follower).unwrap();
        world.check();
    });
}

#[test]
fn a_damaged_catalogue_deletes_no_stream() {
    each_seed(|seed| {
        let mut world = World::busy(seed, 2);
        for zone in ZONES {
            world.kill(zone);
            assert!(world.machines[zone].rot(LASTING.as_bytes()) > 0);
            damage(&mut world, zone, "seating.side", |file| file.truncate(9));
            world.heal();
        }
        world.check();
    });
}

#[test]
fn a_failed_write_or_sync_stops_the_node_and_loses_nothing_in_a_later_power_cut() {
    each_seed(|seed| {
        let mut world = World::busy(seed, 2);
        for operations in 0..8 {
            let zone = operations as usize % 3;
            world.fault(format_args!("an I/O error on {zone}"));
            world.machines[zone].may_fail = true;
            world.machines[zone].disk.fail_after(operations, Fault::Io);
            world.pass(500);
            world.heal();
            cut_power_everywhere(&mut world);
            world.expect_progress();
        }
        world.check();
    });
}

/// With a second's retention, snapshots, purges, rolls and rewrites never stop.
#[test]
fn a_power_cut_at_any_file_operation_leaves_the_replicas_alike() {
    each_seed(|seed| {
        let mut world = World::three_zones(seed);
        world.begin(with_retention());
        for operations in 0..40 {
            world.fault(format_args!("a power cut after {operations} operations"));
            world.machines[0].may_fail = true;
            world.machines[0].disk.fail_after(operations, Fault::PowerCut);
            world.pass_until("the power is cut", |world| world.machines[0].running.is_none());
            world.start(0);
            // The next cut hits the recovery, or else the running node.
            if operations % 2 == 0 {
                world.heal();
            }
        }
        world.check();
    });
}

#[test]
fn a_sync_that_ends_two_leaders_later_acknowledges_nothing() {
    each_seed(|seed| {
        let mut world = World::busy(seed, 1);
        let [first, second, third] = world.roles();
        world.machines[first].disk.set_latency(Duration::from_secs(6));
        world.isolate(first);
        world.pass(2_500);
        world.write(second).unwrap();
        for zone in [second, third] {
            world.kill(zone);
            world.mend_network();
            world.pass(500);
            world.start(zone);
            world.pass(1_000);
        }
        world.check();
    });
}

#[test]
fn a_nearly_full_disk_refuses_puts_and_goes_on_reading_and_trimming() {
    each_seed(|seed| {
        let mut world = World::three_zones(seed);
        world.begin(with_retention());
        world.pass(3_000);
        let used = |world: &World| world.machines[1].files().iter().map(|(_, len)| len).sum::<u64>();
        let before = used(&world);
        ZONES.into_iter().for_each(|zone| world.fill_disk(zone, DISK_RESERVE_BYTES / 4));
        world.pass(500);
        assert_eq!(world.write(0).unwrap_err().kind, ErrorKind::DiskFull);
        let read_before = world.history.summary().records_read;
        world.kill(0);
        world.start(0);
        world.pass_until("space comes back", |world| used(world) < before);
        world.read_lasting_stream();
        assert!(world.history.summary().records_read > read_before);
        world.check();
    });
}

#[test]
fn a_disk_with_no_room_at_all_loses_nothing() {
    each_seed(|seed| {
        let mut world = World::busy(seed, 2);
        for zone in ZONES {
            world.machines[zone].may_fail = true;
            world.fill_disk(zone, 0);
            world.pass(2_000);
            world.heal();
        }
        world.check();
    });
}
