//! Nodes come and go.

use super::{each_seed, with_retention};
use crate::machine::Kind;
use crate::network::Host;
use crate::world::{LASTING, World, ZONES, plan, stream};

fn drain(world: &mut World, host: Host) -> u64 {
    let id = world.id_of(host);
    world.call(host, "DrainNode", move |gateway| async move { gateway.drain_node(id, true).await }).unwrap();
    id
}

fn remove(world: &mut World, host: Host, id: u64) {
    world.pass_until("the node is removed", |world| {
        let _ = world.call(fastrand::usize(..), "RemoveNode", move |it| async move { it.remove_node(id).await });
        world.machines[host].removed
    });
}

#[test]
fn replicas_move_while_their_leaders_are_killed_and_cut_off() {
    each_seed(|seed| {
        let mut world = World::three_zones(seed);
        world.begin(with_retention());
        for old in ZONES {
            world.add(Kind::Zone(old));
            world.heal();
            let id = drain(&mut world, old);
            // A move is planned within a second, and each change of members takes a few milliseconds.
            world.pass_until("a move begins", |world| world.status(old).unwrap().overview.moving_groups > 0);
            for _ in 0..4 {
                world.pass(fastrand::u64(..60));
                let host = fastrand::choice(world.nodes()).unwrap();
                if fastrand::bool() {
                    world.kill(host)
                } else {
                    world.isolate(host)
                }
                world.pass(fastrand::u64(..1_500));
                world.mend_network();
                world.start(host);
            }
            world.heal();
            remove(&mut world, old, id);
        }
        assert_eq!(world.nodes(), [3, 4, 5]);
        world.check();
    });
}

#[test]
fn a_node_that_is_gone_for_good_is_drained_and_removed() {
    each_seed(|seed| {
        let mut world = World::busy(seed, 3);
        let id = world.id_of(0);
        world.wipe(0);
        world.machines[0].removed = true;
        world.add(Kind::Zone(0));
        world.heal();
        world.call(1, "DrainNode", move |gateway| async move { gateway.drain_node(id, true).await }).unwrap();
        world.pass_until("the node is removed", |world| {
            world.call(1, "RemoveNode", move |gateway| async move { gateway.remove_node(id).await }).is_ok()
        });
        world.kill(1);
        world.expect_progress();
        world.check();
    });
}

#[test]
fn one_node_grows_into_three_zones_through_restarts_and_can_then_be_lost() {
    each_seed(|seed| {
        let mut world = World::new(seed, &[Kind::Alone]);
        world.begin(plan(vec![stream(LASTING, 3)]));
        world.kill(0);
        world.machines[0].kind = Kind::Zone(0);
        world.machines.extend([1, 2].map(|zone| crate::machine::Machine::new(Kind::Zone(zone))));
        for _ in 0..3 {
            ZONES.into_iter().for_each(|zone| world.start(zone));
            world.pass(fastrand::u64(..1_000));
            world.cut_power(fastrand::usize(..3));
        }
        world.heal();
        world.wipe(0);
        world.write(1).expect("all nodes were ready, so any one may be lost");
        world.check();
    });
}
