use super::*;
use crate::ShardId;
use crate::hash::HashRange;
use crate::reshard::Step;
use crate::stream::{ShardState, Status};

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
    assert!(script.catalog.nodes_in(&script.stream().shards[0].seats).contains(&9));
    assert!(script.run(Command::Join(member(2, "b"))).is_err());
}

#[test]
fn rows_rebuild_the_catalogue() {
    let script = Script::with_stream(3);
    let rows: Vec<Row> = crate::encoding::decode(&crate::encoding::encode(&script.catalog.rows())).unwrap();
    assert_eq!(Catalog::from_iter(rows), script.catalog);
}
