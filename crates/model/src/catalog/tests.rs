use super::*;
use crate::hash::HashRange;
use crate::reshard::Step;
use crate::stream::{ShardState, Status};
use crate::{ErrorKind, NodeId, ShardId};

struct Script {
    catalog: Catalog,
    now_ms: u64,
}

fn member(node: NodeId, zone: &str) -> Member {
    Member { node, zone: zone.into(), peer_address: format!("{zone}:1") }
}

impl Script {
    fn with_stream(shards: u32) -> Self {
        let catalog = Catalog::founded(&[member(1, "a"), member(2, "b"), member(3, "c")]);
        let mut script = Self { catalog, now_ms: 1_000_000_000 };
        script.run(create("s", shards)).unwrap();
        script
    }

    fn run(&mut self, command: Command) -> Result<()> {
        let index = self.catalog.revision + 1;
        self.catalog.apply(index, self.now_ms, Proposed { request: index.into(), shard_limit: 300, command });
        self.catalog.outcome(index.into()).unwrap().clone()
    }

    fn on_stream(&mut self, command: StreamCommand) -> Result<()> {
        self.run(Command::Stream { name: "s".into(), id: None, command })
    }

    fn stream(&self) -> Arc<Stream> {
        self.catalog.stream("s").unwrap().clone()
    }

    fn finish_resharding(&mut self) {
        while self.stream().status() == Status::Updating {
            let stream = self.stream();
            let closing = stream.shards.iter().filter(|shard| shard.state == ShardState::Closing);
            let closed =
                closing.map(|shard| Closed { shard: shard.id, end_index: 9, closed_ms: self.now_ms }).collect();
            self.on_stream(StreamCommand::FinishRound(closed)).unwrap();
            let whole = self.stream().ring().iter().map(|shard| shard.range).reduce(|a, b| a.merge(b).unwrap());
            assert_eq!(whole, HashRange::even(1).next());
        }
    }
}

fn create(name: &str, shards: u32) -> Command {
    Command::CreateStream(NewStream { name: name.into(), shards: Some(shards), ..NewStream::default() })
}

fn retention(seconds: u64) -> StreamCommand {
    StreamCommand::Change(StreamChange { retention_seconds: Some(seconds), ..StreamChange::default() })
}

#[test]
fn any_shard_count_is_reached_with_even_ranges() {
    let mut random = fastrand::Rng::with_seed(3);
    let mut script = Script::with_stream(1);
    for _ in 0..25 {
        let count = if random.bool() { random.u32(1..8) } else { random.u32(1..150) };
        script.on_stream(StreamCommand::SetShardCount(count)).unwrap();
        script.finish_resharding();
        let stream = script.stream();
        assert!(stream.ring().iter().map(|shard| shard.range).eq(HashRange::even(count)));
        assert!(
            stream.shards.iter().all(|shard| shard.parents.len() <= 2 && shard.parents.iter().all(|p| *p < shard.id))
        );
        script.now_ms += 100_000_000;
        script.on_stream(StreamCommand::ExpireShards { now_ms: script.now_ms }).unwrap();
        assert_eq!(script.stream().shards.len(), count as usize);
    }
}

#[test]
fn a_refused_command_changes_nothing() {
    let mut script = Script::with_stream(4);
    let split = |shard, at| StreamCommand::Reshard(vec![Step::Split { shard: ShardId(shard), at }]);
    let merge = |a, b| StreamCommand::Reshard(vec![Step::Merge { shard: ShardId(a), adjacent: ShardId(b) }]);
    let before = script.stream();
    for (command, kind) in [
        (split(0, 0), ErrorKind::InvalidArgument),
        (split(0, 1 << 126), ErrorKind::InvalidArgument),
        (split(9, 5), ErrorKind::NotFound),
        (merge(0, 2), ErrorKind::InvalidArgument),
        (merge(1, 1), ErrorKind::InvalidArgument),
        (retention(0), ErrorKind::InvalidArgument),
        (retention(366 * 86_400), ErrorKind::InvalidArgument),
        (StreamCommand::SetShardCount(0), ErrorKind::InvalidArgument),
        (StreamCommand::SetShardCount(u32::MAX), ErrorKind::LimitExceeded),
        (StreamCommand::Remove, ErrorKind::Conflict),
    ] {
        assert_eq!(script.on_stream(command.clone()).unwrap_err().kind, kind, "{command:?}");
        assert_eq!((script.stream(), script.catalog.cluster.last_group), (before.clone(), 4));
    }
    assert_eq!(script.run(create("big", 297)).unwrap_err().kind, ErrorKind::LimitExceeded);
    script.on_stream(merge(1, 0)).unwrap();
    assert_eq!(script.on_stream(split(3, u128::MAX)).unwrap_err().kind, ErrorKind::Conflict);
}

#[test]
fn raising_retention_brings_nothing_back() {
    let mut script = Script::with_stream(1);
    script.on_stream(retention(10)).unwrap();
    script.now_ms += 60_000;
    script.on_stream(retention(3600)).unwrap();
    assert_eq!(script.stream().horizon_ms(script.now_ms + 5_000), script.now_ms - 10_000);
}

#[test]
fn a_repeated_command_takes_effect_once() {
    let mut script = Script::with_stream(1);
    script.catalog.apply(2, 0, Proposed { request: 1, shard_limit: 300, command: create("s", 1) });
    assert_eq!(script.catalog.outcome(1), Some(&Ok(())));
    assert_eq!(script.run(create("s", 1)).unwrap_err().kind, ErrorKind::AlreadyExists);
}

#[test]
fn a_wiped_node_takes_its_predecessors_seat_for_good() {
    let mut script = Script::with_stream(1);
    assert!(script.run(Command::Join(Member { zone: "c".into(), ..member(9, "b") })).is_err());
    script.run(Command::Join(member(9, "b"))).unwrap();
    assert!(script.catalog.cluster.seating.replicas_in(&script.stream().shards[0].placement.slots).contains(&9));
    assert!(script.run(Command::Join(member(2, "b"))).is_err());
}

#[test]
fn rows_rebuild_the_catalogue() {
    let script = Script::with_stream(3);
    let rows: Vec<Row> = crate::encoding::decode(&crate::encoding::encode(&script.catalog.rows())).unwrap();
    assert_eq!(Catalog::from_iter(rows), script.catalog);
}

#[test]
fn a_revoked_key_stays_revoked_and_keyless_mode_never_returns() {
    let mut script = Script::with_stream(1);
    let key = |text| crate::access::AccessKey::parse_admin(text).unwrap();
    assert!(script.run(Command::CreateKey(crate::access::AccessKey { grants: vec![], ..key("weak:s") })).is_err());
    assert!(script.catalog.keyring.is_keyless());
    for text in ["first:s", "ignored:s"] {
        script.run(Command::SeedKey(key(text))).unwrap();
    }
    script.run(Command::RevokeKey("first".into())).unwrap();
    script.run(Command::SeedKey(key("first:s"))).unwrap();
    assert!(script.catalog.keyring.keys.is_empty() && !script.catalog.keyring.is_keyless());
    script.run(Command::SeedKey(key("rescue:s"))).unwrap();
    assert!(Catalog::from_iter(script.catalog.rows()).keyring.keys.contains_key("rescue"));
}

impl Script {
    /// Moves until nothing is left to move, and returns each node's replicas and leaders.
    fn rebalance(&mut self) -> Vec<(usize, usize)> {
        let seating = self.catalog.cluster.seating.clone();
        loop {
            let groups: Vec<_> = self.catalog.placements().collect();
            let moves = crate::rebalance::plan(&seating, &groups, &seating.members.keys().copied().collect());
            if moves.is_empty() {
                let held = |seat| {
                    groups[1..].iter().filter_map(move |(_, it)| it.slots.iter().position(|slot| slot.seat == seat))
                };
                return seating
                    .members
                    .keys()
                    .map(|seat| (held(*seat).count(), held(*seat).filter(|at| *at == 0).count()))
                    .collect();
            }
            self.run(Command::BeginMoves(moves)).unwrap();
            let voters = self.catalog.placements().map(|(group, it)| (group, seating.replicas_in(&it.slots))).collect();
            self.run(Command::FinishMoves(voters)).unwrap();
        }
    }
}

#[test]
fn a_cluster_grows_from_one_node_to_six_and_back_to_three() {
    let node =
        |number: u64, zone: &str| Member { node: number << 16, zone: zone.into(), peer_address: number.to_string() };
    let lone = Member { peer_address: String::new(), ..node(1, "local") };
    let mut script = Script { catalog: Catalog::founded(&[lone]), now_ms: 1 };
    script.run(create("s", 120)).unwrap();
    for (number, zone) in [(1, "a"), (2, "b"), (3, "c")] {
        script.run(Command::Join(node(number, zone))).unwrap();
    }
    assert_eq!(script.rebalance(), [(120, 40); 3]);
    assert!(script.run(Command::Join(node(9, "d"))).unwrap_err().message.contains("a, b, c"));
    assert!(
        script.run(Command::Drain { node: 1 << 16, draining: true }).unwrap_err().message.contains("last of zone a")
    );

    for (number, zone) in [(4, "a"), (5, "b"), (6, "c")] {
        script.run(Command::Join(node(number, zone))).unwrap();
    }
    let six = script.rebalance();
    assert!(six.iter().all(|(replicas, leaders)| replicas.abs_diff(60) <= 4 && leaders.abs_diff(20) <= 2), "{six:?}");

    for number in 1..=3 {
        script.run(Command::Drain { node: number << 16, draining: true }).unwrap();
        assert!(script.run(Command::RemoveNode(number << 16)).unwrap_err().message.contains("still holds"));
    }
    script.rebalance();
    (1..=3).for_each(|number| script.run(Command::RemoveNode(number << 16)).unwrap());
    assert_eq!(script.rebalance(), [(120, 40); 3]);
}

#[test]
fn shard_time_follows_resharding_and_outlives_expired_shards() {
    use crate::usage::shard_ms;

    let mut script = Script::with_stream(2);
    let began_ms = script.now_ms;
    for count in [4, 3] {
        script.now_ms += 1_000;
        script.on_stream(StreamCommand::SetShardCount(count)).unwrap();
        script.finish_resharding();
    }
    let mut stream = Stream::clone(&script.stream());
    let used = |stream: &Stream, from_ms, to_ms| shard_ms(stream, began_ms + from_ms, began_ms + to_ms);
    assert_eq!([used(&stream, 0, 3_000), used(&stream, 500, 1_500)], [2_000 + 4_000 + 3_000, 1_000 + 2_000]);
    stream.shards.retain(|shard| shard.closed_ms().is_none_or(|closed_ms| closed_ms > began_ms + 1_000));
    assert_eq!([used(&stream, 1_000, 3_000), used(&stream, 0, 1_000)], [4_000 + 3_000, 4_000]);
}
