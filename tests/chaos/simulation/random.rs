//! Faults of every kind, overlapping at random, while streams are resharded and expire and nodes come and go.

use std::panic::catch_unwind;
use std::time::Duration;

use tristream_chaos::{Door, Plan, StreamPlan, Summary};
use tristream_raft_log::fs::{Fault, FileSystem};

use crate::machine::{DISK_RESERVE_BYTES, Kind, SCRUB_EVERY};
use crate::network::{Cut, Host, address};
use crate::seeds;
use crate::world::{LASTING, World, ZONES, plan, stream};

const MAX_NODES: usize = 5;

/// Declares the troubles, and lists each as often as it should be drawn.
macro_rules! troubles {
    ($($name:ident $(* $weight:literal)?,)*) => {
        #[derive(Debug, Clone, Copy, PartialEq)]
        enum Trouble { $($name),* }

        fn troubles() -> Vec<Trouble> {
            [$(&[Trouble::$name; 1 $(* $weight)?][..]),*].concat()
        }
    };
}

troubles! {
    Kill,
    Terminate,
    PowerCut,
    PowerCutEverywhere,
    Freeze,
    DiskFault,
    SlowDisk,
    FullDisk,
    Wipe,
    BitRot,
    BrokenFile,
    Isolation,
    CutLink,
    Delay,
    Reset,
    ClockJump,
    Membership * 3,
    StreamChurn,
}

struct Nemesis {
    world: World,
    /// Until the cluster has healed, only one zone may lose data, and only one may have a wrong clock.
    victim_zone: usize,
    has_destroyed: bool,
}

impl Nemesis {
    fn strike(&mut self, trouble: Trouble) {
        let world = &mut self.world;
        let nodes = world.nodes();
        let host = fastrand::choice(&nodes).copied().unwrap();
        let other =
            fastrand::choice((0..world.machines.len()).filter(|other| *other != host).collect::<Vec<_>>()).unwrap();
        let victims = nodes.iter().filter(|host| world.machines[**host].kind == Kind::Zone(self.victim_zone));
        let victim = fastrand::choice(victims.copied().collect::<Vec<_>>()).unwrap();
        self.has_destroyed |= matches!(trouble, Trouble::Wipe | Trouble::BitRot | Trouble::BrokenFile);
        match trouble {
            Trouble::Kill => world.kill(other),
            Trouble::Terminate => world.terminate(host),
            Trouble::PowerCut => world.cut_power(host),
            Trouble::PowerCutEverywhere => {
                nodes.iter().for_each(|host| self.fail_disk(*host, Fault::PowerCut));
                self.world.pass(fastrand::u64(..100));
                nodes.iter().for_each(|host| self.world.cut_power(*host));
                nodes.iter().filter(|_| fastrand::u8(..4) > 0).for_each(|host| self.world.start(*host));
            }
            Trouble::Freeze => world.freeze(other),
            Trouble::DiskFault => {
                self.fail_disk(host, [Fault::PowerCut, Fault::Io, Fault::NoSpace][fastrand::usize(..3)])
            }
            Trouble::SlowDisk => {
                let latency = Duration::from_millis(1 << fastrand::u32(3..12));
                world.fault(format_args!("slow the disk of {host} to {latency:?}"));
                world.machines[host].disk.set_latency(latency);
            }
            Trouble::FullDisk => {
                world.machines[host].may_fail = true;
                world.fill_disk(host, fastrand::u64(..DISK_RESERVE_BYTES) >> fastrand::u32(..5));
            }
            Trouble::Wipe => {
                world.wipe(victim);
                self.maybe_start(victim);
            }
            Trouble::BitRot => (0..fastrand::usize(1..4)).for_each(|_| self.flip_bit(victim)),
            Trouble::BrokenFile => self.break_file(victim),
            Trouble::Isolation => world.isolate(host),
            Trouble::CutLink => match fastrand::u8(..3) {
                0 => world.part(host, other),
                1 => world.cut(Cut::Packets(host, other)),
                _ => world.cut(Cut::Calls(other, host)),
            },
            Trouble::Delay => {
                let most_ms = 1 << fastrand::u32(4..11);
                world.fault(format_args!("delay {other} by up to {most_ms} ms"));
                world.wires.delay(other, most_ms);
            }
            Trouble::Reset => {
                world.fault(format_args!("reset the connections of {other}"));
                world.wires.reset(other);
            }
            Trouble::ClockJump => world.skew_clock(victim, fastrand::i64(-1_000..1_000) << fastrand::u32(..14)),
            Trouble::Membership => self.change_members(host),
            Trouble::StreamChurn => {
                let gateways = world.gateways.clone();
                world.spawn(async move {
                    let _ = gateways.create(host, &stream("passing", 2)).await;
                    gateways
                        .call(other, "DeleteStream", |it| async move { it.delete_stream("passing", true).await })
                        .await
                });
            }
        }
    }

    fn maybe_start(&mut self, host: Host) {
        if fastrand::bool() {
            self.world.start(host);
        }
    }

    fn fail_disk(&mut self, host: Host, fault: Fault) {
        let operations = fastrand::u64(..1 << fastrand::u32(..7));
        self.world.fault(format_args!("{fault:?} on {host} after {operations} operations"));
        self.world.machines[host].may_fail = true;
        self.world.machines[host].disk.fail_after(operations, fault);
    }

    /// Most of a segment is padding, so only bytes that are not zero are hit.
    fn flip_bit(&mut self, host: Host) {
        let Some((path, _)) = fastrand::choice(self.world.machines[host].files()) else { return };
        self.world.fault(format_args!("flip a bit in {path:?} on {host}"));
        self.world.machines[host].may_fail = true;
        let flip = |file: &mut Vec<u8>| {
            let mut places = (0..1_000).filter_map(|_| fastrand::choice(0..file.len()));
            if let Some(at) = places.find(|at| file[*at] != 0) {
                file[at] ^= 1 << fastrand::u32(..8);
            }
        };
        self.world.machines[host].disk.damage(&path, flip).unwrap();
    }

    fn break_file(&mut self, host: Host) {
        self.world.kill(host);
        let Some((path, len)) = fastrand::choice(self.world.machines[host].files()) else { return };
        let keep = fastrand::bool().then(|| fastrand::usize(..=len as usize));
        self.world.fault(format_args!("keep {keep:?} of the {len} bytes of {path:?} on {host}"));
        let machine = &mut self.world.machines[host];
        machine.may_fail = true;
        let _ = match keep {
            Some(keep) => machine.disk.damage(&path, |file| file.truncate(keep)),
            None => machine.disk.remove(&path),
        };
        self.maybe_start(host);
    }

    /// Adds a node, or drains one and removes it once that is possible.
    fn change_members(&mut self, host: Host) {
        let (nodes, world) = (self.world.nodes(), &mut self.world);
        let kind = world.machines[host].kind;
        if nodes.iter().filter(|other| world.machines[**other].kind == kind).count() == 1 {
            if nodes.len() < MAX_NODES {
                world.fault(format_args!("add a node to {kind:?}"));
                world.add(kind);
            }
            return;
        }
        world.fault(format_args!("drain and remove {host}"));
        let (gateways, cancels) = (world.gateways.clone(), fastrand::u8(..5) == 0);
        world.spawn(async move {
            let status =
                gateways.call(fastrand::usize(..), "ClusterStatus", |it| async move { it.cluster_status().await });
            let mut members = status.await.ok()?.members.into_iter().map(|status| status.member);
            let id = members.find(|member| member.peer_address == address(host))?.node;
            let drain = |on| {
                gateways.call(fastrand::usize(..), "DrainNode", move |it| async move { it.drain_node(id, on).await })
            };
            drain(true).await.ok()?;
            for _ in 0..10 {
                tokio::time::sleep(Duration::from_millis(fastrand::u64(..1_500))).await;
                if cancels {
                    return drain(false).await.ok();
                }
                let removing =
                    gateways.call(fastrand::usize(..), "RemoveNode", move |it| async move { it.remove_node(id).await });
                if removing.await.is_ok() {
                    break;
                }
            }
            None
        });
    }

    /// Ends some faults, or all.
    fn relent(&mut self) {
        let world = &mut self.world;
        match fastrand::u8(..10) {
            0..3 => world.start(fastrand::usize(..world.machines.len())),
            3..5 => (0..world.machines.len()).for_each(|host| world.start(host)),
            5..7 => world.mend_network(),
            7 => {
                world.heal();
                if std::mem::take(&mut self.has_destroyed) {
                    world.pass(2 * SCRUB_EVERY.as_millis() as u64);
                    world.heal();
                }
                self.victim_zone = fastrand::usize(..3);
            }
            _ => {}
        }
    }
}

/// Each seed has a few kinds of trouble, so that those meet often.
fn run(seed: u64) -> Summary {
    let mut world = World::three_zones(seed);
    if fastrand::bool() {
        world.add(Kind::Gateway);
        world.pass(100);
    }
    let troubles: Vec<_> = (0..fastrand::usize(2..8)).map(|_| fastrand::choice(troubles()).unwrap()).collect();
    let brief = StreamPlan {
        retention: Some(Duration::from_secs(fastrand::u64(1..4))),
        limit_scale: (fastrand::u8(..4) == 0).then_some(0.02),
        ..stream("brief", fastrand::u32(1..3))
    };
    let usual = plan(vec![stream(LASTING, fastrand::u32(1..4)), brief]);
    world.begin(Plan {
        reshard_every: (fastrand::u8(..4) > 0).then_some(Duration::from_secs(5)),
        // With one zone away, the earlier of the other two clocks stamps the records.
        clock_error: if troubles.contains(&Trouble::ClockJump) { Duration::MAX } else { usual.clock_error },
        ..usual
    });
    let mut nemesis = Nemesis { world, victim_zone: fastrand::usize(..ZONES.len()), has_destroyed: false };
    nemesis.strike(Trouble::Reset);
    for _ in 0..fastrand::usize(6..14) {
        nemesis.strike(troubles[fastrand::usize(..troubles.len())]);
        nemesis.world.pass(fastrand::u64(..1 << fastrand::u32(5..13)));
        nemesis.relent();
        nemesis.world.pass(fastrand::u64(..1 << fastrand::u32(5..11)));
    }
    nemesis.world.check()
}

#[test]
fn random_faults_break_no_promise() {
    let (mut failed, mut stored, mut faults) = (Vec::new(), 0, 0);
    for seed in seeds(0..8) {
        match catch_unwind(|| run(seed)) {
            Ok(summary) => {
                println!("seed {seed}: {summary}");
                (stored, faults) = (stored + summary.stored, faults + summary.faults);
            }
            Err(_) => failed.push(seed),
        }
    }
    assert!(failed.is_empty(), "replay each with tests/chaos/simulate SEED: {failed:?}");
    println!("{} seeds passed, with {faults} faults and {stored} records stored", seeds(0..8).count());
}
